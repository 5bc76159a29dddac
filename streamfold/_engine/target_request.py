"""One call's request for one target, and the changes that the host's errors call for."""

from __future__ import annotations

import attrs

from .._providers.adapter import Cure, HttpRequest
from .._providers.request.tools import for_another_format, names_by_alias
from .._vocabulary.chunks import Finish
from .._vocabulary.errors import ConfigError, ContextOverflowError, StreamfoldError
from .._vocabulary.prompt import Prompt
from .._vocabulary.status import CapLowered
from .auth import has_expired
from .cap import with_lower_cap
from .redaction import is_credential
from .reporter import Reporter, logger
from .target import Target

# Enough to halve the largest caps down to the smallest.
_MOST_LOWERINGS = 10


class TargetRequest:
    """Raises `ConfigError` for a prompt that the target's format cannot express."""

    def __init__(self, target: Target, prompt: Prompt) -> None:
        self.target = target
        self._prompt = attrs.evolve(prompt, cures=prompt.cures | target.remembered_cures)
        self._overflows: list[ContextOverflowError] = []
        #: The cures that the host has not yet accepted a request with, and the error that led to each.
        self._unproven: list[tuple[Cure, StreamfoldError]] = []
        self._may_renew = target.auth is not None
        self.request = self._build(self._prompt)

    def cure(self, error: StreamfoldError, reporter: Reporter) -> bool:
        """Change the request as `error` asks, if that is possible and has not been tried."""
        if isinstance(error, ContextOverflowError):
            return self._lower_cap(error, reporter)
        if self._may_renew and has_expired(error):
            logger.warning("sending again with new credentials: %s", error)
            self._may_renew = False
            return True
        cure = self._find_cure(error)
        if cure is None or cure.name in self._prompt.cures:
            return False
        prompt = attrs.evolve(self._prompt, cures=self._prompt.cures | {cure.name})
        try:
            request = self._build(prompt)
        except ConfigError:
            return False
        if request == self.request:
            return False
        logger.warning("sending again after %s: %s", cure.description, error)
        self._prompt, self.request = prompt, request
        self._unproven.append((cure, error))
        return True

    def _find_cure(self, error: StreamfoldError) -> Cure | None:
        endpoint = self.target.endpoint
        return endpoint.host.adapter.find_cure(endpoint, self._prompt, error)

    def _lower_cap(self, error: ContextOverflowError, reporter: Reporter) -> bool:
        def with_cap(cap: int | None) -> Prompt:
            return attrs.evolve(self._prompt, max_tokens=cap, cap_was_lowered=True)

        self._overflows.append(error)
        sent = self.request
        if len(self._overflows) > _MOST_LOWERINGS:
            return False
        request = with_lower_cap(sent, error, lambda cap: self._build(with_cap(cap)))
        if request is None:
            return False
        self._prompt, self.request = with_cap(request.max_tokens), request
        if len(self._overflows) == 1:
            self._unproven.append((Cure("lower_cap", "lowering the output cap"), error))
        reporter.report(CapLowered(sent.max_tokens or 0, request.max_tokens or 0, error))
        return True

    def accepted(self) -> None:
        """The host began to answer, so the cures worked."""
        self.target.remembered_cures.update(cure.name for cure, _ in self._unproven if cure.remember)
        self._unproven, self._overflows = [], []

    def with_cures_named(self, finish: Finish) -> Finish:
        """The target's last failure, with the errors that led to its cures."""
        error = finish.error
        if error is None or not self._unproven:
            return finish
        if isinstance(error, ContextOverflowError) and len(self._overflows) > 1:
            # The first has the numbers of the request that the caller made.
            first = self._overflows[0]
            first.message += f" (after lowering the output cap, the host said: {error.message})"
            return attrs.evolve(finish, error=first)
        for cure, rejection in self._unproven:
            error.message += (
                f" (this was after {cure.description}, because the host had said: {rejection.message})"
            )
        error.__context__ = self._unproven[-1][1]
        return finish

    def _build_request(self, prompt: Prompt) -> HttpRequest:
        endpoint = self.target.endpoint
        return endpoint.host.adapter.build_request(endpoint, prompt)

    def _build(self, prompt: Prompt) -> HttpRequest:
        request = self._build_request(prompt)
        layers = (request.headers, self.target.headers, prompt.extra_headers)
        headers = {name.lower(): value for layer in layers for name, value in layer.items()}
        return attrs.evolve(request, headers=headers, tool_names=names_by_alias(prompt.tools))


def prompt_for_fallback(prompt: Prompt, first: Target, fallback: Target) -> Prompt:
    """Without what was meant for the first host: another format's fields, and its credentials."""
    if fallback.endpoint.host.adapter.format != first.endpoint.host.adapter.format:
        prompt = for_another_format(prompt, fallback.endpoint)
    if fallback.endpoint.base_url != first.endpoint.base_url:
        headers = {name: value for name, value in prompt.extra_headers.items() if not is_credential(name)}
        prompt = attrs.evolve(prompt, extra_headers=headers)
    return prompt
