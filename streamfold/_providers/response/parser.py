"""Bytes to chunks, for any format."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..._pipeline.framer import DEFAULT_LIMITS, ByteSource, Frame, ServerSentEvent, split_piece
from ..._pipeline.pull import cut_short, pull
from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.chunks import Chunk, Finish
from ..._vocabulary.errors import LimitExceededError, ProtocolError, StreamfoldError, TruncatedStreamError
from ..._vocabulary.jsontext import MAX_DEPTH, TooDeepError, check_depth, is_json
from ..._vocabulary.settings import Limits
from ..adapter import FORMATS, Host
from .builder import ResponseBuilder
from .errors import describe_page

_LONGEST_PAGE = 16384
_SSE_FIELDS = ("data", "event", "error", "id", "retry")
_DECODER = json.JSONDecoder(strict=False)
_decode = _DECODER.raw_decode
#: What `raw_decode` calls. Text that is no JSON value raises `StopIteration`.
_scan = _DECODER.scan_once  # type: ignore[attr-defined]
_TOO_SHORT_TO_BE_DEEP = 2 * MAX_DEPTH
_KEEP_ALIVES = {"ping", "keepalive", "keep-alive", "heartbeat"}


class NonSseLines:
    """Collects the lines that are no SSE field: a JSON document, or a page that is no stream at all."""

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
        if any(field.startswith(page.removeprefix("\ufffd")) for field in _SSE_FIELDS):
            return None
        found = describe_page(page) if page.startswith("<") else repr(page[:200])
        if "\0" in page:
            found = "bytes that are not UTF-8 text"
        return ProtocolError(f"expected an event stream, but got {found}", body=page)


def make_builder(host: Host, origin: str, /, **options: Any) -> ResponseBuilder:
    if not host.think_tags:
        return ResponseBuilder(origin, **options)
    from .think_tags import ThinkTagBuilder

    return ThinkTagBuilder(origin, already_open=host.think_tags == "open", **options)


class BodyParser:
    """One response body. `feed` never returns a `Finish`, since only the caller knows why a body ends."""

    def __init__(
        self,
        host: Host,
        builder: ResponseBuilder,
        limits: Limits,
        on_event: Callable[[ServerSentEvent], object] | None = None,
    ) -> None:
        self._on_event = on_event
        self.builder = builder
        self.reader = host.adapter.make_reader(builder, host)
        self._adapter, self._limits = host.adapter, limits
        self._first_event = ""
        self.reopen()

    def reopen(self) -> None:
        """Begin a body. After a cut, the next one goes on from the last whole event."""
        self._framer = self._adapter.make_decoder(self._limits)
        self._non_sse = NonSseLines(self._limits.event_bytes)
        self._ending = False
        self._half_event = False

    def feed(self, piece: bytes) -> list[Chunk]:
        self._read(self._framer.feed(piece))
        if self._framer.error:
            self._abort(self._framer.error, was_sound=self.reader.recognised)
        chunks, self.builder.chunks = self.builder.chunks, []
        return chunks

    def end(self, fault: StreamfoldError | None) -> tuple[list[Chunk], Finish]:
        """The last chunks. `fault` is what broke the body, if it did not end by itself."""
        reader, cause = self.reader, fault or cut_short()
        self._ending = True
        if self._framer.untouched and isinstance(cause, TruncatedStreamError):
            cause.message += ": the body is empty"
        self._read(self._framer.close())
        if rest := self._non_sse.take_rest():
            self._read([("message", rest, None, None)])
        try:
            reader.flush()
        except Exception as problem:
            reader.error = reader.error or self._unreadable(problem, "")
        if reader.finish_is_doubtful and (self._half_event or (fault and not reader.over)):
            reader.error, reader.terminal = reader.error or cause, False
        if not (reader.recognised or reader.error):
            reader.error = self._wrong_format() or self._non_sse.not_a_stream()
        finish = self.builder.complete_finish(reader.conclude(cause))
        if finish.error:
            finish.error.host = finish.error.host or self.builder.host
            finish.error.request_id = finish.error.request_id or self.builder.request_id
        chunks, self.builder.chunks = self.builder.chunks, []
        return chunks, finish

    def _read(self, frames: list[Frame]) -> None:
        if self._on_event:
            for event, data, last_id, retry in frames:
                if event is not None:
                    self._on_event(ServerSentEvent(event, data, last_id, retry))
        reader, data, was_sound = self.reader, "", False
        try:
            for event, data, _, _ in frames:
                if reader.over:
                    return
                was_sound = reader.recognised
                if event is None:
                    self._read_non_sse(data)
                    continue
                try:
                    payload, end = _scan(data, 0)
                except (ValueError, StopIteration):
                    end = -1
                if end == len(data) and type(payload) is dict and was_sound and event != "error":
                    if end > _TOO_SHORT_TO_BE_DEEP:
                        check_depth(payload, data)
                    reader.read(event, payload)
                else:
                    payload = None  # it is parsed again, and two copies of a large event are costly
                    self._read_unusual(event, data)
        except StreamfoldError as error:
            self._abort(error, was_sound=was_sound)
        except Exception as cause:
            is_too_deep = isinstance(cause, TooDeepError | RecursionError)
            self._abort(self._unreadable(cause, data), was_sound=was_sound and not is_too_deep)

    def _unreadable(self, cause: Exception, data: str) -> ProtocolError:
        # Once the format is known the event may hold the answer's text, and a retry logs this message.
        quote = "" if self.reader.recognised else f": {data[:200]!r}"
        problem = f"an event does not fit the {self._adapter.format} format ({cause}){quote}"
        error = ProtocolError(problem, body=data[:65536])
        error.__cause__ = cause
        return error

    def _read_non_sse(self, line: str) -> None:
        name, _, value = line.lstrip().partition(":")
        if name in ("error", "data") and value.strip():  # older llama.cpp has the first
            self._read_unusual("error" if name == "error" else "message", value)
        elif document := self._non_sse.add(line):
            self._read_unusual("message", document)
        elif self._non_sse.page_is_full and not self.reader.recognised:
            self.reader.over = True

    def _read_unusual(self, event: str, data: str) -> None:
        reader, data = self.reader, data.strip()
        if event == "error" and not data.startswith(("{", "[")):
            reader.fail(data or "the host sent an error with no message")
        elif data == "[DONE]":
            reader.over = True
            if reader.done_is_terminal:
                reader.mark_terminal()
        elif event not in _KEEP_ALIVES and data.lower() not in _KEEP_ALIVES:
            for payload in self._documents(data):
                self._first_event = self._first_event or data[:200]
                if payload is None:
                    continue
                if not isinstance(payload, dict):
                    raise TypeError("it is not a JSON object")
                if event == "error":
                    reader.fail(payload)
                reader.read(event, payload)

    def _documents(self, data: str) -> Iterator[Any]:
        """The values in `data`: a host that forgets the blank line joins several events."""
        position = 0
        while position < len(data) and not self.reader.over:
            if data.startswith("[DONE]", position):
                self._read_unusual("message", "[DONE]")
                return
            try:
                start, (value, position) = position, _decode(data, position)
            except ValueError:
                if not self._ending:
                    raise
                self._half_event = True
                return
            check_depth(value, data[start:position])
            # Without `alt=sse`, Gemini sends its events as one list.
            yield from value if isinstance(value, list) and value else [value]
            while position < len(data) and data[position].isspace():
                position += 1

    def _wrong_format(self) -> ProtocolError | None:
        # Pings alone, and then a cut, are no sign of another format.
        if not self._first_event or any(f'"{word}"' in self._first_event for word in _KEEP_ALIVES):
            return None
        problem = (
            f"the events are not in the {self._adapter.format} format; the first is {self._first_event!r}"
        )
        return ProtocolError(problem, body=self._first_event)

    def _abort(self, error: StreamfoldError, *, was_sound: bool) -> None:
        if was_sound and type(error) is ProtocolError:  # a damaged event is a cut, and a limit is not
            error.transient = True
        if not self.reader.over:
            self.reader.over = True
            self.reader.error = self.reader.error or error


class StreamParser:
    """Like `parse_stream`, for code that is handed the bytes piece by piece.

    Args:
        format, limits: As in `parse_stream`.

    Attributes:
        finished: Whether the `Finish` has been returned. Later bytes are ignored.

    Raises:
        ConfigError: There is no such format or host.
    """

    def __init__(self, format: str | Host, *, limits: Limits = DEFAULT_LIMITS) -> None:
        host = format if isinstance(format, Host) else Host.named(format)
        # A format's name does not say which host issued the stream.
        builder = (
            ResponseBuilder(str(format))
            if format in FORMATS
            else make_builder(host, host.origin, host=host.name)
        )
        self._body = BodyParser(host, builder, limits)
        self.finished = False

    def feed(self, data: bytes, /) -> list[Chunk]:
        """Parse more of the body.

        Args:
            data: The next bytes, split anywhere.

        Returns:
            The chunks that these bytes complete. Bad bytes give a `Finish` with an error, and do not raise.
        """
        chunks: list[Chunk] = []
        for piece in split_piece(data):
            if self.finished:
                break
            chunks += self._body.feed(piece)
            if self._body.reader.over:
                chunks += self.close()
        return chunks

    def close(self, cause: OSError | None = None, /) -> list[Chunk]:
        """Say that the body has ended.

        Args:
            cause: The error that broke the connection, if one did.

        Returns:
            The remaining chunks, with the `Finish` last. There are none if it was returned before.
        """
        if self.finished:
            return []
        self.finished = True
        chunks, finish = self._body.end(cut_short(cause) if cause else None)
        return [*chunks, finish]


def parse_stream(
    format: str | Host, source: ByteSource, *, limits: Limits = DEFAULT_LIMITS
) -> Iterator[Chunk]:
    """Turn a provider's response body into chunks.

    Args:
        format: A wire format, such as `"anthropic"`. A `Host` or a host's name works too, and ties the replay
            state to that host.
        source: The body, as bytes, a binary file or an iterable of bytes that are split anywhere.
        limits: What an event and the body may not exceed.

    Returns:
        The chunks. The last is the only `Finish`. Bad bytes give it an error, and do not raise.

    Raises:
        ConfigError: There is no such format or host.
    """
    return pull(StreamParser(format, limits=limits), source)
