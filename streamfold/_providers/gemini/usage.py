"""Gemini's token counts. A report leaves out a count that is unchanged, but also one that is now zero."""

from __future__ import annotations

from ..._vocabulary.jsontext import Json
from ..._vocabulary.usage import Usage
from ..response.metadata import read_cost

_PROMPT, _TOOL_PROMPT = "promptTokenCount", "toolUsePromptTokenCount"
_ANSWER, _THOUGHTS, _CACHED = "candidatesTokenCount", "thoughtsTokenCount", "cachedContentTokenCount"
_PARTS_OF_TOTAL = (_PROMPT, _ANSWER, _THOUGHTS, _TOOL_PROMPT)


class UsageCounts:
    def __init__(self) -> None:
        self._counts = dict.fromkeys((*_PARTS_OF_TOTAL, _CACHED), 0)

    def merge(self, report: Json) -> Usage | None:
        """The usage after this report. Vertex starts with one that counts nothing."""
        counts, total = self._counts, int(report.get("totalTokenCount") or 0)
        given = {name: int(report[name]) for name in counts if report.get(name) is not None}
        if not (given or total):
            return None
        counts.update(given)
        if total:
            self._drop_stale([name for name in _PARTS_OF_TOTAL if name not in given], total)
        inputs, outputs = counts[_PROMPT] + counts[_TOOL_PROMPT], counts[_ANSWER] + counts[_THOUGHTS]
        # The total wins: some gateways count thoughts twice, and others not at all.
        if total >= inputs > 0:
            outputs = total - inputs
        elif total >= outputs and not inputs:
            inputs = total - outputs
        return Usage(
            inputs, outputs, counts[_CACHED], 0, counts[_THOUGHTS], cost=read_cost(report), raw=report
        )

    def _drop_stale(self, left_out: list[str], total: int) -> None:
        """An earlier count is kept only if it fits within the total."""
        counts = self._counts
        room = total - sum(counts[name] for name in _PARTS_OF_TOTAL if name not in left_out)
        for name in sorted(left_out, key=lambda name: counts[name] != room):
            counts[name] = counts[name] if counts[name] <= room else 0
            room -= counts[name]
