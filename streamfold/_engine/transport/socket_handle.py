"""A socket that any thread may hang up."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from typing import Any

import urllib3

from ..._vocabulary.errors import StreamfoldError


class SocketHandle:
    """Holds a socket only while one attempt owns it, so a late hang-up cannot harm its next user."""

    def __init__(self) -> None:
        #: Why the socket was hung up.
        self.cause: StreamfoldError | None = None
        self._transport: Any = None
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def attach(self, transport: Any) -> None:
        """`transport` is a socket, a connection that will have one, or a response."""
        with self._lock:
            self._transport = transport
            if self.cause:
                self._shut_down()

    def detach(self, *, keep_open: bool) -> bool:
        """Give the socket up, and say whether it is still open."""
        with self._lock:
            if not keep_open and self._pid == os.getpid():
                self._shut_down()
            self._transport = None
            return keep_open and self.cause is None

    def hang_up(self, cause: StreamfoldError) -> None:
        if self._pid != os.getpid():  # a forked child shares the parent's connection
            self.cause = cause
            return
        with self._lock:
            self.cause = self.cause or cause
            self._shut_down()

    def _shut_down(self) -> None:
        transport = getattr(self._transport, "sock", self._transport)
        # TLS inside a TLS proxy, and pyOpenSSL, wrap the socket.
        transport = getattr(transport, "socket", transport)
        with suppress(OSError, ValueError, RuntimeError):  # it is already closed
            # Unlike close(), this wakes a blocked read. It goes beneath TLS, whose state the reader is using.
            if isinstance(transport, socket.socket):
                socket.socket.shutdown(transport, socket.SHUT_RDWR)
            elif isinstance(transport, urllib3.HTTPResponse):
                transport.shutdown()
