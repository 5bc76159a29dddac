"""The one rule for what an answer has shown so far, and so for whether it may be asked for again."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum

from .._vocabulary.blocks import Block, Opaque, Refusal, Text, ToolCall
from .._vocabulary.chunks import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    RefusalDelta,
    ResponseStart,
    Restart,
    TextDelta,
    UsageUpdate,
)
from .._vocabulary.errors import StreamfoldError

#: Opaque blocks that only hold state for the next request. Any other kind may have had an effect.
PASSIVE_KINDS = frozenset({"redacted_thinking", "compaction", "container", "continuation"})


class Output(IntEnum):
    """The states in the order that an answer passes through them. Only a `Restart` goes back."""

    NOTHING = 0
    #: Reasoning, blanks or half a call: a `Restart` can take it back.
    DISCARDABLE = 1
    #: Someone may have read it or acted on it.
    SHOWN = 2
    #: The turn is over.
    TERMINAL = 3

    def after(self, chunk: Chunk) -> Output:
        return Output.NOTHING if isinstance(chunk, Restart) else max(self, _of_chunk(chunk))

    @staticmethod
    def of_blocks(blocks: Iterable[Block]) -> Output:
        return max(map(_of_block, blocks), default=Output.NOTHING)

    def broken_finish(self, error: StreamfoldError, raw_reason: str | None = None) -> Finish:
        """The end of an answer that `error` stopped in this state."""
        return Finish("interrupted" if self >= Output.SHOWN else "error", raw_reason, error)


class Draft:
    """Until the next `Finish`, a `Restart` may take back even text, if it does not fit the schema.

    It is no chunk. It goes only to the readers that cannot take text back, which then hold theirs.
    """

    type = "draft"


def is_only_text(blocks: Iterable[Block]) -> bool:
    """Whether text is all that was shown: no whole call, no server-side tool and no refusal."""
    return Output.of_blocks(block for block in blocks if not isinstance(block, Text)) < Output.SHOWN


def _of_chunk(chunk: Chunk) -> Output:
    match chunk:
        case TextDelta(_, text):
            return _of_block(Text(text))
        case RefusalDelta(_, text):
            return _of_block(Refusal(text))
        case BlockEnd(_, block):
            return _of_block(block)
        case BlockStart(_, Opaque.type):
            return Output.SHOWN
        case Finish():
            return Output.TERMINAL
        case ResponseStart() | UsageUpdate():
            return Output.NOTHING
    return Output.DISCARDABLE


def _of_block(block: Block) -> Output:
    match block:
        case Text():
            shown = bool(block.text.strip())
        case Refusal():
            shown = bool(block.text)
        case ToolCall():
            shown = block.complete
        case _:
            shown = isinstance(block, Opaque) and block.kind not in PASSIVE_KINDS
    return Output.SHOWN if shown else Output.DISCARDABLE
