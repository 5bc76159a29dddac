"""An answer as far as it has come."""

from __future__ import annotations

from typing import Any

import attrs

from .._pipeline.accumulator import Accumulator
from .._pipeline.output import Output, is_only_text
from .._vocabulary.blocks import Block, Text, ToolCall
from .._vocabulary.chunks import BlockEnd, Chunk, Finish, ResponseStart, TextDelta
from .._vocabulary.citations import fit_citations
from .._vocabulary.response import Response
from .spec import CallSpec

#: What the `Finish` of a cancel reports, under the names that a `Response` has too.
_REPORTED = ("error", "host", "attempts", "time_to_first_token", "duration", "billed_usage", "resumes")


class Answer(Accumulator):
    """A call has one for what it has produced. A stream has another, since its consumer may lag."""

    def __init__(self, spec: CallSpec) -> None:
        super().__init__(schema=spec.schema)
        self.continue_from(spec.earlier)
        #: It is no chunk, because any thread may set it while another pushes.
        self.cancellation: Finish | None = None
        self._last_index = -1

    def continue_from(self, earlier: Response | None) -> None:
        #: The answer that this one continues. A snapshot holds it, but the consumer is not sent it.
        self.earlier_chunks = _chunks_to_continue(earlier) if earlier else []
        for chunk in self.earlier_chunks:
            self.push(chunk)
        #: The open blocks that the consumer has seen no `BlockStart` for.
        self.unannounced = set(self._open)

    def snapshot(self) -> Response:
        finish, response = self.cancellation, super().snapshot()
        if finish is None:
            return response
        reported = {name: getattr(finish, name) for name in _REPORTED}
        reported |= {"extra": finish.extra or response.extra, "bills": finish._bills}
        if finish.citations:
            length = len(response.text)
            last = (attrs.evolve(each, end=each.end or length) for each in finish.citations)
            reported["citations"] = fit_citations([*response.citations, *last], length)
        return attrs.evolve(response, finish_reason=finish.reason, raw_finish_reason=None, **reported)

    @property
    def output(self) -> Output:
        return Output.of_blocks(self.snapshot().blocks)

    @property
    def can_be_continued(self) -> bool:
        return self.output is Output.SHOWN and is_only_text(self.snapshot().blocks)

    def open_blocks(self) -> dict[int, Block]:
        return self._open_blocks()

    def skip_used_indexes(self) -> None:
        self._last_index = max([self._last_index, *self._open, *self._closed_by_index])

    def new_index(self) -> int:
        """For a block that is added to the ones that `skip_used_indexes` saw."""
        self._last_index += 1
        return self._last_index


def _chunks_to_continue(response: Response) -> list[Chunk]:
    """Chunks that fold to an earlier answer, without its half calls and with its last text still open."""
    blocks = [block for block in response.blocks if not isinstance(block, ToolCall)]
    last = max(index for index, block in enumerate(blocks) if isinstance(block, Text))
    text: Any = blocks[last]
    closed = [BlockEnd(index, block) for index, block in enumerate(blocks) if index != last]
    start = ResponseStart(response.id, response.model, response.request_id, host=response.host)
    delta = TextDelta(last, text.text, citations=response.citations, logprobs=response.logprobs)
    return [start, *closed, delta]
