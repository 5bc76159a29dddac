"""Async tools for a loop that runs on a thread."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class EventLoopAwaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: Future[Any] | None = None
        self._cancelled = False

    def adopt_running_loop(self) -> None:
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        if self._loop is None:  # the reader blocks, as under WSGI, so it has no loop to offer
            with ThreadPoolExecutor(1) as spare:
                return spare.submit(contextvars.copy_context().run, asyncio.run, _await(awaitable)).result()
        running = self._running = asyncio.run_coroutine_threadsafe(_await(awaitable), self._loop)
        if self._cancelled:
            running.cancel()
        return running.result()

    def cancel(self) -> None:
        self._cancelled = True
        if self._running:
            self._running.cancel()
