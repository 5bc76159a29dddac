"""Stops the open answers of a process that is shutting down, so that their `on_finish` runs.

A process ends in one of three ways, and each needs its own hook:
- It exits, which runs the exit hook.
- SIGTERM kills it with no exit hook. uvicorn ends that way too, by raising the signal again.
- Its server first waits for open responses. A follower stays open for as long as its answer, so the
  wait would last until a SIGKILL.
"""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import threading
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING, Any

from asgiref.sync import async_to_sync

if TYPE_CHECKING:
    from .writer import Journal

#: Seconds to wait for `on_finish` and the last write of a stopped answer.
STOP_WAIT = 5.0


class Shutdown:
    def __init__(self) -> None:
        self._has_exit_hook = False
        self._previous_handler: Any = None
        self.reset()

    def reset(self) -> None:
        self.open_journals: set[Journal] = set()
        self._tried_main_thread = self._terminating = False

    def install(self) -> None:
        """Set the hooks, as far as this thread can."""
        if not self._has_exit_hook:
            self._has_exit_hook = True
            # `atexit` runs after `concurrent.futures` has shut down, which an async `on_finish` needs.
            with suppress(RuntimeError):  # the interpreter is already exiting
                getattr(threading, "_register_atexit", atexit.register)(self.stop_all)
        if not self._set_handler() and not self._tried_main_thread:
            self._tried_main_thread = True
            # From a sync view under ASGI this runs on the server's loop, which is on the main thread.
            with suppress(RuntimeError):
                async_to_sync(self._set_handler_async)()

    async def _set_handler_async(self) -> None:
        self._set_handler()

    def _set_handler(self) -> bool:
        current = signal.getsignal(signal.SIGTERM)
        # Installed once only: whoever replaced the handler may call it, which would make a loop.
        if self._previous_handler is None and current not in (None, signal.SIG_IGN):
            try:
                signal.signal(signal.SIGTERM, self._on_sigterm)
            except ValueError:  # not the main thread
                return False
            self._previous_handler = current
        return True

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        if self.open_journals and not self._terminating:
            self._terminating = True
            # The interrupted code may hold a lock that `on_finish` needs, so the handler must not wait.
            _thread.start_new_thread(self._stop_all_and_terminate, ())
        elif callable(self._previous_handler):
            self._terminating = False
            self._previous_handler(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _stop_all_and_terminate(self) -> None:
        try:
            self.stop_all()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def stop_all(self) -> None:
        journals = self.open_journals.copy()
        for journal in journals:
            journal.stop()
        deadline = monotonic() + STOP_WAIT
        for journal in journals:
            journal.settled.wait(max(0, deadline - monotonic()))


def server_is_stopping() -> bool:
    """Whether this process is a gunicorn worker or a uvicorn server that has begun to shut down.

    Neither tells the application, and a gunicorn thread cannot set a signal handler. But the handler
    that they have set is a method of the object that knows.
    """
    server = getattr(signal.getsignal(signal.SIGINT), "__self__", None)
    return getattr(server, "alive", None) is False or getattr(server, "should_exit", None) is True


SHUTDOWN = Shutdown()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=SHUTDOWN.reset)
