"""A batch's finished rows, as a JSON Lines file that is only ever appended to."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator

from ..._vocabulary.errors import ConfigError, SavedDataError
from ..._vocabulary.response import Response
from ..._vocabulary.saved import check_header, required
from ..jsonl import JsonLines
from .keys import key_maker, version_1_key
from .rows import Rows

CHECKPOINT_VERSION = 2
_TYPE = "checkpoint_row"


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = JsonLines(path, "checkpoint", _TYPE)
        if not self._file.lock():
            self._file.close()
            raise ConfigError(f"the checkpoint {os.path.expanduser(path)} is in use by another writer")
        self._keys: list[str] = []

    def read(self, rows: Rows) -> Iterator[tuple[int, Response] | None]:
        """The position and response of each saved row of `rows`. It yields `None` after other work.

        It must be read to its end before anything is appended.
        """
        positions = {2: (yield from _positions(map(key_maker(rows.target, rows.spec.prompt), rows.messages)))}
        self._keys = list(positions[2])
        for number, row in self._file.read():
            try:
                check_header(row, _TYPE, newest=CHECKPOINT_VERSION)
                key, response = required(row, "key", str), Response.from_dict(required(row, "response", dict))
            except SavedDataError as error:
                raise self._file.unreadable(number, error.message) from None
            except RecursionError:
                raise self._file.unreadable(number, "it is nested too deeply") from None
            if row["version"] not in positions:  # only now, since these keys take a request each
                old_keys = (
                    version_1_key(rows.target, rows.spec_of(each).prompt) for each in range(len(rows))
                )
                positions[1] = yield from _positions(old_keys)
            position = positions[row["version"]].get(key)
            yield None if position is None else (position, response)

    def append(self, position: int, response: Response) -> None:
        row = {"version": CHECKPOINT_VERSION, "key": self._keys[position], "position": position}
        try:
            self._file.append({**row, "response": response.to_dict()})
        except SavedDataError as error:
            raise SavedDataError(
                f"{error.message}. The batch has stopped. "
                "Every finished response is in this error's `responses` and in client.last_batch"
            ) from error.__cause__

    def close(self) -> None:
        self._file.close()


def _positions(keys: Iterable[str | None]) -> Generator[None, None, dict[str, int]]:
    """Repeats are numbered, since a prompt that is given several times is to be sampled as often."""
    positions = {}
    repeats: Counter[str] = Counter()
    for position, key in enumerate(keys):
        if key:
            repeats[key] += 1
            positions[f"{key}-{repeats[key]}"] = position
        yield
    return positions
