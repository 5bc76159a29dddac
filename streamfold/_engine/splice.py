"""Joins the rest of an answer, which a new request brings, to the text so far."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import takewhile
from operator import eq
from typing import Any, TypeVar

import attrs

from .._pipeline.output import Draft, Output
from .._vocabulary.blocks import Opaque, Reasoning, Text, ToolCall
from .._vocabulary.chunks import (
    BlockDropped,
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    ResponseStart,
    TextDelta,
    UsageUpdate,
)
from .._vocabulary.citations import Citation, shift_citations
from .answer import Answer
from .request import TargetRequest
from .segments import Segments
from .source import Produced
from .transport.body import MayBlock, WaitForSocket

Cited = TypeVar("Cited", TextDelta, BlockEnd, Finish)

#: A shorter repeat of the end is taken to be the model's own words.
_SHORTEST_REPEAT = 20
_LETTERS_OF_A_WORD = 10


class Splice:
    """Renumbers one segment's blocks, drops what it repeats, and joins its first text to the open one.

    Each chunk that it yields must be pushed to the answer before the next is asked for.
    """

    def __init__(
        self, answer: Answer, request: TargetRequest, segments: Segments, *, new_model: bool
    ) -> None:
        self._answer, self._segments, self._new_model = answer, segments, new_model
        #: Until it is known how much is a repeat, and the chunks that wait for that.
        self._repeats: RepeatFinder | None = _repeat_finder(request)
        self._held: list[Chunk] = []
        self._to_drop = 0
        self._shift = len(text := answer.text)
        #: What the cut left open. It stays so until this segment has something to put in its place.
        self._left_open = open_blocks = answer.open_blocks()
        ends = [
            at for at, block in open_blocks.items() if isinstance(block, Text) and text.endswith(block.text)
        ]
        self._joinable = max(ends, default=None)
        self._indexes: dict[int, int] = {}
        answer.skip_used_indexes()

    def join(self, chunks: Generator[Produced, None, Finish]) -> Generator[Produced, None, Finish]:
        """The chunks of one body as those of the whole answer."""
        with closing(chunks):
            while True:
                try:
                    item = next(chunks)
                except StopIteration as end:
                    finish: Finish = end.value
                    return self.place(finish)
                if isinstance(item, WaitForSocket | MayBlock | Draft):
                    yield item
                    continue
                for chunk in item if isinstance(item, list) else [item]:
                    yield from self._push(chunk)

    def _push(self, chunk: Chunk) -> Iterator[Chunk]:
        if isinstance(chunk, ResponseStart | UsageUpdate):
            if self._new_model or isinstance(chunk, UsageUpdate):
                yield chunk
        elif self._repeats is None or _is_reasoning(chunk):
            yield from self._translate(chunk)
        else:
            self._held.append(chunk)
            if not (
                self._repeats.could_repeat(chunk.text) if isinstance(chunk, TextDelta) else _is_text(chunk)
            ):
                yield from self._release(capped=False)

    def end(self, *, capped: bool) -> Iterator[Chunk]:
        """The last chunks of a whole answer. Without this, what was held back stays unseen."""
        yield from self._release(capped=capped)
        yield from self._settle_earlier_blocks(keep=None)

    def place(self, chunk: Cited) -> Cited:
        """With the passages of its citations counted in the whole text."""
        return attrs.evolve(chunk, citations=shift_citations(chunk.citations, self._shift))

    def _release(self, *, capped: bool) -> Iterator[Chunk]:
        if self._repeats:
            self._to_drop, self._repeats = self._repeats.repeated(capped=capped), None
            self._shift -= self._to_drop
            for chunk in self._held:
                yield from self._translate(chunk)
            self._held = []

    def _translate(self, chunk: Any) -> Iterator[Chunk]:
        if getattr(chunk, "citations", None):
            chunk = self.place(chunk)
        if isinstance(chunk, TextDelta):
            yield from self._translate_text(chunk)
        elif _is_text(chunk):
            if isinstance(chunk, BlockEnd):  # its start waits for text that is not a repeat
                yield from self._end_text(chunk)
        else:
            if chunk.index not in self._indexes:
                yield from self._settle_earlier_blocks(keep=self._joinable if _is_reasoning(chunk) else None)
                self._indexes[chunk.index] = self._answer.new_index()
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
            self._indexes[own] = self._answer.new_index() if index is None else index
            if index is None or index in self._answer.unannounced:
                self._answer.unannounced.discard(self._indexes[own])
                yield BlockStart(self._indexes[own], Text.type)
        yield attrs.evolve(delta, index=self._indexes[own], text=delta.text[dropped:])

    def _end_text(self, end: Any) -> Iterator[Chunk]:
        index = self._indexes.get(end.index)
        if index is None:
            self._keep_sources(end.citations)
            return
        # The host's final text and replay state are the segment's, and may hold an echo that no delta had.
        shown: Any = self._answer.open_blocks()[index]
        yield attrs.evolve(end, index=index, block=end.block if end.block.text == shown.text else shown)

    def _keep_sources(self, citations: tuple[Citation, ...]) -> None:
        """For the citations of a dropped repeat. One that runs to the end of its block loses its passage."""
        self._segments.keep(
            tuple(attrs.evolve(each, start=None) if each.end is None else each for each in citations)
        )

    def _settle_earlier_blocks(self, *, keep: int | None) -> Iterator[Chunk]:
        self._joinable = keep
        for index in [index for index in self._left_open if index != keep]:
            block = self._left_open.pop(index)
            if index in self._answer.unannounced:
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


def _repeat_finder(request: TargetRequest) -> RepeatFinder:
    text, asks, endpoint = request.text, request.method == "ask", request.target.endpoint
    # Any host may echo a prefill, but a text such as "ha" is too little to tell that from the answer.
    # Chinese and compact JSON have no blanks, so a text of many different characters counts too.
    is_distinct = len(text.split(None, 1)) > 1 or len(set(text)) > _LETTERS_OF_A_WORD
    echoes = asks or is_distinct or endpoint.host.adapter.echoes_prefill(endpoint)
    return RepeatFinder(text, echoes=echoes, overlaps=asks)


class RepeatFinder:
    """Reads the start of a segment until that can no longer be a repeat. Blanks may come ahead of one.

    `echoes` says that the segment may begin with the whole text. `overlaps` says that it may begin with the
    text's end, as after `ask`. Otherwise it follows a prefill, which went out without its last blanks.
    """

    def __init__(self, text: str, *, echoes: bool, overlaps: bool) -> None:
        self._text, self._words = text.lstrip(), text.strip()
        self._last_blanks = self._text[len(self._words) :]
        self._echoes, self._overlaps = echoes, overlaps
        self._first_blanks: list[str] = []
        self._read: list[str] = []
        self._length = 0
        #: The earliest place in the text that matches all that was read after the blanks, or -1.
        self._start = 0 if echoes else -1

    def could_repeat(self, more: str) -> bool:
        """Add to the segment, and say whether more must be seen."""
        if not self._length:
            self._first_blanks.append(more[: len(more) - len(more := more.lstrip())])
            if not more:
                return True
        self._read.append(more)
        if self._start >= 0 and not self._text.startswith(more, self._start + self._length):
            found = self._text.find("".join(self._read), self._start + 1) if self._overlaps else -1
            blanks = sum(map(len, self._first_blanks))
            self._start = found if len(self._text) - found + blanks >= _SHORTEST_REPEAT else -1
        self._length += len(more)
        return self._start >= 0 and self._start + self._length < len(self._text)

    def repeated(self, *, capped: bool) -> int:
        """How many characters to drop. `capped` says that the output limit ended the segment."""
        blanks, read = "".join(self._first_blanks), "".join(self._read)
        if capped and self._start >= 0 and len(read) >= _SHORTEST_REPEAT:
            return len(blanks) + len(read)  # it was still repeating
        is_echo = self._echoes and read.startswith(self._words)
        words = len(self._words) if is_echo else _overlap(self._words, read) if self._overlaps else 0
        length = words + _shared_start(self._last_blanks, read[words:])
        copied_blanks = len(blanks) if self._words[: len(self._words) - words].endswith(blanks) else 0
        if is_echo or (words and copied_blanks + length >= _SHORTEST_REPEAT):
            return len(blanks) + length
        return 0 if self._overlaps else _shared_start(self._last_blanks, blanks)


def _shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))


def _overlap(text: str, segment: str) -> int:
    """The length of the longest end of `text` that begins `segment`, in linear time (Knuth-Morris-Pratt)."""
    size = min(len(text), len(segment))
    symbols = [*segment[:size], None, *text[len(text) - size :]]
    borders = [0] * len(symbols)
    for position in range(1, len(symbols)):
        length = borders[position - 1]
        while length and symbols[position] != symbols[length]:
            length = borders[length - 1]
        borders[position] = length + (symbols[position] == symbols[length])
    return borders[-1]
