"""The client for asyncio."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Iterable
from typing import Any

from ..._client.base import BaseClient
from ..._client.batch import Batch, BatchProgress, OnResult, Progress
from ..._client.options import CallOptions, positive
from ..._vocabulary.conversation import Messages
from ..._vocabulary.hints import Self, Unpack
from ..._vocabulary.response import Response
from ..bridge import ThreadBridge
from .awaiter import EventLoopAwaiter
from .stream import AsyncRun, AsyncStream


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
        states = []
        for state in self._batch_states(prompts, options):
            states.append(state)
            await asyncio.sleep(0)
        batch, bridge = Batch(states, positive("concurrency", concurrency)), ThreadBridge()
        batch_progress = BatchProgress(batch, len(states), progress, on_result)

        async def note(positions: Iterable[int]) -> None:
            for position in positions:
                for returned in batch_progress.record(position):
                    if inspect.isawaitable(returned):
                        await returned

        try:
            with batch_progress:
                bridge.start(position for position in batch.produce())
                async for positions in bridge.async_batches():
                    await note(positions)
        except asyncio.CancelledError as cancelled:
            await note(batch_progress.unrecorded())
            vars(cancelled)["responses"] = batch.responses()
            raise
        finally:
            bridge.close()
        return batch.responses()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
