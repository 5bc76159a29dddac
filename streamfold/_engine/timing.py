"""The clock and the wake-up that the engine's waits are built on."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

#: `time.monotonic`, in a form that freezegun does not find and stop: a stalled socket takes real time.
monotonic: Callable[[], float] = partial(
    getattr(sys.modules.get("freezegun.api"), "real_monotonic", time.monotonic)
)

_LONGEST_WAIT = 3600.0


class Wakeup:
    """Ends one thread's wait. Unlike `threading.Event`, it is safe in a signal handler and under Ctrl-C."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def send(self) -> None:
        """End the current wait, or else the next one."""
        with suppress(RuntimeError):  # one is already pending
            self._lock.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Say whether a wake-up came. Every wait ends after an hour."""
        timeout = _LONGEST_WAIT if seconds is None else max(0.0, min(seconds, _LONGEST_WAIT))
        return self._lock.acquire(timeout=timeout)


class Flag:
    """A `threading.Event` for one waiting thread, which is as safe as a `Wakeup`."""

    def __init__(self) -> None:
        self._is_set = False
        self._wakeup = Wakeup()

    def set(self) -> None:
        self._is_set = True
        self._wakeup.send()

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, seconds: float) -> bool:
        return self._is_set or self._wakeup.wait(seconds)
