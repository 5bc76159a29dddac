"""streamfold for asyncio. Each stream runs the blocking pipeline on a thread of its own."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._client.base import BaseClient
from ._client.batch import Batch, OnResult, Progress, Tally
from ._client.options import CallOptions, positive
from ._surfaces.async_parsers import collect_text, fold, map_event_stream, parse_event_stream, parse_stream
from ._surfaces.async_stream import AsyncRun, AsyncStream
from ._surfaces.awaiter import EventLoopAwaiter
from ._surfaces.relay import Relay
from ._vocabulary.conversation import Messages
from ._vocabulary.response import Response

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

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


class AsyncClient(BaseClient[AsyncStream, AsyncRun]):
    """`Client` for asyncio, with the same arguments. It is tied to no event loop."""

    _stream_class = AsyncStream
    _run_class = AsyncRun

    def _make_awaiter(self) -> EventLoopAwaiter:
        return EventLoopAwaiter()

    async def complete(self, messages: Messages, **options: Unpack[CallOptions]) -> Response:
        """The whole answer: `await stream(...).result()`."""
        return await self.stream(messages, **options).result()

    async def map(
        self,
        prompts: Iterable[Messages],
        *,
        concurrency: int = 8,
        progress: Progress | Any = None,
        on_result: OnResult | None = None,
        **options: Unpack[CallOptions],
    ) -> list[Response]:
        """One response a prompt, in order. A failure is in its response's `error`, not raised.

        If the task is cancelled, what had finished has gone to `on_result`, and is in the
        `CancelledError`'s `responses`.
        """
        readings = []
        for reading in self._batch_readings(prompts, options):
            readings.append(reading)
            await asyncio.sleep(0)
        batch, relay = Batch(readings, positive("concurrency", concurrency)), Relay()
        tally = Tally(batch, len(readings), progress, on_result)

        async def note(positions: Iterable[int]) -> None:
            for position in positions:
                for returned in tally.note(position):
                    if inspect.isawaitable(returned):
                        await returned

        try:
            with tally:
                relay.start(batch.produce())
                while not relay.exhausted:
                    await relay.wait_async()
                    await note(relay.take())
        except asyncio.CancelledError as cancelled:
            await note(tally.unnoted())
            vars(cancelled)["responses"] = batch.responses()
            raise
        finally:
            relay.close()
        return batch.responses()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
