"""A host, a model at that host, and what the engine needs from the host's wire format."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple, Protocol
from urllib.parse import urlsplit

import attrs

from .._pipeline.framer import Decoder, Framer
from .._vocabulary.errors import (
    AuthenticationError,
    ConfigError,
    QuotaExceededError,
    RateLimitError,
    StreamfoldError,
)
from .._vocabulary.jsontext import Json, merge_json
from .._vocabulary.pickling import with_pickle_defaults
from .._vocabulary.prompt import Prompt
from .._vocabulary.settings import Limits
from .cloud import Cloud
from .host_rules import HostRules
from .host_table import ALIASES, HOST_TABLE
from .response.builder import ResponseBuilder
from .response.errors import read_http_error
from .response.reader import EventReader

FORMATS = (
    "openai-chat",
    "openai-responses",
    "anthropic",
    "gemini",
    "bedrock-converse",
    "gemini-interactions",
)
ThinkTags = bool | Literal["open"]


@with_pickle_defaults
@attrs.frozen
class HttpRequest:
    """A request that an `Adapter` has built.

    Attributes:
        url: The absolute URL.
        headers: The format's headers. The client's and the call's are added later.
        body: The bytes to send.
        max_tokens: The output cap that the body carries.
        cap_paths: The dotted paths of the JSON fields that may change when the cap is lowered after an
            overflow.
        method: The HTTP method.
        tool_names: The caller's names of tools, by the aliases that they are sent under. The engine sets it.
        secrets: The credentials that signing in added, to be redacted from errors. The engine sets it.
        changes: What was changed to fit the host, for the log. The engine sets it.
        links: The links of its documents, by the `source_id` of their citations. The engine sets it.
    """

    url: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    max_tokens: int | None = attrs.field(default=None, kw_only=True)
    cap_paths: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    method: str = attrs.field(default="POST", kw_only=True)
    tool_names: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, repr=False)
    secrets: tuple[str, ...] = attrs.field(default=(), kw_only=True, repr=False)
    changes: tuple[str, ...] = attrs.field(default=(), kw_only=True, repr=False, eq=False)
    links: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, repr=False, eq=False)

    @classmethod
    def from_json(
        cls, url: str, headers: Mapping[str, str], body: Json, prompt: Prompt, cap_paths: tuple[str, ...] = ()
    ) -> HttpRequest:
        """Build a POST request with a JSON body.

        Args:
            url: The absolute URL.
            headers: The format's headers. `content-type` is added.
            body: The format's fields.
            prompt: Its `extra_body` is merged into `body`.
            cap_paths: As the attribute. The output cap itself must be at the first path.

        Returns:
            The request, with `max_tokens` read from the merged body.
        """
        body = merge_json(body, prompt.extra_body)
        return cls(
            url,
            {"content-type": "application/json", **headers},
            encode_body(body),
            max_tokens=cap_in(body, cap_paths),
            cap_paths=cap_paths,
        )


def cap_in(body: Json, cap_paths: tuple[str, ...]) -> int | None:
    cap: Any = body if cap_paths else None
    for step in cap_paths[0].split(".") if cap_paths else ():
        cap = cap.get(step) if isinstance(cap, dict) else None
    return cap if isinstance(cap, int) else None


def encode_body(body: Json) -> bytes:
    text = json.dumps(body, separators=(",", ":"))
    if "\\ud" in text:  # hosts refuse half a surrogate pair, which text cut inside an emoji ends in
        halves = json.dumps(body, ensure_ascii=False).encode("utf-16", "surrogatepass")
        text = json.dumps(json.loads(halves.decode("utf-16", "replace")), separators=(",", ":"))
    return text.encode()


class Cure(NamedTuple):
    """A change to a request that the host has rejected. `Adapter.find_cure` returns it. Provisional.

    Attributes:
        name: It is added to `Prompt.cures`, where `build_request` looks for it.
        description: What the change does, to follow "after" in a log line or an error: "dropping stale
            thinking".
        remember: Whether the model always needs it, so that the client applies it to its later calls too.
    """

    name: str
    description: str
    remember: bool = False


def words_of(error: StreamfoldError) -> str:
    """Where to look for the cause of a refusal. Gateways put the original error in the body."""
    if isinstance(error, RateLimitError | QuotaExceededError | AuthenticationError):
        return ""  # whatever its words, the host has not looked at the request
    return f"{error.message}\n{error.body or ''}"[:8000]


class BackgroundJob(Protocol):
    """Work that continues at the host if the connection is lost. Requests are `None` until it has an id."""

    @abstractmethod
    def reconnect_request(self) -> HttpRequest | None:
        """The request for the events after the last one that was read."""

    @abstractmethod
    def cancel_request(self) -> HttpRequest | None:
        """The request that stops the work."""

    def poll_request(self) -> HttpRequest | None:
        """The request for the whole answer as one document. Optional: a job may lack this method."""
        return None


class Adapter(ABC):
    """A wire format. It keeps no state. Provisional: see docs/architecture.md.

    A subclass needs only `format`, `build_request` and `make_reader`.

    Attributes:
        format: The format's name, which errors and replay state carry.
    """

    format: ClassVar[str]
    #: By a pattern of the host's error.
    _cures: ClassVar[Mapping[str, Cure]] = {}

    @abstractmethod
    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        """Write a prompt in this format. It does no I/O, and may be called several times for one call.

        Args:
            endpoint: The model, its URL and its key.
            prompt: What the call asks for.

        Returns:
            A request for a streamed answer, usually from `HttpRequest.from_json`.

        Raises:
            ConfigError: The format cannot express something in the prompt.
        """

    @abstractmethod
    def make_reader(self, draft: ResponseBuilder, host: Host) -> EventReader:
        """Make the reader for one response body.

        Args:
            draft: The builder that the reader writes the answer to.
            host: The host that sends the body.

        Returns:
            A new reader.
        """

    def read_error(self, status_code: int, body: str) -> StreamfoldError:
        """Classify an HTTP error. The default knows the error bodies of all built-in formats.

        Args:
            status_code: The HTTP status, 400 or above.
            body: The response's body.

        Returns:
            The error. Its `transient` decides whether the request is retried.
        """
        return read_http_error(status_code, body)

    def read_error_response(self, status_code: int, headers: Mapping[str, str], body: str) -> StreamfoldError:
        """Like `read_error`, for a format whose headers say more.

        Args:
            status_code: The HTTP status, 400 or above.
            headers: The response's headers, by name in any case.
            body: The response's body.

        Returns:
            By default, what `read_error` returns.
        """
        return self.read_error(status_code, body)

    def make_decoder(self, limits: Limits) -> Decoder:
        """Choose how one response body is cut into events.

        Args:
            limits: What an event and the body may not exceed.

        Returns:
            By default, a framer of server-sent events.
        """
        return Framer(limits)

    def find_cure(self, endpoint: Endpoint, prompt: Prompt, error: StreamfoldError) -> Cure | None:
        """Find the change that would make the host accept a request that failed.

        The request is then built again with the cure's name in `prompt.cures`, and sent at once if it
        differs. If not, this is asked again. Each cure is tried once, and uses none of the retry budget.

        Args:
            endpoint: Where the request went.
            prompt: What it was built from.
            error: Why it failed.

        Returns:
            The cure, or `None` if `error` names no such change. A format of your own has none by default.
        """
        words = words_of(error)
        for pattern, cure in self._cures.items():
            if cure.name not in prompt.cures and re.search(pattern, words, re.IGNORECASE):
                return cure
        return None

    def can_prefill(self, endpoint: Endpoint, prompt: Prompt) -> bool:
        """Say whether a cut answer can be resumed by sending its text as the last, unfinished turn.

        Args:
            endpoint: The model that would continue it.
            prompt: The call's prompt, since some options rule a prefill out.

        Returns:
            By default, whether the host's `rules` name a kind of prefill.
        """
        return endpoint.host.rules.prefill is not None

    def echoes_prefill(self, endpoint: Endpoint) -> bool:
        """Say whether the answer to a prefill repeats the prefilled text, which is then dropped.

        Args:
            endpoint: The model that continues the answer.

        Returns:
            By default, the host's rule `prefill_echo`.
        """
        return endpoint.host.rules.prefill_echo

    def mark_prefill(self, endpoint: Endpoint, request: HttpRequest) -> HttpRequest:
        """Add what tells the host to continue a request's last turn instead of answering it.

        Args:
            endpoint: The model that continues the answer.
            request: What `build_request` made of a prompt that ends with the text so far.

        Returns:
            The request to send. By default it is unchanged.
        """
        return request

    def in_background(self, prompt: Prompt) -> Prompt:
        """Ask the host to keep generating if the connection is lost, so that `resume` can reconnect.

        It is called only for a host with the rule `background`.

        Args:
            prompt: The call's prompt.

        Returns:
            The prompt with the fields that turn the host's background mode on. By default it is unchanged.
        """
        return prompt

    def follow_job(self, request: HttpRequest, reader: EventReader) -> BackgroundJob | None:
        """Track the job that a request in background mode starts.

        Args:
            request: The request that is about to be sent.
            reader: The reader of its body, which learns the job's id and the last event.

        Returns:
            An object whose `reconnect_request()` and `cancel_request()` each return an `HttpRequest`, or
                `None` while the job's id is unknown. It may also have `poll_request()`, for the answer as one
                JSON document when the host no longer streams it. `reader` gets that too, and must add nothing
                while the job runs, and then only what it has not read. By default `None`, for no job.
        """
        return None


def _names(names: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _spelling(name: str) -> str:
    """So that "LM Studio", "lm-studio" and "lmstudio" are one host."""
    return re.sub("[^a-z0-9]", "", str(name).lower())


_BY_SPELLING = {_spelling(name): ALIASES.get(name, name) for name in (*HOST_TABLE, *ALIASES)}


_USUAL = HostRules()
_RULE_NAMES = tuple(attrs.fields_dict(HostRules))


def _rules(rules: HostRules | Mapping[str, Any]) -> Any:
    """A dict stays one until `Host._join_rules`, which must know the keys that were given."""
    if isinstance(rules, HostRules):
        return rules
    if not isinstance(rules, Mapping) or not set(rules) <= set(_RULE_NAMES):
        raise ConfigError(f"rules must be a dict with keys from {', '.join(_RULE_NAMES)}, not {rules!r}")
    # A `Host` is hashable, and a settings file has only lists.
    return {name: tuple(rule) if type(rule) is list else rule for name, rule in rules.items()}


def _cloud(cloud: Cloud | Mapping[str, Any] | None) -> Cloud | None:
    return Cloud(**cloud) if isinstance(cloud, Mapping) else cloud


# After `Adapter`: the hints of the `__init__` that attrs writes can name only what is defined by then.
@with_pickle_defaults
@attrs.frozen(repr=False)
class Host:
    """A server, and how it differs from others of its format.

    Attributes:
        name: The word before the colon in a model string.
        format: The name of a wire format, or an `Adapter` of your own.
        base_url: Where it is, unless the client says otherwise.
        key_env: Environment variables that may hold the key. The first one that is set wins.
        base_url_env: The environment variable that may hold the base URL.
        key_optional: Its own `base_url` works without a key, though it has a `key_env`.
        generic: The name stands for any compatible server, so `key_env` is not sent to a caller's URL.
        base_path: Added to a base URL that has no path.
        cap_field: Chat: the key of the output cap.
        include_usage: Chat: whether to ask for usage with `stream_options`.
        call_id_pattern: Chat: what the id of a call from another host must look like.
        required_reasoning_field: Chat: a field that assistant messages with tools must carry, even if empty.
        openrouter_extensions: Chat: it takes `reasoning: {...}`, `cache_control` and PDFs by URL.
        accepts_schema: Chat: whether it can enforce a schema. If not, the schema goes as an instruction.
        accepts_pdf: Chat: whether it takes a PDF.
        cumulative_text: Gemini: each chunk resends the whole text so far, as some gateways do.
        cloud: For Bedrock, Vertex and Azure: where its region comes from, and how to sign in. Provisional.
        think_tags: `True` reads a leading `<think>...</think>` in the text as reasoning. `"open"` is for
            a chat template that opens the tag in the prompt.
        rules: What its requests must keep to, given as a dict. The fields from `cap_field` to
            `cumulative_text` are rules too. The other keys are provisional, and by default those of the
            built-in host of this name.
    """

    name: str
    format: str | Adapter = "openai-chat"
    base_url: str | None = None
    key_env: tuple[str, ...] = attrs.field(default=(), converter=_names, kw_only=True)
    base_url_env: str | None = attrs.field(default=None, kw_only=True)
    key_optional: bool = attrs.field(default=False, kw_only=True)
    generic: bool = attrs.field(default=False, kw_only=True)
    base_path: str = attrs.field(default="", kw_only=True)
    cap_field: str = attrs.field(default=_USUAL.cap_field, kw_only=True)
    include_usage: bool = attrs.field(default=_USUAL.include_usage, kw_only=True)
    call_id_pattern: str = attrs.field(default=_USUAL.call_id_pattern, kw_only=True)
    required_reasoning_field: str | None = attrs.field(default=_USUAL.required_reasoning_field, kw_only=True)
    openrouter_extensions: bool = attrs.field(default=_USUAL.openrouter_extensions, kw_only=True)
    accepts_schema: bool = attrs.field(default=_USUAL.accepts_schema, kw_only=True)
    accepts_pdf: bool = attrs.field(default=_USUAL.accepts_pdf, kw_only=True)
    cumulative_text: bool = attrs.field(default=_USUAL.cumulative_text, kw_only=True)
    think_tags: ThinkTags = attrs.field(default=False, kw_only=True)
    cloud: Cloud | None = attrs.field(default=None, converter=_cloud, kw_only=True)
    rules: HostRules = attrs.field(converter=_rules, kw_only=True)

    @rules.default
    def _built_in_rules(self) -> HostRules:
        return HostRules(**HOST_TABLE.get(str(self.name), {}).get("rules", {}))

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or "/" in self.name:
            raise ConfigError(f"a host's name must be a word without a slash, not {self.name!r}")
        if not isinstance(self.format, Adapter) and self.format not in FORMATS:
            raise ConfigError(f"unknown format {self.format!r}: use {', '.join(FORMATS)} or an Adapter")
        if not isinstance(self.think_tags, bool) and self.think_tags != "open":
            raise ConfigError(f"think_tags must be True, False or 'open', not {self.think_tags!r}")
        self._join_rules()

    def _join_rules(self) -> None:
        """Forward the fields that are rules to `rules`, where all other code reads them.

        They stay fields so that `attrs.evolve(host, rules=...)` keeps them. Only a dict's key outranks one.
        """
        given: Any = self.rules
        fields = {name: getattr(self, name) for name in _RULE_NAMES if hasattr(Host, name)}
        rules = HostRules(**fields | given) if isinstance(given, dict) else attrs.evolve(given, **fields)
        object.__setattr__(self, "rules", rules)
        for name in fields:
            object.__setattr__(self, name, getattr(rules, name))

    @classmethod
    def named(cls, name: str, /, **changes: Any) -> Host:
        """A host from the built-in table.

        Args:
            name: Its name, in any case and with any punctuation.
            **changes: Fields to replace. A dict of `rules` is merged into the host's own.

        Returns:
            The host.

        Raises:
            ConfigError: There is no such host.
        """
        known = _BY_SPELLING.get(_spelling(name))
        if known is None:
            raise ConfigError(
                f"unknown host {name!r}: use one of {', '.join(HOST_TABLE)}, or pass host=Host(...)"
            )
        row = HOST_TABLE[known]
        if isinstance(changes.get("rules"), Mapping):
            kept = {rule: value for rule, value in row.get("rules", {}).items() if rule not in changes}
            changes["rules"] = {**kept, **changes["rules"]}
        host = cls(known, **row)
        return attrs.evolve(host, **changes) if changes else host

    @property
    def adapter(self) -> Adapter:
        """The `Adapter` of its wire format."""
        if isinstance(self.format, Adapter):
            return self.format
        # On demand, so that a program pays to import only the formats that it uses.
        adapter: Adapter = import_module(f"{__package__}.{self.format.replace('-', '_')}").ADAPTER
        return adapter

    @property
    def origin(self) -> str:
        """`format/host`, the first two parts of the `origin` of the replay state that it issues."""
        # These two names reach the same API, so each accepts the other's replay state.
        issuer = "openai" if self.name == "openai-responses" else self.name
        return f"{self.adapter.format}/{issuer}"

    def __repr__(self) -> str:
        return f"Host({self.name!r}, {self.format!r})"


_set_fields = vars(Host)["__setstate__"]


def _unpickle_host(host: Host, state: Json) -> None:
    """A pickle made by 0.2.0 or earlier has some rules only as fields."""
    _set_fields(host, state)
    host._join_rules()


Host.__setstate__ = _unpickle_host  # type: ignore[attr-defined]


@with_pickle_defaults
@attrs.frozen
class Endpoint:
    """One model at one host, as an `Adapter` gets it.

    Attributes:
        host: The host's description.
        model: The model's name at that host.
        base_url: The URL that request paths are added to.
        api_key: The key to send, or `None`. It is a placeholder if the key is fetched for each request.
        key_source: The environment variable that held the key, if one did.
        key_is_token: Whether the key is sent as a Bearer token, in place of the format's usual header.
    """

    host: Host
    model: str
    base_url: str = attrs.field(repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    key_source: str | None = None
    key_is_token: bool = attrs.field(default=False, kw_only=True)

    @property
    def origin(self) -> str:
        """The tag of the replay state that this endpoint issues and accepts."""
        return f"{self.host.origin}/{urlsplit(self.base_url).hostname}"

    @property
    def is_compatible_server(self) -> bool:
        """Whether a generic host, such as `openai-chat`, is used with another server than its vendor's."""
        return self.host.generic and self.base_url != self.host.base_url

    def url(self, path: str, query: str = "") -> str:
        """Build a request's URL.

        Args:
            path: What to add to the base URL, from a slash on. A part that the base already ends in is not
                repeated.
            query: Encoded parameters, which are added to those of the base URL.

        Returns:
            The absolute URL.
        """
        base = urlsplit(self.base_url)
        root, steps = base.path.rstrip("/"), path.split("/")
        for shared in range(len(steps), 1, -1):
            if root.endswith(overlap := "/".join(steps[:shared])):
                root = root.removesuffix(overlap)
                break
        return base._replace(path=root + path, query="&".join(filter(None, [base.query, query]))).geturl()

    def key_header(self, name: str = "authorization", prefix: str = "Bearer ") -> dict[str, str]:
        """Build the header that carries the key.

        Args:
            name: The header that the format uses for it.
            prefix: What goes ahead of the key.

        Returns:
            That one header, or no header if there is no key. With `key_is_token` it is `authorization`.
        """
        if self.key_is_token:
            name, prefix = "authorization", "Bearer "
        return {name: prefix + self.api_key} if self.api_key else {}

    def cannot(self, what: str, advice: str) -> ConfigError:
        """Describe something in a prompt that this endpoint cannot take.

        Args:
            what: The thing, such as "a PDF".
            advice: What the caller can do instead.

        Returns:
            The error to raise. It reads "cannot send {what}: {advice}".
        """
        return ConfigError(f"cannot send {what}: {advice}", host=self.host.name)
