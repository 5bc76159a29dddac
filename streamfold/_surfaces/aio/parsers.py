"""The pipeline over async iterables. No thread is needed, since the push parsers do no I/O."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator
from typing import TypeVar

from ..._pipeline.accumulator import Accumulator, final_response, whole_text
from ..._pipeline.framer import DEFAULT_LIMITS, EventParser, ServerSentEvent, split_piece
from ..._pipeline.mapping import EventFunction, EventMapper
from ..._pipeline.pull import PushParser
from ..._providers.adapter import Host
from ..._providers.response.parser import StreamParser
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
    """Split a body into server-sent events.

    Args:
        source: An async iterable of bytes.
        data_field, limits: As in `streamfold.parse_event_stream`.

    Returns:
        The events, each as soon as it is complete.

    Raises:
        LimitExceededError: An event or the body is too large. It is raised after the events before it.
    """
    return _pull(EventParser(limits, data_field), source)


def map_event_stream(
    source: AsyncIterable[bytes],
    fn: EventFunction,
    done: str | None = None,
    *,
    limits: Limits = DEFAULT_LIMITS,
) -> AsyncIterator[Chunk]:
    """Read a wire format of your own, with one plain function from an event to chunks.

    Args:
        source: An async iterable of bytes.
        fn, done, limits: As in `streamfold.map_event_stream`.

    Returns:
        The chunks. The last is a `Finish`, which has the error if there was one.
    """
    return _pull(EventMapper(fn, done, limits), source)


def parse_stream(
    format: str | Host, source: AsyncIterable[bytes], *, limits: Limits = DEFAULT_LIMITS
) -> AsyncIterator[Chunk]:
    """Turn a provider's response body into chunks.

    Args:
        source: An async iterable of bytes.
        format, limits: As in `streamfold.parse_stream`.

    Returns:
        The chunks. The last is a `Finish`, which has the error if there was one.

    Raises:
        ConfigError: There is no such format or host.
    """
    return _pull(StreamParser(format, limits=limits), source)


async def fold(chunks: AsyncIterable[Chunk]) -> Response:
    """Read chunks to their end and build the answer.

    Args:
        chunks: Those of one answer, as from `parse_stream` or `AsyncStream.events`.

    Returns:
        The answer. A failure is in its `error`, and is not raised. With no `Finish` it counts as cut.
    """
    accumulator = Accumulator()
    async for chunk in chunks:
        accumulator.push(chunk)
    return final_response(accumulator)


async def collect_text(chunks: AsyncIterable[Chunk]) -> str:
    """Read chunks to their end and return the text.

    Args:
        chunks: Those of one answer, as from `parse_stream` or `AsyncStream.events`.

    Returns:
        The text of the whole answer.

    Raises:
        StreamfoldError: The answer failed or was cut. Its `response` has what arrived.
    """
    return whole_text(await fold(chunks))
