"""What a stream yields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs

from .blocks import Block, ToolCall
from .citations import Citation
from .errors import StreamfoldError, error_identity
from .jsontext import Json
from .logprobs import TokenLogprob
from .pickling import with_pickle_defaults
from .usage import Usage

FinishReason = Literal[
    "stop",
    "tool_calls",
    "length",
    "content_filter",
    "refusal",
    "pause",
    "other",
    "interrupted",
    "error",
    "repetition",
    "cancelled",
]
ResumeMethod = Literal["reconnect", "prefill", "ask"]
PARTIAL_REASONS = frozenset({"interrupted", "error", "repetition", "cancelled"})
#: Left out of `to_dict`, whose result often goes to a browser.
_SERVER_SIDE_FIELDS = ("headers", "extra")


class Event:
    """A chunk or a status."""

    __slots__ = ()
    type: ClassVar[str]

    def to_dict(self) -> dict[str, Any]:
        """The `type` and the fields, as JSON values. Keyword-only fields appear when they are set."""
        result: dict[str, Any] = {"type": self.type}
        for field in attrs.fields(type(self)):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if field.name in _SERVER_SIDE_FIELDS or (field.kw_only and value in (None, ())):
                continue
            if field.name in ("citations", "logprobs", "pending"):
                value = [item.to_dict() for item in value]
            elif isinstance(value, tuple):
                value = list(value)
            result[field.name] = value.to_dict() if hasattr(value, "to_dict") else value
        return result


def _report() -> Any:
    """A field that only a client can fill in. It leaves chunks equal to those of `parse_stream`."""
    return attrs.field(default=None, kw_only=True, eq=False, repr=False)


def _arrived() -> Any:
    """The citations or logprobs that have arrived since the last chunk that carried any."""
    return attrs.field(default=(), kw_only=True, eq=False, repr=False)


@with_pickle_defaults
@attrs.frozen
class ResponseStart(Event):
    """Opens an attempt."""

    type: ClassVar[str] = "response_start"
    id: str | None = None
    model: str | None = None
    request_id: str | None = None
    host: str | None = _report()
    attempt: int | None = _report()
    headers: Mapping[str, str] | None = _report()


@with_pickle_defaults
@attrs.frozen
class BlockStart(Event):
    """Opens a block. For an opaque block it means that the provider itself has begun to act."""

    type: ClassVar[str] = "block_start"
    index: int
    block_type: str


@with_pickle_defaults
@attrs.frozen
class TextDelta(Event):
    """More answer text."""

    type: ClassVar[str] = "text_delta"
    index: int
    text: str
    citations: tuple[Citation, ...] = _arrived()
    logprobs: tuple[TokenLogprob, ...] = _arrived()


@with_pickle_defaults
@attrs.frozen
class ReasoningDelta(Event):
    """More reasoning."""

    type: ClassVar[str] = "reasoning_delta"
    index: int
    text: str


@with_pickle_defaults
@attrs.frozen
class RefusalDelta(Event):
    """More of a refusal."""

    type: ClassVar[str] = "refusal_delta"
    index: int
    text: str


@with_pickle_defaults
@attrs.frozen
class ToolCallDelta(Event):
    """More of a tool call. An empty id or name never erases a known one."""

    type: ClassVar[str] = "tool_call_delta"
    index: int
    id: str | None = ""
    name: str | None = ""
    arguments_delta: str = ""


@with_pickle_defaults
@attrs.frozen
class BlockEnd(Event):
    """The finished block, which wins over its deltas. A cut block gets none."""

    type: ClassVar[str] = "block_end"
    index: int
    block: Block
    citations: tuple[Citation, ...] = _arrived()


@with_pickle_defaults
@attrs.frozen
class BlockDropped(Event):
    """Half a tool call is void, because the answer goes on from its text. Sent only with `resume`.

    Attributes:
        index: The block's index, which no later block takes.
    """

    type: ClassVar[str] = "block_dropped"
    index: int


@with_pickle_defaults
@attrs.frozen
class UsageUpdate(Event):
    """The totals so far. It replaces the last one."""

    type: ClassVar[str] = "usage_update"
    usage: Usage


@with_pickle_defaults
@attrs.frozen
class Restart(Event):
    """The blocks so far are void, and attempt number `attempt` starts again from index 0."""

    type: ClassVar[str] = "restart"
    attempt: int
    cause: StreamfoldError


@with_pickle_defaults
@attrs.frozen
class Finish(Event):
    """The last chunk of a turn."""

    type: ClassVar[str] = "finish"
    reason: FinishReason
    raw_reason: str | None = None
    error: StreamfoldError | None = attrs.field(default=None, eq=error_identity)
    host: str | None = _report()
    attempts: int | None = _report()
    time_to_first_token: float | None = _report()
    duration: float | None = _report()
    #: Those of a refusal, which has no `ResponseStart`.
    headers: Mapping[str, str] | None = _report()
    billed_usage: Usage | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    citations: tuple[Citation, ...] = _arrived()
    logprobs: tuple[TokenLogprob, ...] = _arrived()
    extra: Json | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    resumes: tuple[ResumeMethod, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)
    #: The calls that wait for approval, if a run ends for that reason.
    pending: tuple[ToolCall, ...] | None = attrs.field(default=None, kw_only=True, repr=False)


Chunk = (
    ResponseStart
    | BlockStart
    | TextDelta
    | ReasoningDelta
    | RefusalDelta
    | ToolCallDelta
    | BlockEnd
    | BlockDropped
    | UsageUpdate
    | Restart
    | Finish
)


_set_index, _set_text, _set_citations, _set_logprobs = (
    vars(TextDelta)[field.name].__set__ for field in attrs.fields(TextDelta)
)


def plain_text_delta(index: int, text: str) -> TextDelta:
    """`TextDelta(index, text)` without the slow constructor of a frozen class: every token needs one."""
    delta = object.__new__(TextDelta)
    _set_index(delta, index)
    _set_text(delta, text)
    _set_citations(delta, ())
    _set_logprobs(delta, ())
    return delta


def citations_of(item: object) -> tuple[Citation, ...]:
    """The citations that a chunk carries. Anything else that a stream yields has none."""
    return item.citations if isinstance(item, TextDelta | BlockEnd | Finish) else ()
