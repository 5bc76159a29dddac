"""A notebook's Stop button: it ends the cell and the cells queued after it, with no traceback."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _NoTraceback(BaseException):
    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return ["Interrupted"]


class DisplayInterrupted(_NoTraceback, KeyboardInterrupt):
    pass


class DisplayCancelled(_NoTraceback, asyncio.CancelledError):
    """For a cell that awaits. A `KeyboardInterrupt` in one of its tasks would end the kernel's event loop."""


class _StopHandler:
    """The SIGINT handler that all the displays of a cell share, since tasks may end in any order."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.callbacks: list[Callable[[], object]] = []

    def __call__(self, *_: object) -> None:
        for callback in list(self.callbacks):
            callback()


@contextmanager
def stoppable(cancel: Callable[[], None] | None) -> Iterator[None]:
    """`cancel` ends a block that awaits. A blocking one is ended by an exception.

    In a cell that awaits, the kernel's own handler acts only once the loop is idle, and prints a traceback.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stopped = False
    loop = asyncio.get_running_loop() if cancel else None

    def stop() -> None:
        nonlocal stopped
        stopped = True
        if not (loop and cancel):
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(cancel)

    current = signal.getsignal(signal.SIGINT)
    handler = current if isinstance(current, _StopHandler) else _StopHandler(current)
    handler.callbacks.append(stop)
    try:
        signal.signal(signal.SIGINT, handler)
        yield
    except KeyboardInterrupt:
        stopped = True
    finally:
        handler.callbacks.remove(stop)
        still_installed = signal.getsignal(signal.SIGINT) is handler
        if still_installed and not handler.callbacks:
            signal.signal(signal.SIGINT, handler.previous)
    if stopped:
        awaits = cancel or handler.previous is not signal.default_int_handler
        raise (DisplayCancelled if awaits else DisplayInterrupted)
