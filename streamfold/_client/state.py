"""The state of a stream that is being read, shared by the sync and the async classes."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import attrs

from .._engine.source import AttemptStart, ChunkSource, WaitForConsumer
from .._pipeline.accumulator import Accumulator
from .._schema.validation import Schema
from .._vocabulary.chunks import Finish, ResponseStart
from .._vocabulary.citations import fit_citations
from .._vocabulary.errors import PartialResponseError, PartialResponseWarning, StreamConsumedError
from .._vocabulary.response import Response, failure_of

_BOUNDARIES = frozenset({AttemptStart, ResponseStart, Finish, WaitForConsumer})


class StreamState:
    """The consumer's side of a source. Its snapshot holds exactly what has been delivered."""

    def __init__(self, source: ChunkSource, schema: Schema | None, allow_partial: bool) -> None:
        self.source = source
        self.schema = schema
        self.allow_partial = allow_partial
        self.claimed = False
        #: The last `Finish` has been delivered.
        self.ended = False
        self.on_cancel: Callable[[], None] | None = None
        self._cancellation: Finish | None = None
        self._accumulator = Accumulator(schema=schema)
        for chunk in source.earlier_chunks:
            self._accumulator.push(chunk)
        self._first_claim = threading.Lock()
        self._final: Response | None = None
        self._warned = False
        self._has_shown_a_start = False
        #: The start of the current attempt, until the host sends its own.
        self._unanswered: AttemptStart | None = None

    @property
    def over(self) -> bool:
        return self.ended or self._cancellation is not None

    def claim(self) -> None:
        if not self._first_claim.acquire(blocking=False):
            raise StreamConsumedError("a stream can be read once; use result() or snapshot() to see it again")
        self.claimed = True

    def deliver(self, items: Iterable[Any]) -> Iterator[Any]:
        push = self._accumulator.push
        for item in items:
            if self._cancellation:
                return
            push(item)
            if type(item) in _BOUNDARIES:
                yield from self._deliver_boundary(item)
            else:
                yield item

    def _deliver_boundary(self, item: Any) -> Iterator[ResponseStart | Finish]:
        if type(item) is AttemptStart:
            self._unanswered = item
        elif type(item) is ResponseStart:
            self._unanswered, self._has_shown_a_start = None, True
            yield item
        elif type(item) is Finish:
            start, self._unanswered = self._unanswered, None
            if start and self._has_shown_a_start:  # else the ending would fold into the attempt before
                yield ResponseStart(host=start.host, attempt=start.attempt)
            if item is self.source.last_finish:
                self._final = self.source.kept_answer
                self.ended, self._cancellation = True, None
            yield item

    def iterate_blocking(self) -> Generator[Any, None, None]:
        """Run the source on this thread."""
        items = self.source.produce()
        try:
            yield from self.deliver(items)
        finally:
            # Reached by a break, by Ctrl-C and by the garbage collector too.
            self.cancel()
            items.close()
        yield from self.cancelled_finish()

    def cancelled_finish(self) -> Iterator[ResponseStart | Finish]:
        """The ending of a stream that was cancelled."""
        self.cancel()
        if self._cancellation and not self.ended:
            self.ended = True
            yield from self._deliver_boundary(self._cancellation)

    def cancel(self) -> None:
        if not self.over:
            finish = self._cancellation = self.source.cancel()
            for observer in self.source.reporter.observers:
                observer.on_cancel(finish)
            if self.on_cancel:
                self.on_cancel()

    def snapshot(self) -> Response:
        if self._final:
            return self._final
        over, finish = self.over, self._cancellation
        response = self._accumulator.snapshot()
        if finish:
            response = as_cancelled(response, finish)
        if over and response.error:
            response.error.response = response
        if self.ended:
            self._final = response
        return response

    def outcome(self) -> Response:
        """The finished response, unless its failure must be raised."""
        response = self.snapshot()
        error = failure_of(response)
        tolerable = isinstance(error, PartialResponseError) or response.finish_reason == "cancelled"
        if error and not (self.allow_partial and tolerable):
            raise error
        if isinstance(error, PartialResponseError) and not self._warned:
            self._warned = True
            warnings.warn(str(error), PartialResponseWarning, stacklevel=_caller_level())
        return response

    def raise_failure(self) -> None:
        """Raise the stream's error, unless the caller cancelled it."""
        if not self._cancellation:
            self.outcome()


def as_cancelled(response: Response, finish: Finish) -> Response:
    reported = {
        name: getattr(finish, name)
        for name in (
            "error",
            "host",
            "attempts",
            "time_to_first_token",
            "duration",
            "billed_usage",
            "resumes",
        )
    }
    reported["extra"] = finish.extra or response.extra
    if finish.citations:
        length = len(response.text)
        last = (attrs.evolve(each, end=each.end or length) for each in finish.citations)
        reported["citations"] = fit_citations([*response.citations, *last], length)
    return attrs.evolve(response, finish_reason=finish.reason, raw_finish_reason=None, **reported)


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("streamfold."):
        level, frame = level + 1, frame.f_back
    return level
