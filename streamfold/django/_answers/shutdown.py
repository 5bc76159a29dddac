"""What becomes of a process's live answers when it ends. In each case their `on_finish` runs.

- gunicorn or uvicorn shuts down in order: they go on until the server's grace is nearly over.
- SIGTERM comes to a task worker, which has a handler of its own: it is left to wait for `record`.
- Any other SIGTERM, or the program exits: they are stopped at once.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any, Protocol

from ..._engine.threads import on_fork, start_thread

#: Seconds to wait for `on_finish` and the last write of a stopped answer.
STOP_WAIT = 5.0
# gunicorn's default. uvicorn has no limit unless it is given one.
_DEFAULT_GRACE = 30.0
_CHECK_INTERVAL = 0.05


class LiveAnswer(Protocol):
    is_awaited: bool
    settled: threading.Event

    def stop_for_exit(self) -> None: ...


class _Shutdown:
    def __init__(self) -> None:
        self._has_exit_hook = False
        self._previous_handler: Any = None
        self.reset()

    def reset(self) -> None:
        self.journals: set[LiveAnswer] = set()
        self._server: _Server | None = None
        self._asked_main_thread = self._terminating = False

    def watch(self, journal: LiveAnswer) -> None:
        self.journals.add(journal)
        if not self._has_exit_hook:
            self._has_exit_hook = True
            # `atexit` runs after `concurrent.futures` has shut down, which an async `on_finish` needs.
            with suppress(RuntimeError):  # the interpreter is already exiting
                getattr(threading, "_register_atexit", atexit.register)(self.stop_and_wait)
        worker, uvicorn = (
            _handler_owner("SIGUSR1", "gunicorn.workers.base"),
            _handler_owner("SIGINT", "uvicorn.server"),
        )
        if worker or uvicorn:
            if not (self._server and self._server.uvicorn is uvicorn):
                self._server = _Server(self, worker, uvicorn)
        elif not self._set_handler() and not self._asked_main_thread:
            self._asked_main_thread = True
            self._ask_main_thread()

    def check_server(self) -> None:
        """Call it often: a server first waits for open responses, and a follower ends with its answer."""
        if self._server and self._server.is_out_of_time():
            for journal in self.journals.copy():
                journal.stop_for_exit()

    def stop_and_wait(self, journals: set[LiveAnswer] | None = None) -> None:
        journals = journals or self.journals.copy()
        for journal in journals:
            journal.stop_for_exit()
        deadline = monotonic() + STOP_WAIT
        for journal in journals:
            journal.settled.wait(max(0, deadline - monotonic()))
        wait_for_job_cancels()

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

    def _ask_main_thread(self) -> None:
        """Only it may set a handler, and a threaded server, such as `runserver`, runs no view on it."""
        with suppress(ImportError, AttributeError):  # not CPython
            import ctypes

            def set_handler(_: object) -> int:
                self._set_handler()
                return 0

            self._pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(set_handler)
            ctypes.pythonapi.Py_AddPendingCall(self._pending_call, None)

    def _on_sigterm(self, number: int, frame: FrameType | None) -> None:
        has_handler = callable(self._previous_handler)
        to_stop = {journal for journal in self.journals.copy() if not (has_handler and journal.is_awaited)}
        if to_stop and not self._terminating:
            self._terminating = True
            # The interrupted code may hold a lock that `on_finish` needs, so the handler must not wait.
            start_thread("streamfold-answers-shutdown", lambda: self._stop_and_terminate(to_stop))
        elif has_handler:
            self._terminating = False
            self._previous_handler(number, frame)
        else:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _stop_and_terminate(self, journals: set[LiveAnswer]) -> None:
        try:
            self.stop_and_wait(journals)
        finally:
            os.kill(os.getpid(), signal.SIGTERM)


class _Server:
    """A gunicorn worker, a uvicorn server, or the one inside the other.

    Neither tells an application of its shutdown or waits for work outside a request. So this reads their
    state, and wraps a call that each makes after its last response.
    """

    def __init__(self, shutdown: _Shutdown, worker: Any, uvicorn: Any) -> None:
        self._shutdown, self._worker, self.uvicorn = shutdown, worker, uvicorn
        limits = [
            worker and worker.cfg.graceful_timeout,
            uvicorn and getattr(uvicorn.config, "timeout_graceful_shutdown", None),
        ]
        grace = min((limit for limit in limits if limit is not None), default=_DEFAULT_GRACE)
        self._time_to_finish = max(grace - STOP_WAIT, grace / 2)
        self._stopping_since: float | None = None
        with suppress(AttributeError):  # a version that is built otherwise gets only the exit hook
            self._wrap_uvicorn() if uvicorn else self._wrap_gunicorn()

    def is_out_of_time(self, *, is_stopping: bool = False) -> bool:
        if self._stopping_since is None:
            if not (is_stopping or (self.uvicorn.should_exit if self.uvicorn else not self._worker.alive)):
                return False
            self._stopping_since = monotonic()
        if self._worker:
            with suppress(OSError, ValueError):  # its heartbeat file is closed
                self._worker.notify()  # or the arbiter takes it for hung
        return monotonic() - self._stopping_since >= self._time_to_finish

    def _may_wait(self) -> bool:
        return bool(self._shutdown.journals) and not self.is_out_of_time(is_stopping=True)

    def _wrap_gunicorn(self) -> None:
        close = self._worker.tmp.close

        def wait_and_close() -> None:
            # The arbiter's own frame exits after an orderly end. A quick one is raised by a signal handler.
            traceback = sys.exc_info()[2]
            try:
                while traceback and not traceback.tb_next and self._may_wait():
                    time.sleep(_CHECK_INTERVAL)
                self._shutdown.stop_and_wait()
            finally:
                close()

        self._worker.tmp.close = wait_and_close

    def _wrap_uvicorn(self) -> None:
        shut_down = self.uvicorn.lifespan.shutdown

        async def wait_and_shut_down() -> None:
            while self._may_wait() and not self.uvicorn.force_exit:
                await asyncio.sleep(_CHECK_INTERVAL)
            # uvicorn ends by raising SIGTERM again, so no exit hook runs.
            await asyncio.to_thread(self._shutdown.stop_and_wait)
            await shut_down()

        self.uvicorn.lifespan.shutdown = wait_and_shut_down


def _handler_owner(signal_name: str, module: str) -> Any:
    """The object whose method handles the signal, if its class or a base is from that module."""
    number = getattr(signal, signal_name, None)
    owner = number and getattr(signal.getsignal(number), "__self__", None)
    return owner if any(kind.__module__ == module for kind in type(owner).__mro__) else None


def wait_for_job_cancels() -> None:
    """A stopped answer's background job is cancelled on a thread, which only a normal exit waits for."""
    deadline = monotonic() + STOP_WAIT
    for thread in threading.enumerate():
        if thread.name == "streamfold-cancel" and thread.is_alive():
            thread.join(max(0, deadline - monotonic()))


SHUTDOWN = _Shutdown()
on_fork(after_in_child=SHUTDOWN.reset)
