"""What a scripted provider can be told to do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import attrs

from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.pickling import with_pickle_defaults

Framing = Literal["chunked", "close", "gzip"]


@with_pickle_defaults
@attrs.frozen
class Think:
    """Reasoning, signed where the format signs it."""

    text: str


@with_pickle_defaults
@attrs.frozen
class Refuse:
    """A refusal."""

    text: str


@with_pickle_defaults
@attrs.frozen
class Cite:
    """Answer text that a source supports.

    Attributes:
        text: The passage. If it is empty, the source is listed without one.
        url: The source's address. Without one, the source is a document.
        title: The source's title.
        quote: The source's own words.
    """

    text: str
    url: str | None = attrs.field(default=None, kw_only=True)
    title: str | None = attrs.field(default=None, kw_only=True)
    quote: str | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class CallTool:
    """A tool call. A string as `arguments` is sent as it is, and `closed=False` leaves the call open."""

    name: str
    arguments: Mapping[str, Any] | str = attrs.field(factory=dict)
    id: str | None = attrs.field(default=None, kw_only=True)
    closed: bool = attrs.field(default=True, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class End:
    """The terminal frame. A reply without one gets it last.

    Attributes:
        reason: One of streamfold's finish reasons. Any other word is sent as it is.
        cost: US dollars, for `Usage.cost`.
        extra: Further fields of the answer, for `Response.extra`.
    """

    reason: str | None = None
    cost: float | None = attrs.field(default=None, kw_only=True)
    extra: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)


@with_pickle_defaults
@attrs.frozen
class Fail:
    """An error inside the stream, which then ends. It is typed like the HTTP `status`."""

    message: str = "Overloaded"
    status: int = attrs.field(default=503, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Pause:
    """No content for a while, with a keep-alive every `pings` seconds if that is given."""

    seconds: float
    pings: float | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Stall:
    """No content until the client hangs up. In place of a reply: no headers either."""

    pings: float | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Cut:
    """Reset the connection, or with `clean=True` end the body as if it were whole."""

    clean: bool = attrs.field(default=False, kw_only=True)


#: Bytes are sent as they are. A function is called on the server's thread, and may block.
WireStep = bytes | Pause | Stall | Cut | Callable[[], object]
#: A string is answer text, sent a word at a time. A `TokenLogprob` is one token of it.
Step = str | Cite | TokenLogprob | Think | Refuse | CallTool | End | Fail | WireStep


@with_pickle_defaults
@attrs.frozen(init=False)
class Reply:
    """A streamed answer, in whichever format the request speaks. `pace` is the seconds between events."""

    steps: tuple[Step, ...]
    pace: float
    headers: Mapping[str, str]
    framing: Framing

    def __init__(
        self,
        *steps: Step,
        pace: float = 0,
        headers: Mapping[str, str] | None = None,
        framing: Framing = "chunked",
    ) -> None:
        for step in steps:
            if not isinstance(
                step,
                str
                | bytes
                | Cite
                | TokenLogprob
                | Think
                | Refuse
                | CallTool
                | End
                | Fail
                | Pause
                | Stall
                | Cut,
            ) and not callable(step):
                raise TypeError(f"{step!r} is not a step of a reply")
        self.__attrs_init__(steps, pace, headers or {}, framing)

    def body(self, format: str) -> bytes:
        """The bytes that this reply sends in a wire format, up to any cut or stall."""
        from ._wire import render_body

        return render_body(format, self)


@with_pickle_defaults
@attrs.frozen
class ErrorReply:
    """An error status, with a body in the format that the request speaks."""

    status: int
    message: str = "The scripted provider fails on purpose"
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class HttpReply:
    """Exactly this response, such as a recording. An iterable body may hold pauses and cuts."""

    body: bytes | str | Iterable[WireStep] = b""
    status: int = attrs.field(default=200, kw_only=True)
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    framing: Framing = attrs.field(default="chunked", kw_only=True)
