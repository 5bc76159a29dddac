"""One thread that serves every stream's clocks, and runs only while there are any."""

from __future__ import annotations

import math
import threading
from typing import Protocol

from .threads import Wakeup, monotonic, on_fork, start_thread


class Watch(Protocol):
    def check(self, now: float) -> float:
        """Act on what is due and return when to look again. It must not block."""


class Watchdog:
    """Callers take no lock, since Ctrl-C could leave it held and so stop every clock in the process."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: Only callers write here, and only the thread writes the rest.
        self._requested: dict[Watch, float] = {}
        self._wake_at = math.inf
        self._wakeup = Wakeup()
        # Never waited for, so it also works if gevent patches `threading` later.
        self._running = threading.Lock()

    def watch(self, watch: Watch, due: float) -> None:
        """Have `watch` checked at `due`."""
        self._requested[watch] = due
        if not self._running.locked():
            start_thread("streamfold-watchdog", self._run)
        elif due < self._wake_at:
            self._wakeup.send()

    def forget(self, watch: Watch) -> None:
        self._requested.pop(watch, None)
        if not self._requested:
            self._wakeup.send()

    def _run(self) -> None:
        # A request may arrive just as the thread gives up, so it looks once more after that.
        while self._requested and self._running.acquire(blocking=False):
            try:
                self._serve()
            finally:
                self._running.release()

    def _serve(self) -> None:
        self._wakeup = Wakeup()  # made now, in case gevent has patched `threading`
        schedule: dict[tuple[Watch, float], float] = {}
        while True:
            self._wake_at = math.inf  # from here on, any new request wakes us again
            requests, now = self._requested.copy().items(), monotonic()
            schedule = {request: schedule.get(request, request[1]) for request in requests}
            if not schedule:
                return
            for request, due in schedule.items():
                if due <= now:
                    schedule[request] = request[0].check(now)
            self._wake_at = min(schedule.values())
            self._wakeup.wait(self._wake_at - monotonic())


WATCHDOG = Watchdog()
on_fork(after_in_child=WATCHDOG.reset)
