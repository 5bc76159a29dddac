"""Recovery from a context overflow: the same request with a lower output cap."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .._providers.adapter import HttpRequest
from .._vocabulary.errors import ConfigError, ContextOverflowError

_SMALLEST_CAP = 256


def with_lower_cap(
    sent: HttpRequest, error: ContextOverflowError, rebuild: Callable[[int], HttpRequest]
) -> HttpRequest | None:
    """The request to send instead, if there is one that makes progress and changes nothing else."""
    if sent.max_tokens is None:
        return None
    if error.input_tokens is not None and error.context_limit is not None:
        cap = error.context_limit - error.input_tokens
    elif error.requested_output_tokens:
        cap = sent.max_tokens // 2
    else:
        return None
    if not _SMALLEST_CAP <= cap < sent.max_tokens:
        return None
    try:
        candidate = rebuild(cap)
    except ConfigError:  # the reasoning budget no longer fits under the cap
        return None
    return candidate if candidate.max_tokens == cap and _differs_only_by_cap(sent, candidate) else None


def _differs_only_by_cap(sent: HttpRequest, candidate: HttpRequest) -> bool:
    if (sent.url, sent.headers) != (candidate.url, candidate.headers) or sent.body == candidate.body:
        return False
    try:
        return _without(sent.body, sent.cap_paths) == _without(candidate.body, sent.cap_paths)
    except ValueError:  # not JSON, so no part of it may change
        return False


def _without(body: bytes, paths: tuple[str, ...]) -> str:
    value = json.loads(body)
    for path in paths:
        parent: Any = value
        *steps, last = path.split(".")
        for step in steps:
            parent = parent.get(step) if isinstance(parent, dict) else None
        if isinstance(parent, dict):
            parent.pop(last, None)
    # As text, since to Python 1, 1.0 and true are equal.
    return json.dumps(value, sort_keys=True)
