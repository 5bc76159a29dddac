"""The chunks of several pieces as those of one answer."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import attrs

from .._pipeline.accumulator import Accumulator
from .._pipeline.output import Output
from .._vocabulary.blocks import Block, Opaque, Reasoning, Text, ToolCall
from .._vocabulary.chunks import (
    BlockDropped,
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    ResponseStart,
    Restart,
    TextDelta,
    UsageUpdate,
)
from .._vocabulary.citations import Citation, shift_citations
from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.response import Response
from .resume.repeats import RepeatFinder


def chunks_to_continue(response: Response) -> list[Chunk]:
    """Chunks that fold to an earlier answer, without its half calls and with its last text still open."""
    blocks = [block for block in response.blocks if not isinstance(block, ToolCall)]
    last = max(index for index, block in enumerate(blocks) if isinstance(block, Text))
    text: Any = blocks[last]
    closed = [BlockEnd(index, block) for index, block in enumerate(blocks) if index != last]
    start = ResponseStart(response.id, response.model, response.request_id, host=response.host)
    delta = TextDelta(last, text.text, citations=response.citations, logprobs=response.logprobs)
    return [start, *closed, delta]


class Splicer:
    """Tracks the answer as the consumer has seen it. Chunks pass unchanged until `begin_piece`."""

    def __init__(self, earlier: Sequence[Chunk]) -> None:
        self._accumulator = Accumulator()
        self.output = Output.NOTHING
        self.next_index = 0
        #: The indexes of the blocks that the consumer has seen a `BlockStart` for.
        self.announced: set[int] = set()
        self._started = False
        self._piece: _Piece | None = None
        #: From the endings that the consumer does not get.
        self._citations: list[Citation] = []
        self._logprobs: list[TokenLogprob] = []
        for chunk in earlier:
            self._record(chunk)

    def answer(self) -> Response:
        return self._accumulator.snapshot()

    def open_blocks(self) -> dict[int, Block]:
        return self._accumulator._open_blocks()

    def begin_piece(self, repeats: RepeatFinder, *, new_model: bool) -> None:
        self._started = self._started and not new_model
        self._piece = _Piece(self, repeats, self.answer().text)

    def splice(self, chunk: Chunk) -> list[Chunk]:
        if self._piece is None:
            return [self._record(chunk)]
        if isinstance(chunk, ResponseStart) and self._started:
            return []
        return list(map(self._record, self._piece.push(chunk)))

    def splice_all(self, chunks: Generator[Chunk, None, Finish]) -> Generator[Chunk, None, Finish]:
        with closing(chunks):
            while True:
                try:
                    chunk = next(chunks)
                except StopIteration as end:
                    finish: Finish = end.value
                    return finish
                yield from self.splice(chunk)

    def close_blocks(self) -> list[Chunk]:
        """End the answer where it is."""
        self.begin_piece(RepeatFinder("", echoes=False, overlaps=False), new_model=False)
        return self.end_piece(Finish("length"), whole=True)

    def end_piece(self, finish: Finish, *, whole: bool) -> list[Chunk]:
        """The last chunks of a piece. If it is not `whole`, what was held back stays unseen."""
        piece = self._piece
        chunks = (
            list(map(self._record, piece.end(capped=finish.reason == "length"))) if piece and whole else []
        )
        self._citations += self._place(finish.citations)
        self._logprobs += finish.logprobs
        return chunks

    def complete(self, finish: Finish) -> Finish:
        """The one `Finish`, with the citations and logprobs that no other chunk carried."""
        citations, logprobs = tuple(self._citations), tuple(self._logprobs)
        if finish.reason == "cancelled":  # its piece has had no `end_piece`
            citations, logprobs = (*citations, *self._place(finish.citations)), logprobs + finish.logprobs
        return attrs.evolve(finish, citations=citations, logprobs=logprobs)

    def _place(self, citations: tuple[Citation, ...]) -> Iterator[Citation]:
        """For the citations of a piece's ending. A passage with no end must not grow with later pieces."""
        for each in self._piece.place(citations) if self._piece else citations:
            is_open = each.start is not None and each.end is None
            yield attrs.evolve(each, end=len(self.answer().text)) if is_open else each

    def keep(self, citations: tuple[Citation, ...]) -> None:
        self._citations += citations

    def _record(self, chunk: Chunk) -> Chunk:
        self._accumulator.push(chunk)
        if self.output < Output.SHOWN:
            self.output = self.output.after(chunk)
        self.next_index = max(self.next_index, getattr(chunk, "index", -1) + 1)
        if isinstance(chunk, BlockStart):
            self.announced.add(chunk.index)
        elif isinstance(chunk, ResponseStart):
            self._started = True
        elif isinstance(chunk, Restart):
            self.next_index, self.announced, self._citations, self._logprobs = 0, set(), [], []
        return chunk


