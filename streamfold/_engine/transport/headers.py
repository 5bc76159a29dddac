"""What response headers tell the engine."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

_REQUEST_IDS = ("x-request-id", "request-id", "apim-request-id", "x-amzn-requestid")


def request_id(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, _REQUEST_IDS)), None)


def verdict(headers: Mapping[str, str]) -> bool | None:
    return {"true": True, "false": False}.get(headers.get("x-should-retry", "").strip())


def server_wait(headers: Mapping[str, str]) -> float | None:
    """In seconds. An invalid value gives `None`."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if (milliseconds := read_amount(headers.get(name, ""))) is not None:
            return milliseconds / 1000
    value = headers.get("retry-after", "")
    try:
        date = parsedate_tz(value)
        return max(0.0, round(mktime_tz(date) - time.time(), 3)) if date else read_amount(value)
    except (ValueError, OverflowError):
        return None


def read_amount(text: str) -> float | None:
    """A finite number that is not negative, or `None`."""
    try:
        return amount if 0 <= (amount := float(text)) < math.inf else None
    except ValueError:
        return None
