"""The retry lanes, as tenacity policies. No tenacity type leaves this module."""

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
    #: What `x-should-retry` said, if anything.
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
    """The first lane that takes a failure rules. One that none takes is terminal."""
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


class RetryPolicy:
    """Decides on one request's failures in turn. The caller does the waiting, so that it can be cancelled."""

    def __init__(self, retry: Retry, budget: int) -> None:
        lanes = _lanes(retry, budget)
        out_of_budget = tenacity.stop_after_attempt(budget + 1)
        self._decisions: list[Retrying] = []
        decisions = self._decisions

        def lane(state: RetryCallState) -> _Lane:
            return next(lane for lane in lanes if lane.takes(_failure(state)))

        def server_wait_is_too_long(state: RetryCallState) -> bool:
            return (_failure(state).error.retry_after or 0) > retry.max_retry_after

        def decide(state: RetryCallState) -> None:
            cause = _failure(state).error
            decisions.append(
                Retrying(state.attempt_number, budget, lane(state).name, state.upcoming_sleep, cause)
            )

        self._attempts = iter(
            tenacity.Retrying(
                retry=tenacity.retry_if_result(lambda failure: any(lane.takes(failure) for lane in lanes)),
                stop=lambda state: (
                    out_of_budget(state) or server_wait_is_too_long(state) or lane(state).stop(state)
                ),
                wait=lambda state: lane(state).wait(state),
                before_sleep=decide,
                sleep=lambda seconds: None,
                retry_error_callback=lambda state: None,
            )
        )
        self._state = next(self._attempts).retry_state

    def after(self, error: StreamfoldError, verdict: bool | None) -> Retrying | None:
        """The retry that this failure earns, if any."""
        self._state.set_result(_Failure(error, verdict))
        next(self._attempts, None)
        return self._decisions.pop() if self._decisions else None
