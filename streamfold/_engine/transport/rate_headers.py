"""A response's rate-limit headers. The hosts order their words differently, but use the same ones."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from ..._providers.response.errors import read_duration
from .headers import read_amount

Unit = Literal["requests", "input", "output", "tokens"]

_FIELDS = {"limit", "remaining", "reset", "renewalperiod"}
#: The first word that a bucket's name has says what it counts.
_UNITS: dict[str, Unit] = {
    "requests": "requests",
    "req": "requests",
    "input": "input",
    "output": "output",
    "tokens": "tokens",
}
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "month": 30 * 86400}
_ROUNDED_TO = 1000


class Reading(NamedTuple):
    """One bucket, as the host saw it."""

    unit: Unit
    limit: float
    remaining: float
    #: For each second.
    refill: float


def read_limits(headers: Mapping[str, str], epoch_now: float) -> dict[str, Reading]:
    """By the bucket's name. One whose numbers make no sense is left out."""
    buckets: dict[str, dict[str, str]] = defaultdict(dict)
    for header, value in headers.items():
        words = header.lower().partition("ratelimit-")[2].split("-")
        for field in _FIELDS.intersection(words):
            buckets["-".join(word for word in words if word != field)][field] = value
    readings = {name: _read_bucket(name.split("-"), fields, epoch_now) for name, fields in buckets.items()}
    return {name: reading for name, reading in readings.items() if reading}


def _read_bucket(words: list[str], fields: Mapping[str, str], epoch_now: float) -> Reading | None:
    unit = next((_UNITS[word] for word in _UNITS if word in words), None)
    limit, remaining, period = (
        read_amount(fields.get(name, "")) for name in ("limit", "remaining", "renewalperiod")
    )
    if unit is None or limit is None or remaining is None or limit < max(1, remaining):
        return None
    if unit != "requests" and 0 < remaining < limit and not remaining % _ROUNDED_TO:
        remaining -= _ROUNDED_TO / 2  # it may have been rounded up
    until_full = _seconds_until(fields.get("reset", ""), epoch_now)
    if until_full is not None and until_full <= 0:
        remaining = limit
    if until_full and remaining < limit:
        return Reading(unit, limit, remaining, (limit - remaining) / until_full)
    return Reading(unit, limit, remaining, limit / (period or _PERIODS.get(words[-1], 60)))


def _seconds_until(reset: str, epoch_now: float) -> float | None:
    """`reset` is a number of seconds, a duration such as 6m0s, or an RFC 3339 time."""
    if stamp := re.fullmatch(r"\s*([\d-]{10}T[\d:]{8})(\.\d+)?(Z|[+-]\d\d:\d\d)\s*", reset.upper()):
        with suppress(ValueError):  # Python 3.10 takes neither a Z nor most fractions
            whole = datetime.fromisoformat(stamp[1] + stamp[3].replace("Z", "+00:00")).timestamp()
            return whole + float(stamp[2] or 1) - epoch_now  # whole seconds may have been rounded down
    return read_duration(reset) if (seconds := read_amount(reset)) is None else seconds
