"""Where and how one client sends."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from .._providers.adapter import Endpoint
from .._vocabulary.settings import Limits, Retry, Timeouts
from .auth import Auth
from .transport.headers import read_amount
from .transport.pool import SessionProvider

_DEFAULT_BUDGET = 10
_BUDGET_AHEAD_OF_A_FALLBACK = 2
_LARGEST_BUDGET_FROM_THE_ENVIRONMENT = 100


class Target(NamedTuple):
    endpoint: Endpoint
    sessions: SessionProvider
    headers: Mapping[str, str]
    retry: Retry
    timeouts: Timeouts
    limits: Limits
    #: The names of the cures that this model always needs.
    remembered_cures: set[str]
    auth: Auth | None = None

    def __repr__(self) -> str:
        return f"Target({self.endpoint!r})"

    def budget(self, call_cap: int | None, *, has_fallback: bool) -> int:
        budget = self.retry.max_retries
        if budget is None:
            amount = read_amount(os.environ.get("STREAMFOLD_MAX_RETRIES", ""))
            default = _BUDGET_AHEAD_OF_A_FALLBACK if has_fallback else _DEFAULT_BUDGET
            budget = default if amount is None else int(min(amount, _LARGEST_BUDGET_FROM_THE_ENVIRONMENT))
        return budget if call_cap is None else min(budget, call_cap)
