"""Where a chat's rows are kept. A store knows nothing of what they mean."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from ..._engine.threads import Flag, monotonic
from ..._vocabulary.errors import AnswerInProgressError, ConfigError, SavedDataError
from ..._vocabulary.jsontext import Json
from ..jsonl import JsonLines, Place, unreadable

ROW_TYPE = "chat_row"
#: The lock is held for one write, so only a process that froze in that write keeps it this long.
LONGEST_LOCK_WAIT = 5.0
_LOCK_INTERVAL = 0.002
_TAIL_BYTES = 256


class Reading(NamedTuple):
    #: Each with the number by which an error names it.
    rows: list[tuple[int, Any]]
    end: Any
    #: The rows are all that the store has, since the position was `None` or is no longer one of its own.
    from_start: bool
    #: The seconds since the last append, by a clock that all the writers share.
    age: float


class Store(Protocol):
    """A log that only grows. A position is a value of the store's own, and `None` is the start.

    Its methods are called on any thread, also at the same time.
    """

    #: For errors, such as "the chat /srv/a.jsonl". Two stores for the same log have the same.
    name: str

    def read(self, after: Any) -> Reading:
        """It changes nothing, and waits for no writer."""

    def append(self, rows: Sequence[Json], at: Any, *, sync: bool) -> Any:
        """Returns the new end, or `None` if the log no longer ends at `at`, and then nothing is stored.

        With no rows, only the age is reset. With `sync`, the rows survive a power cut.
        """

    def unreadable(self, number: int, problem: str) -> SavedDataError:
        return SavedDataError(f"cannot read row {number} of {self.name}: {problem}")

    def writing_scope(self) -> AbstractContextManager[object]:
        """Called on the thread that begins a run. The thread that stores the run works inside the result."""
        return nullcontext()


def open_store(given: Any) -> Store:
    if given is None:
        return MemoryStore()
    if hasattr(given, "_chat_store"):
        store: Store = given._chat_store()
        return store
    if not isinstance(given, str | os.PathLike) or not os.path.basename(given):
        advice = ": give a history as messages=" if isinstance(given, list | tuple) else ""
        raise ConfigError(
            f"a chat's store must be the path of a file or a Conversation, not {given!r:.80}{advice}"
        )
    return FileStore(given)


class MemoryStore(Store):
    def __init__(self) -> None:
        self.name = f"the chat in memory at {id(self):#x}"
        #: Each append, by its position. `setdefault` lets only one writer have that, with no lock.
        self._appends: dict[int, Sequence[Json]] = {}

    def read(self, after: int | None) -> Reading:
        rows: list[tuple[int, Any]] = []
        end = after or 0
        while batch := self._appends.get(end):
            rows += enumerate(batch, end + 1)
            end += len(batch)
        return Reading(rows, end, after is None, age=0)

    def append(self, rows: Sequence[Json], at: int, *, sync: bool) -> int | None:
        is_stored = self._appends.setdefault(at, rows) is rows if rows else at not in self._appends
        return at + len(rows) if is_stored else None


class _FilePosition(NamedTuple):
    place: Place = Place()
    #: The bytes just ahead of it, by which a file that was cut or rewritten is known.
    tail: bytes = b""
    inode: int | None = None


class FileStore(Store):
    """Each operation opens the path anew. The age is that of the file's modification time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.realpath(os.path.expanduser(path))
        self.name = f"the chat {self._path}"

    def read(self, after: _FilePosition | None) -> Reading:
        try:
            return self._read(after)
        except SavedDataError:  # it may have met a writer that was replacing a torn line
            return self._read(after)

    def _read(self, after: _FilePosition | None) -> Reading:
        try:
            lines = JsonLines(self._path, "chat", ROW_TYPE, "rb")
        except ConfigError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return Reading([], _FilePosition(), from_start=True, age=0)
            raise
        with closing(lines):
            status = os.fstat(lines.file.fileno())
            goes_on = after is not None and after.inode == status.st_ino and _go_to(after, lines)
            rows = list(lines.read())
            return Reading(rows, _position(lines), not goes_on, time.time() - status.st_mtime)

    def append(self, rows: Sequence[Json], at: _FilePosition, *, sync: bool) -> _FilePosition | None:
        if at.tail and not os.path.exists(self._path):
            return None
        with closing(JsonLines(self._path, "chat", ROW_TYPE)) as lines:
            deadline, pause = monotonic() + LONGEST_LOCK_WAIT, Flag()
            while not lines.lock():
                if monotonic() > deadline:
                    raise AnswerInProgressError(f"{self.name} is locked by another process")
                pause.wait(_LOCK_INTERVAL)
            if not _go_to(at, lines) or list(lines.read()):
                return None
            lines.append(*rows)
            end = _position(lines)
            self._touch()
            lines.unlock()
            if sync:
                self._sync(lines)
            return end

    def unreadable(self, number: int, problem: str) -> SavedDataError:
        return unreadable(self.name, number, problem)

    def _touch(self) -> None:
        try:
            os.utime(self._path, (time.time(),) * 2)  # a file server's own clock may be far off
        except PermissionError:  # only the file's owner may name a time
            with suppress(PermissionError):
                os.utime(self._path)

    def _sync(self, lines: JsonLines) -> None:
        os.fsync(lines.file.fileno())
        # A new file is safe only once its folder is. Windows cannot open one, and need not.
        with suppress(OSError):
            folder = os.open(os.path.dirname(self._path), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _tail(lines: JsonLines, offset: int) -> bytes:
    start = lines.file.seek(max(0, offset - _TAIL_BYTES))
    tail: bytes = lines.file.read(offset - start)
    return tail


def _position(lines: JsonLines) -> _FilePosition:
    return _FilePosition(lines.end, _tail(lines, lines.end.offset), os.fstat(lines.file.fileno()).st_ino)


def _go_to(position: _FilePosition, lines: JsonLines) -> bool:
    """Say whether the file still has that position."""
    is_there = _tail(lines, position.place.offset) == position.tail
    if is_there:
        lines.end = position.place
    return is_there
