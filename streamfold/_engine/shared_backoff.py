"""How the calls of a batch share a rate limit."""

from __future__ import annotations

from .threads import monotonic


class SharedBackoff:
    """One call's 429 delays the next request of every call that shares this object."""

    def __init__(self) -> None:
        self._opens_at = 0.0

    def hold(self, seconds: float) -> None:
        self._opens_at = max(self._opens_at, monotonic() + seconds)

    def seconds_left(self) -> float:
        return self._opens_at - monotonic()
