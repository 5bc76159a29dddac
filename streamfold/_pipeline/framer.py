"""Server-sent events, by the WHATWG rules, from bytes split anywhere."""

from __future__ import annotations

import math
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
_FEWEST_REGULAR_LINES = 12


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
        if len(lines) < _FEWEST_REGULAR_LINES or b"" not in lines[:3]:
            return self._read_each(lines)
        first = lines.index(b"") + 1  # the event that the last piece may have begun
        frames, lines = self._read_each(lines[:first]), lines[first:]
        if not self.error:
            frames += self._read_regular_events(lines)
            frames += self._read_each(lines)
        return frames

    def _read_each(self, lines: list[Any]) -> list[Frame]:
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

    def _read_regular_events(self, lines: list[Any]) -> list[Frame]:
        """Take all whole events out of `lines` at once, if each is one data line after a name or none."""
        step, prefix = 3 if lines[1] else 2, self._data_prefix
        end = len(lines) - len(lines) % step
        data, names = lines[step - 2 : end : step], lines[0:end:step]
        if any(lines[step - 1 : end : step]):
            return []
        if max(map(len, data)) > min(self._event_limit, PIECE_BYTES):
            return []
        # A name counts against the limit too, and is data to a caller whose data field is `event`.
        if step == 3 and (max(map(len, names)) > self._event_limit or self._data_field == "event"):
            return []
        texts, events = (
            _values(data, prefix),
            _values(names, b"event: ") if step == 3 else ["message"] * len(data),
        )
        if not (len(texts) == len(events) == len(data) and all(events)):
            return []
        del lines[:end]
        return list(zip(events, texts, repeat(self._id), repeat(self._retry)))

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


def _values(lines: list[bytes], prefix: bytes) -> list[str]:
    """There are as many as there are lines only if each begins with `prefix`."""
    separator = b"\n" + prefix
    return (b"\n" + b"\n".join(lines)).decode("utf-8", "replace").split(separator.decode())[1:]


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
