"""An answer as plain text for people."""

from __future__ import annotations

from typing import Any, TextIO

from ..._pipeline.text_filter import TextFilter
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.chunks import BlockEnd, RefusalDelta
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.rendering.text import ending_note, printable
from ..._vocabulary.response import Response


class TerminalView:
    """The answer goes to `out` as it arrives, and everything else to `err`."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self._out, self._err = out, err
        self._filter = TextFilter()
        self._mid_line = False

    def note(self, item: Any) -> None:
        if isinstance(item, BlockEnd) and isinstance(item.block, ToolCall):
            self.say(f"tool call: {item.block.name}({item.block.arguments})")
        elif isinstance(item, ToolResult):
            self.say(f"tool result: {item.text[:200]}")
        else:
            self.write(item.text if isinstance(item, RefusalDelta) else self._filter.text_of(item))

    def write(self, text: str) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            print(printable(text), end="", file=self._out, flush=True)

    def say(self, note: object) -> None:
        self.end_line()
        print(printable(str(note)), file=self._err, flush=True)

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def close(self, response: Response) -> None:
        self.end_line()
        if note := ending_note(response):
            self.say(note)
