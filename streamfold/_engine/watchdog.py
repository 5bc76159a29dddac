"""One thread that serves every stream's clocks, and runs only while there are any."""

from __future__ import annotations

import math
import os
import threading
from time import monotonic
from typing import Protocol

_LONGEST_SLEEP = 3600.0


class Watch(Protocol):
    def check(self, now: float) -> float:
        """Act on what is due and return when to look again. It must not block."""


class Watchdog:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because the garbage collector may close a dropped stream while the lock is held.
        self._condition = threading.Condition(threading.RLock())
        self._due: dict[Watch, float] = {}
        self._wake_at = math.inf
        self._running = False

    def watch(self, watch: Watch, due: float) -> None:
        """Have `watch` checked no later than `due`."""
        with self._condition:
            self._due[watch] = min(due, self._due.get(watch, math.inf))
            if not self._running:
                threading.Thread(target=self._run, name="streamfold-watchdog", daemon=True).start()
                self._running = True
            elif due < self._wake_at:
                self._condition.notify()

    def forget(self, watch: Watch) -> None:
        with self._condition:
            if self._due.pop(watch, None) is not None and not self._due:
                self._condition.notify()

    def _run(self) -> None:
        with self._condition:
            while True:
                self._check_due()
                if not self._due:
                    self._running = False
                    return
                self._wake_at = min(list(self._due.values()))
                self._condition.wait(min(self._wake_at - monotonic(), _LONGEST_SLEEP))

    def _check_due(self) -> None:
        now = monotonic()
        for watch, due in self._due.copy().items():
            if due <= now:
                next_due = watch.check(now)
                if watch in self._due:
                    self._due[watch] = next_due


WATCHDOG = Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WATCHDOG.reset)
