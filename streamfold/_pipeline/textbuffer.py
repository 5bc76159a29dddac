"""Text that grows by small fragments."""

from __future__ import annotations

from functools import lru_cache

_FRAGMENTS_PER_PACK = 256
# Above this, a fragment is large compared with the overhead of a string object.
_LARGEST_PACK = 16384


@lru_cache(maxsize=16)
def _shared(pack: str) -> str:
    """A `ResponseBuilder` and the accumulator join the same fragments, so they can share the result."""
    return pack


class TextBuffer:
    """Append-only, so a length always means the same prefix. One thread writes while any may read."""

    __slots__ = ("_fragments", "_pack_at", "length")

    def __init__(self, text: str = "") -> None:
        self.length = len(text)
        self._fragments = [text] if text else []
        self._pack_at = _FRAGMENTS_PER_PACK

    def append(self, text: str) -> None:
        fragments = self._fragments
        fragments.append(text)
        self.length += len(text)
        if len(fragments) >= self._pack_at:
            loose = fragments[-_FRAGMENTS_PER_PACK:]
            if sum(map(len, loose)) <= _LARGEST_PACK:
                fragments[-_FRAGMENTS_PER_PACK:] = [_shared("".join(loose))]
            self._pack_at = len(fragments) + _FRAGMENTS_PER_PACK

    def read(self, length: int | None = None) -> str:
        return "".join(self._fragments)[:length]

    def compact(self) -> str:
        """The whole text, which then replaces the fragments. For the writing thread only."""
        self._fragments, self._pack_at = [self.read()], _FRAGMENTS_PER_PACK + 1
        return self._fragments[0]

    def tail(self, length: int) -> str:
        """The last `length` characters, at a cost that does not grow with what comes before."""
        fragments = []
        for fragment in reversed(self._fragments):
            if length <= 0:
                break
            fragments.append(fragment[-length:])
            length -= len(fragment)
        return "".join(reversed(fragments))

    def is_prefix_of(self, text: str) -> bool:
        position = 0
        for fragment in self._fragments:
            if not text.startswith(fragment, position):
                return False
            position += len(fragment)
        return True
