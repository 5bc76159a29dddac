"""A locked JSON Lines file that is only ever appended to."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from .._vocabulary.errors import ConfigError, SavedDataError
from .._vocabulary.jsontext import Json

# Like the writer, it takes NaN and Infinity, which hosts do send. `int` alone has a limit on digits, which
# each process can set for itself.
_DECODER = json.JSONDecoder(parse_int=lambda digits: int(Decimal(digits)))
#: One of these completes whatever token a row was cut in: a string, an escape, a number or a word.
_WORDS = ("true", "false", "null", "NaN", "Infinity")
_TOKEN_ENDINGS = ('0000"', *(word[cut:] for word in _WORDS for cut in range(1, len(word))), 'n"')

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)


class JsonLines:
    """It holds the file's lock until it is closed. The system frees the lock if the process dies.

    Errors call the file by `noun`. Each row is written with `row_type` as its first member, `type`.
    """

    def __init__(self, path: str | os.PathLike[str], noun: str, row_type: str) -> None:
        path = os.path.expanduser(path)
        self._name, self._row_type = f"the {noun} {path}", row_type
        try:
            # Unbuffered, so that a row is safe from a kill once `append` returns.
            self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"cannot open the {noun}: {error}") from None
        try:
            _set_lock(self._file.fileno(), locked=True)
        except OSError as error:
            self._file.close()
            # Under Wine, msvcrt sets no error number for a lock that is taken.
            is_taken = isinstance(error, BlockingIOError | PermissionError) or error.errno == 0
            problem = "is in use by another writer" if is_taken else f"cannot be locked: {error}"
            raise ConfigError(f"{self._name} {problem}") from None
        #: Where the last whole row ends. Anything after it is a partly written line.
        self._end = 0
        self._separator = b""

    def read(self) -> Iterator[tuple[int, Any]]:
        """Each row's line number and value. It must be read to its end before anything is appended."""
        if not os.fstat(self._file.fileno()).st_size:
            return
        # Latin-1 has a character for each byte, so a line's length is its size in the file.
        with open(self._file.fileno(), encoding="latin-1", newline="", closefd=False) as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                is_ended = line.endswith(("\n", "\r"))
                try:
                    text = line.encode("latin-1").decode("utf-8-sig")
                    if not is_ended and self._is_torn(text):
                        return
                    if text.strip():
                        yield number, _DECODER.decode(text)
                except (ValueError, RecursionError) as error:
                    raise self.unreadable(number, f"it is not JSON ({error})") from None
                self._end += len(line)
                self._separator = b"" if is_ended else b"\n"

    def _is_torn(self, text: str) -> bool:
        """Whether it is the start of one row and nothing else, so that cutting it off loses nothing."""
        start = f'{{"type":"{self._row_type}"'
        if not start.startswith(text[: len(start)]) or text.count(start) > 1:
            return False
        for ending in _TOKEN_ENDINGS:
            try:
                _DECODER.raw_decode(text + ending)
            except json.JSONDecodeError as error:
                if error.pos >= len(text):  # nothing was wrong before the cut
                    return True
        return False

    def unreadable(self, number: int, problem: str) -> SavedDataError:
        return SavedDataError(
            f"cannot read line {number} of {self._name}: {problem}. The file was not changed"
        )

    def append(self, members: Json) -> None:
        text = json.dumps({"type": self._row_type, **members}, separators=(",", ":"))
        line = self._separator + text.encode() + b"\n"
        try:
            if os.fstat(self._file.fileno()).st_size > self._end:
                self._file.truncate(self._end)
            written = 0
            while written < len(line):  # a disk that fills up takes a part, and refuses the next write
                written += self._file.write(line[written:])
        except OSError as error:
            raise SavedDataError(f"cannot write to {self._name}: {error.strerror}") from error
        self._end, self._separator = self._end + len(line), b""

    def close(self) -> None:
        if not self._file.closed:
            with self._file, suppress(OSError):
                _set_lock(self._file.fileno(), locked=False)  # a forked child would keep it otherwise
