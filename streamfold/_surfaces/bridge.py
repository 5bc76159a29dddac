"""A blocking source on a thread of its own, for consumers that must not block on it."""

from __future__ import annotations

import _thread
import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .._client.state import StreamState
from .._client.tools.loop import ToolLoop
from .._vocabulary.chunks import Finish
from .._vocabulary.messages import ToolResult
from .aio.awaiter import EventLoopAwaiter

_CAPACITY = 256


class ThreadBridge:
    """The buffer is bounded, so a slow consumer slows the provider and costs no memory."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._buffer: deque[Any] = deque()
        self._waiter: asyncio.Future[None] | None = None
        #: The consumer has dealt with everything so far.
        self._consumer_waiting = False
        self._closed = self._done = False
        self._crash: BaseException | None = None

    @classmethod
    def of(
        cls, state: StreamState, *, statuses: bool = False, cleanup: Callable[[], None] = lambda: None
    ) -> ThreadBridge:
        source = state.source
        if isinstance(source, ToolLoop) and isinstance(source.executor.awaiter, EventLoopAwaiter):
            source.executor.awaiter.adopt_running_loop()

        def tools_are_next(item: Any) -> bool:
            """Tools must not run ahead of a consumer that may yet stop."""
            return type(item) is ToolResult or (type(item) is Finish and item is not source.last_finish)

        bridge = cls()
        state.on_cancel = bridge.close
        if statuses:
            source.reporter.listeners.append(bridge.put)
        if state.over:
            bridge.close()
        else:
            bridge.start(source.produce(), waits_after=tools_are_next, cleanup=cleanup)
        return bridge

    def start(
        self,
        items: Iterator[Any],
        *,
        waits_after: Callable[[Any], bool] = lambda item: False,
        cleanup: Callable[[], None] = lambda: None,
    ) -> None:
        """`cleanup` runs last on the new thread."""
        run = contextvars.copy_context().run
        arguments = (self._pump, items, waits_after, cleanup)
        thread = threading.Thread(target=run, args=arguments, name="streamfold-bridge", daemon=True)
        # Thread.start() waits for the new thread, and hundreds of such waits would stall an event loop.
        _thread.start_new_thread(self._launch, (thread,))

    def _launch(self, thread: threading.Thread) -> None:
        try:
            thread.start()
        except RuntimeError as out_of_threads:
            self._finish(out_of_threads)

    def _pump(self, items: Any, waits_after: Callable[[Any], bool], cleanup: Callable[[], None]) -> None:
        crash = None
        try:
            for item in items:
                self.put(item)
                if len(self._buffer) >= _CAPACITY or waits_after(item):
                    with self._condition:
                        self._condition.wait_for(lambda: self._consumer_waiting or self._closed)
                if self._closed:
                    break
            items.close()
        except BaseException as error:
            crash = error
        finally:
            self._finish(crash)
            cleanup()

    def put(self, item: Any) -> None:
        with self._condition:
            self._buffer.append(item)
            if self._consumer_waiting:
                self._consumer_waiting = False
                self._wake_consumer()

    def _finish(self, crash: BaseException | None) -> None:
        with self._condition:
            self._done, self._crash = True, crash
            self._wake_consumer()

    def close(self) -> None:
        """From any thread: let both sides go at once."""
        with self._condition:
            self._closed = True
            self._wake_consumer()

    def _wake_consumer(self) -> None:
        self._condition.notify_all()
        waiter, self._waiter = self._waiter, None
        if waiter:
            with suppress(RuntimeError):  # its loop is closed
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)

    @property
    def exhausted(self) -> bool:
        if self._closed or (self._done and not self._buffer):
            if self._crash and not self._closed:
                raise self._crash
            return True
        return False

    def take(self) -> Iterator[Any]:
        """The items that are there now."""
        buffer = self._buffer
        for _ in range(len(buffer)):
            if buffer:
                yield buffer.popleft()

    def _must_wait(self) -> bool:
        if self._buffer or self._done or self._closed:
            return False
        self._consumer_waiting = True
        self._condition.notify_all()
        return True

    def wait(self, timeout: float | None = None) -> None:
        """Return when there may be something to take."""
        with self._condition:
            if self._must_wait():
                self._condition.wait(timeout)

    async def wait_async(self, timeout: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        with self._condition:
            waiter = self._waiter = loop.create_future() if self._must_wait() else None
        if waiter is None:
            await asyncio.sleep(0)  # a fast stream must not starve the other tasks
            return
        timer = None if timeout is None else loop.call_later(timeout, _resolve, waiter)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
