"""What `Client` and `AsyncClient` share: the constructor, and the methods that do not wait."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from urllib.parse import urlsplit

import attrs
import requests

from .._engine.outgoing import OnRequest
from .._engine.spec import CallSpec, EventListener, Listener, Target
from .._engine.spending import SpendLimit, check_price
from .._engine.transport.pool import SessionProvider
from .._pipeline.framer import DEFAULT_LIMITS
from .._providers.adapter import Host, ThinkTags
from .._schema.typed_answer import json_schema_of
from .._schema.validation import Schema
from .._vocabulary.conversation import Entry, Messages, System, check_messages, check_system
from .._vocabulary.errors import ConfigError
from .._vocabulary.hints import Self, Unpack
from .._vocabulary.prompt import Prompt
from .._vocabulary.response import Response
from .._vocabulary.settings import Failover, Limits, Rate, Resume, Retry, Timeouts, is_set, with_hints
from . import options as check
from .batch import OnResult, Progress
from .connect.access import ApiKey, has_credentials, resolve_access, settings_for_another_host
from .connect.accounts import Accounts, account_of
from .connect.endpoint import check_headers, headers_from_environment, split_model
from .options import CallOptions, Defaults, ToolLike
from .state import StreamState
from .stream import BaseStream
from .tools.definition import check_tools

if TYPE_CHECKING:
    from .batch.runner import Batch
    from .tools.executor import Awaiter
    from .tools.keeper import Keeper

StreamType = TypeVar("StreamType", bound=BaseStream)
RunType = TypeVar("RunType", bound=BaseStream)

_DEFAULT_RETRY, _DEFAULT_TIMEOUTS, _DEFAULT_FAILOVER = Retry(), Timeouts(), Failover()
_MAX_TURNS = 10
_RESUMES = {True: Resume(), False: Resume(max_resumes=0)}
#: The defaults that tune one model, so that a fallback keeps its own. The others describe the task.
_TUNING = {"max_tokens", "temperature", "top_p", "stop", "reasoning", "seed", "cache"}
_PASSED_THROUGH = {"extra_body", "extra_headers"}


def _copy_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Every call reads them, so none may be an iterator, or change when the caller's object does."""
    copied = {}
    for name, value in defaults.items():
        if value is None:
            continue
        if name == "tools":
            value = check_tools(value)
        elif name == "extra_body":
            value = check.check_extra_body(value)
        elif isinstance(value, list | dict | Iterator):
            value = deepcopy(value if isinstance(value, dict) else list(value))
        copied[name] = value
    return copied


def _check_fallbacks(fallbacks: Any) -> tuple[BaseClient[Any, Any] | str, ...]:
    if isinstance(fallbacks, Iterable) and not isinstance(fallbacks, str):
        items = tuple(fallbacks)
        if all(isinstance(item, BaseClient | str) for item in items):
            return items
    raise ConfigError("fallbacks must be a list of clients or 'host:name' strings")


