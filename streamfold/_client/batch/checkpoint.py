"""A batch's finished rows, as a JSON Lines file that is only ever appended to."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..._vocabulary.errors import SavedDataError
from ..._vocabulary.response import Response
from ..._vocabulary.saved import check_header, required
from ..jsonl import JsonLines

CHECKPOINT_VERSION = 1
_TYPE = "checkpoint_row"


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = JsonLines(path, "checkpoint", _TYPE)

    def read(self) -> Iterator[tuple[str, Response]]:
        """Each row's key and response. It must be read to its end before anything is appended."""
        for number, row in self._file.read():
            try:
                check_header(row, _TYPE, newest=CHECKPOINT_VERSION)
                key, response = required(row, "key", str), Response.from_dict(required(row, "response", dict))
            except SavedDataError as error:
                raise self._file.unreadable(number, error.message) from None
            except RecursionError:
                raise self._file.unreadable(number, "it is nested too deeply") from None
            yield key, response

    def append(self, key: str, position: int, response: Response) -> None:
        row = {"version": CHECKPOINT_VERSION, "key": key, "position": position}
        try:
            self._file.append({**row, "response": response.to_dict()})
        except SavedDataError as error:
            raise SavedDataError(
                f"{error.message}. The batch has stopped. "
                "Every finished response is in this error's `responses` and in client.last_batch"
            ) from error.__cause__

    def close(self) -> None:
        self._file.close()
