"""One answer, over as many attempts and hosts as is harmless."""

from __future__ import annotations

import math
import threading
from collections.abc import Generator, Iterator, Sequence
from time import monotonic
from typing import TYPE_CHECKING

import attrs

from .._vocabulary.chunks import Chunk, Finish, Restart
from .._vocabulary.errors import ContextOverflowError, RateLimitError, StreamCancelledError, StreamfoldError
from .._vocabulary.prompt import Prompt
from .._vocabulary.status import CapLowered, FallingBack, Retrying
from .attempt import Attempt
from .clocks import timeout_error
from .reporter import STATUS_INTERVAL, Reporter
from .shared_backoff import SharedBackoff
from .target import Target
from .target_request import TargetRequest, plan_legs

if TYPE_CHECKING:
    from .retry import RetryPolicy


class Call:
    """`targets` is the client's own, then its fallbacks. Nothing is sent until `produce` is read."""

    def __init__(
        self, targets: Sequence[Target], prompt: Prompt, max_retries: int | None, reporter: Reporter
    ) -> None:
        self.prompt = prompt
        self.reporter = reporter
        self.gate = SharedBackoff()
        #: Set just before it is yielded.
        self.last_finish: Finish | None = None
        self._targets = targets
        self._max_retries = max_retries
        self._legs = list(plan_legs(targets, prompt, max_retries))
        self._host = targets[0].endpoint.host.name
        self._cancelled = threading.Event()
        self._attempt: Attempt | None = None
        self._attempts = 0
        self._began: float | None = None
        self._deadline = math.inf

    def __repr__(self) -> str:
        endpoint = self._targets[0].endpoint
        return f"{endpoint.host.name}:{endpoint.model}"

    def follow_up(self, prompt: Prompt) -> Call:
        """Another call with the same settings."""
        return Call(self._targets, prompt, self._max_retries, self.reporter)

    def cancel(self) -> Finish:
        """Hang up, from any thread. `produce` then ends with no `Finish`: the one to show is returned."""
        self._cancelled.set()
        if attempt := self._attempt:
            attempt.cancel()
        error = StreamCancelledError("the stream was cancelled", host=self._host)
        return self._with_report(Finish("cancelled", None, error))

    def produce(self) -> Iterator[Chunk]:
        self._began = monotonic()
        self._deadline = self._began + (self._targets[0].timeouts.total or math.inf)
        finish = yield from self._run_leg(self._legs[0], self.gate)
        for leg in self._legs[1:]:
            if not (finish.error and self._may_send_again()):
                break
            yield from self._void_attempt(finish.error)
            endpoint = leg.target.endpoint
            self.reporter.report(FallingBack(endpoint.host.name, endpoint.model, finish.error))
            earlier, finish = finish.error, (yield from self._run_leg(leg, SharedBackoff()))
            if finish.error:
                finish.error.__context__ = earlier
        if not self._cancelled.is_set():
            self.last_finish = self._with_report(finish)
            self._attempt, self._legs = None, []  # a finished stream need not keep its request and draft
            yield self.last_finish

    def _run_leg(self, leg: TargetRequest, gate: SharedBackoff) -> Generator[Chunk, None, Finish]:
        self._host = leg.target.endpoint.host.name
        policy: RetryPolicy | None = None
        first_overflow: Finish | None = None
        while self._pass_gate(gate):
            attempt = self._attempt = Attempt(
                leg.target, leg.request, self._attempts + 1, self._deadline, self.reporter
            )
            if self._cancelled.is_set():
                break
            self._attempts += 1
            finish = yield from attempt.run()
            self.reporter.settle()
            error, retry = finish.error, leg.target.retry
            if isinstance(error, RateLimitError) and (error.retry_after or 0) <= retry.max_retry_after:
                gate.hold(error.retry_after or min(retry.delay, retry.max_delay))
            if error is None or not self._may_send_again():
                return finish
            if isinstance(error, ContextOverflowError):
                first_overflow, cap = first_overflow or finish, leg.request.max_tokens
                if leg.lower_cap(error):
                    yield from self._void_attempt(error)
                    self.reporter.report(CapLowered(cap or 0, leg.request.max_tokens or 0, error))
                    continue
                finish = first_overflow
            policy = policy or _retry_policy(leg)
            retrying = policy.after(error, attempt.verdict)
            if retrying is None:
                return finish
            if monotonic() + retrying.wait >= self._deadline:
                return self._out_of_time(error)
            yield from self._void_attempt(error)
            self._back_off(retrying)
        return self._out_of_time(None)

    def _may_send_again(self) -> bool:
        harmless = self._attempt is None or self._attempt.safe_to_resend
        return harmless and not self._cancelled.is_set() and monotonic() < self._deadline

    def _void_attempt(self, cause: StreamfoldError) -> Iterator[Chunk]:
        attempt, self._attempt = self._attempt, None
        if attempt and attempt.draft.blocks:
            yield from attempt.draft.abandon()
            yield Restart(self._attempts + 1, cause)

    def _back_off(self, retrying: Retrying) -> None:
        until = monotonic() + retrying.wait
        while not self._cancelled.is_set():
            self.reporter.report(retrying)
            self._cancelled.wait(min(until - monotonic(), STATUS_INTERVAL))
            retrying = attrs.evolve(retrying, wait=until - monotonic())
            if retrying.wait <= 0:
                return

    def _pass_gate(self, gate: SharedBackoff) -> bool:
        """Wait until a request may go out, and say whether one still should."""
        while not self._cancelled.is_set() and (time_left := self._deadline - monotonic()) > 0:
            if gate.seconds_left() <= 0:
                return True
            self._cancelled.wait(min(gate.seconds_left(), time_left))
        return False

    def _out_of_time(self, cause: StreamfoldError | None) -> Finish:
        error = timeout_error("total", self._targets[0].timeouts)
        error.host, error.__cause__ = self._host, cause
        if cause:
            error.message += f", which leaves no time to retry: {cause.message}"
            error.status_code, error.request_id = cause.status_code, cause.request_id
            error.body, error.retry_after = cause.body, cause.retry_after
        return Finish("error", None, error)

    def _with_report(self, finish: Finish) -> Finish:
        attempt, began = self._attempt, self._began
        first_content = attempt.first_content_at if attempt else None
        return attrs.evolve(
            finish,
            host=self._host,
            attempts=self._attempts,
            time_to_first_token=first_content - began if first_content and began else None,
            duration=monotonic() - began if began else None,
        )


def _retry_policy(leg: TargetRequest) -> RetryPolicy:
    # Most programs never fail, and need not pay to import tenacity.
    from .retry import RetryPolicy

    return RetryPolicy(leg.target.retry, leg.budget)
