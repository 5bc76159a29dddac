"""Text that grows by small pieces."""

from __future__ import annotations

from functools import lru_cache

_PIECES_PER_PACK = 256
# Above this, a piece is large compared with the overhead of a string object.
_LARGEST_PACK = 16384


@lru_cache(maxsize=16)
def _shared(pack: str) -> str:
    """A `ResponseBuilder` and the accumulator join the same pieces, so they can share the result."""
    return pack


class TextBuffer:
    """Append-only, so a length always means the same prefix. One thread writes while any may read."""

    __slots__ = ("_pack_at", "_pieces", "length")

    def __init__(self, text: str = "") -> None:
        self.length = len(text)
        self._pieces = [text] if text else []
        self._pack_at = _PIECES_PER_PACK

    def append(self, text: str) -> None:
        pieces = self._pieces
        pieces.append(text)
        self.length += len(text)
        if len(pieces) >= self._pack_at:
            loose = pieces[-_PIECES_PER_PACK:]
            if sum(map(len, loose)) <= _LARGEST_PACK:
                pieces[-_PIECES_PER_PACK:] = [_shared("".join(loose))]
            self._pack_at = len(pieces) + _PIECES_PER_PACK

    def read(self, length: int | None = None) -> str:
        return "".join(self._pieces)[:length]

    def compact(self) -> str:
        """The whole text, which then replaces the pieces. For the writing thread only."""
        self._pieces, self._pack_at = [self.read()], _PIECES_PER_PACK + 1
        return self._pieces[0]

    def tail(self, length: int) -> str:
        """The last `length` characters, at a cost that does not grow with what comes before."""
        pieces = []
        for piece in reversed(self._pieces):
            if length <= 0:
                break
            pieces.append(piece[-length:])
            length -= len(piece)
        return "".join(reversed(pieces))

    def is_prefix_of(self, text: str) -> bool:
        position = 0
        for piece in self._pieces:
            if not text.startswith(piece, position):
                return False
            position += len(piece)
        return True
