"""The state of a stream that is being read, shared by the sync and the async classes."""

from __future__ import annotations

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from .._engine.answer import Answer
from .._engine.source import AttemptStart, ChunkSource, Continuation, WaitForConsumer
from .._engine.transport.body import MayBlock, WaitForSocket
from .._pipeline.output import Draft
from .._pipeline.text_filter import TextFilter
from .._vocabulary.chunks import Finish, ResponseStart
from .._vocabulary.errors import PartialResponseError, PartialResponseWarning, StreamConsumedError
from .._vocabulary.response import Response, failure_of
from .display import in_notebook

_BOUNDARIES = frozenset(
    {AttemptStart, Continuation, Draft, ResponseStart, Finish, WaitForConsumer, WaitForSocket, MayBlock}
)
_CONSUMED = "a stream can be read once; use result() or snapshot() to see it again"
_NESTED_STREAMS: ContextVar[NestedStreams | None] = ContextVar("streamfold_nested_streams", default=None)


class StreamState:
    """The consumer's side of a source. Its snapshot holds exactly what has been delivered."""

    def __init__(self, source: ChunkSource) -> None:
        self.source = source
        self.answer = Answer(source.spec)
        self.claimed = False
        #: The last `Finish` has been delivered.
        self.ended = False
        self.on_cancel: Callable[[], None] | None = None
        #: The reader is ours, and is told of a `Draft`.
        self.passes_drafts = False
        self._first_claim = threading.Lock()
        self._final: Response | None = None
        self._warned = False
        self._has_shown_a_start = False
        #: The start of the current attempt, until the host sends its own.
        self._unanswered: AttemptStart | None = None
        if nested_streams := _NESTED_STREAMS.get():
            nested_streams.add(self)

    @property
    def over(self) -> bool:
        return self.ended or self.answer.cancellation is not None

    def check_unclaimed(self) -> None:
        if self.claimed:
            raise StreamConsumedError(_CONSUMED)

    def claim(self) -> None:
        if not self._first_claim.acquire(blocking=False):
            raise StreamConsumedError(_CONSUMED)
        self.claimed = True

    def deliver(self, items: Iterable[Any]) -> Iterator[Any]:
        answer, push = self.answer, self.answer.push
        for each in items:
            for item in each if type(each) is list else (each,):
                if answer.cancellation:
                    return
                if type(item) not in _BOUNDARIES:
                    push(item)
                    yield item
                elif type(item) is WaitForSocket:  # a pump keeps these to itself
                    item.decline()
                else:
                    push(item)
                    yield from self._deliver_boundary(item)

    def _deliver_boundary(self, item: Any) -> Iterator[Any]:
        if type(item) is AttemptStart:
            self._unanswered = item
        elif type(item) is Continuation:
            self.answer.continue_from(self.source.spec.earlier)
        elif type(item) is Draft and self.passes_drafts:
            yield item
        elif type(item) is ResponseStart:
            self._unanswered, self._has_shown_a_start = None, True
            yield item
        elif type(item) is Finish:
            start, self._unanswered = self._unanswered, None
            if start and self._has_shown_a_start:  # else the ending would fold into the attempt before
                yield ResponseStart(host=start.host, attempt=start.attempt)
            if item is self.source.last_finish:
                self._final = self.source.kept_answer
                self.ended, self.answer.cancellation = True, None
            yield item

    def filter_text(self) -> Callable[[object], str]:
        """For `iter_text`: a function from each item to the text that may be shown."""
        self.passes_drafts = True
        return TextFilter(self._accepted_text).text_of

    def _accepted_text(self, draft: str) -> str:
        """With `schema_retries`, the last answer is shown whole if it fits, and otherwise not at all."""
        if not self.source.spec.schema_retries:
            return draft
        answer = self.snapshot()
        if answer.tool_calls or not self.ended:  # a run's earlier turn, with any text that it continues
            return answer.text
        if answer.partial:  # its own failure is raised
            return ""
        if misfit := answer.parse_error:
            raise misfit
        return answer.text

    def iterate_blocking(self) -> Generator[Any, None, None]:
        """Run the source on this thread."""
        items = self.source.produce()
        try:
            if in_notebook():
                from .display.stop import interruptible

                yield from interruptible(self.deliver(items))
            else:
                yield from self.deliver(items)
        finally:
            # Reached by a break, by Ctrl-C and by the garbage collector too.
            self.cancel()
            items.close()
        yield from self.cancelled_finish()

    def cancelled_finish(self) -> Iterator[ResponseStart | Finish]:
        """The ending of a stream that was cancelled."""
        self.cancel()
        if self.answer.cancellation and not self.ended:
            self.ended = True
            yield from self._deliver_boundary(self.answer.cancellation)

    def cancel(self) -> None:
        if not self.over:
            finish = self.answer.cancellation = self.source.cancel()
            for observer in self.source.reporter.observers:
                observer.on_cancel(finish)
            if self.on_cancel:
                self.on_cancel()

    def snapshot(self) -> Response:
        if self._final:
            return self._final
        over, response = self.over, self.answer.snapshot()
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
        if error and not (self.source.spec.allow_partial and tolerable):
            raise error
        if isinstance(error, PartialResponseError) and not self._warned:
            self._warned = True
            warnings.warn(str(error), PartialResponseWarning, stacklevel=_caller_level())
        return response

    def raise_failure(self) -> None:
        """Raise the stream's error, unless the caller cancelled it."""
        if not self.answer.cancellation:
            self.outcome()


class NestedStreams:
    """The streams that are made within a `with` block, such as a tool's, so that a cancel can reach them."""

    def __init__(self) -> None:
        self._states: set[weakref.ref[StreamState]] = set()
        self._is_open, self._cancelled = True, False

    def __enter__(self) -> None:
        self._token = _NESTED_STREAMS.set(self)

    def __exit__(self, *exc_info: object) -> None:
        self._is_open = False  # what the block handed to another thread is no longer its own
        _NESTED_STREAMS.reset(self._token)

    def add(self, state: StreamState) -> None:
        if self._is_open:
            self._states.add(weakref.ref(state, self._states.discard))
            if self._cancelled:
                state.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        for reference in self._states.copy():
            if state := reference():
                state.cancel()


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("streamfold."):
        level, frame = level + 1, frame.f_back
    return level
