"""What it means to read a stream, for the sync and the async form alike."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Protocol

import attrs

from .._engine.reporter import Reporter
from .._pipeline.accumulator import Accumulator
from .._vocabulary import presenter
from .._vocabulary.chunks import Finish, Restart, TextDelta
from .._vocabulary.errors import PartialResponseError, PartialResponseWarning, StreamConsumedError
from .._vocabulary.response import Response, failure_of
from .._vocabulary.schema import Schema


class Producer(Protocol):
    """A call or a tool loop."""

    @property
    def reporter(self) -> Reporter: ...

    @property
    def last_finish(self) -> Finish | None: ...

    def produce(self) -> Iterator[Any]: ...

    def cancel(self) -> Finish: ...


class Reading:
    """The consumer's side of a producer. Its snapshot holds exactly what has been delivered."""

    def __init__(self, producer: Producer, schema: Schema | None, allow_partial: bool) -> None:
        self.producer = producer
        self.schema = schema
        self.allow_partial = allow_partial
        self.claimed = False
        #: The last `Finish` has been delivered.
        self.ended = False
        self.on_cancel: Callable[[], None] | None = None
        self._cancellation: Finish | None = None
        self._accumulator = Accumulator(schema=schema)
        self._first_claim = threading.Lock()
        self._final: Response | None = None
        self._warned = False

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
            if type(item) is Finish and item is self.producer.last_finish:
                self.ended, self._cancellation = True, None
            yield item

    def read_here(self) -> Generator[Any, None, None]:
        """Run the producer on this thread."""
        items: Any = self.producer.produce()
        try:
            yield from self.deliver(items)
        finally:
            # Reached by a break, by Ctrl-C and by the garbage collector too.
            self.cancel()
            items.close()
        yield from self.farewell()

    def farewell(self) -> Iterator[Finish]:
        """The last chunk of a stream that was cancelled."""
        self.cancel()
        if self._cancellation and not self.ended:
            self.ended = True
            yield self._cancellation

    def cancel(self) -> None:
        if not self.over:
            self._cancellation = self.producer.cancel()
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
        """What plain iteration does at its end. Whoever cancelled needs no telling."""
        if not self._cancellation:
            self.outcome()


def as_cancelled(response: Response, finish: Finish) -> Response:
    reported = {
        name: getattr(finish, name)
        for name in ("error", "host", "attempts", "time_to_first_token", "duration")
    }
    return attrs.evolve(response, finish_reason=finish.reason, raw_finish_reason=None, **reported)


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("streamfold."):
        level, frame = level + 1, frame.f_back
    return level


class TextFilter:
    """Picks the answer text out of chunks. Leading blanks wait, since a restart would repeat them."""

    def __init__(self) -> None:
        self._blanks: list[str] | None = []

    def text_of(self, item: object) -> str:
        if type(item) is TextDelta:
            if self._blanks is None:
                return item.text
            self._blanks.append(item.text)
            if not item.text.isspace():
                text, self._blanks = "".join(self._blanks), None
                return text
        elif type(item) is Restart or type(item) is Finish:
            text, self._blanks = "".join(self._blanks or ()), []
            return text if isinstance(item, Finish) else ""
        return ""


class BaseStream:
    """The part of a stream that does not depend on how it is read."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def snapshot(self) -> Response:
        """The answer so far. Safe from any thread, and cheap enough to call for every chunk."""
        return self._reading.snapshot()

    def cancel(self) -> None:
        """Hang up on the provider. Safe from any thread, at any time."""
        self._reading.cancel()

    def _ipython_display_(self) -> None:
        presenter.current.display(self._reading)

    def __repr__(self) -> str:
        reading = self._reading
        state = (
            reading.snapshot().finish_reason if reading.over else "reading" if reading.claimed else "unread"
        )
        return f"<{type(self).__name__} {reading.producer!r} {state}>"
