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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import tenacity

from ..._engine.threads import on_fork
from ..._vocabulary.errors import AnswerStoreError
from ..._vocabulary.jsontext import compact_json
from .store import LEASE, PAGE_SIZE, STORE_TIMEOUT, Head, Receipt, RecordBatch, Stage, Update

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
_HEADS = """
SELECT json_group_object(
    key, json_array(id, status, length, stop_requested, status != 'ended' AND held_until > :now)
)
FROM streamfold_answers WHERE key IN (SELECT value FROM json_each(:keys)) AND expires > :now
"""
_SAVE_ANSWERS = """
INSERT INTO streamfold_answers (id, key, status, length, held_until, expires)
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
    json_extract(value, '$[3]'), :now + json_extract(value, '$[4]'),
    :now + json_extract(value, '$[4]') + :keep
FROM json_each(:rows) WHERE true
ON CONFLICT (id) DO UPDATE SET
    status = excluded.status, length = excluded.length,
    held_until = excluded.held_until, expires = excluded.expires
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
# Each new answer removes several old ones, so the file stops growing and no claim holds the lock long.
_PURGED_PER_CLAIM = 20


class _Row(NamedTuple):
    answer_id: str
    key: str
    status: str
    length: int
    lease: float


class SqliteStore:
    def __init__(self, path: Path, keep: float) -> None:
        self._keep = keep
        # Two, so that followers are served while a write waits for the file's lock.
        self._reading, self._writing = _SharedConnection(path), _SharedConnection(path)

    def claim(self, key: str, answer_id: str, status: Stage, lease: float, *, adopt: bool) -> Head | None:
        with self._transaction() as db:
            db.execute(
                "DELETE FROM streamfold_answers WHERE id IN "
                "(SELECT id FROM streamfold_answers WHERE expires <= ? LIMIT ?)",
                (time.time(), _PURGED_PER_CLAIM),
            )
            [head] = _heads(db, [key])
            if head and adopt and head.status == "reserved":
                claimed = head._replace(status=status, held=True)
            elif head and head.held:
                return None
            else:
                _release_key(db, key)
                claimed = Head(answer_id, status, 0, stop_requested=False, held=True)
            self._save(db, [_Row(claimed.answer_id, key, status, 0, lease)])
            return claimed

    def write(self, updates: Sequence[Update]) -> list[Receipt | None]:
        with self._transaction() as db:
            heads = _heads(db, [update.key for update in updates])
            receipts: list[Receipt | None] = []
            rows: dict[str, _Row] = {}
            batches = []
            for update, head in zip(updates, heads, strict=True):
                if head is None or head.answer_id != update.answer_id:
                    if update.key in rows or (head and (head.held or head.answer_id > update.answer_id)):
                        receipts.append(None)
                        continue
                    _release_key(db, update.key)
                    db.execute("DELETE FROM streamfold_answers WHERE id = ?", (update.answer_id,))
                    head = Head(update.answer_id, "live", 0, stop_requested=False, held=True)
                length = head.length
                if update.data and update.start == length:
                    length = update.end
                    batches.append((update.answer_id, length, update.data))
                ended = head.status == "ended" or (update.is_last and length == update.end)
                status, lease = ("ended", 0.0) if ended else ("live", LEASE)
                rows[update.key] = _Row(update.answer_id, update.key, status, length, lease)
                receipts.append(Receipt(length, head.stop_requested))
            self._save(db, list(rows.values()))
            db.execute(_ADD_BATCHES, (json.dumps(batches),))
            return receipts

    def _save(self, db: sqlite3.Connection, rows: list[_Row]) -> None:
        db.execute(_SAVE_ANSWERS, {"rows": compact_json(rows), "now": time.time(), "keep": self._keep})

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        with self._reading.use() as db:
            return _heads(db, keys)

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        with self._reading.use() as db:
            pages = _fetch_json(db, _READ, (json.dumps(positions),))
        return [
            sorted(RecordBatch(*fields) for fields in pages[str(index)]) for index in range(len(positions))
        ]

    def request_stop(self, key: str, answer_id: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE streamfold_answers SET stop_requested = 1 WHERE id = ?", (answer_id,))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._writing.use() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db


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
    return [Head(*found[key]) if key in found else None for key in keys]


def _release_key(db: sqlite3.Connection, key: str) -> None:
    """The earlier answer keeps its events until it expires, for followers that have not read its end."""
    db.execute("UPDATE streamfold_answers SET key = NULL WHERE key = ?", (key,))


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
