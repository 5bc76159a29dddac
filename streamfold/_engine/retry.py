"""Which failures are retried, how often and after what wait. The lanes are tenacity's strategies."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import tenacity
from tenacity import RetryCallState

from .._vocabulary.errors import ProviderConnectionError, StreamfoldError, StreamTimeoutError
from .._vocabulary.settings import Retry
from .._vocabulary.status import LaneName, Retrying

# Its own generator, so that a seed of the caller's is neither used nor disturbed.
_random = random.SystemRandom()


class _Failure(NamedTuple):
    error: StreamfoldError
    verdict: bool | None


class _Lane(NamedTuple):
    name: LaneName
    takes: Callable[[_Failure], bool]
    stop: Callable[[RetryCallState], bool]
    wait: Callable[[RetryCallState], float]


def _failure(state: RetryCallState) -> _Failure:
    assert state.outcome
    failure: _Failure = state.outcome.result()
    return failure


def _lanes(retry: Retry, budget: int) -> tuple[_Lane, ...]:
    """The first lane that takes a failure decides. A failure that none takes is not retried."""
    doubling = tenacity.wait_exponential(multiplier=retry.delay, max=retry.max_delay)

    def backoff(state: RetryCallState) -> float:
        own = min(doubling(state) * _random.uniform(1, 1.25), retry.max_delay)
        return max(own, _failure(state).error.retry_after or 0)

    def unreachable(failure: _Failure) -> bool:
        lane_is_on = retry.connect_retries < budget
        return lane_is_on and isinstance(failure.error, ProviderConnectionError) and failure.error.unreachable

    def timed_out(failure: _Failure) -> bool:
        return isinstance(failure.error, StreamTimeoutError) and failure.error.transient

    def transient(failure: _Failure) -> bool:
        return failure.verdict is None and failure.error.transient

    used: Counter[str] = Counter()

    def after(allowance: str) -> Callable[[RetryCallState], bool]:
        def stop(_: RetryCallState) -> bool:
            used[allowance] += 1
            return bool(used[allowance] > getattr(retry, allowance))

        return stop

    return (
        _Lane("verdict", lambda failure: failure.verdict is True, tenacity.stop_never, backoff),
        _Lane("connect", unreachable, after("connect_retries"), tenacity.wait_fixed(retry.delay)),
        _Lane("transient", timed_out, after("timeout_retries"), backoff),
        _Lane("transient", transient, tenacity.stop_never, backoff),
    )


class Retries:
    """One target's retry budget. The call does the waiting, so that it can be cancelled."""

    def __init__(self, retry: Retry, budget: int) -> None:
        self._scheduled: list[Retrying] = []
        self._loop = _retry_loop(retry, budget, self._scheduled.append)
        self._attempts = iter(self._loop)
        self._attempt = next(self._attempts, None)

    def after(self, error: StreamfoldError, verdict: bool | None) -> Retrying | None:
        """Take a retry for this failure, if there is one. `verdict` is what `x-should-retry` said."""
        if self._attempt:
            self._loop.begin()  # tenacity keeps its statistics for each thread, and a call may change threads
            self._attempt.retry_state.set_result(_Failure(error, verdict))
            self._attempt = next(self._attempts, None)
        return self._scheduled.pop() if self._scheduled else None


def _retry_loop(retry: Retry, budget: int, schedule: Callable[[Retrying], None]) -> tenacity.Retrying:
    lanes = _lanes(retry, budget)
    out_of_budget = tenacity.stop_after_attempt(budget + 1)

    def lane(state: RetryCallState) -> _Lane:
        return next(lane for lane in lanes if lane.takes(_failure(state)))

    def stop(state: RetryCallState) -> bool:
        server_wait_is_too_long = (_failure(state).error.retry_after or 0) > retry.max_retry_after
        return out_of_budget(state) or server_wait_is_too_long or lane(state).stop(state)

    def announce(state: RetryCallState) -> None:
        cause = _failure(state).error
        schedule(Retrying(state.attempt_number, budget, lane(state).name, state.upcoming_sleep, cause))

    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda failure: any(lane.takes(failure) for lane in lanes)),
        stop=stop,
        wait=lambda state: lane(state).wait(state),
        before_sleep=announce,
        sleep=lambda seconds: None,
        retry_error_callback=lambda state: None,
    )
