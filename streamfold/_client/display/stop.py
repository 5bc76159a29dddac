"""A notebook's Stop button.

In a cell that awaits, the kernel only asks its event loop to cancel the cell, which a blocked loop cannot do.
"""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from . import Stopped


class Interrupted(Stopped, KeyboardInterrupt, asyncio.CancelledError):
    """For a cell's own code, which may catch either."""


class Cancelled(Stopped, asyncio.CancelledError):
    """For a cell's tasks. A `KeyboardInterrupt` in one would end the kernel's event loop."""


class _StopHandler:
    """The SIGINT handler that all the tasks of a cell share, since they may end in any order."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        #: One for each display that is being awaited.
        self.cancels: list[Callable[[], object]] = []
        #: The tasks that have made a blocking call in this round of the event loop.
        self.blocking: set[asyncio.Task[Any]] = set()
        #: The one of them that Stop reached.
        self.stopped: asyncio.Task[Any] | None = None

    @classmethod
    def install(cls) -> _StopHandler:
        current = signal.getsignal(signal.SIGINT)
        if not isinstance(current, _StopHandler):
            signal.signal(signal.SIGINT, current := cls(current))
        return current

    def remove_if_idle(self) -> None:
        current: object = signal.getsignal(signal.SIGINT)
        if current is self and not (self.cancels or self.blocking):
            signal.signal(signal.SIGINT, self.previous)

    def end_blocking(self, task: asyncio.Task[Any]) -> None:
        self.blocking.discard(task)
        if task is self.stopped:
            self.stopped = None
        self.remove_if_idle()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        for cancel in list(self.cancels):
            cancel()
        task = _current_task()
        is_blocked = task in self.blocking
        if is_blocked:
            self.stopped = task
            if _is_the_cell(task):
                raise Interrupted
        if callable(self.previous) and (is_blocked or not self.cancels):
            self.previous(number, frame)  # the cell may not be waiting for that task
        if is_blocked:
            raise Cancelled


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _is_the_cell(task: asyncio.Task[Any] | None) -> bool:
    return task is not None and getattr(task.get_coro(), "__name__", "") == "run_cell_async"


def let_stop_interrupt() -> None:
    """Before a blocking call. It lasts until the task awaits, so it covers a loop of calls too."""
    if threading.current_thread() is not threading.main_thread() or not (task := _current_task()):
        return
    current = signal.getsignal(signal.SIGINT)
    is_the_kernels = current is signal.SIG_IGN or getattr(current, "__module__", "") == "ipykernel.ipkernel"
    if not (is_the_kernels or isinstance(current, _StopHandler)):
        return  # the cell does not await, or has a handler of its own
    handler = _StopHandler.install()
    if handler.stopped not in (None, task):  # it was ready to run before the cell could be cancelled
        raise Cancelled
    if task not in handler.blocking:
        task.get_loop().call_soon(handler.end_blocking, task)
        handler.blocking.add(task)


def interruptible(items: Iterable[Any]) -> Iterator[Any]:
    """The reader may await between two items."""
    let_stop_interrupt()
    for item in items:
        yield item
        let_stop_interrupt()


@contextmanager
def stoppable(cancel: Callable[[], None] | None) -> Iterator[None]:
    """Stop ends a display with no traceback. `cancel` is for one that awaits."""
    if cancel is None or threading.current_thread() is not threading.main_thread():
        try:
            yield
        except KeyboardInterrupt:
            raise Interrupted from None
        return
    stopped, loop = False, asyncio.get_running_loop()

    def stop() -> None:
        nonlocal stopped
        stopped = True
        loop.call_soon_threadsafe(cancel)

    handler = _StopHandler.install()
    handler.cancels.append(stop)
    try:
        yield
    finally:
        handler.cancels.remove(stop)
        handler.remove_if_idle()
    if stopped:
        raise Cancelled
