"""A socket that any thread may hang up."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress
from typing import Any

from ..._vocabulary.errors import StreamfoldError


class SocketHandle:
    """Holds a socket only while one attempt owns it, so a late hang-up cannot harm its next user."""

    def __init__(self) -> None:
        #: Why the line was hung up.
        self.cause: StreamfoldError | None = None
        self._socket: socket.socket | None = None
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def attach(self, transport: Any) -> None:
        with self._lock:
            # TLS inside a TLS proxy, and pyOpenSSL, wrap the socket.
            self._socket = getattr(transport, "socket", transport)
            if self.cause:
                self._shut_down()

    def detach(self) -> bool:
        """Give the socket up, and say whether it is intact."""
        with self._lock:
            self._socket = None
            return self.cause is None

    def hang_up(self, cause: StreamfoldError) -> None:
        if self._pid != os.getpid():  # a forked child shares the parent's connection
            self.cause = cause
            return
        with self._lock:
            self.cause = self.cause or cause
            self._shut_down()

    def _shut_down(self) -> None:
        # Unlike close(), this wakes a blocked read. It goes beneath TLS, whose state the reader is using.
        if isinstance(self._socket, socket.socket):
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
