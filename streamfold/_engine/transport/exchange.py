"""One HTTP request and its response."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import requests
import urllib3

from ..._pipeline.framer import PIECE_BYTES, split_piece
from ..._providers.adapter import HttpRequest
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.settings import Timeouts
from ..._vocabulary.version import VERSION
from ..threads import ON_WINDOWS, call_on_thread, monotonic
from . import internals
from .body import Piece
from .faults import translate
from .pool import CURRENT_SOCKET, SessionProvider
from .socket_handle import SocketHandle, keep_alive

_HEADERS = {
    "accept": "text/event-stream",
    # Compression costs CPU on every token, and tempts proxies to buffer.
    "accept-encoding": "identity",
    "user-agent": f"streamfold/{VERSION}",
}
_LONGEST_SOCKET_TIMEOUT = 1e6
# On Windows it is 16 ms, by which a socket's timeout can seem to have come early.
_CLOCK_TICK = time.get_clock_info("monotonic").resolution


def _no_auth(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _soonest(*limits: float | None) -> float:
    return max(0.001, min([_LONGEST_SOCKET_TIMEOUT, *(limit for limit in limits if limit is not None)]))


class HttpExchange:
    """A fault never raises here: it ends the body, and `fault` says what it was."""

    def __init__(self, sessions: SessionProvider, request: HttpRequest, timeouts: Timeouts) -> None:
        self.socket = SocketHandle()
        self.status_code = 0
        self.headers: Mapping[str, str] = {}
        self._sessions = sessions
        #: It may be replaced until `send`.
        self.request = request
        #: The request as it went out, once there is a response.
        self.sent: requests.PreparedRequest | None = None
        self._timeouts = timeouts
        self._fault: StreamfoldError | None = None
        self._at_end = False
        self._body: Iterator[Piece] = iter(())
        #: Each response, with the function that pools its connection. Popping is safe from any thread.
        self._open: list[tuple[requests.Response, Callable[[], None]]] = []

    @property
    def fault(self) -> StreamfoldError | None:
        # After a hang-up, a read may fail in any way, or even return well-formed headers.
        return self.socket.cause or self._fault

    def headers_to_send(self) -> dict[str, str]:
        """By lower-case name, without those that requests adds by itself."""
        session = self._sessions.borrowed
        layers: list[Mapping[str, Any]] = [session.headers if session else {}, _HEADERS, self.request.headers]
        pairs = (pair for layer in layers for pair in layer.items())
        return {name.lower(): value for name, value in pairs if isinstance(value, str)}

    def send(self, time_left: float) -> None:
        """Return once the headers are in."""
        if not ON_WINDOWS:
            self._send(time_left)
            return
        # There a blocked call is not ended by Ctrl-C, nor by a hang-up that came just as it began.
        call_on_thread("streamfold-send", partial(self._send, time_left), until=lambda: self.socket.cause)
        if cause := self.socket.cause:
            self.socket.hang_up(cause)  # again, to free that thread

    def _send(self, time_left: float) -> None:
        began, ambient, responses = monotonic(), sys.exc_info()[1], list[requests.Response]()
        current = CURRENT_SOCKET.set(self.socket)
        try:
            self._body = self._open_body(self._request_response(time_left, responses))
        except Exception as error:
            waited = monotonic() - began + _CLOCK_TICK
            limits = {"total": time_left, "first_byte": self._timeouts.first_byte or math.inf}
            # urllib3 calls a silent proxy and a slow handshake read timeouts, so only the time can tell.
            clock = next((name for name, limit in limits.items() if waited >= limit), "connect")
            stage = "hook" if responses else clock
            self._fault = translate(error, ambient, self.request.url, self._timeouts, stage)
        finally:
            CURRENT_SOCKET.reset(current)
            if self.socket.cause:  # the caller may have stopped waiting for this
                self.close()

    def _request_response(self, time_left: float, responses: list[requests.Response]) -> requests.Response:
        """`responses` collects those that arrive: the caller's own hooks may send again, or swap one."""

        def take_over(response: requests.Response, **_: Any) -> None:
            if response not in responses:
                responses.append(response)
                self._take_over(response)

        session, request = self._sessions.session, self.request
        # Only our own connections can be hung up before the headers.
        header_timeout = _soonest(self._timeouts.first_byte, time_left) if self._sessions.borrowed else None
        credentials = requests.utils.get_auth_from_url(request.url)
        hooks: Any = session.hooks.get("response") or []
        try:
            response = session.request(
                request.method,
                request.url,
                data=request.body,
                headers={**_HEADERS, **request.headers},
                # With no `auth`, requests lets .netrc overwrite the key's header.
                auth=session.auth or (credentials if any(credentials) else _no_auth),
                timeout=(_soonest(self._timeouts.connect, time_left), header_timeout),
                hooks={"response": [take_over, *([hooks] if callable(hooks) else hooks)]},
                allow_redirects=False,
                stream=True,
            )
        except Exception as error:
            # A hook such as raise_for_status rejected an error status, which the engine handles itself.
            if not responses or responses[-1].ok or isinstance(error, requests.ConnectionError):
                raise
            response = responses[-1]
        take_over(response)
        self.status_code = response.status_code
        return response

    def _take_over(self, response: requests.Response) -> None:
        """Runs before requests looks at the response."""
        self.status_code, self.headers = response.status_code, response.headers.copy()
        self.sent = response.request
        # Even with redirects off, requests would read a redirect's body to its end.
        response.headers.pop("location", None)
        raw = response.raw
        internals.drop_cookies(raw)
        if not isinstance(raw, urllib3.HTTPResponse):  # a mock
            return
        # Once the connection is in the pool, a hang-up would cut its next user.
        self._open.append((response, internals.defer_release(raw)))
        if self._sessions.borrowed and (transport := internals.socket_of(raw)) is not None:
            self.socket.attach(transport)
            keep_alive(transport)
            if hasattr(transport, "settimeout"):
                transport.settimeout(None)

    def _open_body(self, response: requests.Response) -> Iterator[Piece]:
        raw = response.raw
        if not isinstance(raw, urllib3.HTTPResponse) or internals.content_is_loaded(response):
            return split_piece(response.content or b"")
        # A mock, or a transport that we cannot see into, is read with calls that block.
        read = partial(raw.read1, PIECE_BYTES, decode_content=True)
        return internals.live_body(raw, self.socket) or iter(lambda: read() or None, None)

    def read(self) -> Iterator[Piece]:
        """The body's bytes as soon as there are any, and between them what its driver must know."""
        try:
            while not self.socket.cause:
                if (piece := next(self._body, None)) is None:
                    self._at_end = True
                    return
                if piece:
                    yield piece
        except Exception as error:
            self._fault = translate(error, None, self.request.url, self._timeouts, "body")

    def close(self) -> None:
        """Return the connection to the pool if the body was read to its end, and else hang up."""
        reusable = self.socket.detach(keep_open=self._at_end)
        while True:
            try:
                response, release = self._open.pop()
            except IndexError:
                return
            if reusable:
                internals.mark_as_read(response.raw)
            else:
                response.raw.close()
            release()
