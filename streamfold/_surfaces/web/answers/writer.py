"""The writes of all answers that this process produces, one transaction a round."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from ...._engine.reporter import logger
from .poller import Poller
from .records import encode_batch
from .shutdown import SHUTDOWN, server_is_stopping
from .store import Update

# A silent answer is still written this often, to renew its lease and to learn of a stop.
_RENEWAL_INTERVAL = 0.25
# Seconds for which a finished answer waits for a failing store.
_PATIENCE = 60.0
_MAX_BATCH_RECORDS = 2000


class Journal:
    """One answer's records. All are kept, so that a store that lost them can be given them again."""

    def __init__(self, key: str, answer_id: str, stop: Callable[[], None]) -> None:
        self.key = key
        self.answer_id = answer_id
        self.stop = stop
        self.records: list[str] = []
        #: How many of them the store has.
        self.stored = 0
        self.closed_at: float | None = None
        #: Set once all is stored, or never will be.
        self.settled = threading.Event()

    def close(self) -> None:
        self.closed_at = monotonic()

    @property
    def has_news(self) -> bool:
        return self.stored < len(self.records) or self.closed_at is not None

    def next_update(self) -> Update:
        is_closed = self.closed_at is not None  # read first: the last record is added before the close
        records = self.records[self.stored : self.stored + _MAX_BATCH_RECORDS]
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
        SHUTDOWN.install()
        SHUTDOWN.open_journals.add(member)

    def _poll(self, members: list[Journal]) -> None:
        if server_is_stopping():
            for journal in members:
                journal.stop()
        if self._failing or monotonic() - self._renewed_at >= _RENEWAL_INTERVAL:
            self._renewed_at = monotonic()
        else:
            members = [journal for journal in members if journal.has_news]
        if not members:
            return
        updates = [journal.next_update() for journal in members]
        for journal, update, receipt in zip(members, updates, self._store.write(updates), strict=True):
            if receipt is None:
                logger.warning("a later answer took the key %r while this one could not write", journal.key)
                journal.stop()
                self.drop(journal)
                continue
            journal.stored = receipt.length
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
        SHUTDOWN.open_journals.discard(journal)
        journal.settled.set()
