"""streamfold for asyncio. It runs the engine of `Client` on other threads."""

from ._surfaces.aio.chat import AsyncChat
from ._surfaces.aio.client import AsyncClient
from ._surfaces.aio.parsers import collect_text, fold, map_event_stream, parse_event_stream, parse_stream
from ._surfaces.aio.stream import AsyncRun, AsyncStream

__all__ = [
    "AsyncChat",
    "AsyncClient",
    "AsyncRun",
    "AsyncStream",
    "collect_text",
    "fold",
    "map_event_stream",
    "parse_event_stream",
    "parse_stream",
]
