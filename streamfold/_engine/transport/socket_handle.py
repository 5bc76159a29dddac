"""A socket that any thread may hang up."""

from __future__ import annotations

import socket
import sys
import threading
from contextlib import suppress
from typing import Any

import urllib3

from ..._vocabulary.errors import StreamfoldError
from ..threads import PerProcess

#: Seconds of silence before the first probe and between probes, and the probes that may go unanswered.
#: Load balancers and NAT drop a silent flow, at AWS after 350 s. macOS has its own name for the first.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 6}


def _beneath(transport: Any) -> Any:
    """A connection holds its socket. TLS inside a TLS proxy, and pyOpenSSL, wrap it."""
    transport = getattr(transport, "sock", transport)
    return getattr(transport, "socket", transport)


def keep_alive(transport: Any) -> None:
    """Turn TCP keepalive on, unless the socket's owner has."""
    transport = _beneath(transport)
    with suppress(AttributeError, OSError):  # a mock, or not TCP
        if not transport.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE):
            transport.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                if hasattr(socket, name):
                    transport.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _end_blocked_calls(transport: socket.socket) -> None:
    """On Windows a shutdown fails only later calls.

    Closing would end this one too, but OpenSSL keeps the handle's number, which the next socket may be given.
    """
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(transport.fileno()), None)


class SocketHandle:
    """Holds a socket only while one attempt owns it, so a late hang-up cannot harm its next user."""

    def __init__(self) -> None:
        #: Why the socket was hung up.
        self.cause: StreamfoldError | None = None
        #: A thread may be blocked in the socket, as it is until the headers have come.
        self.blocks = True
        # A forked child shares the parent's connection, and must leave it alone.
        self._held = PerProcess(lambda: (threading.RLock(), [None]))

    def attach(self, transport: Any) -> None:
        """`transport` is a socket, a connection that will have one, or a response."""
        lock, held = self._held.get()
        with lock:
            held[0] = transport
            if self.cause:
                self._shut_down(transport)

    def detach(self, *, keep_open: bool) -> bool:
        """Give the socket up, and say whether it is still open."""
        lock, held = self._held.get()
        with lock:
            if not keep_open:
                self._shut_down(held[0])
            held[0] = None
            return keep_open and self.cause is None

    def hang_up(self, cause: StreamfoldError) -> None:
        lock, held = self._held.get()
        with lock:
            self.cause = self.cause or cause
            self._shut_down(held[0])

    def _shut_down(self, transport: Any) -> None:
        transport = _beneath(transport)
        with suppress(OSError, ValueError, RuntimeError):  # it is already closed
            # Unlike close(), this ends a wait. It goes beneath TLS, whose state the reader is using.
            if isinstance(transport, socket.socket):
                socket.socket.shutdown(transport, socket.SHUT_RDWR)
                if self.blocks:
                    _end_blocked_calls(transport)
            elif isinstance(transport, urllib3.HTTPResponse):
                transport.shutdown()
