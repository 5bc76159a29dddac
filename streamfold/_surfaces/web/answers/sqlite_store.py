"""Answers in a SQLite file, for the workers of one machine."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import tenacity

from ...._vocabulary.errors import AnswerStoreError
from .store import LEASE, PAGE_SIZE, STORE_TIMEOUT, Batch, Head, Receipt, Status, Update

_SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streamfold_answers (
    id TEXT PRIMARY KEY,
    key TEXT UNIQUE,  -- NULL once a later answer has the key
    status TEXT NOT NULL,
    length INTEGER NOT NULL DEFAULT 0,
    stop_requested INTEGER NOT NULL DEFAULT 0,
    held_until REAL NOT NULL,
    expires REAL NOT NULL
);
CREATE INDEX IF NOT EXISTS streamfold_answers_expires ON streamfold_answers (expires);
CREATE TABLE IF NOT EXISTS streamfold_batches (
    answer_id TEXT NOT NULL REFERENCES streamfold_answers ON DELETE CASCADE,
    last_event INTEGER NOT NULL,
    data TEXT NOT NULL,
    PRIMARY KEY (answer_id, last_event)
);
PRAGMA user_version = {_SCHEMA_VERSION};
COMMIT;
"""
# Each new answer removes several old ones, so the file stops growing and no claim holds the lock long.
_PURGED_PER_CLAIM = 20
_MAX_IDLE_CONNECTIONS = 4


