"""What a call is made from. `stream`, `run` and `map` all start from a `CallSpec`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._pipeline.framer import ServerSentEvent
from .._providers.adapter import Endpoint
from .._schema.validation import Schema
from .._vocabulary.prompt import Prompt
from .._vocabulary.response import Response
from .._vocabulary.settings import Failover, Limits, Resume, Retry, Timeouts
from .._vocabulary.status import Status
from .auth import Auth
from .health import Health
from .outgoing import OnRequest
from .pacer import Pacer
from .spending import SpendLimit
from .threads import PerProcess
from .transport.headers import read_amount
from .transport.pool import SessionProvider

Listener = Callable[[Status], object]
EventListener = Callable[[ServerSentEvent], object]

_DEFAULT_BUDGET = 10
_BUDGET_AHEAD_OF_A_FALLBACK = 2
_LARGEST_BUDGET_FROM_THE_ENVIRONMENT = 100


class Target(NamedTuple):
    """Where and how one client sends."""

    endpoint: Endpoint
    sessions: SessionProvider
    headers: Mapping[str, str]
    retry: Retry
    timeouts: Timeouts
    limits: Limits
    #: The names of the cures that this model always needs.
    remembered_cures: set[str]
    health: Health
    pacer: PerProcess[Pacer] | None
    auth: Auth | None = None
    spend_limits: tuple[SpendLimit, ...] = ()
    on_request: OnRequest | None = None
    #: A fallback's own defaults, as fields of the prompt.
    options: Mapping[str, Any] = {}

    def __repr__(self) -> str:
        return f"Target({self.endpoint!r})"


class CallSpec(NamedTuple):
    """The caller's arguments, checked. It holds no state, so any number of calls can share one."""

    #: The client's own, and then its fallbacks.
    targets: tuple[Target, ...]
    prompt: Prompt
    #: What `Response.parse` makes of the answer.
    schema: Schema | None
    max_retries: int | None
    resume: Resume
    #: The answer that `continue_from` names. It has text, and nothing else that was shown.
    earlier: Response | None
    allow_partial: bool
    on_status: Listener | None
    on_event: EventListener | None
    failover: Failover
    schema_retries: int = 0
    #: How many of the prompt's messages are those of `system=`.
    system_messages: int = 0

    def __repr__(self) -> str:
        endpoint = self.targets[0].endpoint
        return f"{endpoint.host.name}:{endpoint.model}"

    def for_a_summary(self, prompt: Prompt) -> CallSpec:
        """A request of our own to the same targets, with none of the options for the caller's answer."""
        kept = ("temperature", "extra_body", "extra_headers")
        targets = tuple(
            target._replace(options={name: target.options[name] for name in kept if name in target.options})
            for target in self.targets
        )
        return self._replace(targets=targets, prompt=prompt, schema=None, on_event=None, system_messages=0)

    def retry_budget(self, target: Target) -> int:
        budget = _chosen_budget(target)
        if budget is None:
            budget = _DEFAULT_BUDGET if target is self.targets[-1] else _BUDGET_AHEAD_OF_A_FALLBACK
        return budget if self.max_retries is None else min(budget, self.max_retries)

    def fails_over(self, target: Target) -> bool:
        """Whether a fallback follows, and the caller has not said how often to try this target."""
        return target is not self.targets[-1] and self.max_retries is None and _chosen_budget(target) is None


def _chosen_budget(target: Target) -> int | None:
    if target.retry.max_retries is not None:
        return target.retry.max_retries
    amount = read_amount(os.environ.get("STREAMFOLD_MAX_RETRIES", ""))
    return None if amount is None else int(min(amount, _LARGEST_BUDGET_FROM_THE_ENVIRONMENT))
