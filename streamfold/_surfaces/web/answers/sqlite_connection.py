"""A SQLite connection that threads take turns with, and that never crosses a fork."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...._vocabulary.errors import AnswerStoreError
from .store import STORE_TIMEOUT


class SharedConnection:
    """Opened at its first use, and again after a failure."""

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self._path = path
        self._prepare = prepare
        self._db: sqlite3.Connection | None = None
        self.lock = threading.Lock()
        self._successes = 0
        _CONNECTIONS.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        self._wait_for_turn()
        try:
            yield self._db or self._open()
            self._successes += 1
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise AnswerStoreError(f"cannot use the answers in {self._path}: {error}") from error
        finally:
            self.lock.release()

    def _wait_for_turn(self) -> None:
        """A long queue on a busy machine is no failure, as long as it moves."""
        successes = self._successes
        while not self.lock.acquire(timeout=STORE_TIMEOUT):
            if self._successes == successes:
                raise AnswerStoreError(f"cannot use the answers in {self._path}: database is locked")
            successes = self._successes

    def _open(self) -> sqlite3.Connection:
        # Only a new file is opened here: closing a descriptor drops the process's locks on its file.
        with _CREATION_LOCK, suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        self._db = sqlite3.connect(
            self._path, timeout=STORE_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        self._prepare(self._db)
        return self._db

    def close(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    __del__ = close


def _before_fork() -> None:
    """A child that inherits an open connection sees the parent's locks as its own, for ever."""
    _FORK_LOCK.acquire()
    for connection in list(_CONNECTIONS):
        connection.lock.acquire()
        _held_for_fork.append(connection)
        connection.close()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _FORK_LOCK.release()


_CONNECTIONS: weakref.WeakSet[SharedConnection] = weakref.WeakSet()
_held_for_fork: list[SharedConnection] = []
_CREATION_LOCK, _FORK_LOCK = threading.Lock(), threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
