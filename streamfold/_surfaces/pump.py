"""Drives a source for a consumer that must not block on it, with no thread while it waits for its socket."""

from __future__ import annotations

import asyncio
import contextvars
import math
import selectors
import socket
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from .._client.state import StreamState
from .._engine.source import WaitForConsumer
from .._engine.threads import ON_WINDOWS, THREAD_SCOPE, WAIT_SLICE, PerProcess, monotonic, start_thread
from .._engine.transport.body import MayBlock, WaitForSocket

#: Why a pump has stopped producing. `None` is the source's end.
Stop = WaitForSocket | MayBlock | WaitForConsumer | None

_STOPS = frozenset({WaitForSocket, MayBlock, WaitForConsumer})
_CAPACITY = 256
# Windows' select() takes 512. A stream beyond that keeps its thread.
_MOST_SOCKETS = 500 if ON_WINDOWS else math.inf


class Pump(ABC):
    """Reads and parses on the shared thread. Whatever may block, it does on a thread of its own.

    Its buffer is bounded, so a slow consumer slows the provider and costs no memory.
    """

    def __init__(self, state: StreamState) -> None:
        self._state = state
        self._buffer: deque[Any] = deque()
        self._closed = False

    def start(self, *, statuses: bool = False) -> None:
        """The source runs in this thread's context."""
        state = self._state
        state.on_cancel = self.close
        if statuses:
            state.source.reporter.listeners.append(lambda status: self._put([status]))
        if state.over:
            self.close()
        else:
            self._context, self._items = contextvars.copy_context(), state.source.produce()
            self.take_a_thread(MayBlock())

    @abstractmethod
    def hand_over(self) -> asyncio.Future[None] | None:
        """Pass on what is in the buffer, without blocking. Returns the future of a task to wake."""

    @abstractmethod
    def _wait_for_consumer(self) -> None:
        """Until it has dealt with everything so far, or the pump is closed."""

    @abstractmethod
    def _finish(self, crash: BaseException | None) -> None:
        """The source has ended. This must not block."""

    def close(self) -> None:
        """The stream was cancelled, on any thread."""
        self._closed = True

    def _take(self) -> Iterator[Any]:
        """The items that are there now."""
        buffer = self._buffer
        for _ in range(len(buffer)):
            if buffer:
                yield buffer.popleft()

    def _put(self, items: list[Any]) -> None:
        self._buffer.extend(items)
        hand_over([self])

    def take_a_thread(self, stop: Stop) -> None:
        try:
            start_thread("streamfold-pump", partial(self._work, stop))
        except RuntimeError as out_of_threads:
            self._finish(out_of_threads)

    def _work(self, stop: Stop) -> None:
        try:
            # It leaves its context first, which only one thread at a time may be in.
            while stop := self._context.run(self._produce_until_a_wait, stop):
                if _SHARED_THREAD.get().add(self, stop):
                    return
        except BaseException as crash:
            self._finish(crash)
        else:
            self._finish(None)

    def _produce_until_a_wait(self, stop: Stop) -> WaitForSocket | None:
        with THREAD_SCOPE.get()():
            while stop:
                if isinstance(stop, WaitForSocket):  # the shared thread could not take it
                    stop.decline()
                elif isinstance(stop, WaitForConsumer):
                    self._wait_for_consumer()
                if self._closed:
                    self._items.close()
                    break
                if isinstance(stop := self._produce(self._put), WaitForSocket):
                    return stop
        return None

    def _produce(self, put: Callable[[list[Any]], None]) -> Stop:
        for item in self._items:
            if type(item) in _STOPS:
                stop: Stop = item
                return stop
            put(item if type(item) is list else [item])
            if self._closed or len(self._buffer) >= _CAPACITY:
                return WaitForConsumer()
        return None

    def step(self) -> Stop:
        """On the shared thread: read once."""
        try:
            stop = self._context.run(self._produce, self._buffer.extend)
        except BaseException as crash:
            self._finish(crash)
            return None
        if stop is None:
            self._finish(None)
        return stop

    def abandon(self) -> None:
        """Its consumer's event loop was closed with the task still waiting, so nobody will read on."""
        if not self._state.over:
            with suppress(RuntimeError):  # out of threads, which must not end the shared one
                start_thread("streamfold-pump", self._state.cancel)  # an observer may block


