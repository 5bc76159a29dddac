"""A host's rate limit: a refilling bucket of requests and one of tokens, shown in each vendor's headers."""

import math
import threading
import time
from datetime import datetime, timezone

from streamfold import Usage
from streamfold.testing import End, ErrorReply, Reply

#: The host of each vendor whose headers differ.
VENDORS = ("openai", "anthropic", "azure", "cerebras", "xai", "mistral")


def _duration(seconds):
    minutes, rest = divmod(seconds, 60)
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{minutes:.0f}m" * bool(minutes) + f"{rest:.3f}s"


def _headers(vendor, unit, limit, level, epoch):
    until_full, remaining = (limit - level) * 60 / limit, math.floor(level)
    name, fields = "x-ratelimit-{field}-" + unit, {}
    if vendor == "openai":
        fields = {"reset": _duration(until_full)}
    elif vendor == "azure":
        fields = {"reset": math.ceil(until_full), "renewalperiod": 60}
    elif vendor == "anthropic":
        name = f"anthropic-ratelimit-{unit}-{{field}}"
        remaining = round(level, -3) if unit == "tokens" else remaining
        fields = {"reset": f"{datetime.fromtimestamp(epoch + until_full, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"}
    elif vendor == "cerebras":
        name += {"requests": "-day", "tokens": "-minute"}[unit]
        fields = {"reset": round(until_full, 3)}
    elif vendor == "mistral":
        name = name.replace("requests", "req") + "-minute"
    fields |= {"limit": limit, "remaining": int(remaining)}
    return {name.format(field=field): str(value) for field, value in fields.items()}


class RateLimiter:
    """`limits` are for each minute, by unit. The buckets hold `share` of them at the first request."""

    def __init__(self, vendor, share=1.0, **limits):
        self.vendor, self.limits, self.refused = vendor, limits, 0
        self._first_levels = {unit: limit * share for unit, limit in limits.items()}
        self._levels, self._spent = dict(self._first_levels), dict.fromkeys(limits, 0)
        self._time, self._lock = None, threading.Lock()

    def least_seconds(self):
        """From the first request until the buckets could have let the last one in."""
        return max(
            (self._spent[unit] - self._first_levels[unit]) * 60 / self.limits[unit] for unit in self.limits
        )

    def admit(self, tokens, epoch):
        """Returns the seconds until the request would fit, which are 0 if it is let in, and the headers."""
        with self._lock:
            passed, self._time = max(0, epoch - (self._time or epoch)), epoch
            sizes, levels, limits = {"requests": 1, "tokens": tokens}, self._levels, self.limits
            for unit, limit in limits.items():
                levels[unit] = min(limit, levels[unit] + passed * limit / 60)
            wait = max(0, *((sizes[unit] - levels[unit]) * 60 / limit for unit, limit in limits.items()))
            self.refused += bool(wait)
            headers = {"retry-after": str(math.ceil(wait))} if wait else {}
            for unit, limit in limits.items():
                levels[unit] -= 0 if wait else sizes[unit]
                self._spent[unit] += 0 if wait else sizes[unit]
                headers |= _headers(self.vendor, unit, limit, levels[unit], epoch)
            return wait, headers

    def __call__(self, request):
        """As an answer of `ScriptedProvider`. A token is three bytes, where the client guesses four."""
        tokens = len(request.body) // 3
        wait, headers = self.admit(tokens, time.time())
        if wait:
            return ErrorReply(429, "Rate limit reached", headers=headers)
        return Reply("Fine", End(usage=Usage(tokens - 1, 1)), headers=headers)
