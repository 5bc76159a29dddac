"""An answer as plain text for people."""

from __future__ import annotations

from typing import Any, TextIO

from ..._pipeline.text_filter import TextFilter
from ..._rendering.sources import SourceList
from ..._rendering.text import (
    call_text,
    ending_note,
    pending_note,
    printable,
    shortened,
    source_text,
)
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.chunks import BlockEnd, Finish, RefusalDelta, Restart, citations_of
from ..._vocabulary.errors import ParseError
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.status import Status


def _print(text: str, file: TextIO) -> None:
    encoding = getattr(file, "encoding", None) or "utf-8"
    print(
        printable(text).encode(encoding, "backslashreplace").decode(encoding), end="", file=file, flush=True
    )


class TerminalView:
    """The answer goes to `out` as it arrives, and everything else to `err`."""

    def __init__(self, out: TextIO, err: TextIO, how_to_approve: str = "") -> None:
        self._out, self._err, self._how_to_approve = out, err, how_to_approve
        self._filter = TextFilter()
        self._sources = SourceList()
        self._mid_line = False

    def note(self, item: Any) -> None:
        if isinstance(item, Restart):
            self._sources = SourceList()
            if isinstance(item.cause, ParseError):  # its text has been printed
                self.say("asking again, since that answer does not fit the schema")
        self._sources.add(citations_of(item))
        if isinstance(item, BlockEnd) and isinstance(item.block, ToolCall):
            self.say(f"tool call: {call_text(item.block)}")
        elif isinstance(item, ToolResult):
            self.say(f"tool result: {shortened(item.text, 200)}")
        else:
            self.write(item.text if isinstance(item, RefusalDelta) else self._filter.text_of(item))
        if isinstance(item, Finish) and item.pending:
            self.say(pending_note(item.pending, self._how_to_approve))

    def write(self, text: str) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            _print(text, self._out)

    def say(self, note: object) -> None:
        if not isinstance(note, Status):
            self.end_line()
        elif self._mid_line and self._out.isatty():
            # The text may go on after a status, so the line break is no part of `out`.
            note, self._mid_line = f"\n{note}", False
        _print(f"{note}\n", self._err)

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def close(self, response: Response) -> None:
        self.end_line()
        self._sources.add(response.citations)
        for source in self._sources:
            self.say(source_text(source))
        if note := ending_note(response):
            self.say(note)
        self._filter, self._sources = TextFilter(), SourceList()  # a chat shows its next answer here too
