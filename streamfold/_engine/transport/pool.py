"""Our own connections: they can be hung up before the headers, and they share a TLS context."""

from __future__ import annotations

import queue
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import PoolManager
from urllib3.exceptions import ClosedPoolError

from ..threads import release_if_held
from .socket_handle import SocketHandle
from .tls import shared_context

#: The handle of the request that this thread is sending.
CURRENT_SOCKET: ContextVar[SocketHandle] = ContextVar("streamfold_socket")

# Enough to keep the connection of every stream of a busy async server.
_IDLE_CONNECTIONS = 512


class _IdleConnections:
    """A pool's stack, with no lock. Ctrl-C can leave the lock of a `queue.LifoQueue` held permanently."""

    def __init__(self, maxsize: int) -> None:
        self._maxsize = maxsize
        self._connections: list[Any] = []

    def put(self, connection: Any, block: bool = False) -> None:
        if connection is None:  # a free slot, which only a blocking pool counts
            return
        if self.qsize() >= self._maxsize:
            raise queue.Full
        self._connections.append(connection)

    def get(self, block: bool = False, timeout: float | None = None) -> Any:
        try:
            return self._connections.pop()
        except IndexError:
            raise queue.Empty from None

    get_nowait = get

    def qsize(self) -> int:
        return len(self._connections)

    def empty(self) -> bool:
        return not self._connections


@lru_cache(maxsize=16)
def _connection_class(base: Any) -> Any:
    class Connection(base):  # type: ignore[misc]
        ssl_context: Any
        proxy_config: Any

        def connect(self) -> None:
            CURRENT_SOCKET.get().attach(self)  # so that a cancel also ends the wait for a proxy's tunnel
            self._share_tls_context()
            super().connect()

        def _share_tls_context(self) -> None:
            bundle = getattr(self, "ca_certs", None), getattr(self, "ca_cert_dir", None)
            if any(bundle) and not (self.ssl_context or self.cert_file):
                self.ssl_context = shared_context(*bundle)
                self.ca_certs = self.ca_cert_dir = None
                if self.proxy_config:  # a proxy that speaks TLS is checked against the same bundle
                    self.proxy_config = self.proxy_config._replace(ssl_context=self.ssl_context)

        def request(self, *args: Any, **options: Any) -> None:
            if self.sock is None:
                self.connect()
            handle = CURRENT_SOCKET.get()
            handle.attach(self.sock or self)  # vcrpy connects later, if at all
            if handle.cause:
                raise ConnectionAbortedError("stopped while connecting")
            # The connect timeout would otherwise bound the upload too.
            self.timeout = None
            super().request(*args, **options)

    return Connection


@cache
def _pool_class(base: Any) -> Any:
    class Pool(base):  # type: ignore[misc]
        QueueCls = _IdleConnections

        @property
        def ConnectionCls(self) -> Any:
            # Looked up each time, because vcrpy replaces it for the length of a cassette.
            return _connection_class(base.ConnectionCls)

    Pool.__name__ = base.__name__  # it appears in urllib3's messages
    return Pool


class PoolAdapter(HTTPAdapter):
    def __init__(self) -> None:
        super().__init__(pool_maxsize=_IDLE_CONNECTIONS)
        _use_our_pools(self.poolmanager)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return _use_our_pools(super().proxy_manager_for(proxy, **options))

    def send(self, *args: Any, **options: Any) -> requests.Response:
        while True:
            try:
                return super().send(*args, **options)
            except requests.ConnectionError as error:
                # Another thread's close() took the pool before anything was sent. There is a new one now.
                if not any(isinstance(reason, ClosedPoolError) for reason in error.args):
                    raise
            except BaseException:
                for manager in self._managers():
                    release_if_held(manager.pools.lock)
                raise

    def _managers(self) -> list[PoolManager]:
        return [self.poolmanager, *self.proxy_manager.copy().values()]

    def close(self) -> None:
        """Close the idle connections now, which urllib3 would leave to the garbage collector."""
        for manager in self._managers():
            for key in manager.pools.keys():  # noqa: SIM118 (only keys() is safe among threads)
                with suppress(KeyError):
                    manager.pools.pop(key).close()


def _use_our_pools(manager: PoolManager) -> PoolManager:
    manager.pool_classes_by_scheme = {
        scheme: pool if pool.QueueCls is _IdleConnections else _pool_class(pool)  # type: ignore[attr-defined]
        for scheme, pool in manager.pool_classes_by_scheme.items()
    }
    return manager
