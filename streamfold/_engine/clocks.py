"""One attempt's clocks. All of the timer logic is here."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable

from .._vocabulary.errors import StreamfoldError, StreamTimeoutError
from .._vocabulary.settings import Timeouts
from .._vocabulary.status import WaitingFirstToken
from .reporter import STATUS_INTERVAL, Reporter
from .threads import Wakeup, monotonic, on_fork, start_thread


class Watchdog:
    """Callers take no lock, since Ctrl-C could leave it held and so stop every clock in the process."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        #: Only callers write here, and only the thread writes the rest.
        self._requested: dict[Clocks, float] = {}
        self._wake_at = math.inf
        self._wakeup = Wakeup()
        # Never waited for, so it also works if gevent patches `threading` later.
        self._running = threading.Lock()

    def watch(self, clocks: Clocks, due: float) -> None:
        """Have `clocks` checked at `due`."""
        self._requested[clocks] = due
        if not self._running.locked():
            start_thread("streamfold-watchdog", self._run)
        elif due < self._wake_at:
            self._wakeup.send()

    def forget(self, clocks: Clocks) -> None:
        self._requested.pop(clocks, None)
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
        schedule: dict[tuple[Clocks, float], float] = {}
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


#: Waits after which the outcome is already known, in seconds. They bound only what may trail it.
_TRAILING = {"error_body": 5.0, "after_finish": 5.0, "drain": 0.25}
_PAUSED_RECHECK = 0.02

_MESSAGES = {
    "connect": "no connection within {:g} s",
    "first_byte": "no response headers within {:g} s",
    "read": "no bytes for {:g} s",
    "first_token": "no content within {:g} s of the headers",
    "idle": "no further content for {:g} s",
    "total": "not finished within {:g} s",
}


def timeout_error(clock: str, timeouts: Timeouts) -> StreamTimeoutError:
    message = _MESSAGES[clock].format(getattr(timeouts, clock) or 0)
    error = StreamTimeoutError(f"{message} (the {clock} timeout)")
    error.clock, error.transient = clock, clock != "total"
    return error


class Clocks:
    """The phase names the clock that runs until the next content: a field of `Timeouts`, or a trailing wait.

    The reading thread only writes timestamps here; the watchdog compares them with the limits.
    """

    def __init__(
        self, timeouts: Timeouts, deadline: float, cut: Callable[[StreamfoldError], None], reporter: Reporter
    ) -> None:
        self.phase = "first_byte"
        #: The caller holds a chunk, so only `total` runs.
        self.paused = False
        self._timeouts = timeouts
        self._deadline = deadline
        self._cut = cut
        # The watchdog must not keep alive a callback's owner, and through it a dropped stream.
        self._reporter = weakref.ref(reporter)
        self._last_byte = self._last_content = monotonic()
        self._reminders = 0
        self._stopped = False

    def enter(self, phase: str) -> None:
        self._last_byte = self._last_content = now = monotonic()
        self.phase = phase
        WATCHDOG.watch(self, min(self._next_cut(now, now)[0], self._next_reminder(now)))
        if self._stopped:
            WATCHDOG.forget(self)

    def heard(self, *, content: bool) -> None:
        self._last_byte = now = monotonic()
        if content:
            self._last_content = now

    def resume(self) -> None:
        """End a pause that began when the last bytes arrived."""
        now = monotonic()
        self._last_content += now - self._last_byte
        self._last_byte = now
        self.paused = False

    def stop(self) -> None:
        self._stopped = True
        WATCHDOG.forget(self)

    def check(self, now: float) -> float:
        """Act on what is due and return when to look again. It must not block."""
        paused, last_byte, last_content = self.paused, self._last_byte, self._last_content
        if paused:
            last_byte, last_content = now, last_content + now - last_byte
        due, clock = self._next_cut(last_byte, last_content)
        if paused and now < self._deadline:
            return max(min(due, self._next_reminder(last_content)), now + _PAUSED_RECHECK)
        if self._next_reminder(last_content) <= min(now, due):
            self._reminders += 1
            waited = self._reminders * STATUS_INTERVAL
            if reporter := self._reporter():
                reporter.post(WaitingFirstToken(waited, self._timeouts.first_token or 0))
        if due > now:
            return min(due, self._next_reminder(last_content))
        self._cut(timeout_error("idle" if clock in _TRAILING else clock, self._timeouts))
        return math.inf

    def _next_cut(self, last_byte: float, last_content: float) -> tuple[float, str]:
        """When the first clock runs out, and which. In a tie the one listed first is named."""
        timeouts, phase = self._timeouts, self.phase
        limit = _TRAILING.get(phase) or getattr(timeouts, phase)
        gap = None if phase == "first_byte" else timeouts.read
        clocks = (
            (self._deadline, "total"),
            (last_content + (limit or math.inf), phase),
            (last_byte + (gap or math.inf), "read"),
        )
        return min(clocks, key=lambda clock: clock[0])

    def _next_reminder(self, last_content: float) -> float:
        if self.phase != "first_token" or not self._timeouts.first_token:
            return math.inf
        return last_content + (self._reminders + 1) * STATUS_INTERVAL
