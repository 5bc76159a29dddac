"""Where and how one client sends, and the secrets that this involves."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from .._providers.adapter import Endpoint, HttpRequest
from .._vocabulary.errors import StreamfoldError
from .._vocabulary.settings import Limits, Retry, Timeouts
from .transport.headers import read_amount
from .transport.session import SessionProvider

_DEFAULT_BUDGET = 10
_BUDGET_AHEAD_OF_A_FALLBACK = 2
_LARGEST_BUDGET_FROM_THE_ENVIRONMENT = 100
# Shorter keys are placeholders such as "x" or "EMPTY", and blanking those would garble every message.
_SHORTEST_SECRET = 6
_TELLING_PREFIX = 12
_BLANK = "[redacted]"


def is_credential(name: str) -> bool:
    return bool(re.search("auth|key|token|secret|cookie|password|sig", name, re.IGNORECASE))


class Target(NamedTuple):
    endpoint: Endpoint
    pool: SessionProvider
    headers: Mapping[str, str]
    retry: Retry
    timeouts: Timeouts
    limits: Limits

    def __repr__(self) -> str:
        return f"Target({self.endpoint!r})"

    def budget(self, call_cap: int | None, *, has_fallback: bool) -> int:
        budget = self.retry.max_retries
        if budget is None:
            amount = read_amount(os.environ.get("STREAMFOLD_MAX_RETRIES", ""))
            default = _BUDGET_AHEAD_OF_A_FALLBACK if has_fallback else _DEFAULT_BUDGET
            budget = default if amount is None else int(min(amount, _LARGEST_BUDGET_FROM_THE_ENVIRONMENT))
        return budget if call_cap is None else min(budget, call_cap)


def redact(error: StreamfoldError, target: Target, request: HttpRequest) -> None:
    """Hosts quote the key that they reject, and proxies echo whole requests."""
    url = urlsplit(request.url)
    session_headers = target.pool.borrowed.headers if target.pool.borrowed else {}
    named = [*request.headers.items(), *session_headers.items(), *parse_qsl(url.query)]
    secrets = [str(value).rpartition(" ")[2] for name, value in named if is_credential(name)]
    spellings = {
        spelling
        for secret in filter(None, [target.endpoint.api_key, url.password, *secrets])
        if len(secret) >= _SHORTEST_SECRET
        for spelling in (secret, secret.replace("/", "\\/"), quote(secret, safe=""))
    }
    for field in ("message", "body", "request_id"):
        if text := getattr(error, field):
            setattr(error, field, _blank(text, sorted(spellings, key=len, reverse=True)))
    if any(spelling[:_TELLING_PREFIX] in repr(error.__cause__) for spelling in spellings):
        error.__cause__ = None


def _blank(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _BLANK)
    for secret in secrets:  # an excerpt of a body can end in the middle of one
        text = re.sub(re.escape(secret[:_TELLING_PREFIX]) + r"[\w%+/=.~-]*", _BLANK, text)
    return text
