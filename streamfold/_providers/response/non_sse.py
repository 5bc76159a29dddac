"""What hosts send outside SSE framing: a JSON document, or a page that is no stream at all."""

from __future__ import annotations

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.errors import LimitExceededError, ProtocolError
from ..._vocabulary.jsontext import is_json
from .errors import describe_page

_LONGEST_PAGE = 16384
_FIELDS = ("data", "event", "error", "id", "retry")


class NonSseLines:
    """Collects the lines that are no SSE field."""

    def __init__(self, event_bytes: int) -> None:
        self._event_bytes = event_bytes
        self._document = TextBuffer()
        self._next_try = 0
        self._page = ""

    def add(self, line: str) -> str | None:
        """Take a line, and return a JSON document if that line completes one."""
        first = not self._document.length
        if first and (self._page.startswith("<") or not line.lstrip().startswith(("{", "["))):
            if len(self._page) < _LONGEST_PAGE and line.strip():
                self._page += line.strip()[:_LONGEST_PAGE] + "\n"
            return None
        self._document.append(line if first else f"\n{line}")
        if 0 < self._event_bytes < self._document.length:
            raise LimitExceededError(f"one document is larger than Limits(event_bytes={self._event_bytes})")
        if (first or line.startswith(("}", "]"))) and self._document.length >= self._next_try:
            if is_json(self._document.read()):
                return self.take_rest()
            # Parsing only when the size has doubled keeps the cost linear. The end is parsed too.
            self._next_try = 2 * self._document.length
        return None

    def take_rest(self) -> str:
        text, self._document, self._next_try = self._document.read(), TextBuffer(), 0
        return text

    @property
    def page_is_full(self) -> bool:
        return len(self._page) >= _LONGEST_PAGE

    def not_a_stream(self) -> ProtocolError | None:
        """The error for a body that held other text and no events."""
        page = self._page.strip()
        # A stream that was cut inside its first word or its BOM is not a page.
        if any(field.startswith(page.removeprefix("\ufffd")) for field in _FIELDS):
            return None
        found = describe_page(page) if page.startswith("<") else repr(page[:200])
        if "\0" in page:
            found = "bytes that are not UTF-8 text"
        return ProtocolError(f"expected an event stream, but got {found}", body=page)
