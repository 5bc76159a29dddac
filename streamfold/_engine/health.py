"""Whether a host has been failing, so that calls with a fallback skip it. The time is passed in."""

from __future__ import annotations

import math

from .._vocabulary.errors import StreamfoldError
from .threads import serialized

_FAILURES_IN_A_ROW = 2
#: A wait that a server asks for counts up to this, so that an absurd one cannot take it out for good.
_LONGEST_SERVER_WAIT = 3600.0
#: After so long, a trial that has not ended no longer keeps other calls from making one.
_LONGEST_TRIAL = 60.0


class Health:
    def __init__(self) -> None:
        #: The latest failure, once there have been enough to skip the host.
        self.cause: StreamfoldError | None = None
        self._failures = 0
        self._cool_at = self._trial_ends_at = -math.inf

    def cooldown_left(self, now: float) -> float:
        return max(0.0, self._cool_at - now)

    def is_skipped(self, now: float) -> bool:
        return now < max(self._cool_at, self._trial_ends_at)

    @serialized
    def begin_trial(self, now: float) -> bool:
        """Say whether the caller is the one call that tries the host after its cooldown."""
        if self.cause is None or self.is_skipped(now):
            return False
        self._trial_ends_at = now + _LONGEST_TRIAL
        return True

    def end_trial(self) -> None:
        self._trial_ends_at = -math.inf

    @serialized
    def note_failure(self, error: StreamfoldError, cooldown: float, now: float) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_IN_A_ROW:
            asked = min(error.retry_after or 0, _LONGEST_SERVER_WAIT)
            self.cause, self._cool_at = error, max(self._cool_at, now + max(cooldown, asked))

    @serialized
    def note_answer(self) -> None:
        self.cause, self._failures = None, 0
        self._cool_at = self._trial_ends_at = -math.inf
