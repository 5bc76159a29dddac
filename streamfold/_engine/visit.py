"""One call's time at one target: its waits and retries, and what it teaches the client about the host."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from copy import copy
from itertools import dropwhile
from typing import TYPE_CHECKING

from .._vocabulary.errors import (
    AuthenticationError,
    ConfigError,
    RateLimitError,
    StreamCancelledError,
    StreamfoldError,
    StreamTimeoutError,
)
from .._vocabulary.status import Pacing, Retrying
from .pacer import Ticket, can_never_fit
from .reporter import STATUS_INTERVAL, Reporter, logger
from .request import TargetRequest
from .spec import CallSpec, Target
from .threads import Flag, monotonic
from .transport.rate_headers import read_limits

if TYPE_CHECKING:
    from .retry import Retries

#: The seconds that a host may keep a call waiting while a fallback remains.
_PATIENCE = 5.0
# A response may shorten a wait, so a request looks again after this share of it, or these seconds.
_SHARE_TO_SLEEP, _SHORTEST_SLEEP = 1 / 8, 0.05


class Visit:
    def __init__(self, spec: CallSpec, target: Target, reporter: Reporter, cancelled: Flag) -> None:
        self._spec, self._target, self._reporter, self._cancelled = spec, target, reporter, cancelled
        self._name = f"{target.endpoint.host.name}:{target.endpoint.model}"
        self._pacer = target.pacer.get() if target.pacer else None
        self._ticket: Ticket | None = None
        self._retries: Retries | None = None
        self._waited = 0.0
        self._is_new = True
        #: This is the one call that tries the host after its cooldown.
        self._is_trial = False
        #: Whether a request has shown how the host is, and its failure if that may pass.
        self._has_outcome = False
        self._failure: StreamfoldError | None = None

    def take_retry(self, error: StreamfoldError, verdict: bool | None) -> Retrying | None:
        from .retry import Retries

        self._retries = self._retries or Retries(self._target.retry, self._spec.retry_budget(self._target))
        retry = self._retries.after(error, verdict)
        self._waited += retry.wait if retry else 0
        return retry

    def is_given_up(self, error: StreamfoldError) -> bool:
        """Whether a fallback is better than the retry that was just taken."""
        return self._is_trial or self._is_too_long(math.inf if isinstance(error, StreamTimeoutError) else 0)

    def _is_too_long(self, further_wait: float) -> bool:
        return self._waited + further_wait > _PATIENCE and self._spec.fails_over(self._target)

    def reason_to_skip(self) -> StreamfoldError | None:
        """Why the host is cooling down, if it is and a later one is not."""
        health, now, is_new = self._target.health, monotonic(), self._is_new
        cause, self._is_new = health.cause, False
        if not (cause and is_new and self._spec.failover.cooldown):
            return None
        _, *later = dropwhile(lambda target: target is not self._target, self._spec.targets)
        if all(target.health.is_skipped(now) for target in later):
            return None
        self._is_trial = health.begin_trial(now)
        return None if self._is_trial else copy(cause)

    def wait_for_turn(
        self, request: TargetRequest, deadline: float, leaves: Callable[[StreamfoldError], bool]
    ) -> RateLimitError | None:
        """Wait until the rate limit allows the request, a cancel or `deadline`. Returns why it is not sent.

        `leaves` is asked once if the wait is too long, and says whether a fallback takes the request.
        """
        if not self._pacer:
            return None
        endpoint, began = self._target.endpoint, monotonic()
        ticket = self._ticket = Ticket(
            request.input_tokens, request.asked_cap, request.request.max_tokens or 0
        )
        if limit := self._pacer.given_limit_below(ticket):
            size = f"about {ticket.input_tokens + ticket.asked_cap} tokens with its max_tokens"
            error = RateLimitError(f"the request has {size}, which is more than Rate(tokens={limit:.0f})")
            error.host, error.transient = endpoint.host.name, False
            return error
        now, report_at, may_leave = began, began, True
        while now < deadline and (wait := self._pacer.wait_for(ticket, now)):
            if may_leave and self._is_too_long(now - began + wait if now + wait < deadline else math.inf):
                may_leave = False
                error = RateLimitError("the rate limit would refuse the request", host=endpoint.host.name)
                error.retry_after = round(wait, 3)
                if leaves(error):
                    return error
            if now >= report_at:
                report_at = now + STATUS_INTERVAL
                self._reporter.report(Pacing(endpoint.host.name, endpoint.model, wait))
            if self._cancelled.wait(min(wait, max(_SHORTEST_SLEEP, wait * _SHARE_TO_SLEEP), deadline - now)):
                break
            now = monotonic()
        self._waited += now - began
        return None

    def hear(self, status_code: int, headers: Mapping[str, str]) -> None:
        if self._pacer and self._ticket:
            self._pacer.hear(self._ticket, status_code, read_limits(headers, time.time()), monotonic())

    def note(self, error: StreamfoldError | None) -> None:
        """How a request ended."""
        ticket, retry = self._ticket, self._target.retry
        if isinstance(error, RateLimitError) and self._pacer and ticket:
            error.transient = error.transient and not can_never_fit(ticket)
            if error.transient and (error.retry_after or 0) <= retry.max_retry_after:
                self._pacer.hold(
                    ticket, monotonic() + (error.retry_after or min(retry.delay, retry.max_delay))
                )
        is_transient = bool(error and error.transient)
        # A cancel, the `total` timeout, a caller's mistake or a failed sign-in says nothing about the host.
        is_ours = isinstance(error, StreamCancelledError | StreamTimeoutError | ConfigError)
        is_sign_in = isinstance(error, AuthenticationError) and not error.status_code
        if is_transient or not (is_ours or is_sign_in):
            self._has_outcome, self._failure = True, error if is_transient else None

    def end_request(self, billed_tokens: int = 0) -> None:
        ticket, self._ticket = self._ticket, None
        if self._pacer and ticket:
            self._pacer.end(ticket, billed_tokens, monotonic())

    def end(self, *, is_finished: bool) -> float | None:
        """Returns the seconds for which calls now skip the host. It may be called again."""
        self.end_request()
        health, cooldown, now = self._target.health, self._spec.failover.cooldown, monotonic()
        counts, self._has_outcome = self._has_outcome and is_finished, False
        if counts and self._failure is None:
            if health.cause:
                logger.info("%s answers again", self._name)
            health.note_answer()
        elif counts and self._failure and cooldown and len(self._spec.targets) > 1:
            was_cooling = health.cooldown_left(now)
            health.note_failure(copy(self._failure), cooldown, now)  # a copy, which holds no answer
            if (left := health.cooldown_left(now)) and not was_cooling:
                logger.warning("%s keeps failing, so calls skip it for %.0f s", self._name, left)
        if self._is_trial:
            self._is_trial = False
            health.end_trial()
        return health.cooldown_left(now) or None
