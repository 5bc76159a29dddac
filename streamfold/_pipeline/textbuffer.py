"""Text that grows by small pieces."""

from __future__ import annotations

_PIECES_PER_PACK = 256
# Above this, pieces are long enough to pay for their own object headers.
_LARGEST_PACK = 16384


class TextBuffer:
    """Append-only, so a length names a prefix for good. One thread writes while any may read."""

    __slots__ = ("_pack_at", "_pieces", "length")

    def __init__(self) -> None:
        self.length = 0
        self._pieces: list[str] = []
        self._pack_at = _PIECES_PER_PACK

    def append(self, text: str) -> None:
        pieces = self._pieces
        pieces.append(text)
        self.length += len(text)
        if len(pieces) >= self._pack_at:
            loose = pieces[-_PIECES_PER_PACK:]
            if sum(map(len, loose)) <= _LARGEST_PACK:
                pieces[-_PIECES_PER_PACK:] = ["".join(loose)]
            self._pack_at = len(pieces) + _PIECES_PER_PACK

    def read(self, length: int | None = None) -> str:
        return "".join(self._pieces)[:length]

    def is_prefix_of(self, text: str) -> bool:
        position = 0
        for piece in self._pieces:
            if not text.startswith(piece, position):
                return False
            position += len(piece)
        return True
