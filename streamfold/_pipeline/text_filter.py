"""Chunks to the text that a reader sees."""

from __future__ import annotations

from collections.abc import Callable

from .._vocabulary.chunks import Finish, Restart, TextDelta
from .output import Draft


class TextFilter:
    """Picks the answer text out of chunks. Leading blanks and a draft wait, since a restart voids them."""

    def __init__(self, settle_draft: Callable[[str], str] = str) -> None:
        self._held: list[str] | None = []
        self._is_draft, self._settle_draft = False, settle_draft

    def text_of(self, item: object) -> str:
        if type(item) is TextDelta:
            if self._held is None:
                return item.text
            self._held.append(item.text)
            if not (item.text.isspace() or self._is_draft):
                text, self._held = "".join(self._held), None
                return text
        elif type(item) is Draft:
            self._is_draft = True
        elif type(item) is Restart:
            self._held, self._is_draft = [], False
        elif type(item) is Finish:
            text, was_draft = "".join(self._held or ()), self._is_draft
            self._held, self._is_draft = [], False
            return self._settle_draft(text) if was_draft else text
        return ""
