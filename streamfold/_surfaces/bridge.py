"""A blocking source on a thread of its own, for consumers that must not block on it."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from .._client.state import StreamState
from .._engine.source import WaitForConsumer
from .._engine.threads import Wakeup, in_current_context, monotonic, start_thread
from .._engine.transport.pacing import PACER

Timeout = Callable[[], float | None]

_CAPACITY = 256


class ThreadBridge:
    """The buffer is bounded, so a slow consumer slows the provider and costs no memory.

    There is no lock for Ctrl-C to leave held. Each side says that it is waiting, and only then looks for the
    last time whether it must; the other side acts first, and then looks whether anyone is waiting.
    """

    def __init__(self) -> None:
        self._producer_wakeup, self._consumer_wakeup = Wakeup(), Wakeup()
        self._buffer: deque[Any] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._producer_waiting = False
        #: The consumer has dealt with everything so far.
        self._consumer_waiting = False
        self._closed = self._done = False
        #: A task is waiting for the next batch.
        self.awaited = False
        self._crash: BaseException | None = None

    def start(self, items: Generator[Any, None, None]) -> None:
        start_thread("streamfold-bridge", in_current_context(self._pump, items))

    def batches(self, timeout: Timeout = lambda: None) -> Generator[Iterator[Any], None, None]:
        """The items, as many at a time as have arrived. A batch may be empty, as after `timeout()`."""
        try:
            while not self._exhausted():
                if self._must_wait():
                    self._consumer_wakeup.wait(timeout())
                yield self._take()
        finally:
            self._stop()
        yield self._ending()

    async def async_batches(self, timeout: Timeout = lambda: None) -> AsyncGenerator[Iterator[Any], None]:
        """`batches` for an event loop."""
        try:
            while not self._exhausted():
                await self._wait_async(timeout())
                yield self._take()
        finally:
            # Reached when the task is cancelled, and when the loop finalises a dropped iterator.
            self._stop()
        yield self._ending()

    @PACER.reading()
    def _pump(self, items: Generator[Any, None, None]) -> None:
        crash = None
        try:
            for item in items:
                if not (must_wait := type(item) is WaitForConsumer):
                    self.put(item)
                if must_wait or len(self._buffer) >= _CAPACITY:
                    self._wait_for_consumer()
                if self._closed:
                    break
            items.close()
        except BaseException as error:
            crash = error
        finally:
            self._finish(crash)

    def _wait_for_consumer(self) -> None:
        self._producer_waiting = True
        while not self._closed and (self._buffer or not self._consumer_waiting):
            self._producer_wakeup.wait()
        self._producer_waiting = False

    def put(self, item: Any) -> None:
        self._buffer.append(item)
        if self._consumer_waiting:
            self._consumer_waiting = False
            self._wake_consumer()

    def _finish(self, crash: BaseException | None) -> None:
        self._crash, self._done = crash, True
        self._wake_consumer()

    def close(self) -> None:
        """From any thread: wake the producer and the consumer, and stop both."""
        self._closed = True
        self._producer_wakeup.send()
        self._wake_consumer()

    def _wake_consumer(self) -> None:
        waiter = self._waiter
        if waiter is None:
            self._consumer_wakeup.send()
            return
        try:
            waiter.get_loop().call_soon_threadsafe(_hand_over, waiter, monotonic())
        except RuntimeError:  # the loop was closed with the task still waiting, so nobody will read on
            self._waiter = None
            self._stop()

    def _stop(self) -> None:
        self.close()

    def _ending(self) -> Iterator[Any]:
        return iter(())

    def _exhausted(self) -> bool:
        if self._closed or (self._done and not self._buffer):
            if self._crash and not self._closed:
                raise self._crash
            return True
        return False

    def _take(self) -> Iterator[Any]:
        """The items that are there now."""
        buffer = self._buffer
        for _ in range(len(buffer)):
            if buffer:
                yield buffer.popleft()

    def _must_wait(self) -> bool:
        """If so, the next item or the end wakes the consumer."""
        self._consumer_waiting = True
        if self._buffer or self._done or self._closed:
            self._consumer_waiting = False
            return False
        if self._producer_waiting:
            self._producer_wakeup.send()
        return True

    async def _wait_async(self, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        waiter = self._waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _resolve, waiter)
        try:
            self.awaited = self._must_wait()
            await (waiter if self.awaited else asyncio.sleep(0))  # a fast stream must not starve other tasks
        finally:
            self._waiter, self.awaited = None, False
            if timer:
                timer.cancel()


class StreamBridge(ThreadBridge):
    """Starts a stream's source. Leaving the batches cancels the stream, and the last one has its ending."""

    def __init__(self, state: StreamState, *, statuses: bool = False) -> None:
        super().__init__()
        self._state = state
        state.on_cancel = self.close
        state.source.adopt_event_loop()
        if statuses:
            state.source.reporter.listeners.append(self.put)
        if not state.over:
            self.start(state.source.produce())

    def _exhausted(self) -> bool:
        return self._state.over or super()._exhausted()

    def _take(self) -> Iterator[Any]:
        return self._state.deliver(super()._take())

    def _stop(self) -> None:
        self._state.cancel()

    def _ending(self) -> Iterator[Any]:
        return self._state.cancelled_finish()


def _hand_over(waiter: asyncio.Future[None], sent_at: float) -> None:
    PACER.record_lag(monotonic() - sent_at)
    _resolve(waiter)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
