"""Fewer thread wake-ups for a process that is falling behind its async streams.

Waking a thread costs far more than parsing a delta. So while the event loop is late, a reader with an empty
socket sleeps briefly, and then finds several deltas for one wake-up.
"""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from urllib3.util import wait_for_read

# The pause follows the loop's average lag, and so settles where that lag is a few milliseconds.
_PAUSE_PER_LAG = 10
_WEIGHT_OF_A_SAMPLE = 0.002
# About what a wake-up costs. With few readers the lag has another cause, and pausing would only add to it.
_PAUSE_PER_READER = 0.0003
# A shorter pause seldom collects a second delta.
_SHORTEST_PAUSE = 0.025
_LONGEST_PAUSE = 0.1


class Pacer:
    def __init__(self) -> None:
        self._readers: set[int] = set()
        self._lag = 0.0

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within the block, this thread's reads may be paced."""
        self._readers.add(threading.get_ident())
        try:
            yield
        finally:
            self._readers.discard(threading.get_ident())

    def record_lag(self, seconds: float) -> None:
        """Note how long an event loop took to pick up what a reader handed over."""
        self._lag += (seconds - self._lag) * _WEIGHT_OF_A_SAMPLE

    def pause(self) -> float:
        if (seconds := self._lag * _PAUSE_PER_LAG) < _SHORTEST_PAUSE:
            return 0
        seconds = min(seconds, len(self._readers) * _PAUSE_PER_READER, _LONGEST_PAUSE)
        return seconds if seconds >= _SHORTEST_PAUSE else 0

    def pace(self, socket_file: io.RawIOBase | None) -> None:
        """Pace the reads from this file, if this thread is a reader. Bytes that have arrived never wait."""
        if socket_file is None or threading.get_ident() not in self._readers:
            return
        read_now = socket_file.readinto

        def read_paced(buffer: Any) -> int | None:
            if (seconds := self.pause()) and not wait_for_read(socket_file, 0):  # type: ignore[arg-type]
                time.sleep(seconds)
            return read_now(buffer)

        socket_file.readinto = read_paced  # type: ignore[method-assign]


PACER = Pacer()
