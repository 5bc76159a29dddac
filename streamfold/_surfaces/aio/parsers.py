"""The pipeline over async iterables. No thread is needed, since the push parsers do no I/O."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from typing import TypeVar

from ..._pipeline.accumulator import Accumulator, final_response, whole_text
from ..._pipeline.framer import DEFAULT_LIMITS, EventParser, ServerSentEvent, split_piece
from ..._pipeline.mapping import EventFunction, EventMapper
from ..._pipeline.pull import PushParser
from ..._providers.adapter import Host
from ..._providers.parser import StreamParser
from ..._vocabulary.chunks import Chunk
from ..._vocabulary.response import Response
from ..._vocabulary.settings import Limits

Item = TypeVar("Item")


async def _pull(parser: PushParser[Item], source: AsyncIterable[bytes]) -> AsyncIterator[Item]:
    cause = None
    try:
        async for data in source:
            for piece in split_piece(data):
                for item in parser.feed(piece):
                    yield item
                if parser.finished:
                    return
    except OSError as error:
        cause = error
    for item in parser.close(cause):
        yield item


def parse_event_stream(
    source: AsyncIterable[bytes], data_field: str = "data", *, limits: Limits = DEFAULT_LIMITS
) -> AsyncIterator[ServerSentEvent]:
    """`streamfold.parse_event_stream` for an async iterable of bytes."""
    return _pull(EventParser(limits, data_field), source)


def map_event_stream(
    source: AsyncIterable[bytes],
    fn: EventFunction,
    done: str | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> AsyncIterator[Chunk]:
    """`streamfold.map_event_stream` for an async iterable of bytes."""
    return _pull(EventMapper(fn, done, limits), source)


def parse_stream(
    format: str | Host, source: AsyncIterable[bytes], *, limits: Limits = DEFAULT_LIMITS
) -> AsyncIterator[Chunk]:
    """`streamfold.parse_stream` for an async iterable of bytes."""
    return _pull(StreamParser(format, limits=limits), source)


async def fold(chunks: AsyncIterable[Chunk]) -> Response:
    """The final `Response`. A failure is in its `error`, not raised."""
    accumulator = Accumulator()
    async for chunk in chunks:
        accumulator.push(chunk)
    return final_response(accumulator)


async def collect_text(chunks: AsyncIterable[Chunk]) -> str:
    """The answer's text. Raises if the answer is partial."""
    return whole_text(await fold(chunks))
