"""Reading an answer from a store as it grows. All the followers of a process share one thread."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from time import monotonic

from ..._engine.reporter import logger
from ..._engine.threads import Wakeup
from ..._surfaces.bridge import Timeout
from ..._surfaces.web.events import BEGIN, EventPage, end_event
from ..._vocabulary.errors import (
    AnswerStoreError,
    SavedDataError,
    StreamCancelledError,
    StreamfoldError,
    TruncatedStreamError,
)
from ..._vocabulary.jsontext import Json
from ..._vocabulary.response import Response
from .._view_context import release_request_thread
from .poller import Poller
from .records import decode
from .store import LEASE, Head, RecordBatch

# After an outage, a lease may have run out under a producer that is alive and about to renew it.
_RENEWAL_GRACE = 2.0
_EVENT_ID = re.compile(r"([0-9a-f]{24})-([0-9]{1,12}|end)")


def producer_gone() -> StreamfoldError:
    return TruncatedStreamError("the process that produced the answer is gone")


def never_begun() -> Response:
    return Response(finish_reason="cancelled", error=StreamCancelledError("the answer was stopped"))


def stopped_while_reserved(head: Head) -> Response | None:
    return never_begun() if head.status == "reserved" and head.stop_requested else None


class Follower:
    """The answer that a key had when `Answers.follow` was called. Pass it to `stream_response`."""

    def __init__(self, reader: Reader, key: str, head: Head | AnswerStoreError | None) -> None:
        self._reader = reader
        self._key = key
        self._head = head

    def __repr__(self) -> str:
        return f"<Follower of {self._key!r}>"

    def open_events(self, last_event_id: str, *, whole: bool) -> Cursor | None:
        """A cursor after that event, or at the start. `None` if there is nothing to send.

        A `whole` one is always at the start, and also gives the text that the answer continues.
        """
        head = self._head
        if head is None:
            return None
        seen = _EVENT_ID.fullmatch(last_event_id.strip())
        if seen and (isinstance(head, AnswerStoreError) or seen[1] == head.answer_id):
            if seen[2] == "end":
                return None
            return Cursor(self._reader, self._key, seen[1], None if whole else int(seen[2]), whole)
        if isinstance(head, Head):
            return Cursor(self._reader, self._key, head.answer_id, None, whole)
        cursor = Cursor(self._reader, self._key, "0" * 24, None, whole)
        cursor.fail(head)
        return cursor


class Cursor:
    """One response's place in an answer. It is given batches only after it has taken the last ones."""

    def __init__(self, reader: Reader, key: str, answer_id: str, position: int | None, whole: bool) -> None:
        self._whole = whole
        self.key = key
        self.answer_id = answer_id
        self.position = position or 0
        self._ended = False
        self.opening: EventPage = ([BEGIN], [f"{answer_id}-0"]) if position is None else ([], [])
        self._reader = reader
        self._delivery: list[RecordBatch] | Response | None = None
        self._wake: Callable[[], object] = lambda: None
        self._in_doubt_since: float | None = None

    def pages(self, timeout: Timeout) -> Generator[EventPage, None, None]:
        while not self._ended:
            ready = Wakeup()
            if self._must_wait(ready.send):
                ready.wait(timeout())
            yield self._take()

    async def async_pages(self, timeout: Timeout) -> AsyncGenerator[EventPage, None]:
        release_request_thread()
        loop = asyncio.get_running_loop()
        while not self._ended:
            ready = asyncio.Event()
            if self._must_wait(partial(loop.call_soon_threadsafe, ready.set)):
                seconds = timeout()
                timer = None if seconds is None else loop.call_later(seconds, ready.set)
                await ready.wait()
                if timer:
                    timer.cancel()
            yield self._take()

    def close(self) -> None:
        self._reader.remove(self)

    close_soon = close

    def _must_wait(self, wake: Callable[[], object]) -> bool:
        self._wake = wake
        if self._delivery is None:
            self._reader.add(self)
        return self._delivery is None

    def _take(self) -> EventPage:
        delivery = self._delivery
        if delivery is None:
            return [], []
        events, ids = [], []
        for record in self._records_of(delivery):
            self.position += 1
            self._ended = record["event"]["type"] == "end"
            if self._whole or not record.get("earlier"):
                events.append(record["event"])
                ids.append(f"{self.answer_id}-{'end' if self._ended else self.position}")
        if not self._ended:
            self._delivery = None  # last, because the reader's thread may then use the position
        return events, ids

    def _records_of(self, delivery: list[RecordBatch] | Response) -> list[Json]:
        if isinstance(delivery, list):
            try:
                return decode(delivery, self.position)
            except SavedDataError as error:
                logger.warning("cannot follow the key %r: %s", self.key, error)
                delivery = Response(finish_reason="interrupted", error=error)
        return [{"event": end_event(delivery)}]

    # The reader's thread calls the rest.

    @property
    def is_waiting(self) -> bool:
        return self._delivery is None

    def may_have_more(self, head: Head | None) -> bool:
        return head is None or head.answer_id != self.answer_id or head.length > self.position

    def deliver(self, delivery: list[RecordBatch] | Response) -> None:
        self._in_doubt_since = None
        self._delivery = delivery
        with suppress(RuntimeError):  # its event loop is closed
            self._wake()

    def fail(self, error: StreamfoldError) -> None:
        self.deliver(Response(finish_reason="interrupted", error=error))

    def check_producer(self, head: Head | None) -> None:
        """With no new events: end the response if none will come. `None` if the store has no answer."""
        if head is None or head.answer_id < self.answer_id:
            # The store is down or has lost data, which a living producer writes again.
            self._fail_after(LEASE, AnswerStoreError("the store is failing, or has lost the answer"))
        elif head.answer_id != self.answer_id and not (self.position or self._in_doubt_since):
            self.deliver(never_begun())  # only a stopped reservation loses its key before its lease ends
        elif head.answer_id != self.answer_id or head.status == "ended":
            self.fail(producer_gone())
        elif stopped := stopped_while_reserved(head):
            self.deliver(stopped)
        elif head.held:
            self._in_doubt_since = None
        else:
            self._fail_after(_RENEWAL_GRACE, producer_gone())

    def _fail_after(self, patience: float, error: StreamfoldError) -> None:
        self._in_doubt_since = self._in_doubt_since or monotonic()
        if monotonic() - self._in_doubt_since > patience:
            self.fail(error)

    def forget_doubts(self) -> None:
        self._in_doubt_since = None


class Reader(Poller[Cursor]):
    thread_name = "streamfold-answers-reader"

    def _poll(self, members: list[Cursor]) -> None:
        cursors = [cursor for cursor in members if cursor.is_waiting]
        if not cursors:
            return
        # Read the heads first: an answer that they report as ended then has all its batches.
        heads = dict(zip(cursors, self._store.heads([cursor.key for cursor in cursors]), strict=True))
        behind = [cursor for cursor in cursors if cursor.may_have_more(heads[cursor])]
        pages = self._store.read([(cursor.answer_id, cursor.position) for cursor in behind]) if behind else []
        batches = dict(zip(behind, pages, strict=True))
        for cursor in cursors:
            if batches.get(cursor):
                cursor.deliver(batches[cursor])
                continue
            if self._failing:  # the store is back, so the producer's grace period starts now
                cursor.forget_doubts()
            cursor.check_producer(heads[cursor])

    def _on_failure(self, members: list[Cursor]) -> None:
        for cursor in members:
            if cursor.is_waiting:
                cursor.check_producer(None)
