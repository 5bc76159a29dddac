"""How much of a new piece only repeats the text so far."""

from __future__ import annotations

from itertools import takewhile
from operator import eq

#: A shorter repeat of the end is taken to be the model's own words.
SHORTEST_REPEAT = 20


class RepeatFinder:
    """Reads the start of a piece until that can no longer be a repeat.

    `echoes` says that the piece may begin with the whole text. `overlaps` says that it may begin with the
    text's end, as after `ask`. Otherwise it follows a prefill, which went out without its last blanks.
    """

    def __init__(self, text: str, *, echoes: bool, overlaps: bool) -> None:
        self._text = text
        self._words = text.rstrip()
        self._blanks = text[len(self._words) :]
        self._first_word = len(text) - len(text.lstrip())
        self._overlaps = overlaps
        #: Where in the text a repeat may begin, apart from the places that `overlaps` allows.
        self._starts = [
            *((0, self._first_word) if echoes else ()),
            *(() if overlaps else (len(self._words),)),
        ]
        self._last_overlap = min(len(text) - SHORTEST_REPEAT, len(self._words) - 1) if overlaps else -1
        #: The earliest place that still matches all that was read.
        self._start = min([*self._starts, *((0,) if self._last_overlap >= 0 else ())], default=-1)
        self._read: list[str] = []
        self._length = 0
        #: Many hosts begin the text with the line breaks that follow the model's `</think>`.
        self.follows_reasoning = False
        self._line_breaks = 0

    def could_repeat(self, more: str) -> bool:
        """Add to the piece, and say whether more must be seen."""
        if self.follows_reasoning and self._overlaps and not self._length:
            self._line_breaks += len(more) - len(more := more.lstrip("\n"))
        self._read.append(more)
        if self._start >= 0 and not self._text.startswith(more, self._start + self._length):
            self._start = self._next_start("".join(self._read))
        self._length += len(more)
        return self._start >= 0 and self._start + self._length < len(self._text)

    def _next_start(self, piece: str) -> int:
        starts = [start for start in self._starts if self._text.startswith(piece, start)]
        found = self._text.find(piece, self._start + 1) if self._overlaps else -1
        return min([*starts, *((found,) if 0 <= found <= self._last_overlap else ())], default=-1)

    def repeated(self, *, capped: bool = False) -> int:
        """How many characters to drop. `capped` says that the output limit ended the piece."""
        piece = "".join(self._read)
        if capped and self._start >= 0 and len(piece) >= SHORTEST_REPEAT:
            return self._line_breaks + len(piece)  # it was still repeating

        def with_blanks(length: int) -> int:
            return length + sum(takewhile(bool, map(eq, self._blanks, piece[length:])))

        ends = (self._words[start:] for start in self._starts)
        lengths = [with_blanks(len(end)) for end in ends if piece.startswith(end)]
        if self._overlaps and (overlap := _overlap(self._words, piece)):
            lengths += [length for length in [with_blanks(overlap)] if length >= SHORTEST_REPEAT]
        return self._line_breaks + max(lengths) if lengths else 0


def _overlap(text: str, piece: str) -> int:
    """The length of the longest end of `text` that begins `piece`, in linear time (Knuth-Morris-Pratt)."""
    size = min(len(text), len(piece))
    symbols = [*piece[:size], None, *text[len(text) - size :]]
    borders = [0] * len(symbols)
    for position in range(1, len(symbols)):
        length = borders[position - 1]
        while length and symbols[position] != symbols[length]:
            length = borders[length - 1]
        borders[position] = length + (symbols[position] == symbols[length])
    return borders[-1]
