"""The threads that send a batch's rows."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..._engine.call import SharedBackoff
from ..._engine.threads import in_current_context
from ..._vocabulary.response import Response
from ..state import StreamState

#: Gives the row's stream, or its failed response if it cannot be sent.
OpenRow = Callable[[int, SharedBackoff], StreamState | Response]


class Workers:
    """They send only the rows that they are given, and call `on_finish` once for each that ends."""

    def __init__(
        self,
        open_row: OpenRow,
        on_finish: Callable[[int, Response], None],
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self._open_row, self._on_finish, self._on_crash = open_row, on_finish, on_crash
        self._backoff = SharedBackoff()
        self._given: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._in_flight: dict[int, StreamState] = {}
        self._lock = threading.Lock()
        self._stopped = False

    def start(self, count: int) -> None:
        """Each thread starts the next, since waiting for hundreds to start would stall an event loop."""
        if count:
            threading.Thread(
                target=in_current_context(self._work, count), name="streamfold-batch", daemon=True
            ).start()

    def send(self, position: int) -> None:
        self._given.put(position)

    def _work(self, count: int) -> None:
        try:
            with suppress(RuntimeError):  # out of threads: those that have started do the work
                self.start(count - 1)
            while (position := self._given.get()) is not None and not self._stopped:
                self._answer(position)
        except BaseException as crash:
            self._on_crash(crash)
        self._given.put(None)  # for the next thread

    def _answer(self, position: int) -> None:
        state = self._open_row(position, self._backoff)
        with self._lock:
            if self._stopped:
                return
            if isinstance(state, Response):
                self._on_finish(position, state)
                return
            self._in_flight[position] = state
        deque(state.iterate_blocking(), maxlen=0)
        with self._lock:
            if not self._stopped:
                self._on_finish(position, self._in_flight.pop(position).snapshot())

    def stop(self) -> None:
        """Hang up. When this returns, each row that had begun has gone to `on_finish` as it then was."""
        with self._lock:
            self._stopped = True
            self._given.put(None)
            for state in self._in_flight.values():
                state.cancel()
            while self._in_flight:
                position, state = self._in_flight.popitem()
                self._on_finish(position, state.snapshot())
