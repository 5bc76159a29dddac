"""Notices a model that is stuck in a loop."""

from __future__ import annotations

import math

from .._providers.response.builder import OpenBlock, ResponseBuilder
from .._vocabulary.errors import RepetitionError

_LONGEST_UNIT = 512
# Tables and code can repeat legitimately, so they get a larger allowance, but still a limit.
_TABLE_AND_CODE_ALLOWANCE = 8
_CHECKS_PER_LIMIT = 4


def _repeats(text: str, period: int) -> bool:
    return text[period:] == text[:-period]


class RepetitionGuard:
    def __init__(self, limit: int) -> None:
        #: The builder's `progress` at which to check again.
        self.next_check = limit or math.inf
        self._limit = limit
        self._unit = max(1, min(_LONGEST_UNIT, limit // 4))
        #: By block: how far its code fences have been counted, and how many there are.
        self._fences: dict[int, tuple[int, int]] = {}

    def check(self, draft: ResponseBuilder) -> RepetitionError | None:
        self.next_check = draft.progress + self._limit // _CHECKS_PER_LIMIT
        block = draft.latest
        if block is None or block.type == "tool_call" or block.buffer.length < self._limit:
            return None
        end = block.buffer.tail(2 * self._unit)
        earlier = end.rfind(end[self._unit :], 0, -1)
        period = self._unit - earlier
        if earlier < 0 or not _repeats(block.buffer.tail(self._limit), period):
            return None
        unit, length = end[-period:], self._limit
        if "|" in unit or self._is_in_code(block):
            length *= _TABLE_AND_CODE_ALLOWANCE
            if block.buffer.length < length or not _repeats(block.buffer.tail(length), period):
                return None
        return RepetitionError(f"the model repeated {unit[:60]!r} for {length} characters")

    def _is_in_code(self, block: OpenBlock) -> bool:
        counted, fences = self._fences.get(block.index, (0, 0))
        fences += block.buffer.tail(block.buffer.length - counted).count("```")
        self._fences[block.index] = block.buffer.length, fences
        return fences % 2 == 1
