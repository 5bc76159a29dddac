"""The writes of all answers that this process produces, one transaction a round, until it shuts down."""

from __future__ import annotations

import atexit
import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any

from asgiref.sync import async_to_sync

from ..._engine.reporter import logger
from ..._engine.threads import on_fork, start_thread
from .poller import Poller
from .records import encode_batch
from .store import MAX_BATCH_RECORDS, Update

# A silent answer is still written this often, to renew its lease and to learn of a stop.
_RENEWAL_INTERVAL = 0.25
# Seconds for which a finished answer waits for a failing store.
_PATIENCE = 60.0


class Journal:
    """One answer's records. All are kept, so that a store that lost them can be given them again."""

    def __init__(self, key: str, answer_id: str, stop: Callable[[], None]) -> None:
        self.key = key
        self.answer_id = answer_id
        self.stop = stop
        self.records: list[str] = []
        #: How many of them the store has.
        self.stored = 0
        self.closed_at: float | None = None
        #: Set once all is stored, or never will be. `record` and the shutdown may both wait for it.
        self.settled = threading.Event()

    def close(self) -> None:
        self.closed_at = monotonic()

    @property
    def has_news(self) -> bool:
        return self.stored < len(self.records) or self.closed_at is not None

    def next_update(self) -> Update:
        is_closed = self.closed_at is not None  # read first: the last record is added before the close
        records = self.records[self.stored : self.stored + MAX_BATCH_RECORDS]
        end = self.stored + len(records)
        data = encode_batch(records) if records else ""
        return Update(
            self.key, self.answer_id, self.stored, end, data, is_closed and end == len(self.records)
        )


class Writer(Poller[Journal]):
    thread_name = "streamfold-answers-writer"
    _renewed_at = 0.0

    def add(self, member: Journal) -> None:
        super().add(member)
        _SHUTDOWN.install()
        _SHUTDOWN.open_journals.add(member)

    def _poll(self, members: list[Journal]) -> None:
        if _server_is_stopping():
            for journal in members:
                journal.stop()
        if self._failing or monotonic() - self._renewed_at >= _RENEWAL_INTERVAL:
            self._renewed_at = monotonic()
        else:
            members = [journal for journal in members if journal.has_news]
        if not members:
            return
        updates = [journal.next_update() for journal in members]
        for journal, update, receipt in zip(members, updates, self._store.write(updates), strict=True):
            if receipt is None:
                logger.warning("a later answer took the key %r while this one could not write", journal.key)
                journal.stop()
                self.drop(journal)
                continue
            journal.stored = receipt.length
            if update.is_last and receipt.length == update.end:
                self.drop(journal)
            elif receipt.stop_requested:
                journal.stop()

    def _on_failure(self, members: list[Journal]) -> None:
        for journal in members:
            if journal.closed_at and monotonic() - journal.closed_at > _PATIENCE:
                logger.warning("the end of the answer under the key %r was not stored", journal.key)
                self.drop(journal)

    def drop(self, journal: Journal) -> None:
        self.remove(journal)
        _SHUTDOWN.open_journals.discard(journal)
        journal.settled.set()


#: Seconds to wait for `on_finish` and the last write of a stopped answer.
STOP_WAIT = 5.0


class _Shutdown:
    """Stops the open answers of a process that is shutting down, so that their `on_finish` runs.

    A process ends in one of three ways, and each needs its own hook:
    - It exits, which runs the exit hook.
    - SIGTERM kills it with no exit hook. uvicorn ends that way too, by raising the signal again.
    - Its server first waits for open responses. A follower stays open for as long as its answer, so the
      wait would last until a SIGKILL.
    """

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
            start_thread("streamfold-answers-shutdown", self._stop_all_and_terminate)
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


def _server_is_stopping() -> bool:
    """Whether this process is a gunicorn worker or a uvicorn server that has begun to shut down.

    Neither tells the application, and a gunicorn thread cannot set a signal handler. But the handler
    that they have set is a method of the object that knows.
    """
    server = getattr(signal.getsignal(signal.SIGINT), "__self__", None)
    return getattr(server, "alive", None) is False or getattr(server, "should_exit", None) is True


_SHUTDOWN = _Shutdown()
on_fork(after_in_child=_SHUTDOWN.reset)
