"""Chunks to a `Response`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, Generic, TypeVar

import attrs

from .._schema.validation import Schema
from .._vocabulary.blocks import PROSE_BLOCKS, Block, Opaque, Reasoning, Refusal, Text, ToolCall
from .._vocabulary.chunks import (
    BlockDropped,
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    RefusalDelta,
    ResponseStart,
    Restart,
    TextDelta,
    ToolCallDelta,
    UsageUpdate,
)
from .._vocabulary.citations import Citation, fit_citations
from .._vocabulary.errors import GenerationError
from .._vocabulary.headers import NO_HEADERS
from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.response import Response, failure_of
from .output import Output
from .pull import cut_short
from .textbuffer import TextBuffer

Item = TypeVar("Item")

_BLOCK_TYPES: dict[type, str] = {
    ReasoningDelta: Reasoning.type,
    RefusalDelta: Refusal.type,
}


class _OpenBlock:
    __slots__ = ("block_type", "buffer", "id", "name")

    def __init__(self, block_type: str) -> None:
        self.block_type = block_type
        self.buffer = TextBuffer()
        self.id = self.name = ""


#: An open block at one moment: its type, buffer, length, and a call's id and name.
_Mark = tuple[str, TextBuffer, int, str, str]


class _Lazy(Generic[Item]):
    """A tuple that is built when someone first looks, so that a snapshot copies nothing."""

    __slots__ = ("_build", "_built")

    def __init__(self, build: Callable[..., Iterable[Item]], *arguments: Any) -> None:
        self._build = partial(build, *arguments)
        self._built: tuple[Item, ...] | None = None

    def __iter__(self) -> Iterator[Item]:
        if self._built is None:
            self._built = tuple(self._build())
        return iter(self._built)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def _blocks_at(
    closed: list[tuple[int, Block]], count: int, marks: dict[int, _Mark]
) -> list[tuple[int, Block]]:
    """The blocks at the time of a snapshot, in order and with their indexes."""
    blocks = dict(closed[:count])
    for index, (block_type, buffer, length, call_id, name) in marks.items():
        if block_type in PROSE_BLOCKS:
            blocks[index] = PROSE_BLOCKS[block_type](buffer.read(length))
        elif block_type == ToolCall.type:
            blocks[index] = ToolCall(call_id, name, buffer.read(length), complete=False)
        else:
            blocks[index] = Opaque("unfinished")
    return sorted(blocks.items())


def _citations_at(
    cited: list[tuple[int, Citation]], count: int, blocks: Iterable[tuple[int, Block]]
) -> tuple[Citation, ...]:
    """The citations of a snapshot. A passage with no end runs to the end of the block that carried it."""
    ends, length = {}, 0
    for index, block in blocks:
        length += len(block.text) if isinstance(block, Text) else 0
        ends[index] = length
    ended = (
        attrs.evolve(citation, end=ends.get(index, length)) if citation.end is None else citation
        for index, citation in cited[:count]
    )
    return fit_citations(ended, length)


class Accumulator:
    """Builds a `Response` from chunks. One thread pushes, and any thread may take a snapshot.

    Args:
        schema: What `parse()` of its snapshots uses by default.
    """

    def __init__(self, *, schema: Schema | None = None) -> None:
        self._schema = schema
        # Re-entrant, because a signal handler may take a snapshot.
        self._lock = threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Forget everything. Snapshots already taken stay as they are."""
        with self._lock:
            self._fields: dict[str, Any] = {"schema": self._schema}
            self._drop_blocks()

    def _drop_blocks(self) -> None:
        self._open: dict[int, _OpenBlock] = {}
        # Append-only, so that a snapshot needs only its length.
        self._closed: list[tuple[int, Block]] = []
        self._closed_by_index: dict[int, Block] = {}
        #: Each citation, with the index of the block whose chunk carried it.
        self._cited: list[tuple[int, Citation]] = []
        self._logprobs: list[TokenLogprob] = []

    def push(self, chunk: Chunk) -> None:
        """Add a chunk to the answer.

        Args:
            chunk: The next one of the stream. A `ResponseStart` after a `Finish` begins a new answer.
        """
        # A delta for an open block only grows a buffer, which needs no lock.
        delta: Any = chunk
        if type(chunk) is TextDelta:
            (self._open.get(chunk.index) or self._start(chunk.index, Text.type)).buffer.append(chunk.text)
            if chunk.citations or chunk.logprobs:
                self._annotate(chunk.index, chunk.citations, chunk.logprobs)
        elif block_type := _BLOCK_TYPES.get(type(chunk)):
            block = self._open.get(delta.index) or self._start(delta.index, block_type)
            block.buffer.append(delta.text)
        elif type(chunk) is ToolCallDelta:
            block = self._open.get(chunk.index) or self._start(chunk.index, ToolCall.type)
            block.id, block.name = chunk.id or block.id, chunk.name or block.name
            if chunk.arguments_delta:
                block.buffer.append(chunk.arguments_delta)
        elif type(chunk) is UsageUpdate:
            self._fields["usage"] = chunk.usage
        else:
            with self._lock:
                self._push_structure(chunk)

    def _annotate(self, index: int, citations: Iterable[Citation], logprobs: Iterable[TokenLogprob]) -> None:
        self._cited += [(index, citation) for citation in citations]
        self._logprobs += logprobs

    def _push_structure(self, chunk: Chunk) -> None:
        match chunk:
            case BlockStart(index, block_type) if index not in self._open:
                self._start(index, block_type)
            case BlockEnd(index, block):
                self._close(index, block)
                self._annotate(index, chunk.citations, ())
            case BlockDropped(index):
                self._open.pop(index, None)
            case ResponseStart():
                self._begin(chunk)
            case Restart(attempt):
                self._drop_blocks()
                self._fields.update(attempts=attempt, usage=None)
            case Finish():
                self._finish(chunk)

    def _begin(self, start: ResponseStart) -> None:
        if "finish_reason" in self._fields:  # the next turn of a tool loop
            self.reset()
        if "id" in self._fields:  # an earlier attempt's count is not this one's
            self._fields["usage"] = None
        self._fields.update(id=start.id, model=start.model, request_id=start.request_id, host=start.host)
        self._fields["headers"] = start.headers or NO_HEADERS
        if start.attempt:
            self._fields["attempts"] = start.attempt

    def _start(self, index: int, block_type: str) -> _OpenBlock:
        block = _OpenBlock(block_type)
        earlier = self._closed_by_index.get(index)
        if isinstance(earlier, ToolCall):
            block.id, block.name = earlier.id, earlier.name
            block.buffer.append(earlier.arguments)
        elif isinstance(earlier, Text | Reasoning | Refusal):
            block.buffer.append(earlier.text)
        with self._lock:
            self._open[index] = block
        return block

    def _close(self, index: int, block: Block) -> None:
        self._closed.append((index, block))
        self._closed_by_index[index] = block
        self._open.pop(index, None)

    def _finish(self, finish: Finish) -> None:
        reason, error = finish.reason, finish.error
        if reason in ("stop", "tool_calls") and (broken := self._close_calls()):
            reason, error = "error", malformed_call(broken.name, broken.arguments)
        self._fields.update(
            finish_reason=reason,
            raw_finish_reason=finish.raw_reason,
            error=error,
            time_to_first_token=finish.time_to_first_token,
            duration=finish.duration,
            billed_usage=finish.billed_usage,
            bills=finish._bills,
            resumes=finish.resumes,
            extra=finish.extra or {},
        )
        self._annotate(-1, finish.citations, finish.logprobs)
        if finish.headers:
            self._fields["headers"] = finish.headers
        if finish.host:
            self._fields["host"] = finish.host
        if finish.attempts is not None:
            self._fields["attempts"] = finish.attempts
        if error and error.request_id:
            self._fields["request_id"] = error.request_id

    def _close_calls(self) -> ToolCall | None:
        """In a format without close events a good finish closes the calls. Returns a broken one."""
        broken = None
        for index, block in list(self._open.items()):
            if block.block_type == ToolCall.type:
                call = ToolCall(block.id or f"call_{index}", block.name, block.buffer.read())
                self._close(index, call)
                broken = broken if call.complete else call
        return broken

    def _marks(self) -> dict[int, _Mark]:
        return {
            index: (block.block_type, block.buffer, block.buffer.length, block.id, block.name)
            for index, block in self._open.items()
        }

    def _open_blocks(self) -> dict[int, Block]:
        """The blocks that have had no `BlockEnd`, by their indexes."""
        return dict(_blocks_at([], 0, self._marks()))

    def snapshot(self) -> Response:
        """Look at the answer, at a cost that does not grow with its text.

        Returns:
            The answer so far. Later chunks do not change it.
        """
        with self._lock:
            blocks = _Lazy(_blocks_at, self._closed, len(self._closed), self._marks())
            cited, logprobs = self._cited, self._logprobs
            return Response(
                _Lazy(map, itemgetter(1), blocks),
                citations=_Lazy(_citations_at, cited, len(cited), blocks) if cited else (),
                logprobs=_Lazy(islice, logprobs, len(logprobs)) if logprobs else (),
                **self._fields,
            )

    @property
    def text(self) -> str:
        """The answer's text so far."""
        return self.snapshot().text

    @property
    def reasoning(self) -> str:
        """The reasoning so far."""
        return self.snapshot().reasoning

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The calls that are complete so far."""
        return self.snapshot().tool_calls


def malformed_call(name: str, arguments: str) -> GenerationError:
    problem = f"the call to {name!r} has arguments that are not JSON" if name else "a tool call has no name"
    return GenerationError(problem, body=arguments)


def final_response(accumulator: Accumulator) -> Response:
    """The response once the chunks have run out: without a `Finish` it is a cut one."""
    response = accumulator.snapshot()
    if not response.done:
        accumulator.push(Output.of_blocks(response.blocks).broken_finish(cut_short()))
        response = accumulator.snapshot()
    if response.error and response.error.response is None:
        response.error.response = response
    return response


def whole_text(response: Response) -> str:
    if error := failure_of(response):
        raise error
    return response.text


def fold(chunks: Iterable[Chunk]) -> Response:
    """Read chunks to their end and build the answer.

    Args:
        chunks: Those of one answer, as from `parse_stream` or `Stream.events`.

    Returns:
        The answer. A failure is in its `error`, and is not raised. With no `Finish` it counts as cut.
    """
    accumulator = Accumulator()
    for chunk in chunks:
        accumulator.push(chunk)
    return final_response(accumulator)


def collect_text(chunks: Iterable[Chunk]) -> str:
    """Read chunks to their end and return the text.

    Args:
        chunks: Those of one answer, as from `parse_stream` or `Stream.events`.

    Returns:
        The text of the whole answer.

    Raises:
        StreamfoldError: The answer failed or was cut. Its `response` has what arrived.
    """
    return whole_text(fold(chunks))
