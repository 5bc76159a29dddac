"""Async tools for a loop that runs on a thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ..._client.threads import THREAD_SCOPE


class EventLoopAwaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: set[Future[Any]] = set()
        self._cancelled = False

    def adopt_running_loop(self) -> None:
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
        """From any number of threads. After `timeout` the awaitable is cancelled."""
        work = asyncio.wait_for(self._unless_cancelled(awaitable), timeout)
        if self._loop is None:  # the reader blocks, as under WSGI, so it has no loop to offer
            with ThreadPoolExecutor(1) as spare:
                return spare.submit(contextvars.copy_context().run, asyncio.run, work).result()
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._running.add(running)
        try:
            if self._cancelled:
                running.cancel()
            return running.result()
        finally:
            self._running.discard(running)

    async def _unless_cancelled(self, awaitable: Awaitable[Any]) -> Any:
        """A task that is cancelled from another thread may still take its first step."""
        if not self._cancelled:
            with THREAD_SCOPE.get()():
                return await awaitable
        if inspect.iscoroutine(awaitable):
            awaitable.close()
        raise CancelledError

    def cancel(self) -> None:
        self._cancelled = True
        for running in self._running.copy():
            running.cancel()
