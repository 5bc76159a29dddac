"""The session that a client's requests share."""

from __future__ import annotations

import os
import weakref
from contextvars import ContextVar
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from .socket_handle import SocketHandle

#: The line of the request that this thread is sending.
CURRENT_SOCKET: ContextVar[SocketHandle] = ContextVar("streamfold_line")

# Enough to keep the connection of every stream of a busy async server.
_IDLE_CONNECTIONS = 512


@cache
def _with_handle(connection_class: Any) -> Any:
    class HandleConnection(connection_class):  # type: ignore[misc]
        """Hands its socket to the line before anything is sent."""

        def request(self, *args: Any, **options: Any) -> None:
            if self.sock is None:
                self.connect()
            line = CURRENT_SOCKET.get()
            line.attach(self.sock)
            if line.cause:
                raise ConnectionAbortedError("stopped while connecting")
            # The connect timeout would otherwise bound the upload too.
            self.timeout = None
            super().request(*args, **options)

    return connection_class if connection_class.__name__ == HandleConnection.__name__ else HandleConnection


class _HandleAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__(pool_maxsize=_IDLE_CONNECTIONS)
        self._pools: weakref.WeakSet[Any] = weakref.WeakSet()

    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = _with_handle(pool.ConnectionCls)
        self._pools.add(pool)
        return pool

    def close(self) -> None:
        super().close()
        for pool in list(self._pools):  # urllib3 would leave this to the garbage collector
            pool.close()


class SessionProvider:
    """Our own session, made on first use in each process, or else the caller's, which is never changed."""

    def __init__(self, session: requests.Session | None = None) -> None:
        self.borrowed = session
        # A parent's entry stays untouched after a fork: its locks may be held for good.
        self._by_process: dict[int, requests.Session] = {}

    @property
    def session(self) -> requests.Session:
        session = self.borrowed or self._by_process.get(os.getpid())
        if session is None:
            session, adapter = requests.Session(), _HandleAdapter()
            session.mount("https://", adapter)
            session.mount("http://", adapter)
            session = self._by_process.setdefault(os.getpid(), session)
        return session

    def close(self) -> None:
        if session := self._by_process.pop(os.getpid(), None):
            session.close()
