"""Async tools for a loop that runs on a thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Coroutine
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Future,
    InvalidStateError,
    ThreadPoolExecutor,
    wait,
)
from contextlib import suppress
from typing import Any

from ..._engine.threads import THREAD_SCOPE

#: A stopped task returns this. If it raised, `asyncio.run` would print a traceback when it shuts down.
_STOPPED = object()


class EventLoopAwaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        #: Done once the run is cancelled. It frees the waiting threads even if the event loop has stopped.
        self._cancelled: Future[None] = Future()

    def adopt_running_loop(self) -> None:
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
        """From any number of threads. After `timeout` the awaitable is cancelled."""
        result = self._run(self._await(awaitable, timeout))
        if result is _STOPPED:
            raise CancelledError  # an `Exception`, unlike asyncio's
        return result

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._loop is None:  # the reader blocks, as under WSGI, so there is no event loop
            with ThreadPoolExecutor(1) as spare:
                return spare.submit(contextvars.copy_context().run, asyncio.run, work).result()
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        wait([running, self._cancelled], return_when=FIRST_COMPLETED)
        return running.result() if running.done() else _STOPPED

    async def _await(self, awaitable: Awaitable[Any], timeout: float | None) -> Any:
        """Only a task that has begun is cancelled. One that was still queued checks for a cancel here."""
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        timer = None if timeout is None else task.get_loop().call_later(timeout, task.cancel)
        try:
            if not self._cancelled.done():
                with suppress(asyncio.CancelledError), THREAD_SCOPE.get()():
                    return await awaitable
            elif inspect.iscoroutine(awaitable):
                awaitable.close()
            return _STOPPED
        finally:
            self._tasks.discard(task)
            if timer:
                timer.cancel()

    def cancel(self) -> None:
        with suppress(InvalidStateError):
            self._cancelled.set_result(None)
        for task in self._tasks.copy():
            with suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
