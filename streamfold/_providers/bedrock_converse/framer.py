"""Amazon's binary event stream, from bytes split anywhere.

A frame is a prelude (its length, its headers' length, and their CRC), headers, a payload and a CRC of it all.
"""

from __future__ import annotations

import math
import struct
from zlib import crc32

from ..._pipeline.framer import Frame, Framer, too_large
from ..._vocabulary.errors import ProtocolError
from ..._vocabulary.jsontext import compact_json
from ..._vocabulary.settings import Limits

#: An exception's event is this, followed by its name.
EXCEPTION = "exception:"

_PRELUDE = struct.Struct(">III")
_SMALLEST_FRAME = _PRELUDE.size + 4
_LONGEST_HEADERS = 128 * 1024
_STRING, _BYTES = 7, 6
#: The sizes of the other types of header value.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class EventStreamFramer:
    """Takes bytes and returns frames. At damage or past a limit it sets `error` and takes no more."""

    def __init__(self, limits: Limits) -> None:
        self.error: ProtocolError | None = None
        self.untouched = True
        self._limits = limits
        self._event_limit = limits.event_bytes or math.inf
        self._response_limit = limits.response_bytes or math.inf
        #: The length of the frames that have been returned.
        self._consumed = 0
        self._unfinished = bytearray()
        #: The length at which `_unfinished` is parsed again.
        self._needed = 0
        #: Deltas all have the same headers, so the last ones are kept parsed.
        self._raw_headers = b""
        self._event, self._fixed_data = "message", ""
        self._text_framer: Framer | None = None

    def feed(self, piece: bytes) -> list[Frame]:
        if self._text_framer:
            return self._feed_text(self._text_framer, piece)
        if self.error or not piece:
            return []
        self.untouched = False
        if self._unfinished:
            self._unfinished += piece
            if len(self._unfinished) < self._needed:
                return []
            piece, self._unfinished = bytes(self._unfinished), bytearray()
        frames: list[Frame] = []
        try:
            self._read_frames(piece, frames)
        except ProtocolError as error:
            if not self._consumed and _is_text(piece[: _PRELUDE.size]):
                # A proxy's page or a JSON document, which the parser can read or describe.
                self._text_framer = Framer(self._limits)
                return self._feed_text(self._text_framer, piece)
            self.error = error
        return frames

    def close(self) -> list[Frame]:
        """Half a frame has no checksum, so it is never delivered."""
        return self._text_framer.close() if self._text_framer else []

    def _feed_text(self, framer: Framer, piece: bytes) -> list[Frame]:
        frames = framer.feed(piece)
        self.error = framer.error
        return frames

    def _read_frames(self, data: bytes, frames: list[Frame]) -> None:
        view, start, length = memoryview(data), 0, _PRELUDE.size
        while len(data) - start >= _PRELUDE.size:
            length, headers_length, prelude_crc = _PRELUDE.unpack_from(data, start)
            if crc32(view[start : start + 8]) != prelude_crc:
                raise self._damaged("its lengths fail their checksum")
            if length > self._event_limit:
                raise too_large("one event", "event_bytes", self._limits)
            if self._consumed + length > self._response_limit:
                raise too_large("the response", "response_bytes", self._limits)
            if headers_length > _LONGEST_HEADERS or headers_length + _SMALLEST_FRAME > length:
                raise self._damaged("its lengths are impossible")
            end = start + length
            if end > len(data):
                break
            if crc32(view[start : end - 4]) != int.from_bytes(data[end - 4 : end], "big"):
                raise self._damaged("it fails its checksum")
            payload_start = start + _PRELUDE.size + headers_length
            if (raw_headers := data[start + _PRELUDE.size : payload_start]) != self._raw_headers:
                self._take_headers(raw_headers)
            payload = self._fixed_data or str(view[payload_start : end - 4], "utf-8", "replace")
            frames.append((self._event, payload or "{}", None, None))
            self._consumed += length
            start, length = end, _PRELUDE.size
        if start < len(data):
            self._unfinished, self._needed = bytearray(view[start:]), length

    def _take_headers(self, raw: bytes) -> None:
        try:
            headers = _string_headers(raw)
        except (LookupError, ValueError):
            raise self._damaged("its headers are unreadable") from None
        self._raw_headers, self._fixed_data = raw, ""
        kind = headers.get(":message-type")
        if kind == "exception":
            self._event = EXCEPTION + headers.get(":exception-type", "")
        elif kind == "error":
            self._event = EXCEPTION + headers.get(":error-code", "")
            self._fixed_data = compact_json({"message": headers.get(":error-message")})
        else:
            self._event = headers.get(":event-type", "message")

    def _damaged(self, why: str) -> ProtocolError:
        return ProtocolError(f"the event stream's frame at byte {self._consumed} is damaged: {why}")


def _string_headers(raw: bytes) -> dict[str, str]:
    headers, position = {}, 0
    while position < len(raw):
        name_end = position + 1 + raw[position]
        name, kind, start = raw[position + 1 : name_end], raw[name_end], name_end + 1
        if kind in (_STRING, _BYTES):
            size, start = int.from_bytes(raw[start : start + 2], "big"), start + 2
        else:
            size = _VALUE_SIZES[kind]
        position = start + size
        if position > len(raw):
            raise ValueError("a value runs past the headers")
        if kind == _STRING:
            headers[name.decode()] = raw[start:position].decode("utf-8", "replace")
    return headers


def _is_text(prelude: bytes) -> bool:
    """A real prelude has a zero byte: headers are never 16 MiB long."""
    return b"\0" not in prelude
