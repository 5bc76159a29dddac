"""The rules of a store that has tables and transactions. Its subclasses only read and write rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from .store import LEASE, Head, Receipt, Stage, Update

Result = TypeVar("Result")

# Each new answer removes several old ones, so the tables stop growing and no claim holds a lock long.
_PURGED_PER_CLAIM = 20


class NewAnswer(NamedTuple):
    answer_id: str
    key: str
    #: The key's answer until now. It keeps its events until it expires, for followers that are behind.
    replaces: Head | None


class Rows(Protocol):
    """One transaction. Each method takes a fixed number of statements."""

    def lock(self, keys: Sequence[str]) -> list[Head | None]:
        """The keys' heads, which no one else can change until the transaction ends."""

    def add(self, answers: Sequence[NewAnswer], status: Stage, lease: float) -> None:
        """Make each its key's latest answer, with no events, in place of any row that has its id."""

    def append(self, updates: Sequence[Update]) -> None:
        """Add a batch to each answer, and set its length."""

    def hold(self, answer_ids: Sequence[str], status: Stage, lease: float) -> None:
        """Set the status, the lease and with it the expiry."""

    def mark_stopped(self, answer_id: str) -> None: ...

    def remove(self, key: str) -> None:
        """Delete all the key's answers."""

    def purge(self, most: int) -> None:
        """Delete answers that have expired."""


class SqlStore(ABC):
    @abstractmethod
    def _transact(self, work: Callable[[Rows], Result]) -> Result: ...

    def claim(
        self, key: str, answer_id: str, status: Stage, lease: float, *, adopt: bool, after: str | None = None
    ) -> Head | None:
        def work(rows: Rows) -> Head | None:
            [head] = rows.lock([key])
            if head and adopt and head.status == "reserved":
                rows.hold([head.answer_id], status, lease)
                return head._replace(status=status, held=True)
            if head and (head.held or after not in (None, head.answer_id)):
                return None
            new = NewAnswer(_id_after(head, answer_id), key, head)
            rows.add([new], status, lease)
            rows.purge(_PURGED_PER_CLAIM)
            return Head(new.answer_id, status, 0, stop_requested=False, held=True)

        return self._transact(work)

    def redeem(self, key: str, answer_id: str) -> bool:
        def work(rows: Rows) -> bool:
            [head] = rows.lock([key])
            if not head or head.answer_id != answer_id or head.status != "reserved" or head.stop_requested:
                return False
            rows.hold([answer_id], "live", LEASE)
            return True

        return self._transact(work)

    def write(self, updates: Sequence[Update]) -> list[Receipt | None]:
        def work(rows: Rows) -> list[Receipt | None]:
            receipts: list[Receipt | None] = []
            lost: dict[str, NewAnswer] = {}
            appended, live, ended = [], list[str](), list[str]()
            heads = rows.lock([update.key for update in updates])
            for update, head in zip(updates, heads, strict=True):
                if head is None or head.answer_id != update.answer_id:
                    if update.key in lost or (head and (head.held or head.answer_id > update.answer_id)):
                        receipts.append(None)
                        continue
                    lost[update.key] = NewAnswer(update.answer_id, update.key, head)
                    head = Head(update.answer_id, "live", 0, stop_requested=False, held=True)
                length = head.length
                if head.status != "ended":
                    if update.data and update.start == length:
                        length = update.end
                        appended.append(update)
                    (ended if update.is_last and length == update.end else live).append(update.answer_id)
                receipts.append(Receipt(length, head.stop_requested))
            if lost:
                rows.add(list(lost.values()), "live", LEASE)
            if appended:
                rows.append(appended)
            if live:
                rows.hold(live, "live", LEASE)
            if ended:
                rows.hold(ended, "ended", 0)
            return receipts

        return self._transact(work)

    def request_stop(self, key: str, answer_id: str) -> None:
        def work(rows: Rows) -> None:
            [head] = rows.lock([key])
            if head and head.answer_id == answer_id:
                rows.mark_stopped(answer_id)
                if head.status == "reserved":
                    rows.hold([answer_id], "reserved", 0)

        self._transact(work)

    def delete(self, key: str, marker_id: str) -> None:
        def work(rows: Rows) -> None:
            [head] = rows.lock([key])
            rows.remove(key)
            rows.add([NewAnswer(_id_after(head, marker_id), key, None)], "ended", LEASE)

        self._transact(work)


def _id_after(head: Head | None, answer_id: str) -> str:
    if head is None or answer_id > head.answer_id:
        return answer_id
    return f"{int(head.answer_id[:12], 16) + 1:012x}{answer_id[12:]}"
