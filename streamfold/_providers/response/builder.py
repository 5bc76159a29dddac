"""The answer as a reader writes it. The rules for blocks are here, once for all formats."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from ..._pipeline.output import PASSIVE_KINDS, Output
from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.blocks import PROSE_BLOCKS, Block, Opaque, Reasoning, Replay, Text, ToolCall
from ..._vocabulary.chunks import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    RefusalDelta,
    ResponseStart,
    TextDelta,
    ToolCallDelta,
    UsageUpdate,
    plain_text_delta,
)
from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json
from ..._vocabulary.logprobs import TokenLogprob
from ..._vocabulary.usage import Usage

MADE_UP_ID = "call_local_"
#: The index of a block that is not part of the answer yet.
UNPLACED = -1

_DELTAS: dict[str, Callable[[int, str], Chunk]] = {
    "text": plain_text_delta,
    "reasoning": ReasoningDelta,
    "refusal": RefusalDelta,
    "tool_call": lambda index, text: ToolCallDelta(index, "", "", text),
}
_NEVER_SHOWN_BY_A_DELTA = (Reasoning.type, ToolCall.type)
#: Looking a member up on its enum is too slow to do for each delta.
_SHOWN = Output.SHOWN


def string(value: Any) -> str:
    """A wire value that should be text. Null is empty, and an id may be a number."""
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if not isinstance(value, str):
        raise TypeError(f"expected a string, found {type(value).__name__}")
    return value if value.isascii() else _replace_lone_surrogates(value)


def _replace_lone_surrogates(text: str) -> str:
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _take(waiting: list[Any]) -> tuple[Any, ...]:
    taken, waiting[:] = tuple(waiting), []
    return taken


class OpenBlock:
    """A block being written. `state` becomes its replay data."""

    __slots__ = ("buffer", "closed", "cut", "delta", "held", "id", "index", "name", "offset", "state", "type")

    def __init__(self, block_type: str) -> None:
        self.index = UNPLACED
        self.type = block_type
        self.delta = _DELTAS.get(block_type, TextDelta)
        self.buffer = TextBuffer()
        #: Where a text block begins in `Response.text`.
        self.offset = 0
        self.state: Json = {}
        #: A call's id and name. An opaque block's kind is its name.
        self.id = self.name = ""
        #: The first half of a surrogate pair.
        self.held = ""
        self.closed = False
        #: The provider says that the model did not finish it.
        self.cut = False


class ResponseBuilder:
    """What an `EventReader` writes the answer to. It makes the chunks. Provisional. `Draft` is its old name.

    streamfold makes one for each response body, and passes it to `Adapter.make_reader`.

    Args:
        origin: The `origin` of the replay state in its blocks.
        host: The host's name, for the `ResponseStart`.
        request_id: The host's id for the HTTP request.
        attempt: The number of the request within its call.
        salt: Makes the ids that it makes up unique, if the answer has no id.
        max_tokens: The output cap that the request carried.

    Attributes:
        chunks: Those that the parser has not yet taken.
        blocks: Every block so far, open or closed.
        usage: The last counts that were reported.
        billed_usage: A reader sets it if the host bills more than `usage`.
        extra: The answer's fields that streamfold has no name for.
        progress: It grows with all content, and so resets the `idle` timeout. A reader adds 1 for content
            that it does not write.
    """

    def __init__(
        self,
        origin: str,
        *,
        host: str | None = None,
        request_id: str | None = None,
        attempt: int | None = None,
        salt: str = "",
        max_tokens: int | None = None,
    ) -> None:
        self.chunks: list[Chunk] = []
        self.blocks: list[OpenBlock] = []
        self.started = False
        self.output = Output.NOTHING
        self.usage: Usage | None = None
        self.billed_usage: Usage | None = None
        #: Grows by the characters written, and by one for any other content.
        self.progress = 0
        #: The block that was last written to.
        self.latest: OpenBlock | None = None
        self.host = host
        self.request_id = request_id
        self.extra: Json = {}
        self.max_tokens = max_tokens
        #: The request ended with the start of the answer's text, which this body goes on with.
        self.continues_text = False
        #: The request starts a job in the host's background mode. It is set ahead of `make_reader`.
        self.in_background = False
        self.headers: Mapping[str, str] | None = None
        #: The caller's names of tools, by the aliases that the model knows.
        self.tool_names: Mapping[str, str] = {}
        #: The links of the request's documents, by `source_id`.
        self.links: Mapping[str, str] = {}
        #: The model that the request named, for a format whose answer names none.
        self.asked_model: str | None = None
        #: The body that was sent. It is empty for a stream that the caller captured.
        self.request_body = b""
        self._last_text: OpenBlock | None = None
        #: Citations and logprobs that wait for a chunk to carry them.
        self._citations: list[Citation] = []
        self._logprobs: list[TokenLogprob] = []
        self._origin = origin
        self._attempt = attempt
        self._salt = salt
        self._id: str | None = None
        self.model: str | None = None
        self._empty_call: tuple[OpenBlock, str] | None = None

    @property
    def has_output(self) -> bool:
        """Whether asking again would show or run something twice. `useful` is its old name.

        Setting it to `True` stops the request from being sent again, and cannot be undone.
        """
        return self.output >= _SHOWN

    @has_output.setter
    def has_output(self, value: bool) -> None:
        if value:
            self.output = max(self.output, _SHOWN)

    useful = has_output

    def identify(self, response_id: Any, model: Any) -> None:
        """Note the answer's id and model. The first values that are not empty are kept.

        Args:
            response_id: The host's id for the answer. The `ResponseStart` waits for it, or for the first
                content.
            model: The model, as the host names it.
        """
        self._id = self._id or string(response_id) or None
        self.model = self.model or string(model) or None
        if self._id:
            self.start()

    def start(self) -> None:
        """Emit the `ResponseStart`, unless that has been done. The first block or usage does it too."""
        if not self.started:
            self.started = True
            reported: Json = {"host": self.host, "attempt": self._attempt, "headers": self.headers}
            self.chunks.append(ResponseStart(self._id, self.model, self.request_id, **reported))

    def hand_over(self, model: Any) -> None:
        """Emit another `ResponseStart`, because the host lets another model go on with the answer.

        Args:
            model: That model, as the host names it.
        """
        self.model, self.started = string(model) or self.model, False
        self.start()
        if self.usage:
            self.chunks.append(UsageUpdate(self.usage))

    def report(self, usage: Usage) -> None:
        """Emit a `UsageUpdate`, unless nothing has changed.

        Args:
            usage: The totals so far.
        """
        last = self.usage
        if last and (usage, usage.cost, usage.raw) == (last, last.cost, last.raw):
            return
        self.usage = usage
        self.start()
        self.chunks.append(UsageUpdate(usage))

    def cite(self, citation: Citation, *, block: OpenBlock | None = None) -> None:
        """Add a citation. The next text delta, block end or finish carries it.

        Args:
            citation: Its `start` and `end` count characters of the whole answer's text.
            block: A text block that is still open, if the passage is all of it.
        """
        if citation.url is None and (link := self.links.get(citation.source_id or "")):
            citation = attrs.evolve(citation, url=link)
        self._citations.append(attrs.evolve(citation, start=block.offset, end=None) if block else citation)

    def add_logprobs(self, tokens: list[TokenLogprob]) -> None:
        """Add tokens' probabilities. Call it before `write`, so that their own text carries them.

        Args:
            tokens: The tokens, in order.
        """
        self._logprobs += tokens

    def complete_finish(self, finish: Finish) -> Finish:
        """Put on the last chunk what no other has carried. The parser calls this, not a reader.

        Args:
            finish: The reader's conclusion.

        Returns:
            The same ending, with `extra` and the last citations and logprobs.
        """
        return attrs.evolve(
            finish,
            citations=_take(self._citations),
            logprobs=_take(self._logprobs),
            extra=dict(self.extra) or None,
            billed_usage=self.billed_usage,
        )

    @property
    def text_length(self) -> int:
        """The length of the answer's text so far."""
        return self._last_text.offset + self._last_text.buffer.length if self._last_text else 0

    def text_from(self, start: int) -> str:
        """Read the end of the answer's text, at a cost that does not grow with what comes before.

        Args:
            start: An index into the text.

        Returns:
            The text from there on.
        """
        fragments, wanted = [], self.text_length - start
        for block in reversed(self.blocks):
            if wanted <= 0:
                break
            if block.type == Text.type:
                fragments.append(block.buffer.tail(wanted))
                wanted -= len(fragments[-1])
        return "".join(reversed(fragments))

    def open(self, block_type: str) -> OpenBlock:
        """Begin a block.

        Args:
            block_type: `"text"`, `"reasoning"` or `"refusal"`.

        Returns:
            The block, for `write` and `close`. What is put in its `state` dict becomes its replay data.
        """
        return self._announce(self._add(OpenBlock(block_type)))

    def open_call(self, call_id: Any, name: Any) -> OpenBlock:
        """Begin a tool call.

        Args:
            call_id: The host's id for it. It may be empty, and be given later or never.
            name: The tool's name. It may be empty, and be given later with `name_call`.

        Returns:
            The block. `write` adds to its arguments.
        """
        call_id, name = string(call_id), string(name)
        call = self.open(ToolCall.type)
        self.name_call(call, call_id, name)
        return call

    def name_call(self, call: OpenBlock, call_id: str, name: str) -> None:
        """Give a call an id or a name that came after its start. An empty one changes nothing.

        Args:
            call: What `open_call` returned.
            call_id: The host's id for the call.
            name: The tool's name.
        """
        call.id, call.name = call_id or call.id, name or call.name
        self.progress += 1
        self.chunks.append(ToolCallDelta(call.index, call_id, self.tool_names.get(name, name), ""))

    def open_opaque(self, kind: Any, state: Json, *, acts: bool | None = None) -> OpenBlock:
        """Begin a block that is kept as the provider sent it, such as a server-side tool.

        Args:
            kind: The provider's name for it.
            state: The provider's object, which becomes the block's `data`.
            acts: Whether the provider is doing or showing something that must not happen twice, so that the
                request is never sent again. By default it is, except for the kinds that only hold state, such
                as `"redacted_thinking"`.

        Returns:
            The block. Only `close` finishes it.
        """
        kind = string(kind)
        acts = kind not in PASSIVE_KINDS if acts is None else acts
        block = self.open(Opaque.type) if acts else self._add(OpenBlock(Opaque.type))
        block.name, block.state = kind, state
        self.progress += 1
        return block

    def _add(self, block: OpenBlock) -> OpenBlock:
        self.start()
        self.release_empty_call()
        block.index = len(self.blocks)
        self.blocks.append(block)
        if block.type == Text.type:
            block.offset, self._last_text = self.text_length, block
        return block

    def _announce(self, block: OpenBlock) -> OpenBlock:
        self._emit(BlockStart(block.index, block.type))
        return block

    def _emit(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.output = self.output.after(chunk)

    def write(self, block: OpenBlock, text: str) -> None:
        """Add to a block, and emit a delta.

        Args:
            block: An open block of text, reasoning or a refusal, or a call.
            text: The new text, or the next fragment of a call's arguments.
        """
        if block.held or not text.isascii():
            text = self._whole_characters(block, text)
        if text:
            block.buffer.append(text)
            self.progress += len(text)
            self.latest = block
            if (self._citations or self._logprobs) and block.type == Text.type:
                citations, logprobs = _take(self._citations), _take(self._logprobs)
                self._emit(TextDelta(block.index, text, citations=citations, logprobs=logprobs))
            elif self.output is _SHOWN or block.type in _NEVER_SHOWN_BY_A_DELTA:
                self.chunks.append(block.delta(block.index, text))
            else:
                self._emit(block.delta(block.index, text))

    def _whole_characters(self, block: OpenBlock, text: str) -> str:
        """Hosts written in JavaScript can split an emoji's two JSON escapes across deltas."""
        text, block.held = block.held + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, block.held = text[:-1], text[-1]
        try:
            text.encode()
        except UnicodeEncodeError:
            return _replace_lone_surrogates(text)
        return text

    def settle(self, block: OpenBlock, whole: str) -> None:
        """Replace a block's text with the provider's final version.

        Args:
            block: An open block.
            whole: All of its text. If the deltas left out its end, that is emitted as one more delta. If it
                is empty, nothing changes.
        """
        if whole := string(whole):
            block.held = ""
            if block.buffer.is_prefix_of(whole):
                self.write(block, whole[block.buffer.length :])
            block.buffer = TextBuffer(whole)

    def close(self, block: OpenBlock, *, empty_arguments: str = "") -> None:
        """Finish a block, and emit its `BlockEnd`. A call whose arguments are not JSON stays open.

        Args:
            block: The block that the provider has closed.
            empty_arguments: The arguments to give a call that has none, such as `"{}"`.
        """
        if block.type == ToolCall.type and not block.buffer.length and not block.closed:
            # Only what follows tells a tool without parameters from a call that the cap cut.
            if not (self._empty_call and self._empty_call[0] is block):
                self.release_empty_call()
                self._empty_call = block, empty_arguments
        else:
            self._end(block)

    def release_empty_call(self) -> None:
        """Finish a call that was closed with no arguments, now that the output cap cannot have cut it."""
        if self._empty_call:
            (call, arguments), self._empty_call = self._empty_call, None
            if not call.buffer.length:
                self.write(call, arguments)
            self._end(call)

    def close_rest(self, *, at_limit: bool) -> None:
        """Finish the open blocks, except opaque ones, because the provider ended the turn.

        Args:
            at_limit: Whether the provider stopped the model, as at the output cap. A last call with no
                arguments then counts as cut.
        """
        if at_limit and self.blocks:
            calls = [block for block in self.blocks if block.type == ToolCall.type]
            if calls and not calls[-1].closed and not calls[-1].buffer.read().strip():
                calls[-1].cut = True
        self.release_empty_call()
        for block in self.blocks:
            if block.type != Opaque.type:
                self._end(block)

    def abandon(self) -> list[Chunk]:
        """Close open reasoning ahead of a restart. The engine calls this, not a reader.

        Returns:
            A `BlockEnd` for each such block, with no signature.
        """
        thoughts = (block for block in self.blocks if block.type == Reasoning.type and not block.closed)
        return [BlockEnd(block.index, Reasoning(block.buffer.read())) for block in thoughts]

    def _end(self, block: OpenBlock) -> None:
        if block.closed or block.cut:
            return
        if block.held:
            block.held = ""
            self.write(block, "\ufffd")
        text = block.buffer.compact()
        replay = Replay(self._origin, dict(block.state)) if block.state else None
        finished: Block
        if block.type == Opaque.type:
            finished = Opaque(block.name, replay=replay)
        elif block.type == ToolCall.type:
            if not block.id:
                self.name_call(block, self.make_up_id(block.index), "")
            finished = ToolCall(block.id, self.tool_names.get(block.name, block.name), text, replay=replay)
            if not finished.complete:
                return
        else:
            finished = PROSE_BLOCKS[block.type](text, replay=replay)
        block.closed = True
        self._emit(BlockEnd(block.index, finished, citations=_take(self._citations)))

    def make_up_id(self, index: int) -> str:
        """Make an id for a call that the host gave none.

        Args:
            index: The call's block index.

        Returns:
            An id that is the same each time that this answer is parsed.
        """
        seed = f"{self._id or self._salt}:{index}"
        return MADE_UP_ID + hashlib.sha256(seed.encode()).hexdigest()[:16]
