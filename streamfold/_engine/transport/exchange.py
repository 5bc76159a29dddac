"""One HTTP request and its response."""

from __future__ import annotations

import http.client
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import requests
import urllib3

from ..._pipeline.framer import PIECE_BYTES, split_piece
from ..._providers.adapter import HttpRequest
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.settings import Timeouts
from ..._vocabulary.version import VERSION
from .faults import translate
from .session import CURRENT_SOCKET, SessionProvider
from .socket_handle import SocketHandle

_HEADERS = {
    "accept": "text/event-stream",
    # Compression costs CPU on every token, and tempts proxies to buffer.
    "accept-encoding": "identity",
    "user-agent": f"streamfold/{VERSION}",
}
_LONGEST_SOCKET_TIMEOUT = 1e6


def _as_it_is(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _soonest(*limits: float | None) -> float:
    return max(0.001, min([_LONGEST_SOCKET_TIMEOUT, *(limit for limit in limits if limit is not None)]))


class HttpExchange:
    """A fault never raises here: it ends the body, and `fault` says what it was."""

    def __init__(self, pool: SessionProvider, request: HttpRequest, timeouts: Timeouts) -> None:
        self.line = SocketHandle()
        self.status_code = 0
        self.headers: Mapping[str, str] = {}
        self._pool = pool
        self._request = request
        self._timeouts = timeouts
        self._fault: StreamfoldError | None = None
        self._at_end = False
        self._read: Callable[[], bytes] = bytes
        #: The response and its way back to the pool. A list, because popping is safe from any thread.
        self._open: list[tuple[requests.Response, Callable[[], None]]] = []

    @property
    def fault(self) -> StreamfoldError | None:
        # A hang-up shows as all sorts of faults, and even as well-formed headers.
        return self.line.cause or self._fault

    def send(self, time_left: float) -> None:
        """Return once the headers are in."""
        session, url = self._pool.session, self._request.url
        # Only our own connections can be hung up before the headers.
        header_timeout = _soonest(self._timeouts.first_byte, time_left) if self._pool.borrowed else None
        credentials = requests.utils.get_auth_from_url(url)
        hooks: Any = session.hooks.get("response") or []
        ambient, dialing = sys.exc_info()[1], CURRENT_SOCKET.set(self.line)
        try:
            response = session.post(
                url,
                data=self._request.body,
                headers={**_HEADERS, **self._request.headers},
                # With no `auth`, requests lets .netrc overwrite the key's header.
                auth=session.auth or (credentials if any(credentials) else _as_it_is),
                timeout=(_soonest(self._timeouts.connect, time_left), header_timeout),
                hooks={"response": [self._take_over, *([hooks] if callable(hooks) else hooks)]},
                allow_redirects=False,
                stream=True,
            )
            self._read = self._body_reader(response)
        except Exception as error:
            self._fault = translate(error, ambient, url, self._timeouts, in_body=False)
        finally:
            CURRENT_SOCKET.reset(dialing)

    def _take_over(self, response: requests.Response, **_: Any) -> None:
        """Runs before requests looks at the response."""
        self.status_code, self.headers = response.status_code, response.headers.copy()
        # Even with redirects off, requests would read a redirect's body to its end.
        response.headers.pop("location", None)
        raw = response.raw
        if not isinstance(raw, urllib3.HTTPResponse):  # a mock
            return
        if raw._original_response:
            del raw._original_response.msg["set-cookie"]  # else it lands in the session's jar
        transport = getattr(raw._sock_shutdown, "__self__", None)
        if self._pool.borrowed and transport:
            transport.settimeout(None)
            self.line.attach(transport)
        # urllib3 frees the connection at the last byte, when the line might still hang it up.
        self._open.append((response, raw.release_conn))
        raw.release_conn = lambda: None  # type: ignore[method-assign]

    def _body_reader(self, response: requests.Response) -> Callable[[], bytes]:
        # The caller's own auth or hooks may have sent again, or swapped the response.
        if self.status_code != response.status_code:
            self.status_code, self.headers = response.status_code, response.headers
        raw = response.raw
        if not isinstance(raw, urllib3.HTTPResponse) or response._content is not False:  # type: ignore[comparison-overlap]
            return partial(next, split_piece(response.content or b""), b"")
        body = raw._fp
        if (
            isinstance(body, http.client.HTTPResponse)
            and body.chunked
            and not raw.headers.get("content-encoding")
        ):
            # With nothing to decode and no length to check, urllib3's layer only costs a quarter of our CPU.
            return partial(body.read1, PIECE_BYTES)
        # Unlike iter_content, read1 is live on a body that is not chunked.
        return partial(raw.read1, PIECE_BYTES, decode_content=True)

    def read(self) -> bytes:
        """The next bytes as soon as there are any, or none at the end."""
        if self.line.cause:
            return b""
        try:
            if piece := self._read():
                return piece
            self._at_end = True
        except Exception as error:
            self._fault = translate(error, None, self._request.url, self._timeouts, in_body=True)
        return b""

    def close(self) -> None:
        """Return the connection to the pool if the body was read to its end, and else hang up."""
        reusable = self.line.detach() and self._at_end
        self._read = bytes
        while True:
            try:
                response, release = self._open.pop()
            except IndexError:
                return
            if not reusable:
                response.raw.close()
            release()
