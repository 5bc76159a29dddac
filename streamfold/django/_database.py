"""Transactions on a few shared threads, which own the connections.

Django gives each thread a connection, so a thread for each answer would use up the server's. And a step must
be stored for good, whatever becomes of the caller's own transaction.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import tenacity
from django.db import Error, IntegrityError, InterfaceError, OperationalError, connections, transaction

from .._engine.threads import Flag, PerProcess, start_thread

Result = TypeVar("Result")

#: For each database, this many threads read and this many write. SQLite has one of each.
_THREADS = 2
# Short, since Postgres will not drop a test database that still has a connection after 5 s.
_IDLE = 1.0
#: Seconds for which a queue may stand still. It is more than any of the waits for a lock.
_LONGEST_STALL = 7.0
# A process that is frozen in a transaction would otherwise keep its rows locked.
_POSTGRES_TIMEOUTS = (
    "SELECT set_config('lock_timeout', '3s', true),"
    " set_config('idle_in_transaction_session_timeout', '5s', true)"
)
# A transaction that has read first fails at once on a locked file. One that begins with a write waits.
# No view reads this table: a test database in memory locks each table, and does not wait.
_SQLITE_WRITE_LOCK = "DELETE FROM streamfold_livebatch WHERE 0"


class _NotCommittedError(OperationalError):
    """The database was out of reach or locked, so the same work may be tried again."""


def transact(alias: str, work: Callable[[], Result], *, writes: bool, patience: float = 3.0) -> Result:
    """Call `work` in one transaction, and again for `patience` seconds while the database is away.

    So too after an `IntegrityError`. A row that does not exist yet cannot be locked: of two who add it, one
    fails, and its next try finds the row.

    It raises `django.db.Error`, after which the work may or may not have been committed.
    """
    lanes = _LANES.get()
    lane = lanes.get((alias, writes)) or lanes.setdefault((alias, writes), _Lane(alias, writes))
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((_NotCommittedError, IntegrityError)),
        stop=tenacity.stop_after_delay(patience),
        wait=tenacity.wait_random_exponential(0.01, max=0.5),
        reraise=True,
    )
    result: Result = retrying(lane.run, work)
    return result


class _Lane:
    """The reads or the writes of one database, in order. Its threads run only while there is work."""

    def __init__(self, alias: str, writes: bool) -> None:
        self._alias, self._writes = alias, writes
        self._vendor = connections[alias].vendor
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._free_threads = threading.Semaphore(1 if self._vendor == "sqlite" else _THREADS)
        self._finished = 0

    def run(self, work: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        done = Flag()
        future.add_done_callback(lambda _: done.set())
        self._jobs.put((work, future))
        if self._free_threads.acquire(blocking=False):
            try:
                start_thread("streamfold-database", self._serve)
            except RuntimeError:  # out of threads, or the interpreter is shutting down
                self._serve(idle=0)
        finished = self._finished
        while not done.wait(_LONGEST_STALL):
            if finished == self._finished:  # a long queue is no failure, as long as it moves
                kind = _NotCommittedError if future.cancel() else OperationalError
                raise kind(f"the database has not answered for {_LONGEST_STALL:g} s")
            finished = self._finished
        return future.result()

    def _serve(self, idle: float = _IDLE) -> None:
        while True:
            with suppress(queue.Empty):
                while True:
                    self._do(*self._jobs.get(timeout=idle))
            self._free_threads.release()
            # A job that came just now has found no thread to start.
            if self._jobs.empty() or not self._free_threads.acquire(blocking=False):
                return self._disconnect()

    def _do(self, work: Callable[[], Any], future: Future[Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(self._in_transaction(work))
            except Exception as error:
                future.set_exception(error)
            self._finished += 1

    def _in_transaction(self, work: Callable[[], Result]) -> Result:
        connection, is_committing = connections[self._alias], False
        try:
            with transaction.atomic(self._alias):
                if self._writes and self._vendor in ("postgresql", "sqlite"):
                    with connection.cursor() as cursor:
                        cursor.execute(_SQLITE_WRITE_LOCK if self._vendor == "sqlite" else _POSTGRES_TIMEOUTS)
                result = work()
                is_committing = True
        except (OperationalError, InterfaceError) as error:
            self._disconnect()
            # SQLite also has this class for a missing table, and its commit is never in doubt.
            if "is locked" in str(error) if self._vendor == "sqlite" else not is_committing:
                raise _NotCommittedError(str(error).strip()) from error
            raise
        finally:
            connection.queries_log.clear()  # with DEBUG, only a request's start would
        return result

    def _disconnect(self) -> None:
        with suppress(Error):
            connections[self._alias].close()


_LANES: PerProcess[dict[tuple[str, bool], _Lane]] = PerProcess(dict)
