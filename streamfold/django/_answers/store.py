"""What a store keeps for `Answers`, and the operations that it must offer."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

#: Seconds for which a producer holds its key without a write. After that it counts as dead.
LEASE = 10.0
#: A producer's lease that ends later than this was given before the clock was set back, and does not count.
LONGEST_LEASE = LEASE + 3
#: Seconds for which one operation waits on a locked file or a silent server.
STORE_TIMEOUT = 3.0
#: The most batches that one read returns for one answer.
PAGE_SIZE = 200
MAX_BATCH_RECORDS = 2000

Stage = Literal["reserved", "live", "ended"]


def new_answer_id() -> str:
    """A unique id, which sorts by this machine's clock."""
    return f"{time.time_ns():016x}{secrets.token_hex(4)}"


class Head(NamedTuple):
    """The latest answer under a key."""

    answer_id: str
    status: Stage
    #: The number of events stored.
    length: int
    stop_requested: bool
    #: The key is taken: the answer has not ended and its lease has not run out.
    held: bool


class RecordBatch(NamedTuple):
    #: The answer's length with this batch.
    end: int
    data: str


class Update(NamedTuple):
    """A producer's write. It renews the lease, and appends `data` if the stored length is `start`."""

    key: str
    answer_id: str
    start: int
    end: int
    #: Empty if there are no new events.
    data: str
    is_last: bool


class Receipt(NamedTuple):
    #: The stored length, which is where the next update must start.
    length: int
    stop_requested: bool


class Store(Protocol):
    """Each method is one transaction, is safe from any thread, and fails with `AnswerStoreError`."""

    #: Seconds between two rounds of writes, or of reads. Text waits for at most one of each.
    interval: float

    def claim(
        self, key: str, answer_id: str, status: Stage, lease: float, *, adopt: bool, after: str | None = None
    ) -> Head | None:
        """Take the key for a new answer, or with `adopt` for the reserved one. `None` if it is held.

        With `after`, it is also `None` if the key's latest answer has another id than that.
        Clocks differ, so the id is raised if it does not sort after that of the key's answer until now.
        """

    def redeem(self, key: str, answer_id: str) -> bool:
        """Make this reservation live, unless it was stopped, used or replaced."""

    def write(self, updates: Sequence[Update]) -> list[Receipt | None]:
        """Apply updates. `None` for one whose key now belongs to a later answer or to another producer.

        An answer that the store has lost is created again, with a length of 0.
        """

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        """The latest answer under each key, unless it has expired."""

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        """For each answer id and position, the next batches that end after that position."""

    def request_stop(self, key: str, answer_id: str) -> None:
        """Mark the answer, so that its producer learns of it with the next write. A reservation lapses."""

    def delete(self, key: str, marker_id: str) -> None:
        """Replace the key's answers with an ended one of no events, so that none is created again."""
