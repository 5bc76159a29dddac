"""What a scripted provider can be told to do, and how a reply's steps become bytes and waits."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, get_args, get_origin

import attrs

from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.pickling import with_pickle_defaults
from .._vocabulary.usage import Usage
from ._dialects import DIALECTS, Dialect, Events, Gemini, Part, Passage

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
        usage: The counts to report, as far as the format has a place for them. By default the input is
            a quarter of the request's bytes, and the output is the words that were sent.
    """

    reason: str | None = None
    cost: float | None = attrs.field(default=None, kw_only=True)
    extra: Mapping[str, Any] | None = attrs.field(default=None, kw_only=True, hash=False)
    usage: Usage | None = attrs.field(
        default=None, kw_only=True, validator=attrs.validators.optional(attrs.validators.instance_of(Usage))
    )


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
_PLAIN_STEPS = tuple(kind for kind in get_args(Step) if get_origin(kind) is None)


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
            if not isinstance(step, _PLAIN_STEPS) and not callable(step):
                raise TypeError(f"{step!r} is not a step of a reply")
        self.__attrs_init__(steps, pace, headers or {}, framing)

    def body(self, format: str) -> bytes:
        """Write the reply without a server, as for a mock.

        Args:
            format: A wire format, such as `"openai-chat"`.

        Returns:
            The bytes that it would send, up to any cut or stall.
        """
        steps = Performance(DIALECTS[format]("r1", "scripted"), 1).render(self)
        sent = takewhile(lambda step: not isinstance(step, Cut | Stall), steps)
        return b"".join(step for step in sent if isinstance(step, bytes))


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


class Performance:
    """One answer. In background mode it can go on through several replies."""

    def __init__(self, dialect: Dialect, input_tokens: int, titles: Sequence[str | None] = ()) -> None:
        self._dialect = dialect
        self._input_tokens = input_tokens
        #: Those of the request's documents.
        self._titles = titles
        self._has_started = False
        self._parts: list[Part] = []
        #: The titles of the documents that have been cited, and their numbers.
        self._documents: dict[str | None, int] = {}
        #: Prose stays open until something else begins, so that a cut falls inside it.
        self._open: Part | None = None

    def render(self, reply: Reply) -> Iterator[WireStep]:
        for step in self._steps(reply):
            if reply.pace and step and isinstance(step, bytes):
                yield Pause(reply.pace)
            yield step

    def _steps(self, reply: Reply) -> Iterator[WireStep]:
        dialect = self._dialect
        end = next((step for step in reply.steps if isinstance(step, End)), None)
        if not self._has_started:
            self._has_started = True
            yield from dialect.start((end and end.usage) or Usage(self._input_tokens))
        for step in reply.steps if end else (*reply.steps, End()):
            if isinstance(step, str):
                yield from self._say("text", step)
            elif isinstance(step, Cite):
                yield from self._cite(step)
            elif isinstance(step, TokenLogprob):
                yield from self._say("text", "")
                self._parts[-1].pieces.append(step.token)
                yield from dialect.token(self._parts[-1], step)
            elif isinstance(step, Think | Refuse):
                yield from self._say("reasoning" if isinstance(step, Think) else "refusal", step.text)
            elif isinstance(step, CallTool):
                yield from self._call(step)
            elif isinstance(step, End):
                yield from self._end(step)
            elif isinstance(step, Fail):
                yield dialect.error(step.status, step.message)
                return
            else:
                yield step
        yield dialect.sentinel

    def _begin(self, kind: str, call_id: str | None = None, name: str = "") -> Events:
        yield from self._close()
        index = len(self._parts)
        self._parts.append(Part(kind, index, call_id or f"{kind}_{self._dialect.id}_{index}", name))
        yield from self._dialect.open(self._parts[-1])

    def _write(self, text: str) -> Events:
        for word in re.findall(r"\s*\S+|\s+", text):
            self._parts[-1].pieces.append(word)
            yield from self._dialect.delta(self._parts[-1], word)

    def _close(self) -> Events:
        part, self._open = self._open, None
        if part:
            yield from self._dialect.close(part)

    def _say(self, kind: str, text: str) -> Events:
        if self._open is None or self._open.kind != kind:
            yield from self._begin(kind)
            self._open = self._parts[-1]
        yield from self._write(text)

    def _cite(self, cite: Cite) -> Events:
        dialect = self._dialect
        if dialect.cites_whole_blocks:
            yield from self._close()
        yield from self._say("text", "")
        part = self._parts[-1]
        document = self._documents.setdefault(cite.title, len(self._documents)) if not cite.url else 0
        if cite.title in self._titles:
            document = self._titles.index(cite.title)
        before = "".join([each.text for each in self._parts if each.kind == "text"])
        passage = Passage(cite.text, cite.url, cite.title, cite.quote, document, before, len(part.text))
        if dialect.cites_whole_blocks:
            yield from dialect.cite(part, passage)
        yield from self._write(cite.text)
        yield from self._close() if dialect.cites_whole_blocks else dialect.cite(part, passage)

    def _call(self, call: CallTool) -> Events:
        yield from self._begin("tool_call", call.id, call.name)
        yield from self._write(
            call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        )
        if call.closed:
            yield from self._dialect.close(self._parts[-1])
        elif isinstance(self._dialect, Gemini):
            yield from self._dialect.half_call(self._parts[-1])

    def _end(self, end: End) -> Events:
        usage = end.usage or Usage(self._input_tokens, sum(len(part.pieces) for part in self._parts))
        cost = usage.cost if end.cost is None else end.cost
        self._dialect.cost = {} if cost is None else {"cost": float(cost)}
        self._dialect.extra = dict(end.extra or {})
        yield from self._close()
        kinds = {part.kind for part in self._parts}
        reason = end.reason or (
            "tool_calls" if "tool_call" in kinds else "refusal" if "refusal" in kinds else "stop"
        )
        yield from self._dialect.finish(self._dialect.reasons.get(reason, reason), usage)
