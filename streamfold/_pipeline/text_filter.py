"""Chunks to the text that a reader sees."""

from __future__ import annotations

from .._vocabulary.chunks import Finish, Restart, TextDelta


class TextFilter:
    """Picks the answer text out of chunks. Leading blanks wait, since a restart would repeat them."""

    def __init__(self) -> None:
        self._blanks: list[str] | None = []

    def text_of(self, item: object) -> str:
        if type(item) is TextDelta:
            if self._blanks is None:
                return item.text
            self._blanks.append(item.text)
            if not item.text.isspace():
                text, self._blanks = "".join(self._blanks), None
                return text
        elif type(item) is Restart or type(item) is Finish:
            text, self._blanks = "".join(self._blanks or ()), []
            return text if isinstance(item, Finish) else ""
        return ""
