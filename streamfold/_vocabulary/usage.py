"""Token counts."""

from __future__ import annotations

import attrs

from .pickling import with_pickle_defaults


@with_pickle_defaults
@attrs.frozen
class Usage:
    """Input includes the cache and output includes reasoning, whatever the host's own convention."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(sum, zip(attrs.astuple(self), attrs.astuple(other), strict=True)))

    def to_dict(self) -> dict[str, int]:
        return {**attrs.asdict(self), "total_tokens": self.total_tokens}