class _Piece:
    """Renumbers one request's blocks, drops what it repeats, and joins its first text to the open one."""

    def __init__(self, splicer: Splicer, repeats: RepeatFinder, text: str) -> None:
        self._splicer = splicer
        #: Until it is known how much is a repeat, and the chunks that wait for that.
        self._repeats: RepeatFinder | None = repeats
        self._held: list[Chunk] = []
        self._to_drop = 0
        self._shift = len(text)
        #: What the cut left open. It stays so until this piece has something to put in its place.
        self._left_open = open_blocks = splicer.open_blocks()
        ends = [
            at for at, block in open_blocks.items() if isinstance(block, Text) and text.endswith(block.text)
        ]
        self._joinable = max(ends, default=None)
        self._indexes: dict[int, int] = {}

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        if isinstance(chunk, ResponseStart | UsageUpdate):
            yield chunk
        elif self._repeats is None:
            yield from self._translate(chunk)
        elif _is_reasoning(chunk):
            self._repeats.follows_reasoning = True
            yield from self._translate(chunk)
        else:
            self._held.append(chunk)
            if not (
                self._repeats.could_repeat(chunk.text) if isinstance(chunk, TextDelta) else _is_text(chunk)
            ):
                yield from self._release(capped=False)

    def end(self, *, capped: bool) -> Iterator[Chunk]:
        yield from self._release(capped=capped)
        yield from self._settle_earlier_blocks(keep=None)

    def place(self, citations: tuple[Citation, ...]) -> tuple[Citation, ...]:
        """The piece's citations, with their passages counted in the whole text."""
        return shift_citations(citations, self._shift)

    def _release(self, *, capped: bool) -> Iterator[Chunk]:
        if self._repeats:
            self._to_drop, self._repeats = self._repeats.repeated(capped=capped), None
            self._shift -= self._to_drop
            for chunk in self._held:
                yield from self._translate(chunk)
            self._held = []

    def _translate(self, chunk: Any) -> Iterator[Chunk]:
        if getattr(chunk, "citations", None):
            chunk = attrs.evolve(chunk, citations=self.place(chunk.citations))
        if isinstance(chunk, TextDelta):
            yield from self._translate_text(chunk)
        elif _is_text(chunk):
            if isinstance(chunk, BlockEnd):  # its start waits for text that is not a repeat
                yield from self._end_text(chunk)
        else:
            if chunk.index not in self._indexes:
                yield from self._settle_earlier_blocks(keep=self._joinable if _is_reasoning(chunk) else None)
                self._indexes[chunk.index] = self._splicer.next_index
            yield attrs.evolve(chunk, index=self._indexes[chunk.index])

    def _translate_text(self, delta: TextDelta) -> Iterator[Chunk]:
        own, dropped = delta.index, min(self._to_drop, len(delta.text))
        self._to_drop -= dropped
        if dropped == len(delta.text):
            self._keep_sources(delta.citations)
            return
        if own not in self._indexes:
            yield from self._settle_earlier_blocks(keep=self._joinable)
            index, self._joinable = self._joinable, None
            if index is not None:
                del self._left_open[index]
            self._indexes[own] = self._splicer.next_index if index is None else index
            if self._indexes[own] not in self._splicer.announced:
                yield BlockStart(self._indexes[own], Text.type)
        yield attrs.evolve(delta, index=self._indexes[own], text=delta.text[dropped:])

    def _end_text(self, end: Any) -> Iterator[Chunk]:
        index = self._indexes.get(end.index)
        if index is None:
            self._keep_sources(end.citations)
            return
        # The host's final text and replay state are the piece's, and may hold an echo that no delta had.
        shown: Any = self._splicer.open_blocks()[index]
        yield attrs.evolve(end, index=index, block=end.block if end.block.text == shown.text else shown)

    def _keep_sources(self, citations: tuple[Citation, ...]) -> None:
        """For the citations of a dropped repeat. One that runs to the end of its block loses its passage."""
        self._splicer.keep(
            tuple(attrs.evolve(each, start=None) if each.end is None else each for each in citations)
        )

    def _settle_earlier_blocks(self, *, keep: int | None) -> Iterator[Chunk]:
        self._joinable = keep
        for index in [index for index in self._left_open if index != keep]:
            block = self._left_open.pop(index)
            if isinstance(block, Text) and index not in self._splicer.announced:
                yield BlockStart(index, Text.type)
            yield BlockDropped(index) if isinstance(block, ToolCall | Opaque) else BlockEnd(index, block)


def _block_type(chunk: Chunk) -> str | None:
    if isinstance(chunk, BlockStart):
        return chunk.block_type
    return chunk.block.type if isinstance(chunk, BlockEnd) else None


def _is_text(chunk: Chunk) -> bool:
    return _block_type(chunk) == Text.type


def _is_reasoning(chunk: Chunk) -> bool:
    """Also redacted reasoning and other state, which may come ahead of the text."""
    if isinstance(chunk, BlockEnd) and isinstance(chunk.block, Opaque):
        return Output.NOTHING.after(chunk) < Output.SHOWN
    return isinstance(chunk, ReasoningDelta) or _block_type(chunk) == Reasoning.type
