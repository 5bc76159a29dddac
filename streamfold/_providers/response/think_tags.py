"""Reasoning that a model writes into its text, as a leading `<think>...</think>`."""

from __future__ import annotations

from collections import Counter
from enum import Enum, auto
from typing import Any

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.blocks import Reasoning, Text
from ..._vocabulary.citations import Citation, shift_citations
from .builder import UNPLACED, OpenBlock, ResponseBuilder, string

_OPENING, _CLOSING = "<think>", "</think>"
#: After this many leading blanks no tag is expected any more.
_MOST_BLANKS = 256


class _Phase(Enum):
    BEFORE = auto()
    INSIDE = auto()
    #: The blanks between the closing tag and the answer are dropped.
    AFTER = auto()
    ANSWER = auto()


class ThinkTagBuilder(ResponseBuilder):
    """Readers write text as usual. It is held back only while it could be part of a tag."""

    def __init__(self, origin: str, *, already_open: bool, **options: Any) -> None:
        super().__init__(origin, **options)
        self._already_open = already_open
        self._phase = _Phase.BEFORE
        self._held = ""
        self._thought: OpenBlock | None = None
        self._unplaced: OpenBlock | None = None
        #: The text as the host sent it, up to the start of the answer.
        self._as_sent = TextBuffer()
        #: By text block: how many of the host's characters are not in it.
        self._removed: Counter[OpenBlock] = Counter()

    def open(self, block_type: str) -> OpenBlock:
        if block_type == Reasoning.type:
            self._already_open = False  # the host has taken the reasoning out itself
        elif block_type != Text.type:
            self._release()
        elif self._phase is not _Phase.ANSWER and not self.continues_text:  # a tag only leads an answer
            self._unplaced = OpenBlock(block_type)  # all of its text may be reasoning
            return self._unplaced
        return super().open(block_type)

    def write(self, block: OpenBlock, text: str) -> None:
        if block.index != UNPLACED:
            super().write(block, text)
            return
        text = self._whole_characters(block, text)
        self._removed[block] += len(text)
        self._as_sent.append(text)
        self.progress += len(text)
        self._answer(block, self._split(text))

    def _split(self, text: str) -> str:
        """Write the reasoning in `text`, and return the part that is answer."""
        text, self._held = self._held + text, ""
        if self._phase is _Phase.BEFORE:
            visible = text.lstrip()
            if visible.startswith(_OPENING):
                self._phase, text = _Phase.INSIDE, visible.removeprefix(_OPENING)
            elif _OPENING.startswith(visible) and len(text) - len(visible) <= _MOST_BLANKS:
                self._held, text = text, ""
            else:
                self._phase = _Phase.INSIDE if self._already_open else _Phase.ANSWER
        if self._phase is _Phase.INSIDE:
            thought, closed, text = text.partition(_CLOSING)
            last_tag = thought.rfind("<")
            if not closed and last_tag >= 0 and _CLOSING.startswith(thought[last_tag:]):
                thought, self._held = thought[:last_tag], thought[last_tag:]
            self._think(thought)
            if closed:
                self._end_thought()
        if self._phase is _Phase.AFTER and (text := text.lstrip()):
            self._phase = _Phase.ANSWER
        return text

    def _think(self, text: str) -> None:
        if text:
            self._thought = self._thought or super().open(Reasoning.type)
            super().write(self._thought, text)

    def _end_thought(self) -> None:
        self._phase = _Phase.AFTER
        if self._thought:
            super().close(self._thought)

    def _answer(self, block: OpenBlock, text: str) -> None:
        if text:
            self._removed[block] -= len(text)
            self._announce(self._add(block))
            super().write(block, text)

    def _release(self) -> None:
        """Something other than text follows, so what is held is no tag."""
        held, self._held = self._held, ""
        if self._phase is _Phase.INSIDE or (self._phase is _Phase.BEFORE and self._already_open):
            self._think(held)
            self._end_thought()
        elif held and self._unplaced:
            self._phase = _Phase.ANSWER
            self._answer(self._unplaced, held)

    def settle(self, block: OpenBlock, whole: str) -> None:
        whole = string(whole)
        if block.index == UNPLACED:
            self.write(block, whole[self._removed[block] :])
        elif self._removed[block] >= 0:
            super().settle(block, whole[self._removed[block] :])

    def text_from(self, start: int) -> str:
        """As the host sent it, since readers use it to make sense of the host's offsets."""
        removed = self._removed.total()
        if start >= removed:
            return super().text_from(start - removed)
        return self._as_sent.read(removed)[start:] + super().text_from(0)

    def cite(self, citation: Citation, *, block: OpenBlock | None = None) -> None:
        # The host's offsets count the tags and the reasoning too.
        removed = self._removed[self._last_text] if self._last_text else self._removed.total()
        super().cite(shift_citations([citation], -removed)[0], block=block)

    def close(self, block: OpenBlock, *, empty_arguments: str = "") -> None:
        if block.index != UNPLACED:
            super().close(block, empty_arguments=empty_arguments)

    def close_rest(self, *, at_limit: bool) -> None:
        self._release()
        super().close_rest(at_limit=at_limit)
