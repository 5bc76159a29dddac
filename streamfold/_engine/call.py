"""One answer, with its retries and fallbacks."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Sequence

import attrs

from .._providers.adapter import Endpoint, HttpRequest
from .._vocabulary.chunks import Chunk, Finish, Restart
from .._vocabulary.errors import ConfigError, RateLimitError, StreamCancelledError, StreamfoldError
from .._vocabulary.prompt import Prompt
from .._vocabulary.status import FallingBack, Retrying
from .._vocabulary.usage import Usage, total_usage
from .attempt import Attempt
from .clocks import timeout_error
from .next_step import Recovery, recovery_after
from .reporter import STATUS_INTERVAL, Reporter, logger
from .request import TargetRequest, prompt_for_fallback
from .source import AttemptStart, ChunkSource
from .spec import Target
from .threads import Flag, monotonic


class SharedBackoff:
    """One call's 429 delays the next request of every call that shares this object."""

    def __init__(self) -> None:
        self._opens_at = 0.0

    def hold(self, seconds: float) -> None:
        self._opens_at = max(self._opens_at, monotonic() + seconds)

    def seconds_left(self) -> float:
        return self._opens_at - monotonic()


class _StoppedError(Exception):
    """Leaves the retry loop when no request may go out: the call is out of time, or cancelled."""


