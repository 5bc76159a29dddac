"""The text of one reasoning item: a summary in parts, the raw reasoning, or both."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.jsontext import Json
from ..response.builder import OpenBlock, ResponseBuilder, string

_FIELDS = ("summary", "content")


class ReasoningItem:
    """Each part is a block, since a part is a paragraph with no line break at its ends.

    Some hosts send the same text in both fields. So the field that streams first is shown at once, and
    the other at the end, if it differs.
    """

    def __init__(self, draft: ResponseBuilder) -> None:
        self._draft = draft
        self._blocks = [draft.open("reasoning")]
        self._field = ""
        self._part: Any = None
        self._held: dict[Any, TextBuffer] = defaultdict(TextBuffer)

    def write(self, field: str, part: Any, text: str) -> OpenBlock | None:
        """Returns the block that took the text, unless the text is held."""
        self._field = self._field or field
        if field != self._field:
            self._held[part].append(string(text))
            self._draft.progress += 1
            return None
        if part != self._part:
            self._part = part
            self._next_block()
        self._draft.write(self._blocks[-1], text)
        return self._blocks[-1]

    def _next_block(self) -> None:
        if self._blocks[-1].buffer.length:
            self._draft.close(self._blocks[-1])
            self._blocks.append(self._draft.open("reasoning"))

    def settle(self, wire: Json) -> OpenBlock:
        """Add what the deltas left out. Returns the last block, which is to hold the item's state."""
        parts = {field: [string(part.get("text")) for part in wire.get(field) or ()] for field in _FIELDS}
        first = parts.pop(self._field or "summary")
        (second,) = parts.values()
        self._complete(first)
        second = second if any(second) else [buffer.read() for buffer in self._held.values()]
        self._held.clear()
        if "".join(second) not in self._text():
            self._complete(second, otherwise_append=True)
        return self._blocks[-1]

    def _text(self) -> str:
        return "".join([block.buffer.read() for block in self._blocks])

    def _complete(self, parts: list[str], *, otherwise_append: bool = False) -> None:
        shown, whole = self._text(), "".join(parts)
        if whole.startswith(shown):
            self._append(parts, skip=len(shown))
        elif otherwise_append:
            self._append(parts, skip=0)
        elif len(self._blocks) == 1:
            self._draft.settle(self._blocks[0], whole)

    def _append(self, parts: list[str], *, skip: int) -> None:
        for text in filter(None, parts):
            if skip == 0:
                self._next_block()
            self._draft.write(self._blocks[-1], text[skip:])
            skip = max(skip - len(text), 0)
