"""What a view had set when it handed over a stream, for code that runs later or on another thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ..._engine.reporter import logger
from ..._engine.threads import WAIT_SLICE, start_thread
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.response import Response

Result = TypeVar("Result")
OnFinish = Callable[[Response], object]


class CallerContext:
    """The context variables of the code that creates it. A framework's subclass adds its own state."""

    _logger = logger

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._loop = running_loop()

    def run(self, function: Callable[[], Result]) -> Result:
        """Call `function` on this thread. The threads that it starts get the context too."""
        self._loop = running_loop() or self._loop
        return self._context.copy().run(function)

    def call_on_finish(self, on_finish: OnFinish, response: Response) -> None:
        """Not for an event loop. A failure is logged, since the response's headers are already sent."""

        def call() -> None:
            # Decided by the result, since a lambda or `sync_to_async` hides that a function is async.
            if inspect.isawaitable(result := on_finish(response)):
                self._wait_for(result)

        try:
            self.run(call)
        except Exception:
            self._logger.exception("on_finish raised")

    def _wait_for(self, result: Awaitable[object]) -> None:
        """On the server's loop while that runs, since the application's connections belong to it."""
        if (loop := self._loop) and loop.is_running():
            future = asyncio.run_coroutine_threadsafe(awaited(result), loop)
            while not (future.done() or loop.is_closed()):
                wait([future], WAIT_SLICE)
            if future.done():
                return future.result()
        return asyncio.run(awaited(result))

    def start(self, work: Callable[[], object]) -> None:
        """On a thread of its own, which the program waits for when it exits."""
        start_thread("streamfold-on-finish", work, daemon=False)

    async def call_off_the_loop(self, work: Callable[[], object]) -> None:
        # Not on the loop's pool of threads, which an async `on_finish` may itself be waiting for.
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def call() -> None:
            try:
                work()
            finally:
                done.set_result(None)

        self.start(call)
        await asyncio.wrap_future(done)


async def awaited(result: Awaitable[object]) -> None:
    await result


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def check_on_finish(on_finish: object) -> None:
    if on_finish is not None and not callable(on_finish):
        raise ConfigError(f"on_finish must be a function, not {on_finish!r}")
