"""Every private attribute of requests, urllib3 and http.client that we use.

Each is probed for, so that a release which renames one costs only speed or precision.
"""

from __future__ import annotations

import http.client
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import requests
import urllib3

from ..._pipeline.framer import PIECE_BYTES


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


def socket_file(raw: urllib3.HTTPResponse) -> socket.SocketIO | None:
    """The unbuffered file beneath the body. It is read only when the buffers above it are empty."""
    buffered = getattr(getattr(raw, "_fp", None), "fp", None)
    file = getattr(buffered, "raw", None)
    return file if isinstance(file, socket.SocketIO) else None


def live_reader(raw: urllib3.HTTPResponse) -> Callable[[], bytes]:
    """A function that returns the body's next bytes as soon as there are any."""
    body = getattr(raw, "_fp", None)
    if (
        isinstance(body, http.client.HTTPResponse)
        and getattr(body, "chunked", False)
        and not raw.headers.get("content-encoding")
    ):
        # With nothing to decode and no length to check, urllib3's layer only costs a quarter of our CPU.
        return partial(body.read1, PIECE_BYTES)
    # Unlike iter_content, read1 is live on a body that is not chunked.
    return partial(raw.read1, PIECE_BYTES, decode_content=True)
