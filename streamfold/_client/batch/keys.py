"""What identifies a row in a checkpoint. A change to what is hashed makes every user pay again."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from ..._engine.spec import Target
from ..._providers.adapter import Adapter, Host
from ..._providers.host_rules import HostRules
from ..._providers.host_table import HOST_TABLE
from ..._providers.request.changes import WITHOUT
from ..._providers.request.makers import CAP_FIELD
from ..._vocabulary.attachments import Attachment
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.prompt import Prompt, Tool
from ..._vocabulary.response import Response

# Narrower than redaction's test, since here a doubtful name must count. "key" alone is not enough:
# Portkey's x-portkey-virtual-key chooses the provider.
_CREDENTIAL = re.compile(
    r"^key$|(^|-)(auth|authorization|cookie|credentials?|jwt|password|secret|sig|signature|token"
    r"|(access|api|auth|functions|secret|subscription)-?key(-id)?)$"
)
_HIDDEN_FROM_VERSION_1 = re.compile("auth|key|token|secret|cookie|password|sig")
#: Every session has these, with values that depend on what is installed.
_SESSION_HEADERS = {"accept", "accept-encoding", "connection", "user-agent"}
#: These only say where to find the key, the address and the headers.
_LOOKUPS = {"base_url", "base_path", "key_env", "key_optional", "cloud", "rules"}
_LOOKUPS |= {"base_url_env", "env_base_path", "header_env", "custom_headers_env"}
#: A host with rules of the caller's own differs from the built-in one in this, without having asked to.
_LEFT_OUT = _LOOKUPS | {"schema_silences_tools"}


def key_maker(target: Target, prompt: Prompt) -> Callable[[Iterable[Entry]], str]:
    """A function that gives the key of `prompt` followed by more messages. `prompt` is hashed once."""
    file_digest = cache(lambda url: hashlib.sha256(json.dumps(url).encode()).hexdigest())

    def describe(value: Any) -> Any:
        if isinstance(value, Response):  # without its timings, ids and counts, which are never sent
            return ["response", value.blocks, value.host, value.finish_reason, bool(value.resumes)]
        if isinstance(value, Adapter):
            return [type(value).__qualname__, value.format]
        if isinstance(value, Tool):
            return ["tool", _chosen(value, "function", "approval", "timeout", "ends_run")]
        if isinstance(value, Attachment):  # many rows may share one large file
            return [value.type, _chosen(value, "url"), file_digest(value.url)]
        return [getattr(value, "type", None), _chosen(value)] if attrs.has(type(value)) else str(value)

    # Keys are not sorted: a model writes a schema's properties in their order.
    encode = json.JSONEncoder(default=describe).encode
    endpoint = target.endpoint
    name = endpoint.host.name
    usual = Host.named(name) if name in HOST_TABLE else Host(name)
    head = [
        [name, endpoint.model, _own_settings(endpoint.host, usual), _address(endpoint.base_url, usual)],
        [_query(target), _headers(_session_headers(target), target.headers, prompt.extra_headers)],
        _chosen(prompt, "messages", "extra_headers"),
    ]
    shared = hashlib.sha256("".join(map(encode, [head, *prompt.messages])).encode())

    def make_key(messages: Iterable[Entry]) -> str:
        digest = shared.copy()
        digest.update("".join(map(encode, messages)).encode())
        return digest.hexdigest()[:32]

    return make_key


def _chosen(value: Any, *left_out: str) -> dict[str, Any]:
    """The fields that differ from their defaults, so that a field added later changes no key."""
    chosen = {}
    for field in attrs.fields(type(value)):
        default = field.default
        if hasattr(default, "factory") and not default.takes_self:
            default = default.factory()
        if field.name not in left_out and (given := getattr(value, field.name)) != default:
            chosen[field.name] = given
    return dict(sorted(chosen.items()))


def _own_settings(host: Host, usual: Host) -> dict[str, Any]:
    """What the caller changed. A setting has the same name whether the host or its rules hold it."""
    settings = {}
    for kind, given, known in ((Host, host, usual), (HostRules, host.rules, usual.rules)):
        for name in attrs.fields_dict(kind).keys() - _LEFT_OUT:
            if getattr(given, name) != getattr(known, name):
                settings[name] = getattr(given, name)
    return dict(sorted(settings.items()))


def _address(url: str, usual: Host) -> list[object]:
    """The hostname and the path, less what the host table supplied. A region that fills a gap stays."""
    given, known = urlsplit(url), urlsplit(usual.base_url or "")
    pattern = "(.+)".join(map(re.escape, re.split(r"{\w+}", known.hostname or "")))
    match = re.fullmatch(pattern, given.hostname or "")
    root = (match and known.path) or usual.base_path
    return [
        match.groups() if match else given.hostname,
        given.path.startswith(root),
        given.path.removeprefix(root),
    ]


def _is_credential(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "-", name)
    return bool(_CREDENTIAL.search(words.lower()))


def _query(target: Target) -> list[tuple[str, str]]:
    params = target.sessions.borrowed.params if target.sessions.borrowed else None
    added = urlencode(params, doseq=True) if isinstance(params, Mapping) else ""
    pairs = parse_qsl(f"{urlsplit(target.endpoint.base_url).query}&{added}", keep_blank_values=True)
    return sorted((pair for pair in pairs if not _is_credential(pair[0])), key=lambda pair: pair[0])


def _session_headers(target: Target) -> dict[str, str]:
    headers = target.sessions.borrowed.headers if target.sessions.borrowed else {}
    texts = ((_text(name), _text(value)) for name, value in headers.items() if value is not None)
    return {name: value for name, value in texts if name.lower() not in _SESSION_HEADERS}


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _headers(*layers: Mapping[str, str]) -> list[tuple[str, str]]:
    pairs = (pair for layer in layers for pair in layer.items())
    return sorted({name.lower(): value for name, value in pairs if not _is_credential(name)}.items())


def version_1_key(target: Target, prompt: Prompt) -> str | None:
    """A hash of the wire request. `None` if it would leave out something in use that can change a row."""
    endpoint = target.endpoint
    given = {name.lower(): value for name, value in {**target.headers, **prompt.extra_headers}.items()}
    headers = sorted(pair for pair in given.items() if not _HIDDEN_FROM_VERSION_1.search(pair[0]))
    in_use = _headers(_session_headers(target), target.headers, prompt.extra_headers)
    if endpoint.host.think_tags or endpoint.host.cumulative_text or _query(target) or {*in_use} - {*headers}:
        return None
    prompt = attrs.evolve(prompt, cures=frozenset([WITHOUT + CAP_FIELD]))  # 0.2.0 added no optional cap
    try:
        request = endpoint.host.adapter.build_request(endpoint, prompt)
    except ConfigError:  # the row will fail alone when it is sent
        return None
    head = json.dumps([endpoint.origin, endpoint.model, urlsplit(request.url).path, headers])
    return hashlib.sha256(head.encode() + request.body).hexdigest()[:32]
