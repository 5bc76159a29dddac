"""The writes of all answers that this process produces, one transaction a round."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ..._engine.reporter import logger
from ..._vocabulary.errors import AnswerStoreError
from .poller import Poller
from .records import encode_batch
from .shutdown import SHUTDOWN
from .store import LEASE, MAX_BATCH_RECORDS, Update

# A silent answer is still written this often, to renew its lease and to learn of a stop.
_RENEWAL_INTERVAL = 0.25
# Seconds for which a finished answer waits for a failing store.
_PATIENCE = 60.0


class Journal:
    """One answer's records. All are kept, so that a store that lost them can be given them again."""

    def __init__(self, key: str, answer_id: str, stop: Callable[[], None], *, is_awaited: bool) -> None:
        self.key = key
        self.answer_id = answer_id
        self.stop = stop
        #: Its caller, such as a task, does not return before its end.
        self.is_awaited = is_awaited
        self.must_exit = self.has_lost_key = False
        self.renewed_at = monotonic()
        self.records: list[str] = []
        #: How many of them the store has.
        self.stored = 0
        self.closed_at: float | None = None
        #: Set once all is stored, or never will be. `record` and the shutdown may both wait for it.
        self.settled = threading.Event()

    def stop_for_exit(self) -> None:
        self.must_exit = True
        self.stop()

    def close(self) -> None:
        self.closed_at = monotonic()

    @property
    def has_news(self) -> bool:
        return self.stored < len(self.records) or self.closed_at is not None

    def next_update(self) -> Update:
        is_closed = self.closed_at is not None  # read first: the last record is added before the close
        records = self.records[self.stored : self.stored + MAX_BATCH_RECORDS]
        end = self.stored + len(records)
        data = encode_batch(records) if records else ""
        return Update(
            self.key, self.answer_id, self.stored, end, data, is_closed and end == len(self.records)
        )


class Writer(Poller[Journal]):
    thread_name = "streamfold-answers-writer"
    _renewed_at = 0.0

    def add(self, member: Journal) -> None:
        super().add(member)
        SHUTDOWN.watch(member)

    def holds_key(self, journal: Journal) -> bool:
        """Renew the lease, so that no later answer begins during `on_finish`. Say if none has begun before.

        While the store fails, only a recent renewal tells. With none it waits, and in the end says yes:
        a store that is down for everyone has no later answer either, and this one would be lost.
        """

        def is_recent() -> bool:
            return monotonic() - journal.renewed_at < LEASE / 2

        deadline = monotonic() + _PATIENCE
        while not (journal.has_lost_key or (self._failing and is_recent())):
            with suppress(AnswerStoreError):
                return self._store.write([Update(journal.key, journal.answer_id, 0, 0, "", False)]) != [None]
            if is_recent() or journal.must_exit or monotonic() > deadline:
                break
            time.sleep(_RENEWAL_INTERVAL)
        return not journal.has_lost_key

    def _poll(self, members: list[Journal]) -> None:
        SHUTDOWN.check_server()
        if self._failing or monotonic() - self._renewed_at >= _RENEWAL_INTERVAL:
            self._renewed_at = monotonic()
        else:
            members = [journal for journal in members if journal.has_news]
        if not members:
            return
        began = monotonic()
        updates = [journal.next_update() for journal in members]
        for journal, update, receipt in zip(members, updates, self._store.write(updates), strict=True):
            if receipt is None:
                logger.warning(
                    "the answer under the key %r was replaced or deleted, so it stops", journal.key
                )
                journal.has_lost_key = True
                journal.stop()
                self.drop(journal)
                continue
            journal.stored, journal.renewed_at = receipt.length, began
            if update.is_last and receipt.length == update.end:
                self.drop(journal)
            elif receipt.stop_requested:
                journal.stop()

    def _on_failure(self, members: list[Journal]) -> None:
        for journal in members:
            if journal.closed_at and monotonic() - journal.closed_at > _PATIENCE:
                logger.warning("the end of the answer under the key %r was not stored", journal.key)
                self.drop(journal)

    def drop(self, journal: Journal) -> None:
        self.remove(journal)
        SHUTDOWN.journals.discard(journal)
        journal.settled.set()
