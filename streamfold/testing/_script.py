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
    """A step that sends reasoning, with a signature where the format has one.

    Attributes:
        text: The reasoning, which is sent a word at a time.
    """

    text: str


@with_pickle_defaults
@attrs.frozen
class Refuse:
    """A step that sends a refusal.

    Attributes:
        text: The model's reason, which is sent a word at a time.
    """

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
    """A step that sends a tool call.

    Attributes:
        name: The tool's name.
        arguments: A dict, or a string that is sent as it is and so may be broken JSON.
        id: The call's id. By default one is made up.
        closed: `False` leaves out the event that ends the call.
    """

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
    """A step that sends an error inside the stream, which then ends.

    Attributes:
        message: The error's text.
        status: The HTTP status whose kind of error it is.
    """

    message: str = "Overloaded"
    status: int = attrs.field(default=503, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Pause:
    """A step that sends no content for a while.

    Attributes:
        seconds: How long it lasts.
        pings: The seconds between keep-alives. By default none is sent.
    """

    seconds: float
    pings: float | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Stall:
    """A step that sends no content until the client disconnects. As a whole answer, it sends no headers.

    Attributes:
        pings: The seconds between keep-alives. By default none is sent.
    """

    pings: float | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Cut:
    """A step that resets the connection. As a whole answer, it does so ahead of the headers.

    Attributes:
        clean: End the HTTP body properly instead, but without the format's terminal frame.
    """

    clean: bool = attrs.field(default=False, kw_only=True)


#: Bytes are sent as they are. A function is called on the server's thread, and may block.
WireStep = bytes | Pause | Stall | Cut | Callable[[], object]
#: A string is answer text, sent a word at a time. A `TokenLogprob` is one token of it.
Step = str | Cite | TokenLogprob | Think | Refuse | CallTool | End | Fail | WireStep


@with_pickle_defaults
@attrs.frozen(init=False)
class Reply:
    """A streamed answer, in whichever format the request uses.

    Attributes:
        steps: What to send, in order: strings of answer text, steps such as `Think` and `Cut`, raw bytes, or
            functions that are called at that point and may block.
        pace: The seconds between events.
        headers: Further headers of the response.
        framing: `"chunked"`, `"gzip"`, or `"close"` for a body that ends when the connection does.

    Raises:
        TypeError: A step is none of these.
    """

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
        """Write the reply without a server, as for a mock.

        Args:
            format: A wire format, such as `"openai-chat"`.

        Returns:
            The bytes that it would send, up to any cut or stall.
        """
        from ._wire import render_body

        return render_body(format, self)


@with_pickle_defaults
@attrs.frozen
class ErrorReply:
    """An HTTP error, with a body in the format that the request uses.

    Attributes:
        status: The HTTP status.
        message: The error's text.
        headers: Further headers, such as `retry-after`.
    """

    status: int
    message: str = "The scripted provider fails on purpose"
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class HttpReply:
    """Exactly this response, such as a recording.

    Attributes:
        body: Bytes, text, or an iterable of bytes, `Pause`, `Stall`, `Cut` and functions to call.
        status: The HTTP status.
        headers: Further headers of the response.
        framing: As in `Reply`.
    """

    body: bytes | str | Iterable[WireStep] = b""
    status: int = attrs.field(default=200, kw_only=True)
    headers: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    framing: Framing = attrs.field(default="chunked", kw_only=True)