class SqliteStore:
    def __init__(self, path: Path, keep: float) -> None:
        self._path = path
        self._keep = keep
        self._idle: list[sqlite3.Connection] = []
        # SQLite's own wait for a lock sleeps and polls, so the threads of one process queue here.
        self.write_lock = threading.Lock()
        _STORES.add(self)
        weakref.finalize(self, _close_all, self._idle).atexit = False

    def claim(self, key: str, answer_id: str, status: Status, lease: float, *, adopt: bool) -> Head | None:
        with self._transaction() as db:
            db.execute(
                "DELETE FROM streamfold_answers WHERE id IN "
                "(SELECT id FROM streamfold_answers WHERE expires <= ? LIMIT ?)",
                (time.time(), _PURGED_PER_CLAIM),
            )
            [head] = _heads(db, [key])
            if head and adopt and head.status == "reserved":
                answer_id = head.answer_id
            elif head and head.held:
                return None
            else:
                _create(db, key, answer_id)
            self._save(db, answer_id, status, 0, lease)
            return _heads(db, [key])[0]

    def write(self, updates: Sequence[Update]) -> list[Receipt | None]:
        with self._transaction() as db:
            heads = _heads(db, [update.key for update in updates])
            return [self._apply(db, update, head) for update, head in zip(updates, heads, strict=True)]

    def _apply(self, db: sqlite3.Connection, update: Update, head: Head | None) -> Receipt | None:
        if head and head.answer_id == update.answer_id:
            if head.status == "ended":
                return Receipt(head.length, head.stop_requested)
            length, stop_requested = head.length, head.stop_requested
        elif head and (head.held or head.answer_id > update.answer_id):
            return None
        else:
            _create(db, update.key, update.answer_id)
            length, stop_requested = 0, False
        if update.data and update.start == length:
            length = update.end
            row = (update.answer_id, length, update.data)
            db.execute("INSERT INTO streamfold_batches VALUES (?, ?, ?)", row)
        if update.is_last and length == update.end:
            self._save(db, update.answer_id, "ended", length, 0)
        else:
            self._save(db, update.answer_id, "live", length, LEASE)
        return Receipt(length, stop_requested)

    def _save(self, db: sqlite3.Connection, answer_id: str, status: str, length: int, lease: float) -> None:
        held_until = time.time() + lease
        db.execute(
            "UPDATE streamfold_answers SET status = ?, length = ?, held_until = ?, expires = ? WHERE id = ?",
            (status, length, held_until, held_until + self._keep, answer_id),
        )

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        with self._connection() as db:
            return _heads(db, keys)

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[Batch]]:
        query = (
            "SELECT last_event, data FROM streamfold_batches "
            f"WHERE answer_id = ? AND last_event > ? ORDER BY last_event LIMIT {PAGE_SIZE}"
        )
        with self._connection() as db:
            return [[Batch(*row) for row in db.execute(query, position)] for position in positions]

    def request_stop(self, key: str, answer_id: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE streamfold_answers SET stop_requested = 1 WHERE id = ?", (answer_id,))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            if not self.write_lock.acquire(timeout=STORE_TIMEOUT):
                raise sqlite3.OperationalError("database is locked")
            try:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    yield db
            finally:
                self.write_lock.release()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        db = None
        try:
            with suppress(IndexError):
                db = self._idle.pop()
            db = db or self._connect()
            yield db
            if len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(db)
                db = None
        except (sqlite3.Error, OSError) as error:
            raise AnswerStoreError(f"cannot use the answers in {self._path}: {error}") from error
        finally:
            if db:
                db.close()

    def _connect(self) -> sqlite3.Connection:
        # Only a new file is opened here: closing a descriptor drops the process's locks on its file.
        with _CREATION_LOCK, suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        db = sqlite3.connect(self._path, STORE_TIMEOUT, isolation_level=None, check_same_thread=False)
        try:
            _prepare(db)
        except BaseException:
            db.close()
            raise
        return db

    def close_idle_connections(self) -> None:
        _close_all(self._idle)


# When two workers switch a new file to WAL at once, SQLite fails one of them without waiting.
@tenacity.retry(
    retry=tenacity.retry_if_exception_message(match=".*locked"),
    stop=tenacity.stop_after_delay(STORE_TIMEOUT),
    wait=tenacity.wait_random(0.01, 0.05),
    reraise=True,
)
def _prepare(db: sqlite3.Connection) -> None:
    [version] = db.execute("PRAGMA user_version").fetchone()
    if version > _SCHEMA_VERSION:
        raise sqlite3.DatabaseError(
            f"the file has version {version}, and this streamfold reads up to version {_SCHEMA_VERSION}"
        )
    if version < _SCHEMA_VERSION:
        db.execute("PRAGMA journal_mode = WAL")
        db.executescript(_SCHEMA)
    db.execute("PRAGMA foreign_keys = ON")
    db.execute("PRAGMA synchronous = NORMAL")  # a commit does not wait for the disk


def _heads(db: sqlite3.Connection, keys: Sequence[str]) -> list[Head | None]:
    rows = db.execute(
        "SELECT key, id, status, length, stop_requested, status != 'ended' AND held_until > :now "
        "FROM streamfold_answers WHERE key IN (SELECT value FROM json_each(:keys)) AND expires > :now",
        {"keys": json.dumps(list(keys)), "now": time.time()},
    )
    found = {key: Head(*fields) for key, *fields in rows}
    return [found.get(key) for key in keys]


def _create(db: sqlite3.Connection, key: str, answer_id: str) -> None:
    # The earlier answer keeps its events until it expires, for followers that have not read its end.
    db.execute("UPDATE streamfold_answers SET key = NULL WHERE key = ?", (key,))
    db.execute("DELETE FROM streamfold_answers WHERE id = ?", (answer_id,))
    db.execute(
        "INSERT INTO streamfold_answers (id, key, status, held_until, expires) VALUES (?, ?, 'live', 0, 0)",
        (answer_id, key),
    )


def _close_all(connections: list[sqlite3.Connection]) -> None:
    with suppress(IndexError):
        while True:
            connections.pop().close()


def _before_fork() -> None:
    """A SQLite connection must not cross a fork."""
    for store in list(_STORES):
        store.close_idle_connections()


def _after_fork() -> None:
    for store in list(_STORES):
        store.write_lock = threading.Lock()


_STORES: weakref.WeakSet[SqliteStore] = weakref.WeakSet()
_CREATION_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
