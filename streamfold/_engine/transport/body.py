"""A response's body, read without blocking. http.client can only block, so its framing is undone here."""

from __future__ import annotations

import re
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from http.client import IncompleteRead
from typing import Any

from ..._pipeline.framer import PIECE_BYTES
from ..threads import WAIT_SLICE
from .socket_handle import SocketHandle

# The chunks of a larger read are enough to set the garbage collector off each time.
_READ_BYTES = 32768
_SHORTEST_BURST = 1024
_SIZE_LINE = re.compile(rb"\r\n([1-9a-fA-F][0-9a-fA-F]*)\r\n")
_NOTHING_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class WaitForSocket:
    """Produced in place of a blocking read. From here to the next `MayBlock`, the source does not block.

    Whoever drives the source goes on once the socket is readable or hung up, or else calls `decline`.
    """

    def __init__(self, transport: Any, handle: SocketHandle) -> None:
        self.socket, self.handle = transport, handle
        self.is_declined = False

    def decline(self) -> None:
        """The driver has a thread to spare, so from now on the body waits by itself, which is cheaper."""
        self.is_declined = True


class MayBlock:
    """Produced ahead of work that may block or take long, and so must not hold up a shared thread."""


Piece = bytes | WaitForSocket | MayBlock


def receive(read_buffered: Callable[[], bytes], wait: WaitForSocket) -> Iterator[Piece]:
    """All that has arrived at a time, to the connection's end. `read_buffered` has the first bytes."""
    transport = wait.socket
    transport.settimeout(0)
    # One read empties a plain socket. TLS gives a record at a time, and may keep the next to itself.
    is_plain = isinstance(transport, socket.socket) and not hasattr(transport, "pending")
    with suppress(*_NOTHING_YET, TimeoutError):
        yield read_buffered()
    while not wait.is_declined:
        received, room, is_open, failure = [], _READ_BYTES, True, None
        try:
            while room > 0 and (is_open := bool(data := transport.recv(room))):
                received.append(data)
                room = 0 if is_plain else room - len(data)
        except OSError as error:
            failure = None if _is_empty(error) else error
        yield b"".join(received)
        if failure:
            raise failure
        if not is_open:
            return
        yield wait if is_plain or room > 0 else MayBlock()
    transport.settimeout(WAIT_SLICE)
    while True:
        try:
            while data := transport.recv(_READ_BYTES):
                yield data
            return
        except OSError as error:
            if not _is_empty(error):
                raise
        yield b""  # so that a hang-up is noticed


def _is_empty(error: OSError) -> bool:
    """A socket's own timeout has no errno, unlike that of a dead peer."""
    return isinstance(error, _NOTHING_YET) or (isinstance(error, TimeoutError) and not error.errno)


def take(pieces: Iterator[Piece], length: int) -> Iterator[Piece]:
    """A body with a `content-length`."""
    while length > 0:
        if (piece := next(pieces, None)) is None:
            raise IncompleteRead(b"")
        if isinstance(piece, bytes):
            piece = piece[:length]
            length -= len(piece)
        yield piece


def join_chunks(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """A chunked body. All the chunks of one read are joined, so that they are parsed in one pass."""
    # `rest` is an unfinished size line, with the line break ahead of it. `owed` is what a chunk still lacks.
    rest, owed, size = b"\r\n", 0, 1
    for piece in pieces:
        if not isinstance(piece, bytes):
            yield piece
            continue
        data = rest + piece
        payloads, at = [data[:owed]], owed
        if size > 0 and len(data) > _SHORTEST_BURST:
            at += _take_whole_chunks(data[at:], payloads)
        while size > 0 and (start := data.find(b"\n", at + 2) + 1):
            size = _chunk_size(data[at + 2 : start])
            at = start + size if size > 0 else start
            payloads.append(data[start:at])
        yield b"".join(payloads)
        rest, owed = data[at:], max(0, at - len(data))
        if size < 0 or len(rest) > PIECE_BYTES:
            break
        if size == 0 and b"\n\n" in b"\n" + rest.replace(b"\r", b""):  # the trailers have ended
            return
    if size != 0 or len(rest) > PIECE_BYTES:
        raise IncompleteRead(b"")


def _take_whole_chunks(data: bytes, payloads: list[bytes]) -> int:
    """Split at all that looks like a size line, which holds if each size is right. Returns what it took."""
    ahead, *parts = _SIZE_LINE.split(data)
    lines, found = parts[:-2:2], parts[1:-2:2]
    if ahead or not found or list(map(_chunk_size, lines)) != list(map(len, found)):
        return 0
    payloads += found
    return len(data) - len(parts[-2]) - len(parts[-1]) - len(b"\r\n\r\n")


@lru_cache(maxsize=256)  # most lines recur, and looking one up is quicker than reading it
def _chunk_size(line: bytes) -> int:
    try:
        return int(line.partition(b";")[0], 16)
    except ValueError:
        return -1


def decompress(pieces: Iterator[Piece], decode: Callable[[bytes], bytes]) -> Iterator[Piece]:
    """`decode` returns at most `PIECE_BYTES`, and keeps the rest for its next call."""
    for piece in pieces:
        if not (piece and isinstance(piece, bytes)):  # an empty piece lets a hang-up be noticed
            yield piece
        else:
            yield decode(piece)
            while more := decode(b""):
                yield MayBlock()
                yield more
