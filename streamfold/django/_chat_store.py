"""A chat's store in the tables of `models`."""

from __future__ import annotations

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from decimal import Decimal
from typing import Any

import attrs
from django.db import OperationalError, connections, router
from django.db.models import Model, OuterRef, Q, Subquery
from django.db.models.functions import Coalesce, Now
from django.utils import timezone
from django.utils.text import Truncator

from .._client.chat.history import bill_of
from .._client.chat.store import Reading, Store
from .._client.jsonl import DECODER, encode_row
from .._engine.threads import PerProcess
from .._rendering.text import printable
from .._vocabulary.errors import ConfigError, SavedDataError
from .._vocabulary.jsontext import Json
from .._vocabulary.usage import COUNTS
from ._database import transact

#: Seconds for which a step waits for a database that is restarting.
_PATIENCE = 30.0
#: Text in flight waits for the next multiple of this many seconds, so that many answers share a transaction.
_TEXT_INTERVAL = 0.2
_MOST_APPENDS = 200
_TITLE_LENGTH = 80
_HIGHEST_COST, _HIGHEST_COUNT = 10**9, 2**40


@attrs.define
class _Append:
    conversation_id: Any
    at: int
    #: The columns of each.
    entries: list[Json]
    title: str | None
    #: Where the log ended, or `None` if there is no such conversation.
    found_end: int | None = None
    is_over: bool = False
    failure: BaseException | None = None


class _Queue:
    """Whoever has the turn writes for all that wait."""

    def __init__(self) -> None:
        self._waiting: deque[_Append] = deque()
        self._turn = threading.Lock()

    def write_in_turn(self, append: _Append, write: Callable[[list[_Append]], None]) -> None:
        self._waiting.append(append)
        with self._turn:
            while not append.is_over:
                batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MOST_APPENDS))]
                failure: BaseException | None = OperationalError("the write was interrupted")
                try:
                    write(batch)
                    failure = None
                except Exception as error:
                    failure = error
                finally:
                    for each in batch:
                        each.is_over, each.failure = True, failure
        if append.failure:
            raise append.failure


#: By the database's alias.
_QUEUES: PerProcess[dict[str, _Queue]] = PerProcess(lambda: {alias: _Queue() for alias in connections})


class DatabaseStore(Store):
    """A position is the number of the last row."""

    def __init__(self, conversation: Model, entry_model: Any) -> None:
        if conversation._state.adding or conversation.pk is None:
            raise ConfigError("save the conversation before a chat uses it: Conversation.objects.create()")
        self.name = f"the conversation {conversation.pk}"
        # Never a replica, which may lag.
        self._alias = router.db_for_write(type(conversation), instance=conversation)
        self._id = conversation._meta.pk.to_python(conversation.pk)
        self._all_conversations = type(conversation)._base_manager.using(self._alias).order_by()
        self._all_entries = entry_model.objects.using(self._alias)

    def read(self, after: int | None) -> Reading:
        start = after or 0
        # With the row before, whose time is the age if nothing is new.
        entries = self._all_entries.filter(conversation_id=self._id, number__gte=start).order_by("number")
        columns = entries.values_list("number", "data", "renewed_at", Now())
        if self._needs_own_transaction():
            found = list(columns)
        else:
            found = transact(self._alias, lambda: list(columns.all()), writes=False, patience=_PATIENCE)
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
        append = _Append(self._id, at, list(map(_columns, rows)), next(filter(None, map(_title, rows)), None))
        if self._needs_own_transaction():
            self._write([append])
        else:
            if all(row["step"] == "text" for row in rows):  # nobody waits for these
                time.sleep(-time.monotonic() % _TEXT_INTERVAL)
            _QUEUES.get()[self._alias].write_in_turn(append, self._commit)
        if append.found_end is None and not at:
            raise SavedDataError(
                f"cannot write to {self.name}: it was deleted, or its transaction has not been committed"
            )
        return at + len(rows) if append.found_end == at else None

    def _commit(self, appends: list[_Append]) -> None:
        transact(self._alias, lambda: self._write(appends), writes=True, patience=_PATIENCE)

    def _write(self, appends: list[_Append]) -> None:
        """For any conversations of this database, with a few statements however many they are."""
        numbers = self._all_entries.filter(conversation=OuterRef("pk")).order_by("-number").values("number")
        conversations = self._all_conversations.filter(pk__in=[each.conversation_id for each in appends])
        ends = dict(conversations.values_list("pk", Coalesce(Subquery(numbers[:1]), 0)))
        entries, renewed = [], Q()
        for each in appends:
            each.found_end = ends.get(each.conversation_id)
            if each.found_end == each.at:
                ends[each.conversation_id] += len(each.entries)
                shared = {"conversation_id": each.conversation_id, "renewed_at": Now()}
                entries += [self._all_entries.model(**shared, **columns) for columns in each.entries]
                if not each.entries:
                    renewed |= Q(conversation_id=each.conversation_id, number=each.at)
                if each.title:
                    self._note_question(each.conversation_id, each.title)
        self._all_entries.bulk_create(entries)
        if renewed:
            self._all_entries.filter(renewed).update(renewed_at=Now())

    def _note_question(self, conversation_id: object, title: str) -> None:
        conversation = self._all_conversations.filter(pk=conversation_id)
        # A view that has saved the conversation holds its row, and may be waiting for this very answer.
        for old_title in conversation.select_for_update(skip_locked=True).values_list("title", flat=True):
            conversation.update(title=old_title or title, updated_at=timezone.now())

    def _needs_own_transaction(self) -> bool:
        """Whether this thread is in a transaction, and no other connection could store a step."""
        connection = connections[self._alias]
        if not connection.in_atomic_block:
            return False
        is_committed = self._all_conversations.filter(pk=self._id).exists
        return connection.vendor == "sqlite" or not transact(self._alias, is_committed, writes=False)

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
    if bill := bill_of(row):
        columns |= {"host": printable(bill.host or ""), "model": printable(bill.model or "")}
        # A host's absurd count must not keep the answer from being stored.
        columns |= {name: max(0, min(getattr(bill.usage, name, 0), _HIGHEST_COUNT)) for name in COUNTS}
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