def hand_over(pumps: Iterable[Pump]) -> None:
    """Each event loop is woken once for all its streams."""
    by_loop: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[None], Pump]] = {}
    for pump in pumps:
        if waiter := pump.hand_over():
            by_loop.setdefault(waiter.get_loop(), {})[waiter] = pump
    for loop, waiters in by_loop.items():
        try:
            loop.call_soon_threadsafe(resolve, *waiters)
        except RuntimeError:
            for pump in waiters.values():
                pump.abandon()


def resolve(*waiters: asyncio.Future[None]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


class _SharedThread:
    """Waits on the sockets of all pumps, and runs only while there are any."""

    def __init__(self) -> None:
        # Only our own threads take it, so Ctrl-C cannot leave it held.
        self._lock = threading.Lock()
        self._arrivals: list[tuple[Pump, WaitForSocket]] = []
        #: While the thread runs, a byte sent here tells it of arrivals.
        self._waker: socket.socket | None = None

    def add(self, pump: Pump, wait: WaitForSocket) -> bool:
        """Say whether it took the pump. It cannot if the process is out of files or threads."""
        with self._lock:
            try:
                self._waker = self._waker or self._start()
                if not self._arrivals:
                    self._waker.send(b"\0")
            except (OSError, RuntimeError):
                return False
            self._arrivals.append((pump, wait))
            return True

    def _start(self) -> socket.socket:
        with ExitStack() as files:
            selector = files.enter_context(selectors.DefaultSelector())
            woken, waker = map(files.enter_context, socket.socketpair())
            woken.setblocking(False)
            selector.register(woken, selectors.EVENT_READ)
            start_thread("streamfold-sockets", partial(self._serve, selector, woken, waker))
            files.pop_all()
        return waker

    def _serve(self, selector: selectors.BaseSelector, woken: socket.socket, waker: socket.socket) -> None:
        waiting: dict[int, tuple[Pump, WaitForSocket]] = {}
        scan_at = monotonic() + WAIT_SLICE
        with woken, waker, selector:  # gevent's selector must be closed ahead of its sockets
            while True:
                ready = {key.fd for key, _ in selector.select(WAIT_SLICE)}
                if monotonic() >= scan_at:
                    scan_at = monotonic() + WAIT_SLICE
                    ready.update(file for file, (_, wait) in waiting.items() if wait.handle.cause)
                stepped = []
                for file in ready & waiting.keys():
                    pump, wait = waiting[file]
                    stepped.append(pump)
                    if (stop := pump.step()) is not wait:
                        # First, since epoll cannot drop a closed socket that a forked child still holds.
                        selector.unregister(file)
                        del waiting[file]
                        if stop:
                            pump.take_a_thread(stop)
                hand_over(stepped)
                if woken.fileno() in ready:
                    with suppress(BlockingIOError):  # gevent on Windows reports a byte twice
                        woken.recv(1)
                    self._admit(selector, waiting)
                if not waiting:
                    with self._lock:
                        if not self._arrivals:
                            self._waker = None
                            return

    def _admit(
        self, selector: selectors.BaseSelector, waiting: dict[int, tuple[Pump, WaitForSocket]]
    ) -> None:
        with self._lock:
            arrivals, self._arrivals = self._arrivals, []
        for pump, wait in arrivals:
            with suppress(KeyError, OSError, ValueError):  # the socket has been closed
                if len(waiting) < _MOST_SOCKETS:
                    waiting[selector.register(wait.socket.fileno(), selectors.EVENT_READ).fd] = pump, wait
                    continue
            pump.take_a_thread(wait)


_SHARED_THREAD = PerProcess(_SharedThread)
