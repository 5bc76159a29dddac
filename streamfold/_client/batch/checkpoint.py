"""A batch's finished rows, as a JSON Lines file that is only ever appended to."""

from __future__ import annotations

import codecs
import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress

from ..._vocabulary.errors import ConfigError, SavedDataError
from ..._vocabulary.jsontext import is_json, parse_json
from ..._vocabulary.response import Response
from ..._vocabulary.saved import check_header, required

CHECKPOINT_VERSION = 1
_TYPE = "checkpoint_row"
_LINE_START = f'{{"type":"{_TYPE}"'.encode()

if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, *, locked: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN)


class Checkpoint:
    """It holds the file's lock until it is closed. The system frees the lock if the process dies."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.expanduser(path)
        try:
            # Unbuffered, so that a row is safe from a kill once `append` returns.
            self._file = open(self._path, "a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise ConfigError(f"cannot open the checkpoint: {error}") from None
        try:
            _set_lock(self._file.fileno(), locked=True)
        except OSError as error:
            self._file.close()
            is_taken = isinstance(error, BlockingIOError | PermissionError)
            problem = "is in use by another batch" if is_taken else f"cannot be locked: {error}"
            raise ConfigError(f"the checkpoint {self._path} {problem}") from None
        #: Where the last whole row ends. Anything after it is a partly written line.
        self._end = 0
        self._separator = b""

    def read(self) -> Iterator[tuple[str, Response]]:
        """Each row's key and response. It must be read to its end before anything is appended."""
        if not os.fstat(self._file.fileno()).st_size:
            return
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            lines.seek(0)
            for number, line in enumerate(lines, 1):
                text = line.removeprefix(codecs.BOM_UTF8).strip()
                is_ended = line.endswith(b"\n")
                if not is_ended and self._is_torn(text):
                    return
                if text:
                    yield self._read_row(text, number)
                self._end += len(line)
                self._separator = b"" if is_ended else b"\n"

    def _is_torn(self, text: bytes) -> bool:
        # With no row ahead of it, it could as well be the only line of some other file.
        is_ours = self._end > len(_LINE_START) or _LINE_START.startswith(text[: len(_LINE_START)])
        return is_ours and not is_json(text.decode(errors="replace"))

    def _read_row(self, text: bytes, number: int) -> tuple[str, Response]:
        try:
            row = parse_json(text.decode())
            check_header(row, _TYPE, newest=CHECKPOINT_VERSION)
            return required(row, "key", str), Response.from_dict(required(row, "response", dict))
        except SavedDataError as error:
            problem = error.message
        except ValueError as error:
            problem = f"it is not JSON ({error})"
        raise SavedDataError(
            f"cannot read line {number} of the checkpoint {self._path}: {problem}. The file was not changed"
        )

    def append(self, key: str, position: int, response: Response) -> None:
        row = {"type": _TYPE, "version": CHECKPOINT_VERSION, "key": key, "position": position}
        text = json.dumps({**row, "response": response.to_dict()}, separators=(",", ":"))
        line = self._separator + text.encode() + b"\n"
        try:
            if os.fstat(self._file.fileno()).st_size > self._end:
                self._file.truncate(self._end)
            written = 0
            while written < len(line):  # a disk that fills up takes a part, and refuses the next write
                written += self._file.write(line[written:])
        except OSError as error:
            raise SavedDataError(
                f"cannot write to the checkpoint {self._path}: {error.strerror}. The batch has stopped. "
                "Every finished response is in this error's `responses` and in client.last_batch"
            ) from error
        self._end, self._separator = self._end + len(line), b""

    def close(self) -> None:
        if not self._file.closed:
            with self._file, suppress(OSError):
                _set_lock(self._file.fileno(), locked=False)  # a forked child would keep it otherwise
