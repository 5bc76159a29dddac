"""Reports a stream's statuses and events to its observers, its callbacks and the log."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol

from .._pipeline.framer import ServerSentEvent
from .._providers.adapter import Endpoint
from .._vocabulary.blocks import ToolCall
from .._vocabulary.chunks import Finish
from .._vocabulary.messages import ToolResult
from .._vocabulary.status import Pacing, Status, WaitingFirstToken
from .answer import Answer
from .spec import CallSpec, EventListener, Listener
from .threads import Flag, in_current_context, start_thread

Items = Generator[Any, None, None]

#: Seconds between the reminders of a long wait.
STATUS_INTERVAL = 30.0
_LONGEST_SETTLE = 1.0

logger = logging.getLogger("streamfold")
logger.addHandler(logging.NullHandler())


class Watched(Protocol):
    """A call or a run, as its observers see it."""

    spec: CallSpec
    last_finish: Finish | None


class WatchedCall(Watched, Protocol):
    answer: Answer

    @property
    def endpoint(self) -> Endpoint:
        """The one that is being asked, or was asked last."""


class Observer(Protocol):
    """Watches one stream, run or row of a batch. Its methods are called on several threads."""

    def watch_call(self, call: WatchedCall, items: Items) -> Items:
        """Pass on the items of one call, which mark each of its attempts."""

    def watch_run(self, run: Watched, items: Items) -> Items:
        """Pass on the items of a tool loop."""

    def watch_tool(self, call: ToolCall) -> AbstractContextManager[object]:
        """Surrounds the tool's function, on its thread."""

    def on_tool_result(self, call: ToolCall, result: ToolResult) -> None:
        """After a timeout this comes while the function still runs."""

    def on_status(self, status: Status) -> None: ...

    def on_cancel(self, finish: Finish) -> None:
        """The items may never be read again."""


#: By name. Each `Reporter` gets an observer from each.
OBSERVER_FACTORIES: dict[str, Callable[[], Observer]] = {}


class Reporter:
    def __init__(self, on_status: Listener | None, on_event: EventListener | None = None) -> None:
        self.on_event = on_event
        self.observers = [make() for make in list(OBSERVER_FACTORIES.values())]
        self.listeners: list[Listener] = [observer.on_status for observer in self.observers]
        self.listeners += [on_status] if on_status else []
        self._context = contextvars.copy_context()
        self._posted: Flag | None = None

    def report(self, status: Status) -> None:
        """Deliver on this thread."""
        level = logging.INFO if isinstance(status, WaitingFirstToken | Pacing) else logging.WARNING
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
        work = self._context.copy().run(in_current_context, self.report, status)
        with suppress(RuntimeError):  # out of threads: the clocks matter more than a reminder
            self._posted = start_thread("streamfold-status", work)

    def settle(self) -> None:
        """Let a posted status arrive ahead of what comes next."""
        if self._posted:
            self._posted.wait(_LONGEST_SETTLE)
            self._posted = None
