"""Reports a stream's statuses and events to its observers, its callbacks and the log."""

from __future__ import annotations

import contextvars
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from .._pipeline.framer import ServerSentEvent
from .._vocabulary.status import Status, WaitingFirstToken
from .observers import OBSERVER_FACTORIES

Listener = Callable[[Status], object]
EventListener = Callable[[ServerSentEvent], object]

#: Seconds between the reminders of a long wait.
STATUS_INTERVAL = 30.0
_LONGEST_SETTLE = 1.0

logger = logging.getLogger("streamfold")
logger.addHandler(logging.NullHandler())


class Reporter:
    def __init__(self, on_status: Listener | None, on_event: EventListener | None = None) -> None:
        self.on_event = on_event
        self.observers = [make() for make in list(OBSERVER_FACTORIES.values())]
        self.listeners: list[Listener] = [observer.on_status for observer in self.observers]
        self.listeners += [on_status] if on_status else []
        self._context = contextvars.copy_context()
        self._status_thread: threading.Thread | None = None

    def report(self, status: Status) -> None:
        """Deliver on this thread."""
        level = logging.INFO if isinstance(status, WaitingFirstToken) else logging.WARNING
        logger.log(level, "%s", status)
        for listener in self.listeners:
            try:
                listener(status)
            except Exception:
                logger.exception("the on_status callback raised")

    def pass_event(self, event: ServerSentEvent) -> None:
        try:
            if self.on_event:
                self.on_event(event)
        except Exception:
            logger.exception("the on_event callback raised")

    def post(self, status: Status) -> None:
        """Deliver on a thread of its own, so that a slow listener cannot hold up the watchdog."""
        run = self._context.copy().run
        status_thread = threading.Thread(
            target=run, args=(self.report, status), name="streamfold-status", daemon=True
        )
        with suppress(RuntimeError):  # out of threads: the clocks matter more than a reminder
            status_thread.start()
            self._status_thread = status_thread

    def settle(self) -> None:
        """Let a posted status arrive ahead of what comes next."""
        if self._status_thread:
            self._status_thread.join(_LONGEST_SETTLE)
            self._status_thread = None
