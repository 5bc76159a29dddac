"""Server-sent events, by the WHATWG rules, from bytes split anywhere."""

from __future__ import annotations

import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import IO, Any, Protocol

import attrs

from .._vocabulary.errors import ConfigError, LimitExceededError, ProtocolError
from .._vocabulary.pickling import with_pickle_defaults
from .._vocabulary.settings import Limits

ByteSource = bytes | bytearray | IO[bytes] | Iterable[bytes]
#: `(event, data, id, retry)`. A line that is no SSE field comes as data with `None` for its event.
Frame = tuple[str | None, str, str | None, int | None]

PIECE_BYTES = 65536
DEFAULT_LIMITS = Limits()
#: A shorter piece has too few events to gain from being framed in one pass.
_SHORTEST_BURST = 512


@with_pickle_defaults
@attrs.frozen
class ServerSentEvent:
    """One event of a `text/event-stream` body.

    Attributes:
        event: Its name, or `"message"` if it has none.
        data: Its data lines, joined by line breaks.
        id: The last id that the stream has set, in this event or an earlier one.
        retry: The last reconnection time that the stream has set, in milliseconds.
    """

    event: str = "message"
    data: str = ""
    id: str | None = None
    retry: int | None = None


class Decoder(Protocol):
    """Cuts a response body into frames. `Framer` is the one for server-sent events."""

    @property
    def error(self) -> ProtocolError | None:
        """Why it takes no more bytes, if it does not."""

    @property
    def untouched(self) -> bool:
        """No byte has arrived."""

    def feed(self, piece: bytes) -> list[Frame]: ...

    def close(self) -> list[Frame]: ...


def too_large(what: str, setting: str, limits: Limits) -> LimitExceededError:
    return LimitExceededError(f"{what} is larger than Limits({setting}={getattr(limits, setting)})")


