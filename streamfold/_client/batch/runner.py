"""One call of `map`, for the blocking and the async client alike."""

from __future__ import annotations

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy

import attrs

from ..._engine.call import Call
from ..._engine.threads import in_current_context, start_thread
from ..._vocabulary.chunks import FinishReason
from ..._vocabulary.errors import (
    AuthenticationError,
    ConfigError,
    QuotaExceededError,
    SavedDataError,
    SpendLimitError,
    StreamCancelledError,
    StreamfoldError,
)
from ..._vocabulary.response import Response
from ..state import StreamState
from . import has_failed
from .checkpoint import Checkpoint
from .progress import BatchProgress
from .rows import Rows

#: A step that asks the client to wait until `wake` is called, but no longer than `LONGEST_WAIT`.
WAIT = object()
# Windows delivers Ctrl-C only between waits, and a notebook's Stop reaches an event loop only when it wakes.
LONGEST_WAIT = 0.1
# Some hosts answer 403 to a wrong key, and others to one prompt that a filter blocks.
_FORBIDDEN_IN_A_ROW = 3


class Batch:
    """The client reads `steps` on the caller's thread, then `interrupt` if it must, and closes the batch."""

    def __init__(
        self,
        rows: Rows,
        concurrency: int,
        progress: BatchProgress,
        checkpoint_path: str | os.PathLike[str] | None,
    ) -> None:
        if not isinstance(checkpoint_path, str | os.PathLike | None):
            raise ConfigError(f"checkpoint must be a file's path, not {checkpoint_path!r:.80}")
        self._rows, self._concurrency, self._progress = rows, concurrency, progress
        self._schema = rows.spec.schema
        self._checkpoint_path = checkpoint_path
        self._checkpoint: Checkpoint | None = None
        #: The rows for the workers to send. `None` ends them.
        self._given: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._in_flight: dict[int, StreamState] = {}
        self._lock = threading.Lock()
        self._stopped = False
        self._wake: Callable[[], object] = lambda: None
        self._restored: set[int] = set()
        #: Finished rows that the callbacks have not been given yet.
        self._unreported: deque[int] = deque()
        self._failure: BaseException | None = None
        #: A wrong key, a spent quota or a spend limit that is reached.
        self._account_error: StreamfoldError | None = None
        self._forbidden = 0
        self.has_begun = False
        cancelled = StreamCancelledError("the batch stopped before this prompt was sent", host=rows.host)
        self.responses = [self._unsent("cancelled", cancelled)] * len(rows)

    def steps(self, wake: Callable[[], object]) -> Iterator[object]:
        """Yields `WAIT`, and what the callbacks return. `wake` is called from any thread."""
        self._wake = wake
        yield from self._rows.check()
        if self._checkpoint_path is not None:
            self._checkpoint = Checkpoint(self._checkpoint_path)
            yield from self._restore(self._checkpoint)
        self._progress.begin(len(self._restored))
        self.has_begun = True
        self._unreported += sorted(self._restored)
        yield from self._report()
        yield from self._send(deque(row for row in range(len(self._rows)) if row not in self._restored))

    def _restore(self, checkpoint: Checkpoint) -> Iterator[None]:
        for found in checkpoint.read(self._rows):
            if found and not has_failed(response := attrs.evolve(found[1], schema=self._schema)):
                self.responses[found[0]] = response
                self._restored.add(found[0])
            yield

    def _send(self, unsent: deque[int]) -> Iterator[object]:
        """A row keeps its place until the callbacks have had it, so the workers never run far ahead."""
        self._start_workers(min(self._concurrency, len(unsent)))
        places_taken = 0
        while places_taken or (unsent and not self._account_error):
            if self._failure:
                raise self._failure
            if unsent and places_taken < self._concurrency and not self._account_error:
                self._given.put(unsent.popleft())
                places_taken += 1
            elif self._unreported:
                yield from self._report_next()
                places_taken -= 1
            else:
                self._progress.show_wait()
                yield WAIT
        if self._failure:
            raise self._failure
        if self._account_error:
            response = self._unsent("error", copy(self._account_error))
            for position in unsent:
                self.responses[position] = response
            self._unreported += unsent
            yield from self._report()

    def interrupt(self) -> Iterator[object]:
        """Stop, and give the steps that report the rows which had finished."""
        self._stop()
        return self._report()

    def _report(self) -> Iterator[object]:
        """Call the callbacks for the finished rows that they have not had."""
        while self._unreported:
            yield from self._report_next()

    def _report_next(self) -> list[object]:
        position = self._unreported.popleft()
        restored = position in self._restored
        return self._progress.record(position, self.responses[position], restored=restored) or [None]

    def _stop(self) -> None:
        """Hang up and send no more. `responses` does not change afterwards."""
        try:
            with self._lock:
                self._stopped = True
                self._given.put(None)
                for state in self._in_flight.values():
                    state.cancel()
                while self._in_flight:
                    position, state = self._in_flight.popitem()
                    self._finish_row(position, state.snapshot())
        finally:
            if self._checkpoint:
                self._checkpoint.close()

    def close(self) -> None:
        self._stop()
        self._progress.close()

    def _unsent(self, reason: FinishReason, error: StreamfoldError) -> Response:
        error.response = Response(
            finish_reason=reason, error=error, host=self._rows.host, attempts=0, schema=self._schema
        )
        return error.response

    def _start_workers(self, count: int) -> None:
        for started in range(count):
            try:
                start_thread("streamfold-batch", in_current_context(self._work))
            except RuntimeError:  # out of threads: those that have started do the work
                if not started:
                    raise
                break

    # The rest runs on the workers' threads.

    def _work(self) -> None:
        try:
            while (position := self._given.get()) is not None and not self._stopped:
                response = self._answer(position)
                with self._lock:
                    if response is not None and not self._stopped:
                        self._in_flight.pop(position, None)
                        self._finish_row(position, response)
        except BaseException as crash:
            self._fail(crash)
        self._given.put(None)  # for the next thread

    def _answer(self, position: int) -> Response | None:
        try:
            call = Call(self._rows.spec_of(position))
        except ConfigError as error:  # for its content, which the check of its form did not see
            return self._unsent("error", error)
        call.reporter.listeners.append(self._progress.hear)
        state = StreamState(call)
        with self._lock:
            if self._stopped:
                return None
            self._in_flight[position] = state
        deque(state.iterate_blocking(), maxlen=0)
        return state.snapshot()

    def _finish_row(self, position: int, response: Response) -> None:
        self.responses[position] = response
        if response.finish_reason == "cancelled":
            # Unless the batch has stopped, this comes from the run whose tool started it.
            self._fail(StreamCancelledError("the batch was cancelled", host=self._rows.host))
            return
        if isinstance(response.error, SpendLimitError):
            self._account_error = self._account_error or response.error
        elif response.attempts:
            self._note_account_error(response.error)
        try:
            if self._checkpoint:
                self._checkpoint.append(position, response)
        except SavedDataError as error:
            self._fail(error)
        self._unreported.append(position)
        self._wake()

    def _note_account_error(self, error: StreamfoldError | None) -> None:
        if error is None or not _is_about_the_account(error):
            self._forbidden = 0
            return
        self._forbidden += 1
        may_be_the_prompt = isinstance(error, AuthenticationError) and error.status_code == 403
        if not may_be_the_prompt or self._forbidden >= _FORBIDDEN_IN_A_ROW:
            self._account_error = self._account_error or error

    def _fail(self, failure: BaseException) -> None:
        self._failure = self._failure or failure
        self._wake()


def _is_about_the_account(error: BaseException | None) -> bool:
    """At every host that was tried: a fallback's wrong key is no reason to give up on the first host."""
    while isinstance(error, StreamfoldError):
        # Once a request has been built, only missing credentials are a `ConfigError`.
        if not isinstance(error, AuthenticationError | ConfigError | QuotaExceededError):
            return False
        error = error.__context__
    return True
