"""Every private attribute of requests, urllib3 and http.client that we use.

Each is probed for, so that a release which renames one costs only speed, precision or a blocked thread.
"""

from __future__ import annotations

import http.client
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import requests
import urllib3

from ..._pipeline.framer import PIECE_BYTES
from . import body
from .socket_handle import SocketHandle


def drop_cookies(raw: object) -> None:
    """Keep a response's cookies out of the session's jar. requests looks for them in this same place."""
    with suppress(AttributeError, KeyError, TypeError):  # a mock's headers may be a plain dict, or None
        del raw._original_response.msg["set-cookie"]  # type: ignore[attr-defined]


def socket_of(raw: urllib3.HTTPResponse) -> Any:
    """The socket of a response that still holds its connection, or else the response, to close that."""
    if raw.connection is None:  # a mock, or a body that was read to its end: the socket has a new user
        return None
    # A connection forgets its socket as soon as the headers say that it will not be reused.
    remembered = getattr(getattr(raw, "_sock_shutdown", None), "__self__", None)
    return raw.connection.sock or remembered or raw


def defer_release(raw: urllib3.HTTPResponse) -> Callable[[], None]:
    """Stop urllib3 from pooling the connection at the last byte, and return the function that pools it."""
    release = raw.release_conn
    with suppress(AttributeError):
        raw.release_conn = lambda: None  # type: ignore[method-assign]
    return release


def content_is_loaded(response: requests.Response) -> bool:
    """Whether a hook or an adapter has already put the body in `response.content`."""
    loaded = getattr(response, "_content", None)
    return response.raw.isclosed() if loaded is None else loaded is not False


def live_body(raw: urllib3.HTTPResponse, handle: SocketHandle) -> Iterator[body.Piece] | None:
    """The body, if it can be read from its socket without blocking."""
    message = getattr(raw, "_fp", None)
    file: Any = getattr(message, "fp", None)
    transport = getattr(getattr(file, "raw", None), "_sock", None)
    if not (isinstance(message, http.client.HTTPResponse) and hasattr(transport, "settimeout")) or raw.tell():
        return None
    is_compressed = raw.headers.get("content-encoding", "identity") != "identity"
    if is_compressed and not (hasattr(raw, "_init_decoder") and hasattr(raw, "_decode")):
        return None
    handle.blocks = False
    pieces = body.receive(file.read1, body.WaitForSocket(transport, handle))
    if message.chunked:
        pieces = body.join_chunks(pieces)
    elif message.length is not None:
        pieces = body.take(pieces, message.length)
    if not is_compressed:
        return pieces
    raw._init_decoder()
    return body.decompress(pieces, lambda data: raw._decode(data, True, False, PIECE_BYTES))


def mark_as_read(raw: urllib3.HTTPResponse) -> None:
    """http.client takes no other request until it knows that the body has ended."""
    if isinstance(message := getattr(raw, "_fp", None), http.client.HTTPResponse):
        message.close()
