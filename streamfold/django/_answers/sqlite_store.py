"""Answers in a SQLite file, for the workers of one machine.

Rows go in and come out as one JSON value. Each statement and each fetched row gives up the GIL, and with
hundreds of busy threads a statement for each answer would hold the write lock for seconds.
"""

from __future__ import annotations

import json
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tenacity

from ..._engine.threads import on_fork
from ..._vocabulary.errors import AnswerStoreError
from ..._vocabulary.jsontext import compact_json
from .sql_store import NewAnswer, Result, Rows, SqlStore
from .store import LONGEST_LEASE, PAGE_SIZE, STORE_TIMEOUT, Head, RecordBatch, Stage, Update

_SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streamfold_answers (
    id TEXT PRIMARY KEY,
    key TEXT UNIQUE,  -- once a later answer has the key: NULL, or the key, a line feed and the id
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
_HEADS = """
SELECT json_group_object(key, json_array(id, status, length, stop_requested, held_until))
FROM streamfold_answers WHERE key IN (SELECT value FROM json_each(:keys)) AND expires > :now
"""
_LISTED = "IN (SELECT value FROM json_each(?))"
_ADD_ANSWERS = """
INSERT INTO streamfold_answers (id, key, status, held_until, expires)
SELECT value, key, ?, ?, ? FROM json_each(?)
"""
_SET_LENGTHS = f"""
UPDATE streamfold_answers SET length = (SELECT max(last_event) FROM streamfold_batches WHERE answer_id = id)
WHERE id {_LISTED}
"""
_ADD_BATCHES = """
INSERT INTO streamfold_batches
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]') FROM json_each(?)
"""
_READ = f"""
SELECT json_group_object(CAST(wanted.key AS TEXT), json((
    SELECT json_group_array(json_array(last_event, data)) FROM (
        SELECT last_event, data FROM streamfold_batches
        WHERE answer_id = json_extract(wanted.value, '$[0]')
            AND last_event > json_extract(wanted.value, '$[1]')
        ORDER BY last_event LIMIT {PAGE_SIZE}
    )
)))
FROM json_each(?) AS wanted
"""


class SqliteStore(SqlStore):
    interval = 0.025

    def __init__(self, path: Path, keep: float) -> None:
        self._keep = keep
        # Two, so that followers are served while a write waits for the file's lock.
        self._reading, self._writing = _SharedConnection(path), _SharedConnection(path)

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        with self._reading.use() as db:
            return _heads(db, keys)

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        with self._reading.use() as db:
            pages = _fetch_json(db, _READ, (json.dumps(positions),))
        return [
            sorted(RecordBatch(*fields) for fields in pages[str(index)]) for index in range(len(positions))
        ]

    def _transact(self, work: Callable[[Rows], Result]) -> Result:
        with self._writing.use() as db, db:
            db.execute("BEGIN IMMEDIATE")
            return work(_Rows(db, self._keep))


class _Rows:
    def __init__(self, db: sqlite3.Connection, keep: float) -> None:
        self._db = db
        self._keep = keep

    def lock(self, keys: Sequence[str]) -> list[Head | None]:
        return _heads(self._db, keys)

    def add(self, answers: Sequence[NewAnswer], status: Stage, lease: float) -> None:
        ids = {answer.key: answer.answer_id for answer in answers}
        self._db.execute(f"DELETE FROM streamfold_answers WHERE id {_LISTED}", [json.dumps([*ids.values()])])
        self._db.execute(
            f"UPDATE streamfold_answers SET key = key || char(10) || id WHERE key {_LISTED}",
            [compact_json(list(ids))],
        )
        self._db.execute(_ADD_ANSWERS, [status, *self._deadlines(lease), compact_json(ids)])

    def append(self, updates: Sequence[Update]) -> None:
        self._db.execute(_ADD_BATCHES, [json.dumps([(row.answer_id, row.end, row.data) for row in updates])])
        self._db.execute(_SET_LENGTHS, [json.dumps([row.answer_id for row in updates])])

    def hold(self, answer_ids: Sequence[str], status: Stage, lease: float) -> None:
        self._db.execute(
            f"UPDATE streamfold_answers SET status = ?, held_until = ?, expires = ? WHERE id {_LISTED}",
            [status, *self._deadlines(lease), json.dumps(answer_ids)],
        )

    def _deadlines(self, lease: float) -> tuple[float, float]:
        now = time.time()
        return now + lease if lease else 0, now + lease + self._keep

    def mark_stopped(self, answer_id: str) -> None:
        self._db.execute("UPDATE streamfold_answers SET stop_requested = 1 WHERE id = ?", [answer_id])

    def remove(self, key: str) -> None:
        # Keys are printable, so no other key sorts into this range.
        self._db.execute("DELETE FROM streamfold_answers WHERE key BETWEEN ? AND ?", [key, key + "\v"])

    def purge(self, most: int) -> None:
        self._db.execute(
            "DELETE FROM streamfold_answers WHERE id IN "
            "(SELECT id FROM streamfold_answers WHERE expires <= ? LIMIT ?)",
            [time.time(), most],
        )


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


def _fetch_json(db: sqlite3.Connection, query: str, parameters: Any) -> Any:
    [[text]] = db.execute(query, parameters)
    return json.loads(text)


def _heads(db: sqlite3.Connection, keys: Sequence[str]) -> list[Head | None]:
    found = _fetch_json(db, _HEADS, {"keys": compact_json(keys), "now": time.time()})
    return [_head(*found[key]) if key in found else None for key in keys]


def _head(answer_id: str, status: Stage, length: int, stop_requested: int, held_until: float) -> Head:
    left = held_until - time.time()
    held = left > 0 and (status == "reserved" or (status == "live" and left <= LONGEST_LEASE))
    return Head(answer_id, status, length, bool(stop_requested), held)


class _SharedConnection:
    """Threads take turns with it, and it never crosses a fork. Opened at first use, and after a failure."""

    def __init__(self, path: Path) -> None:
        self._path = path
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
        _prepare(self._db)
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


_CONNECTIONS: weakref.WeakSet[_SharedConnection] = weakref.WeakSet()
_held_for_fork: list[_SharedConnection] = []
_CREATION_LOCK, _FORK_LOCK = threading.Lock(), threading.Lock()
on_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
