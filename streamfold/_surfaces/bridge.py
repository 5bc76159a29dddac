"""A stream's items for an event loop, or for a thread that has more to do than wait for them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any

from .._client.state import StreamState
from .._engine.threads import Wakeup
from .pump import Pump, hand_over, resolve

Timeout = Callable[[], float | None]


class StreamBridge(Pump):
    """Starts a stream's source. Leaving the batches cancels the stream, and the last one has its ending.

    There is no lock for Ctrl-C to leave held. Each side says that it is waiting, and only then looks for the
    last time whether it must; the other side acts first, and then looks whether anyone is waiting.
    """

    def __init__(self, state: StreamState, *, statuses: bool = False) -> None:
        super().__init__(state)
        self._producer_wakeup, self._consumer_wakeup = Wakeup(), Wakeup()
        self._waiter: asyncio.Future[None] | None = None
        self._producer_waiting = False
        #: The consumer has dealt with everything so far.
        self._consumer_waiting = False
        self._done = False
        #: A task is waiting for the next batch.
        self.awaited = False
        self._crash: BaseException | None = None
        state.source.adopt_event_loop()
        self.start(statuses=statuses)

    def batches(self, timeout: Timeout) -> Generator[Iterator[Any], None, None]:
        """The items, as many at a time as have arrived. A batch may be empty, as after `timeout()`."""
        try:
            while not self._exhausted():
                if self._must_wait():
                    self._consumer_wakeup.wait(timeout())
                yield self._state.deliver(self._take())
        finally:
            self._state.cancel()
        yield self._state.cancelled_finish()

    async def async_batches(self, timeout: Timeout = lambda: None) -> AsyncGenerator[Iterator[Any], None]:
        """`batches` for an event loop."""
        try:
            while not self._exhausted():
                await self._wait_async(timeout())
                yield self._state.deliver(self._take())
        finally:
            # Reached when the task is cancelled, and when the loop finalises a dropped iterator.
            self._state.cancel()
        yield self._state.cancelled_finish()

    def _exhausted(self) -> bool:
        if self._closed or self._state.over:
            return True
        if self._done and not self._buffer:
            if self._crash:
                raise self._crash
            return True
        return False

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
        timer = None if timeout is None else loop.call_later(timeout, resolve, waiter)
        try:
            self.awaited = self._must_wait()
            await (waiter if self.awaited else asyncio.sleep(0))  # a fast stream must not starve other tasks
        finally:
            self._waiter, self.awaited = None, False
            if timer:
                timer.cancel()

    # The producing side calls the rest.

    def hand_over(self) -> asyncio.Future[None] | None:
        if not (self._consumer_waiting and (self._buffer or self._done or self._closed)):
            return None
        self._consumer_waiting = False
        if (waiter := self._waiter) is None:
            self._consumer_wakeup.send()
        return waiter

    def _wait_for_consumer(self) -> None:
        self._producer_waiting = True
        while not self._closed and (self._buffer or not self._consumer_waiting):
            self._producer_wakeup.wait()
        self._producer_waiting = False

    def _finish(self, crash: BaseException | None) -> None:
        self._crash, self._done = crash, True
        hand_over([self])

    def close(self) -> None:
        super().close()
        self._producer_wakeup.send()
        hand_over([self])
