"""streamfold for asyncio. Each stream runs the blocking pipeline on a thread of its own."""

from ._surfaces.aio.client import AsyncClient
from ._surfaces.aio.parsers import collect_text, fold, map_event_stream, parse_event_stream, parse_stream
from ._surfaces.aio.stream import AsyncRun, AsyncStream

__all__ = [
    "AsyncClient",
    "AsyncRun",
    "AsyncStream",
    "collect_text",
    "fold",
    "map_event_stream",
    "parse_event_stream",
    "parse_stream",
]
