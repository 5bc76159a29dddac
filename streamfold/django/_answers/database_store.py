"""Answers in a Django database, for the workers of many machines. Leases use the database's clock."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db import Error, ProgrammingError, connections
from django.db.models import BooleanField, ExpressionWrapper, OuterRef, Q, Subquery
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now

from ..._vocabulary.errors import AnswerStoreError, ConfigError
from .._database import transact
from .sql_store import NewAnswer, Result, Rows, SqlStore
from .store import (
    LONGEST_LEASE,
    MAX_BATCH_RECORDS,
    PAGE_SIZE,
    STORE_TIMEOUT,
    Head,
    RecordBatch,
    Stage,
    Update,
)

# Old versions of SQLite take 999 parameters in a statement.
_POSITIONS_PER_READ = 300


class DatabaseStore(SqlStore):
    # Each round is a commit that waits for the disk, in a database that has other work.
    interval = 0.05

    def __init__(self, alias: str, keep: float) -> None:
        self._alias = alias
        self._keep = keep

    def heads(self, keys: Sequence[str]) -> list[Head | None]:
        return self._run(lambda rows: rows.heads(keys), writes=False)

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        return self._run(lambda rows: rows.read(positions), writes=False)

    def _transact(self, work: Callable[[Rows], Result]) -> Result:
        return self._run(work, writes=True)

    def _run(self, work: Callable[[_Rows], Result], *, writes: bool) -> Result:
        alias = self._alias
        if not (apps.ready and apps.is_installed("streamfold.django")):
            raise ConfigError(
                'Answers(database=) needs "streamfold.django" in INSTALLED_APPS, and then manage.py migrate. '
                "Outside a Django server or command, call django.setup() first"
            )
        if alias not in connections:
            raise ConfigError(f"database must be one of DATABASES ({', '.join(connections)}): {alias!r}")
        rows = _Rows(alias, self._keep)
        try:
            return transact(alias, lambda: work(rows), writes=writes, patience=STORE_TIMEOUT)
        except Error as error:
            problem = str(error).partition("\n")[0]
            if isinstance(error, ProgrammingError) or "no such table" in problem:
                problem += f". If its tables are missing, run: manage.py migrate --database {alias}"
            raise AnswerStoreError(f"cannot use the answers in the database {alias!r}: {problem}") from error


class _Rows:
    def __init__(self, alias: str, keep: float) -> None:
        from .tables import LiveAnswer, LiveBatch  # `Answers` may be created before the apps are loaded

        self._alias, self._keep = alias, keep
        self._answers, self._batches = LiveAnswer.objects.using(alias), LiveBatch.objects.using(alias)

    def lock(self, keys: Sequence[str]) -> list[Head | None]:
        return self.heads(keys, lock=True)

    def heads(self, keys: Sequence[str], *, lock: bool = False) -> list[Head | None]:
        hashes = [_hash(key) for key in keys]
        is_sound = Q(status="reserved") | Q(status="live", held_until__lte=_from_now(LONGEST_LEASE))
        latest = self._answers.filter(key_hash__in=hashes, is_latest=True, expires_at__gt=Now())
        if lock:
            latest = latest.select_for_update().order_by("id")  # in one order, so that no two deadlock
        held = ExpressionWrapper(Q(held_until__gt=Now()) & is_sound, BooleanField())
        columns = latest.values_list("key_hash", "id", "status", "length", "stop_requested", held)
        found = {row[0]: Head._make((*row[1:-1], bool(row[-1]))) for row in columns}
        return [found.get(each) for each in hashes]

    def read(self, positions: Sequence[tuple[str, int]]) -> list[list[RecordBatch]]:
        # Each range holds at least the next batch, and bounds the rows for an answer.
        ranges = [(answer_id, after + 1, after + MAX_BATCH_RECORDS) for answer_id, after in positions]
        distinct = list(set(ranges))
        found: dict[str, set[RecordBatch]] = defaultdict(set)
        for start in range(0, len(distinct), _POSITIONS_PER_READ):
            some = distinct[start : start + _POSITIONS_PER_READ]
            # As `Q` objects, hundreds of these take longer to compile than to run.
            condition = " OR ".join(["(answer_id = %s AND last_event BETWEEN %s AND %s)"] * len(some))
            wanted = RawSQL(condition, [value for each in some for value in each], BooleanField())
            for answer_id, end, data in self._batches.filter(wanted).values_list(
                "answer_id", "last_event", "data"
            ):
                found[answer_id].add(RecordBatch(end, data))
        return [
            sorted(batch for batch in found[answer_id] if first <= batch.end <= last)[:PAGE_SIZE]
            for answer_id, first, last in ranges
        ]

    def add(self, answers: Sequence[NewAnswer], status: Stage, lease: float) -> None:
        ids = {_hash(answer.key): answer.answer_id for answer in answers}
        self._answers.filter(Q(id__in=ids.values()) | Q(key_hash__in=ids, expires_at__lte=Now())).delete()
        # By id: an answer that took the key meanwhile must stay, and make the insert fail.
        replaced = [answer.replaces.answer_id for answer in answers if answer.replaces]
        self._answers.filter(id__in=replaced).update(is_latest=None)
        columns = self._lease_columns(status, lease)
        self._answers.bulk_create(
            self._answers.model(id=answer_id, key_hash=key_hash, **columns)
            for key_hash, answer_id in ids.items()
        )

    def append(self, updates: Sequence[Update]) -> None:
        self._batches.bulk_create(
            self._batches.model(answer_id=row.answer_id, last_event=row.end, data=row.data) for row in updates
        )
        ends = self._batches.filter(answer=OuterRef("id")).order_by("-last_event").values("last_event")
        self._answers.filter(id__in=[row.answer_id for row in updates]).update(length=Subquery(ends[:1]))

    def hold(self, answer_ids: Sequence[str], status: Stage, lease: float) -> None:
        self._answers.filter(id__in=answer_ids).update(**self._lease_columns(status, lease))

    def _lease_columns(self, status: Stage, lease: float) -> dict[str, Any]:
        held_until = _from_now(lease) if lease else None
        return {"status": status, "held_until": held_until, "expires_at": _from_now(lease + self._keep)}

    def mark_stopped(self, answer_id: str) -> None:
        self._answers.filter(id=answer_id).update(stop_requested=True)

    def remove(self, key: str) -> None:
        self._answers.filter(key_hash=_hash(key)).delete()

    def purge(self, most: int) -> None:
        expired = self._answers.filter(expires_at__lte=Now())
        if connections[self._alias].features.has_select_for_update_skip_locked:
            expired = expired.select_for_update(skip_locked=True)
        if ids := list(expired.values_list("id", flat=True)[:most]):
            self._answers.filter(id__in=ids).delete()


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def _from_now(seconds: float) -> Any:
    return Now() + timedelta(seconds=seconds)