class Framer:
    """Takes bytes and returns frames. Past a limit it sets `error` and takes no more."""

    def __init__(self, limits: Limits, data_field: str = "data") -> None:
        self.error: LimitExceededError | None = None
        self._limits = limits
        self._data_field = data_field
        self._data_prefix = f"{data_field}: ".encode()
        self._opening = re.compile(rf"(?:event: ([^\r\n]+)\r?\n)??{re.escape(data_field)}: ")
        self._event_limit = limits.event_bytes or math.inf
        self._room = limits.response_bytes or math.inf
        self._unfinished_line = bytearray()
        self._at_start = True
        self._after_cr = False
        self._data: list[str] = []
        self._event_size = 0
        self._event = ""
        self._id: str | None = None
        self._retry: int | None = None

    @property
    def untouched(self) -> bool:
        return self._at_start and not self._unfinished_line

    def feed(self, piece: bytes) -> list[Frame]:
        if len(piece) > self._room:
            return self._feed_last(piece)
        self._room -= len(piece)
        if self._after_cr and piece:
            self._after_cr = False
            piece = piece.removeprefix(b"\n")
        if _SHORTEST_BURST <= len(piece) <= min(self._event_limit, PIECE_BYTES):
            return self._read_burst(piece)
        return self._read_piece(piece)

    def _read_burst(self, piece: bytes) -> list[Frame]:
        ending = b"\r\n\r\n" if b"\r" in piece else b"\n\n"
        # The first event may have begun in the last piece, and the last may end in the next.
        first, last = piece.find(ending) + len(ending), piece.rfind(ending)
        if last <= first:
            return self._read_piece(piece)
        frames = self._read_piece(piece[:first])
        if self.error:
            return frames
        if regular := self._read_regular_events(
            piece[first:last].decode("utf-8", "replace"), ending.decode()
        ):
            frames += regular
            first = last + len(ending)
        return frames + self._read_piece(piece[first:])

    def _read_regular_events(self, text: str, ending: str) -> list[Frame]:
        """All the events in `text`, if each is one data line after the same name or none."""
        if not (opening := self._opening.match(text)):
            return []
        separator = ending + opening[0]
        values = text[opening.end() :].split(separator)
        data = "".join(values)
        if "\n" in data or "\r" in data:
            return []
        return list(zip(repeat(opening[1] or "message"), values, repeat(self._id), repeat(self._retry)))

    def _read_piece(self, piece: bytes) -> list[Frame]:
        if not piece:
            return []
        # Unlike str.splitlines, this breaks at LF, CR and CRLF only.
        lines: list[Any] = piece.splitlines()
        last_byte = piece[-1]
        if last_byte == 10 and not self._unfinished_line:
            return self._read_lines(lines)
        self._after_cr = last_byte == 13
        tail = b"" if last_byte in (10, 13) else lines.pop()
        if lines and self._unfinished_line:
            self._unfinished_line += lines[0]
            lines[0], self._unfinished_line = self._unfinished_line, bytearray()
        self._unfinished_line += tail
        frames = self._read_lines(lines)
        if self._event_size + len(self._unfinished_line) > self._event_limit:
            self._refuse("one event", "event_bytes")
        return frames

    def close(self) -> list[Frame]:
        """Deliver a last event that lacks its blank line, which the standard would drop."""
        lines, self._unfinished_line = [self._unfinished_line, b""], bytearray()
        return [] if self.error else self._read_lines(lines)

    def _feed_last(self, piece: bytes) -> list[Frame]:
        frames = [] if self.error else self.feed(piece[: int(self._room)])
        self._refuse("the response", "response_bytes")
        return frames

    def _refuse(self, what: str, setting: str) -> None:
        self.error = self.error or too_large(what, setting, self._limits)
        self._room = -1
        self._unfinished_line = bytearray()
        self._data.clear()

    def _read_lines(self, lines: list[Any]) -> list[Frame]:
        if self._at_start and lines:
            self._at_start = False
            if lines[0].startswith(BOM_UTF8):
                lines[0] = lines[0][len(BOM_UTF8) :]
        frames: list[Frame] = []
        data, prefix, size = self._data, self._data_prefix, self._event_size
        start = len(prefix)
        for line in lines:
            if not line:
                if data:
                    frames.append((self._event or "message", "\n".join(data), self._id, self._retry))
                    data.clear()
                self._event, size = "", 0
            elif size + len(line) > self._event_limit:
                self._refuse("one event", "event_bytes")
                break
            elif line[:start] == prefix:
                size += len(line)
                if size < PIECE_BYTES:
                    data.append(line[start:].decode("utf-8", "replace"))
                else:  # through a view, since a copy of a huge line would set the peak of memory
                    data.append(str(memoryview(line)[start:], "utf-8", "replace"))
            elif line[:7] == b"event: ":
                self._event = line[7:].decode("utf-8", "replace")
            elif self._read_field(line.decode("utf-8", "replace"), frames):
                size += len(line)
        self._event_size = size
        return frames

    def _read_field(self, line: str, frames: list[Frame]) -> bool:
        """Read a line of any form, and say whether it added to the event's data."""
        name, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if name == self._data_field:
            self._data.append(value)
            return True
        if name == "event":
            self._event = value
        elif name == "id":
            self._id = self._id if "\0" in value else value
        elif name == "retry":
            if value.isascii() and value.isdigit() and len(value) < 20:
                self._retry = int(value)
        elif name:
            frames.append((None, line, None, None))
        return False


def split_piece(piece: object) -> Iterator[bytes]:
    """Bound what is parsed at once, so that chunks never pile up for a whole body."""
    if not isinstance(piece, bytes | bytearray | memoryview):
        raise ConfigError(f"a stream is read from bytes, not {type(piece).__name__}; open files with 'rb'")
    for start in range(0, len(piece), PIECE_BYTES):
        yield bytes(piece[start : start + PIECE_BYTES])


def iter_pieces(source: ByteSource) -> Iterator[bytes]:
    pieces: Iterable[object]
    # `read` would wait for a full buffer on a pipe or a socket.
    if read := getattr(source, "read1", None) or getattr(source, "read", None):
        pieces = iter(lambda: read(PIECE_BYTES), b"")
    elif isinstance(source, bytes | bytearray | memoryview | str) or not isinstance(source, Iterable):
        pieces = [source]
    else:
        pieces = source
    for piece in pieces:
        yield from split_piece(piece)


class EventParser:
    """The push form of `parse_event_stream`."""

    finished = False

    def __init__(self, limits: Limits, data_field: str = "data") -> None:
        self._framer = Framer(limits, data_field)

    def feed(self, piece: bytes) -> Iterator[ServerSentEvent]:
        return self._events(self._framer.feed(piece))

    def close(self, cause: OSError | None = None) -> Iterator[ServerSentEvent]:
        if cause:
            raise cause
        return self._events(self._framer.close())

    def _events(self, frames: list[Frame]) -> Iterator[ServerSentEvent]:
        for event, data, last_id, retry in frames:
            if event is not None:
                yield ServerSentEvent(event, data, last_id, retry)
        if self._framer.error:
            raise self._framer.error
