"""What a stream yields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import attrs

from .bills import Bill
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
_SERVER_SIDE_FIELDS = ("headers", "extra", "_bills")


class Event:
    """A chunk or a status."""

    __slots__ = ()
    type: ClassVar[str]

    def __repr__(self) -> str:
        # Written once, because attrs compiles one for each class at import.
        fields = (field.name for field in attrs.fields(type(self)) if field.repr)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in fields)})"

    def to_dict(self) -> dict[str, Any]:
        """Convert this for a log or a web page.

        Returns:
            The `type` and the fields, as JSON values. A keyword-only field appears only if it is set, and
                `headers` and `extra` never do.
        """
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
    """A field that only a client sets. It is not compared, so chunks equal those of `parse_stream`."""
    return attrs.field(default=None, kw_only=True, eq=False, repr=False)


def _arrived() -> Any:
    """The citations or logprobs that have arrived since the last chunk that carried any."""
    return attrs.field(default=(), kw_only=True, eq=False, repr=False)


@with_pickle_defaults
@attrs.frozen(repr=False)
class ResponseStart(Event):
    """The host has begun to answer. Each attempt and each turn of a run has its own.

    Attributes:
        id: The host's id for the answer.
        model: The model, as the host names it.
        request_id: The host's id for the HTTP request.
        host: The name of the host that answers.
        attempt: The number of this request within the call, from 1.
        headers: The HTTP response's headers, as in `Response.headers`.
    """

    type: ClassVar[str] = "response_start"
    id: str | None = None
    model: str | None = None
    request_id: str | None = None
    host: str | None = _report()
    attempt: int | None = _report()
    headers: Mapping[str, str] | None = _report()


@with_pickle_defaults
@attrs.frozen(repr=False)
class BlockStart(Event):
    """A block begins. For an opaque block it means that the provider has begun to act, as with a search.

    Attributes:
        index: The block's number within the answer, which its deltas repeat.
        block_type: `"text"`, `"reasoning"`, `"refusal"`, `"tool_call"` or `"opaque"`.
    """

    type: ClassVar[str] = "block_start"
    index: int
    block_type: str


@with_pickle_defaults
@attrs.frozen(repr=False)
class TextDelta(Event):
    """More of the answer's text.

    Attributes:
        index: The block that it belongs to.
        text: The new text alone.
        citations: Those that have arrived since the last chunk that carried any.
        logprobs: The tokens that have arrived since the last chunk that carried any.
    """

    type: ClassVar[str] = "text_delta"
    index: int
    text: str
    citations: tuple[Citation, ...] = _arrived()
    logprobs: tuple[TokenLogprob, ...] = _arrived()


@with_pickle_defaults
@attrs.frozen(repr=False)
class ReasoningDelta(Event):
    """More reasoning.

    Attributes:
        index: The block that it belongs to.
        text: The new text alone.
    """

    type: ClassVar[str] = "reasoning_delta"
    index: int
    text: str


@with_pickle_defaults
@attrs.frozen(repr=False)
class RefusalDelta(Event):
    """More of a refusal.

    Attributes:
        index: The block that it belongs to.
        text: The new text alone.
    """

    type: ClassVar[str] = "refusal_delta"
    index: int
    text: str


@with_pickle_defaults
@attrs.frozen(repr=False)
class ToolCallDelta(Event):
    """More of a tool call.

    Attributes:
        index: The block that it belongs to.
        id: The call's id. If it is empty, an earlier one still holds.
        name: The tool's name. If it is empty, an earlier one still holds.
        arguments_delta: The next piece of the arguments' JSON text.
    """

    type: ClassVar[str] = "tool_call_delta"
    index: int
    id: str | None = ""
    name: str | None = ""
    arguments_delta: str = ""


@with_pickle_defaults
@attrs.frozen(repr=False)
class BlockEnd(Event):
    """A block is finished. A block that was cut gets no `BlockEnd`.

    Attributes:
        index: The block's number.
        block: The whole block. It replaces what its deltas added up to.
        citations: Those that have arrived since the last chunk that carried any.
    """

    type: ClassVar[str] = "block_end"
    index: int
    block: Block
    citations: tuple[Citation, ...] = _arrived()


@with_pickle_defaults
@attrs.frozen(repr=False)
class BlockDropped(Event):
    """Discard half a tool call: the answer resumes from the text before it. Sent only with `resume`.

    Attributes:
        index: The block's index, which no later block takes.
    """

    type: ClassVar[str] = "block_dropped"
    index: int


@with_pickle_defaults
@attrs.frozen(repr=False)
class UsageUpdate(Event):
    """The host reported token counts.

    Attributes:
        usage: The totals so far. They replace the earlier ones, so do not add them up.
    """

    type: ClassVar[str] = "usage_update"
    usage: Usage


@with_pickle_defaults
@attrs.frozen(repr=False)
class Restart(Event):
    """The answer starts again from index 0. Discard its blocks so far.

    It comes only while nothing but reasoning, blank text or half a tool call has arrived, or after a whole
    answer that does not fit the call's `schema`.

    Attributes:
        attempt: The number of the request that comes next.
        cause: Why the last one failed.
    """

    type: ClassVar[str] = "restart"
    attempt: int
    cause: StreamfoldError


@with_pickle_defaults
@attrs.frozen(repr=False)
class Finish(Event):
    """The last chunk of a turn.

    Attributes:
        reason: Why the turn ended, in the same words for every host.
        raw_reason: The provider's own word, if it gave one.
        error: What went wrong, if the answer is partial.
        host, attempts, time_to_first_token, duration, resumes, extra: As in `Response`.
        headers: The HTTP headers of a rejected request, which has no `ResponseStart`.
        billed_usage: As in `Response`, if that is more than the last `UsageUpdate`.
        bills: streamfold's own record of each request, for `Response.estimate_cost`.
        citations, logprobs: Those that no earlier chunk carried.
        pending: The calls that wait for approval, if a run ends for that reason.
    """

    type: ClassVar[str] = "finish"
    reason: FinishReason
    raw_reason: str | None = None
    error: StreamfoldError | None = attrs.field(default=None, eq=error_identity)
    host: str | None = _report()
    attempts: int | None = _report()
    time_to_first_token: float | None = _report()
    duration: float | None = _report()
    headers: Mapping[str, str] | None = _report()
    billed_usage: Usage | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    citations: tuple[Citation, ...] = _arrived()
    logprobs: tuple[TokenLogprob, ...] = _arrived()
    extra: Json | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    resumes: tuple[ResumeMethod, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)
    pending: tuple[ToolCall, ...] | None = attrs.field(default=None, kw_only=True, repr=False)
    _bills: tuple[Bill, ...] = attrs.field(default=(), kw_only=True, eq=False, repr=False)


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


class _WritableTextDelta(TextDelta):
    __slots__ = ()
    __init__, __setattr__, __delattr__ = object.__init__, object.__setattr__, object.__delattr__


def plain_text_delta(index: int, text: str) -> TextDelta:
    """`TextDelta(index, text)` without the slow constructor of a frozen class: every token needs one."""
    delta: Any = _WritableTextDelta()
    delta.index, delta.text, delta.citations, delta.logprobs = index, text, (), ()
    delta.__class__ = TextDelta
    return delta  # type: ignore[no-any-return]


def citations_of(item: object) -> tuple[Citation, ...]:
    """The citations that a chunk carries. Anything else that a stream yields has none."""
    return item.citations if isinstance(item, TextDelta | BlockEnd | Finish) else ()