class BaseClient(Generic[StreamType, RunType]):
    _stream_class: type[StreamType]
    _run_class: type[RunType]
    last_batch: list[Response] | None = None

    @check.known_keywords
    def __init__(
        self,
        model: str,
        *,
        api_key: ApiKey | None = None,
        base_url: str | None = None,
        region: str | None = None,
        project: str | None = None,
        host: Host | None = None,
        headers: Mapping[str, str] | None = None,
        retry: Retry = _DEFAULT_RETRY,
        timeouts: Timeouts = _DEFAULT_TIMEOUTS,
        limits: Limits = DEFAULT_LIMITS,
        on_status: Listener | None = None,
        allow_partial: bool = False,
        resume: bool | Resume = False,
        session: requests.Session | None = None,
        fallbacks: Iterable[BaseClient[Any, Any] | str] = (),
        failover: Failover = _DEFAULT_FAILOVER,
        rate: bool | Rate = True,
        think_tags: ThinkTags | None = None,
        **defaults: Unpack[Defaults],
    ) -> None:
        """Check the settings, and read the host's environment variables. Nothing is sent.

        Args:
            model: `"host:name"`, such as `"ollama:llama3"`. With `host`, the name alone.
            api_key: The key, or a plain function that returns the current one for each request. `""` sends no
                key. By default it is read from the host's environment variable.
            base_url: The server's URL, in place of the host's own or the one in its environment variable.
            region: The region for Bedrock or Vertex. By default it comes from the cloud's own settings.
            project: The Google Cloud project for Vertex. By default it comes from the cloud's own settings.
            host: A `Host` of your own, for a server that is not built in.
            headers: HTTP headers to send with every request.
            retry: How often and how soon a failed request is sent again.
            timeouts: How long a call may wait for a connection, for content and in total.
            limits: How large and how repetitive a response may be.
            on_status: A plain function that gets each `Status`, such as `Retrying`. It may be called on
                another thread. What it raises is logged.
            allow_partial: Return an answer that was cut, with a `PartialResponseWarning`, or one that was
                cancelled, instead of raising.
            resume: `True` or a `Resume`, to finish an answer that is cut after some text with further
                requests.
            session: A `requests.Session` to send with, for its proxies, certificates or auth. You close it.
            fallbacks: Clients or `"host:name"` strings to try in order, if a call fails before it has any
                output.
            failover: Which failures may go to a fallback, and for how long a failing host is skipped.
            rate: Hold back the requests that a rate limit would refuse. `True` learns the limit from the
                host's headers, a `Rate` adds numbers of your own, and `False` turns it off.
            think_tags: `True` reads a leading `<think>...</think>` in the text as reasoning. `"open"` is for
                a chat template that opens the tag in the prompt. By default the host's setting applies.
            **defaults: Keywords of `stream` for every call, such as `system`, `max_tokens` or `on_request`.
                A call's own win, but `extra_body` and `extra_headers` merge. Here `max_retries` is also the
                budget, unless `retry` has one.

        Raises:
            ConfigError: An argument is wrong, the host is unknown, or a key or an extra that it needs is
                missing.
        """
        headers = check_headers("headers", headers)
        check.of_type("session", session, requests.Session)
        check.check_callback("on_status", on_status)
        signed_in = session is not None and has_credentials(session)
        access: dict[str, Any] = {
            "model": model,
            "api_key": api_key,
            "base_url": base_url,
            "region": region,
            "project": project,
            "host": host,
            "headers": headers,
            "session": session,
        }
        headers = {**headers_from_environment(split_model(model, host)[0], base_url), **headers}
        endpoint, auth = resolve_access({**access, "headers": headers})
        if think_tags is not None:
            endpoint = attrs.evolve(endpoint, host=attrs.evolve(endpoint.host, think_tags=think_tags))
        self._defaults = _copy_defaults(defaults)
        policy = check.of_type("retry", retry, Retry) or _DEFAULT_RETRY
        if policy.max_retries is None and "max_retries" in self._defaults:  # or it could only lower ours
            policy = attrs.evolve(policy, max_retries=self._defaults["max_retries"])
        self._accounts, self._account = Accounts(), account_of(endpoint, headers, api_key)
        self._rate = check.check_rate(rate)
        self._target = Target(
            endpoint,
            SessionProvider(session),
            headers,
            policy,
            check.of_type("timeouts", timeouts, Timeouts) or _DEFAULT_TIMEOUTS,
            check.of_type("limits", limits, Limits) or DEFAULT_LIMITS,
            remembered_cures=set(),
            health=self._accounts.health(self._account),
            pacer=None,
            auth=auth,
        )
        fallbacks = _check_fallbacks(fallbacks)
        if signed_in and any(isinstance(item, str) for item in fallbacks):
            raise ConfigError("the session's credentials must not reach a fallback: pass it as a Client")
        #: As given, so that a copy or a pickle reads the environment for itself.
        self._arguments: dict[str, Any] = {
            **access,
            "retry": retry,
            "timeouts": timeouts,
            "limits": limits,
            "on_status": on_status,
            "allow_partial": allow_partial,
            "resume": check.check_resume(resume),
            "fallbacks": fallbacks,
            "failover": check.of_type("failover", failover, Failover) or _DEFAULT_FAILOVER,
            "rate": rate,
            "think_tags": think_tags,
            **self._defaults,
        }
        self._fallbacks = [self._make_fallback(item) if isinstance(item, str) else item for item in fallbacks]
        self._join(self._accounts)
        #: The defaults, checked.
        self._usual = self._make_spec((), {}).prompt if self._defaults else None

    def _make_fallback(self, model: str) -> BaseClient[Any, Any]:
        settings = settings_for_another_host(self._arguments, self.host, split_model(model, None)[0])
        settings |= {"model": model, "host": None, "fallbacks": ()}
        # The call brings this client's defaults, by the rules for what may reach a fallback.
        for name in self._defaults.keys() - {"max_retries"}:
            settings.pop(name, None)
        return BaseClient(**settings)

    def _join(self, accounts: Accounts) -> None:
        """A fallback that was given as a client keeps its own, since every copy has that same client."""
        pacer = accounts.pacer(self._account, self._rate) if self._rate else None
        self._accounts = accounts
        self._target = self._target._replace(health=accounts.health(self._account), pacer=pacer)
        for given, fallback in zip(self._arguments["fallbacks"], self._fallbacks, strict=True):
            if isinstance(given, str):
                fallback._join(accounts)

    @property
    def host(self) -> Host:
        """The description of the host that it sends to."""
        return self._target.endpoint.host

    @property
    def model(self) -> str:
        """The model's name at its host."""
        return self._target.endpoint.model

    def with_options(self, **changes: Any) -> Self:
        """Make a client with other settings. This one is not changed.

        Args:
            **changes: Arguments of the constructor. A `model` with no colon stays on this host. `None`
                removes a default, and `extra_body` and `extra_headers` merge. For another host, those two,
                the key, the base URL, the headers, a session's credentials, the numbers of `rate` and
                `think_tags="open"` are dropped unless they are given again.

        Returns:
            A client of the same class. It shares this one's connections, unless its session differs, and
            what is known of each host's health and rate limit.

        Raises:
            ConfigError: As for the constructor.
        """
        arguments = self._arguments
        model, own_host = changes.get("model", arguments["model"]), changes.get("host", arguments["host"])
        if own_host is None and isinstance(model, str) and ":" not in model:
            model = changes["model"] = f"{self.host.name}:{model}"
        host = split_model(model, own_host)[0]
        if host.name != self.host.name:
            arguments = settings_for_another_host(self._arguments, self.host, host)
            url = str(changes.get("base_url")).strip()
            if urlsplit(url)[:2] == urlsplit(self._target.endpoint.base_url)[:2]:
                arguments["session"] = self._arguments["session"]  # its credentials are for this same server
        arguments = check.with_defaults(arguments, changes)
        derived = type(self)(**arguments)
        derived._join(self._accounts)
        if arguments["session"] is self._arguments["session"]:
            derived._target = derived._target._replace(sessions=self._target.sessions)
        if derived._target.endpoint == self._target.endpoint:
            derived._target = derived._target._replace(remembered_cures=self._target.remembered_cures)
        if derived._target.auth and derived._target.auth == self._target.auth:
            derived._target = derived._target._replace(auth=self._target.auth)  # and so its token
        return derived

    @check.known_keywords
    def stream(
        self,
        messages: Messages,
        *,
        system: System | None = None,
        tools: Iterable[ToolLike] | None = None,
        tool_choice: str | ToolLike | None = None,
        schema: Schema | None = None,
        schema_retries: int | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        stop: str | Iterable[str] | None = None,
        reasoning: str | int | None = None,
        seed: int | None = None,
        logprobs: bool | int | None = None,
        cache: bool | None = None,
        extra_body: Mapping[str, Any] | None = None,
        extra_headers: Mapping[str, str] | None = None,
        max_retries: int | None = None,
        stall_hints: Timeouts | None = None,
        resume: bool | Resume | None = None,
        continue_from: Response | None = None,
        on_event: EventListener | None = None,
        on_request: OnRequest | None = None,
        spend_limit: SpendLimit | None = None,
    ) -> StreamType:
        """Prepare one answer. The arguments are checked and copied now, and sent when the stream is read.

        An option that is `None` takes the client's default, if there is one.

        Args:
            messages: A prompt, or a list of strings (user turns), `Message`s, earlier `Response`s,
                `ToolResult`s, the official SDKs' message dicts and objects, and Responses input items.
            system: The system prompt, as a string or a list of text parts.
            tools: Functions with type hints, `Tool`s or dicts that the model may call. Only `run` runs them.
            tool_choice: `"auto"`, `"none"`, `"required"`, or the tool that must be called, or its name.
            schema: Asks for JSON that fits a JSON Schema dict or a type, such as a dataclass or a Pydantic
                model. `Response.parse` reads it.
            schema_retries: How often an answer that does not fit `schema` is asked for again. The model is
                shown why, and a `Restart` comes before its new answer.
            max_tokens: The output cap. It is lowered if the host says that it does not fit the context.
            temperature: The sampling temperature. It is sent only if given.
            top_p: The probability mass to sample from. It is sent only if given.
            stop: A string, or several, at which the model stops.
            reasoning: A budget in tokens, or `"none"`, `"minimal"`, `"low"`, `"medium"`, `"high"`, `"xhigh"`
                or `"max"`.
            seed: A seed for sampling. It is sent where the format has one.
            logprobs: `True` for each token's probability, or a number up to 20 for that many alternatives
                too.
            cache: Ask the host to cache the prompt, where it does not do so by itself.
            extra_body: Fields to merge into the request's JSON. `None` removes a field.
            extra_headers: HTTP headers for this call. They replace the client's of the same name.
            max_retries: The most retries for this call. It can only lower the client's number.
            stall_hints: Values for the timeouts that the client left unset.
            resume: Replaces the client's `resume` for this call.
            continue_from: An earlier answer to these `messages` that was cut or reached the output cap. The
                stream yields the rest of it, and its result is the whole answer.
            on_event: A plain function that gets each raw `ServerSentEvent`, on the thread that reads the
                socket. What it raises is logged.
            on_request: A plain function that gets each request before it is sent, with `method`, `url`,
                `headers` and `json`, and no credentials. If it returns a dict, that body is sent instead. It
                runs on a thread of its own, and may block. If it raises, the call ends with a `ConfigError`.
            spend_limit: Adds up what is billed. Once it is reached, the call ends with a `SpendLimitError` in
                place of its next request.

        Returns:
            A stream, to be read once. Failures of the request are raised by reading it.

        Raises:
            ConfigError: An argument is wrong, or the host's format cannot express it.
        """
        options = {name: value for name, value in locals().items() if name in CallOptions.__annotations__}
        # The engine loads with the first call, so that a program that makes none starts sooner.
        from .._engine.call import Call

        return self._stream_class(StreamState(Call(self._make_spec(check_messages(messages), options))))

    def _make_spec(self, messages: tuple[Entry, ...], own: Mapping[str, Any]) -> CallSpec:
        """`own` are the call's keywords of `stream`."""
        check.check_keywords(own, tuple(CallOptions.__annotations__))
        own = {name: value for name, value in own.items() if value is not None}
        given = check.with_defaults(self._defaults, own).get
        schema, max_tokens = given("schema"), given("max_tokens")
        tools = check_tools(given("tools"))
        choice = given("tool_choice") if tools else own.get("tool_choice")  # a default one needs no tools
        prompt = Prompt(
            messages=(*check_system(given("system")), *messages),
            tools=tools,
            tool_choice=check.check_tool_choice(choice, tools),
            schema=None if schema is None else json_schema_of(schema),
            max_tokens=None if max_tokens is None else check.positive("max_tokens", max_tokens),
            temperature=check.check_sampling("temperature", given("temperature")),
            top_p=check.check_sampling("top_p", given("top_p")),
            stop=check.check_stop(given("stop")),
            reasoning=check.check_reasoning(given("reasoning")),
            seed=check.check_seed(given("seed")),
            logprobs=check.check_logprobs(given("logprobs")),
            cache=bool(check.of_type("cache", given("cache"), bool)),
            extra_body=check.check_extra_body(given("extra_body")),
            extra_headers=check_headers("extra_headers", given("extra_headers")),
        )
        on_request = check.check_callback("on_request", given("on_request"))
        hints, retries = check.of_type("stall_hints", given("stall_hints"), Timeouts), given("max_retries")
        resume = self._arguments["resume"] if given("resume") is None else check.check_resume(given("resume"))
        spend_limit = check.of_type("spend_limit", given("spend_limit"), SpendLimit)
        return CallSpec(
            targets=tuple(
                client._target._replace(
                    timeouts=with_hints(client._target.timeouts, hints),
                    on_request=own.get("on_request", client._defaults.get("on_request", on_request)),
                    options=client._options_as_a_fallback(own) if position else {},
                    spend_limits=client._spend_limits(spend_limit, is_fallback=position > 0),
                )
                for position, client in enumerate(self._chain())
            ),
            prompt=prompt,
            schema=prompt.schema if isinstance(schema, dict) else schema,
            max_retries=int(retries or 0) if is_set("max_retries", retries) else None,
            resume=resume if isinstance(resume, Resume) else _RESUMES[resume],
            earlier=check.check_earlier(given("continue_from")),
            allow_partial=self._arguments["allow_partial"],
            on_status=self._arguments["on_status"],
            on_event=check.check_callback("on_event", given("on_event")),
            failover=self._arguments["failover"],
            schema_retries=check.check_schema_retries(given("schema_retries")),
            system_messages=len(prompt.messages) - len(messages),
        )

    def _spend_limits(self, of_the_call: SpendLimit | None, *, is_fallback: bool) -> tuple[SpendLimit, ...]:
        own = self._defaults.get("spend_limit") if is_fallback else None
        limits = tuple(filter(None, dict.fromkeys([of_the_call, own])))
        for limit in limits:
            check_price(limit, self._target.endpoint)
        return limits

    def _options_as_a_fallback(self, own: Mapping[str, Any]) -> dict[str, Any]:
        names = self._defaults.keys() & ((_TUNING - own.keys()) | _PASSED_THROUGH)
        return {name: getattr(self._usual, name) for name in names}

    def run(
        self,
        messages: Messages,
        *,
        max_turns: int = _MAX_TURNS,
        decisions: Mapping[str, bool | str] | None = None,
        parallel_tools: int = 1,
        before_turn: check.BeforeTurn | None = None,
        on_tool_error: check.OnToolError | None = None,
        **options: Unpack[CallOptions],
    ) -> RunType:
        """Make a loop that calls `tools` for the model until it answers. Nothing is sent until it is read.

        Args:
            messages: A prompt, or a conversation.
            max_turns: The most times that this run asks the model.
            decisions: For the calls that wait at the end of `messages`, by id: `True` to run one, and
                `False` or a reason to refuse it.
            parallel_tools: How many of a turn's calls may run at once.
            before_turn: A function that takes the conversation, less `system`, and returns the messages
                to send in this turn.
            on_tool_error: A function of the call and the exception that its tool raised. It returns what the
                model is told, which by default is the exception's type and text.
            **options: The keywords of `stream`. The `total` timeout applies to each turn.

        Returns:
            The run. It ends with the answer, with a failure, or with calls in its `pending`.

        Raises:
            ConfigError: An argument is wrong, or a tool cannot be called.
        """
        from .tools.keeper import PromptKeeper

        return self._make_run(
            check_messages(messages),
            PromptKeeper() if isinstance(messages, str) else None,
            decisions,
            max_turns=max_turns,
            parallel_tools=parallel_tools,
            before_turn=before_turn,
            on_tool_error=on_tool_error,
            **options,
        )

    def _make_run(
        self,
        messages: tuple[Entry, ...],
        keeper: Keeper | None,
        decisions: Mapping[str, bool | str] | None,
        /,
        *,
        max_turns: int = _MAX_TURNS,
        parallel_tools: int = 1,
        before_turn: check.BeforeTurn | None = None,
        on_tool_error: check.OnToolError | None = None,
        **options: Any,
    ) -> RunType:
        # Programs that run no tools need not pay to import these.
        from .tools.keeper import Keeper
        from .tools.loop import ToolLoop

        loop = ToolLoop(
            self._make_spec(messages, options),
            self._make_awaiter(),
            keeper or Keeper(),
            max_turns=check.positive("max_turns", max_turns),
            parallel_tools=check.positive("parallel_tools", parallel_tools),
            decisions=decisions,
            before_turn=before_turn,
            on_tool_error=on_tool_error,
        )
        return self._run_class(StreamState(loop))

    def _make_awaiter(self) -> Awaiter | None:
        return None

    @contextmanager
    def _open_batch(
        self,
        prompts: Iterable[Messages],
        concurrency: int,
        progress: Progress | Any,
        on_result: OnResult | None,
        checkpoint: str | PathLike[str] | None,
        options: CallOptions,
    ) -> Iterator[Batch]:
        """Whatever exception ends the batch early, its responses are kept."""
        from .batch.progress import BatchProgress
        from .batch.rows import Rows
        from .batch.runner import Batch

        if options.get("continue_from") is not None:
            raise ConfigError("continue_from names one answer, so map cannot take it: use resume=True")
        rows = Rows(prompts, self._make_spec((), options))
        concurrency = check.positive("concurrency", concurrency)
        reports = BatchProgress(len(rows), progress, on_result)
        batch = Batch(rows, concurrency, reports, checkpoint)
        try:
            yield batch
        except BaseException as error:
            vars(error).setdefault("responses", batch.responses)
            if batch.has_begun:  # a mistake in the arguments must not replace an earlier batch's rows
                self.last_batch = batch.responses
            raise
        finally:
            batch.close()

    def _chain(self) -> list[BaseClient[Any, Any]]:
        return [self, *(each for client in self._fallbacks for each in client._chain())]

    def close(self) -> None:
        """Close the idle connections, the fallbacks' too. A caller's own session stays open."""
        for client in self._chain():
            client._target.sessions.close()

    def __copy__(self) -> Self:
        return self.with_options()

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        BaseClient.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self.host.name}:{self.model}')"
