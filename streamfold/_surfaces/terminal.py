"""An answer as plain text for people."""

from __future__ import annotations

import re
from typing import Any, TextIO

from .._client.reading import TextFilter
from .._vocabulary.blocks import ToolCall
from .._vocabulary.chunks import BlockEnd, RefusalDelta
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_ENDINGS = {
    "length": "The answer reached the output limit.",
    "content_filter": "The provider's content filter ended the answer.",
    "refusal": "The model declined to answer.",
    "pause": "The provider paused the turn.",
    "cancelled": "Stopped.",
}


def printable(text: str) -> str:
    """Text that cannot move the cursor, recolour the screen or write to the clipboard."""
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else f"\\x{ord(found[0]):02x}", text)


def ending_note(response: Response) -> str:
    """Why an answer is not an ordinary whole one, if it is not."""
    if response.error and response.finish_reason != "cancelled":
        lead = (
            "The answer is incomplete"
            if response.finish_reason in ("interrupted", "repetition")
            else "Failed"
        )
        return f"{lead}. {type(response.error).__name__}: {response.error}"
    return _ENDINGS.get(response.finish_reason or "", "")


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
