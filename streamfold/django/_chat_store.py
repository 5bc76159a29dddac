"""A chat's store in the tables of `models`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from decimal import Decimal
from typing import Any, TypeVar

from django.db import IntegrityError, connections, router, transaction
from django.db.models import Max, Model
from django.db.models.functions import Now
from django.utils import timezone
from django.utils.text import Truncator

from .._client.chat.history import bill_of
from .._client.chat.store import Reading, Store
from .._client.jsonl import DECODER, encode_row
from .._rendering.text import printable
from .._vocabulary.errors import ConfigError, SavedDataError
from .._vocabulary.jsontext import Json
from .._vocabulary.usage import COUNTS
from ._database import transact

Result = TypeVar("Result")

#: Seconds for which a step waits for a database that is restarting.
_PATIENCE = 30.0
_TITLE_LENGTH = 80
_HIGHEST_COST, _HIGHEST_COUNT = 10**9, 2**40


class DatabaseStore(Store):
    """A position is the number of the last row."""

    def __init__(self, conversation: Model, entry_model: Any) -> None:
        if conversation._state.adding or conversation.pk is None:
            raise ConfigError("save the conversation before a chat uses it: Conversation.objects.create()")
        self.name = f"the conversation {conversation.pk}"
        # Never a replica, which may lag.
        self._alias = router.db_for_write(type(conversation), instance=conversation)
        self._id, self._entry_model = conversation.pk, entry_model
        self._conversation = type(conversation)._base_manager.using(self._alias).filter(pk=self._id)
        self._entries = entry_model.objects.using(self._alias).filter(conversation_id=self._id)

    def read(self, after: int | None) -> Reading:
        start = after or 0
        # With the row before, whose time is the age if nothing is new.
        entries = self._entries.filter(number__gte=start).order_by("number").annotate(now=Now())
        columns = entries.values_list("number", "data", "renewed_at", "now")
        found = self._run(lambda: list(columns.all()), writes=False)
        if start and not (found and found[0][0] == start):
            return self.read(None)
        rows = [(number, self._decode(number, data)) for number, data, *_ in found if number > start]
        end, _, renewed_at, now = found[-1] if found else (0, "", None, None)
        return Reading(rows, end, after is None, (now - renewed_at).total_seconds() if now else 0)

    def _decode(self, number: int, data: str) -> Any:
        try:
            return DECODER.decode(data)
        except (json.JSONDecodeError, RecursionError) as error:
            raise self.unreadable(number, f"it is not JSON ({error})") from None

    def append(self, rows: Sequence[Json], at: int, *, sync: bool) -> int | None:
        columns = [_columns(row) for row in rows]
        title = next(filter(None, map(_title, rows)), None)

        def write() -> int | None:
            if (self._entries.aggregate(end=Max("number"))["end"] or 0) != at:
                return None
            if not at and not self._conversation.exists():
                raise SavedDataError(
                    f"cannot write to {self.name}: it was deleted, or its transaction has not been committed"
                )
            for each in columns:
                entry = self._entry_model(conversation_id=self._id, renewed_at=Now(), **each)
                entry.save(force_insert=True, using=self._alias)
            if not rows:
                self._entries.filter(number=at).update(renewed_at=Now())
            if title:
                self._note_question(title)
            return at + len(rows)

        try:
            return self._run(write, writes=True)
        except IntegrityError:  # another writer came first, or the conversation was deleted meanwhile
            return None

    def _note_question(self, title: str) -> None:
        # A view that has saved the conversation holds its row, and may be waiting for this very answer.
        can_skip = connections[self._alias].features.has_select_for_update_skip_locked
        with transaction.atomic(self._alias) if can_skip else nullcontext():
            unlocked = self._conversation.select_for_update(skip_locked=True)
            for old_title in unlocked.order_by().values_list("title", flat=True):
                self._conversation.update(title=old_title or title, updated_at=timezone.now())

    def _run(self, work: Callable[[], Result], *, writes: bool) -> Result:
        if self._needs_own_transaction():
            return work()
        return transact(self._alias, work, writes=writes, patience=_PATIENCE)

    def _needs_own_transaction(self) -> bool:
        """Whether this thread is in a transaction, and no other connection could store a step."""
        connection = connections[self._alias]
        if not connection.in_atomic_block:
            return False
        is_sole_writer = connection.vendor == "sqlite"
        return is_sole_writer or not transact(self._alias, self._conversation.exists, writes=False)

    def writing_scope(self) -> AbstractContextManager[object]:
        return _sharing(connections[self._alias]) if self._needs_own_transaction() else nullcontext()


@contextmanager
def _sharing(connection: Any) -> Iterator[None]:
    connection.inc_thread_sharing()
    connections[connection.alias] = connection
    try:
        yield
    finally:
        del connections[connection.alias]
        connection.dec_thread_sharing()


def _columns(row: Json) -> Json:
    columns = {"number": row["n"], "step": row["step"], "data": encode_row(row)}
    if (bill := bill_of(row)) and bill.usage:
        columns |= {"host": printable(bill.host or ""), "model": printable(bill.model or "")}
        # A host's absurd count must not keep the answer from being stored.
        columns |= {name: max(0, min(getattr(bill.usage, name), _HIGHEST_COUNT)) for name in COUNTS}
        with suppress(ConfigError):  # the `cost` extra is not installed
            cost: Decimal | None = bill.estimate_cost()
            if cost is not None and cost.is_finite() and abs(cost) < _HIGHEST_COST:
                columns["cost"] = cost
    return columns


def _title(row: Json) -> str | None:
    """The words of the first question in a row, or else the names of its files."""
    for saved in row.get("messages", ()):
        if saved.get("role") == "user":
            names = (part.get("text") or part.get("filename") or "" for part in saved["content"])
            words = " ".join(names).split(maxsplit=_TITLE_LENGTH)[:_TITLE_LENGTH]
            return Truncator(printable(" ".join(words))).chars(_TITLE_LENGTH) or "Attachment"
    return None
