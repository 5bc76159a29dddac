"""One call's request for one target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from .._providers.adapter import HttpRequest
from .._vocabulary.errors import ContextOverflowError
from .._vocabulary.prompt import Prompt
from .cap import with_lower_cap
from .target import Target, is_credential

# Enough to halve the largest caps down to the smallest.
_MOST_LOWERINGS = 10


class TargetRequest:
    """The request is built at once, so that what a format cannot express is refused before any is sent."""

    def __init__(self, target: Target, prompt: Prompt, budget: int) -> None:
        self.target = target
        self.budget = budget
        self._prompt = prompt
        self._lowerings = 0
        self.request = self._build(prompt)

    def lower_cap(self, error: ContextOverflowError) -> bool:
        """Replace the request by one with a lower cap, if that can help."""

        def rebuild(cap: int) -> HttpRequest:
            return self._build(attrs.evolve(self._prompt, max_tokens=cap, cap_was_lowered=True))

        self._lowerings += 1
        candidate = (
            with_lower_cap(self.request, error, rebuild) if self._lowerings <= _MOST_LOWERINGS else None
        )
        self.request = candidate or self.request
        return candidate is not None

    def _build(self, prompt: Prompt) -> HttpRequest:
        endpoint = self.target.endpoint
        request = endpoint.host.adapter.build_request(endpoint, prompt)
        layers = (request.headers, self.target.headers, prompt.extra_headers)
        return attrs.evolve(
            request, headers={name.lower(): value for layer in layers for name, value in layer.items()}
        )


def plan_legs(targets: Sequence[Target], prompt: Prompt, max_retries: int | None) -> Iterator[TargetRequest]:
    first = targets[0].endpoint
    for position, target in enumerate(targets):
        fitted = prompt
        # Passthrough is written for the first host: another format rejects it, and another server
        # must not see its credentials.
        if target.endpoint.host.adapter.format != first.host.adapter.format:
            fitted = attrs.evolve(fitted, extra_body={})
        if target.endpoint.base_url != first.base_url:
            headers = {name: value for name, value in prompt.extra_headers.items() if not is_credential(name)}
            fitted = attrs.evolve(fitted, extra_headers=headers)
        yield TargetRequest(
            target, fitted, target.budget(max_retries, has_fallback=position < len(targets) - 1)
        )