class Call(ChunkSource):
    """`targets` is the client's own, then its fallbacks."""

    #: The part of the billed usage that belongs to the answer which this call continues.
    earlier_usage: Usage | None = None

    def __init__(
        self, targets: Sequence[Target], prompt: Prompt, max_retries: int | None, reporter: Reporter
    ) -> None:
        self.prompt = prompt
        self.reporter = reporter
        self.shared_backoff = SharedBackoff()
        self._targets = targets
        self._max_retries = max_retries
        # Built at once, so that what the format cannot express is refused before anything is sent.
        self._first_request: TargetRequest | None = self._make_request(targets[0], prompt)
        self._target = targets[0]
        self._cancelled = Flag()
        #: The current attempt, whose output has not been discarded.
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._recovery = Recovery.STOP
        self._retry: Retrying | None = None
        self._voided_usage: Usage | None = None
        self._began: float | None = None
        #: Set if the answer began in an earlier attempt than the current one.
        self._first_content_at: float | None = None
        #: When the whole call must be over, and when the current target's part of it must.
        self._call_deadline = self._deadline = math.inf

    def __repr__(self) -> str:
        endpoint = self._targets[0].endpoint
        return f"{endpoint.host.name}:{endpoint.model}"

    def follow_up(self, prompt: Prompt, *, same_answer: bool = False) -> Call:
        """Another call with the same settings. With `same_answer`, it is sent in place of this one."""
        return Call(self._targets, prompt, self._max_retries, self.reporter)

    def cancel(self) -> Finish:
        self._cancelled.set()
        error = StreamCancelledError("the stream was cancelled", host=self._target.endpoint.host.name)
        finish = Finish("cancelled", None, error)
        if attempt := self._attempt:
            finish = attempt.builder.complete_finish(finish)  # before the hang-up wakes the reader
            attempt.cancel()
        return self._with_report(finish)

    @property
    def endpoint(self) -> Endpoint:
        """The one that is being asked, or was asked last."""
        return self._target.endpoint

    def produce(self) -> Generator[Chunk, None, None]:
        chunks = self._produce()
        for observer in self.reporter.observers:
            chunks = observer.watch_call(self, chunks)
        return chunks

    def _produce(self) -> Generator[Chunk, None, None]:
        self._began = monotonic()
        self._call_deadline = self._deadline = self._began + (self._target.timeouts.total or math.inf)
        request, self._first_request = self._first_request, None
        assert request
        finish = yield from self._send_with_retries(request, self.shared_backoff)
        for target in self._targets[1:]:
            if not (finish.error and self._may(Recovery.FALL_BACK) and monotonic() < self._call_deadline):
                break
            finish = yield from self._fall_back(target, finish, finish.error)
        if not self._cancelled.is_set():
            self.last_finish = self._with_report(finish)
            self._attempt = None  # a finished stream need not keep its request and builder
            yield self.last_finish

    def _prompt_for(self, target: Target) -> Prompt:
        first = self._targets[0]
        return self.prompt if target is first else prompt_for_fallback(self.prompt, first, target)

    def _make_request(self, target: Target, prompt: Prompt) -> TargetRequest:
        return TargetRequest(target, prompt)

    def _fall_back(
        self, target: Target, failed: Finish, cause: StreamfoldError
    ) -> Generator[Chunk, None, Finish]:
        endpoint = target.endpoint
        try:
            request = self._make_request(target, self._prompt_for(target))
        except ConfigError as error:
            logger.warning("skipping the fallback %s:%s: %s", endpoint.host.name, endpoint.model, error)
            return failed
        yield from self._void_attempt(cause)
        self.reporter.report(FallingBack(endpoint.host.name, endpoint.model, cause))
        self._target = target
        self._deadline = min(self._call_deadline, monotonic() + (target.timeouts.total or math.inf))
        finish = yield from self._send_with_retries(request, SharedBackoff())
        if finish.error:
            finish.error.__context__ = cause
        return finish

    def _send_with_retries(
        self, request: TargetRequest, backoff: SharedBackoff
    ) -> Generator[Chunk, None, Finish]:
        from .retry import Failure, retry_loop  # importing streamfold need not import tenacity

        target = request.target
        budget = target.budget(self._max_retries, has_fallback=target is not self._targets[-1])
        error: StreamfoldError | None = None
        try:
            for attempt in retry_loop(target.retry, budget, self._schedule_retry):
                if error and self._retry:
                    request = yield from self._prepare_retry(request, self._retry)
                finish, verdict = yield from self._send_with_cures(request, backoff)
                error = finish.error
                may_retry = self._may(Recovery.RETRY) and monotonic() < self._deadline
                attempt.retry_state.set_result(Failure(error, verdict) if error and may_retry else None)
        except _StoppedError:
            return self._out_of_time(error)
        return request.with_cures_named(finish)

    def _send_with_cures(
        self, request: TargetRequest, backoff: SharedBackoff
    ) -> Generator[Chunk, None, tuple[Finish, bool | None]]:
        """One try of the retry budget, and what `x-should-retry` said of it. A cure is not a retry."""
        while True:
            self._wait_for(backoff)
            finish = yield from self._run_attempt(request)
            self.reporter.settle()
            attempt, error, retry = self._attempt, finish.error, self._target.retry
            assert attempt
            if error is None or attempt.builder.progress:
                request.accepted()
            if isinstance(error, RateLimitError) and (error.retry_after or 0) <= retry.max_retry_after:
                backoff.hold(error.retry_after or min(retry.delay, retry.max_delay))
            may_cure = self._may(Recovery.CURE) and monotonic() < self._deadline
            if not (error and may_cure and request.cure(error, self.reporter)):
                return finish, attempt.verdict
            yield from self._void_attempt(error)

    def _run_attempt(self, request: TargetRequest) -> Generator[Chunk, None, Finish]:
        """Send once, and decide what may follow."""
        yield AttemptStart(host=self._target.endpoint.host.name, attempt=self._attempts + 1)
        attempt = self._open_attempt(request.request)
        finish = yield from attempt.run()
        self._recovery = recovery_after(finish, attempt.output)
        return finish

    def _open_attempt(self, request: HttpRequest, in_background: bool = False) -> Attempt:
        target, number = self._timed_target(), self._attempts + 1
        attempt = self._attempt = Attempt(
            target, request, number, self._deadline, self.reporter, in_background
        )
        if self._cancelled.is_set():  # before `cancel` could see this attempt
            raise _StoppedError
        self._attempts = number
        return attempt

    def _may(self, step: Recovery) -> bool:
        return step in self._recovery and not self._cancelled.is_set()

    def _void_attempt(self, cause: StreamfoldError) -> Iterator[Chunk]:
        attempt, self._attempt = self._attempt, None
        if attempt:
            self._voided_usage = total_usage([self._voided_usage, attempt.billed_usage])
            if self._may(Recovery.RESTART):
                yield from attempt.builder.abandon()
                yield Restart(self._attempts + 1, cause)

    def _schedule_retry(self, status: Retrying) -> None:
        if monotonic() + status.wait >= self._deadline:
            raise _StoppedError
        self._retry = status

    def _prepare_retry(
        self, request: TargetRequest, status: Retrying
    ) -> Generator[Chunk, None, TargetRequest]:
        """Discard the failed attempt, wait, and return the request to send."""
        yield from self._void_attempt(status.cause)
        self._wait_to_retry(status)
        return request

    def _wait_to_retry(self, status: Retrying, *, report: bool = True) -> None:
        for reminder in range(max(1, math.ceil(status.wait / STATUS_INTERVAL))):
            left = status.wait - reminder * STATUS_INTERVAL
            if report or reminder:
                self.reporter.report(attrs.evolve(status, wait=left))
            if self._cancelled.wait(min(left, STATUS_INTERVAL)):
                break

    def _wait_for(self, backoff: SharedBackoff) -> None:
        """Wait until a request may go out."""
        while not self._cancelled.is_set() and (time_left := self._deadline - monotonic()) > 0:
            if backoff.seconds_left() <= 0:
                return
            self._cancelled.wait(min(backoff.seconds_left(), time_left))
        raise _StoppedError

    def _timed_target(self) -> Target:
        """The current target, with the `total` that will end it: its own, or the first target's."""
        if self._target is self._targets[0] or self._deadline < self._call_deadline:
            return self._target
        total = self._targets[0].timeouts.total
        return self._target._replace(timeouts=attrs.evolve(self._target.timeouts, total=total))

    def _out_of_time(self, cause: StreamfoldError | None) -> Finish:
        error = timeout_error("total", self._timed_target().timeouts)
        error.host, error.__cause__ = self._target.endpoint.host.name, cause
        if cause:
            error.message += f", which leaves no time to retry: {cause.message}"
            error.status_code, error.request_id = cause.status_code, cause.request_id
            error.body, error.retry_after = cause.body, cause.retry_after
        return Finish("error", None, error)

    def _with_report(self, finish: Finish) -> Finish:
        attempt, began = self._attempt, self._began
        first_content = self._first_content_at or (attempt.first_content_at if attempt else None)
        billed = total_usage([self._voided_usage, attempt.billed_usage if attempt else None])
        return attrs.evolve(
            finish,
            host=self._target.endpoint.host.name,
            attempts=self._attempts,
            time_to_first_token=first_content - began if first_content and began else None,
            duration=monotonic() - began if began else None,
            billed_usage=None if attempt and billed == attempt.builder.usage else billed,
        )
