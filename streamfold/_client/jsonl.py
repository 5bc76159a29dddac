"""A JSON Lines file that is only ever appended to, under a lock."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from .._vocabulary.errors import ConfigError, SavedDataError
from .._vocabulary.jsontext import Json

# Like the writer, it takes NaN and Infinity, which hosts do send. `int` alone has a limit on digits, which
# each process can set for itself.
DECODER = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits)))
#: One of these completes whatever token a row was cut in: a string, an escape, a number or a word.
_WORDS = ("true", "false", "null", "NaN", "Infinity")
_TOKEN_ENDINGS = ('0000"', *(word[cut:] for word in _WORDS for cut in range(1, len(word))), 'n"')

if sys.platform == "win32":
    import msvcrt

    # Nobody else can read a locked byte, so it is one far past the end.
    _LOCKED_BYTE = 2**40

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        os.lseek(descriptor, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)


class Place(NamedTuple):
    """The end of a file's last whole row. Anything after it is a partly written line."""

    offset: int = 0
    #: The lines that have ended.
    lines: int = 0
    #: The last row lacks its line break.
    is_mid_line: bool = False


class JsonLines:
    """An open file. Errors call it by `noun`. Each row is written with `row_type` as its first member."""

    def __init__(self, path: str | os.PathLike[str], noun: str, row_type: str, mode: str = "a+b") -> None:
        path = os.path.expanduser(path)
        self._name, self._row_type = f"the {noun} {path}", row_type
        try:
            # Unbuffered, so that a row is safe from a kill once `append` returns.
            self.file = open(path, mode, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"cannot open the {noun}: {error}") from error
        self.end = Place()
        self._is_locked = False

    def lock(self) -> bool:
        """Say whether the lock was free. `unlock` and `close` free it, and so does the process's death."""
        try:
            _set_lock(self.file.fileno(), locked=True)
        except OSError as error:
            # Under Wine, msvcrt sets no error number for a lock that is taken.
            if isinstance(error, BlockingIOError | PermissionError) or error.errno == 0:
                return False
            self.close()
            raise ConfigError(f"{self._name} cannot be locked: {error}") from None
        self._is_locked = True
        return True

    def read(self) -> Iterator[tuple[int, Any]]:
        """The line number and value of each row after `end`. Read them all before anything is appended."""
        if os.fstat(self.file.fileno()).st_size <= self.end.offset:
            return
        self.file.seek(self.end.offset)
        # Latin-1 has a character for each byte, so a line's length is its size in the file.
        with open(self.file.fileno(), encoding="latin-1", newline="", closefd=False) as lines:
            for number, line in enumerate(lines, self.end.lines + 1):
                is_ended = line.endswith(("\n", "\r"))
                try:
                    text = line.encode("latin-1").decode("utf-8-sig")
                    if not is_ended and self._is_torn(text):
                        return
                    if text.strip():
                        yield number, DECODER.decode(text)
                except (ValueError, RecursionError) as error:
                    raise unreadable(self._name, number, f"it is not JSON ({error})") from None
                self.end = Place(self.end.offset + len(line), self.end.lines + is_ended, not is_ended)

    def _is_torn(self, text: str) -> bool:
        """Whether it is the start of one row and nothing else, so that cutting it off loses nothing."""
        start = f'{{"type":"{self._row_type}"'
        if not start.startswith(text[: len(start)]) or text.count(start) > 1:
            return False
        for ending in _TOKEN_ENDINGS:
            try:
                DECODER.raw_decode(text + ending)
            except json.JSONDecodeError as error:
                if error.pos >= len(text):  # nothing was wrong before the cut
                    return True
        return False

    def unreadable(self, number: int, problem: str) -> SavedDataError:
        return unreadable(self._name, number, problem)

    def append(self, *rows: Json) -> None:
        """If it fails, it takes back the part that it wrote."""
        lines = [encode_row({"type": self._row_type, **row}) for row in rows]
        lines = [""] * self.end.is_mid_line + lines
        data = "".join(f"{line}\n" for line in lines).encode()
        try:
            self._drop_torn_line()
            written = 0
            while written < len(data):  # a disk that fills up takes a part, and refuses the next write
                written += self.file.write(data[written:])
        except OSError as error:
            with suppress(OSError):
                self._drop_torn_line()
            raise SavedDataError(f"cannot write to {self._name}: {error.strerror}") from error
        self.end = Place(self.end.offset + len(data), self.end.lines + len(lines))

    def _drop_torn_line(self) -> None:
        if os.fstat(self.file.fileno()).st_size > self.end.offset:
            self.file.truncate(self.end.offset)

    def unlock(self) -> None:
        if self._is_locked:
            self._is_locked = False
            with suppress(OSError):
                _set_lock(self.file.fileno(), locked=False)

    def close(self) -> None:
        self.unlock()  # a forked child would keep it otherwise
        self.file.close()


def encode_row(row: Json) -> str:
    """In ASCII, so that a NUL or half a surrogate pair can be stored anywhere."""
    return json.dumps(row, separators=(",", ":"))


def unreadable(name: str, number: int, problem: str) -> SavedDataError:
    return SavedDataError(f"cannot read line {number} of {name}: {problem}. The file was not changed")
