"""One thread that serves every stream's clocks, and runs only while there are any."""

from __future__ import annotations

import math
import os
import threading
from functools import partial
from typing import Protocol

from .threads import start_daemon
from .timing import Wakeup, monotonic


class Watch(Protocol):
    def check(self, now: float) -> float:
        """Act on what is due and return when to look again. It must not block."""


class Watchdog:
    """Callers may be interrupted at any point, so they use only primitives that are written in C."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because a signal handler or the garbage collector may stop a stream while it is held.
        # Nothing waits while holding it, so it also works if gevent patches `threading` later.
        self._lock = threading.RLock()
        self._due: dict[Watch, float] = {}
        self._wake_at = math.inf
        #: Wakes the current watchdog thread, if there is one.
        self._wakeup: Wakeup | None = None

    def watch(self, watch: Watch, due: float) -> None:
        """Have `watch` checked no later than `due`."""
        with self._lock:
            # The thread cannot look before the lock is free, so it may be woken first.
            if self._wakeup is None:
                wakeup = Wakeup()
                start_daemon("streamfold-watchdog", partial(self._run, wakeup))
                self._wakeup = wakeup
            elif due < self._wake_at:
                self._wakeup.send()
            self._due[watch] = min(due, self._due.get(watch, math.inf))

    def forget(self, watch: Watch) -> None:
        with self._lock:
            if len(self._due) == 1 and self._wakeup:
                self._wakeup.send()
            self._due.pop(watch, None)

    def _run(self, wakeup: Wakeup) -> None:
        while True:
            with self._lock:
                if self._wakeup is not wakeup:  # the caller was interrupted as it started this thread
                    return
                if not self._due:
                    self._wakeup = None
                    return
                wake_at = self._wake_at = min(self._due.copy().values())
            wakeup.wait(wake_at - monotonic())
            self._check_due()

    def _check_due(self) -> None:
        now = monotonic()
        with self._lock:
            watches = [watch for watch, due in self._due.copy().items() if due <= now]
            self._due.update(dict.fromkeys(watches, math.inf))
        for watch in watches:
            # Outside the lock: a check takes a socket's lock, whose holder may be waiting for ours.
            next_due = watch.check(now)
            with self._lock:
                if watch in self._due:
                    self._due[watch] = min(next_due, self._due.get(watch, math.inf))


WATCHDOG = Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WATCHDOG.reset)
