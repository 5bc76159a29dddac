"""Our own session and connections, which can be hung up before the headers and share a TLS context."""

from __future__ import annotations

import os
import queue
import ssl
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar
from urllib3 import PoolManager
from urllib3.exceptions import ClosedPoolError
from urllib3.util import ALPN_PROTOCOLS

from ..threads import ON_WINDOWS, PerProcess, monotonic, release_if_held
from .socket_handle import SocketHandle, keep_alive

#: The handle of the request that this thread is sending.
CURRENT_SOCKET: ContextVar[SocketHandle] = ContextVar("streamfold_socket")

# Enough to keep the connection of every stream of a busy async server.
_IDLE_CONNECTIONS = 512
# In place of the connect timeout. With none, OpenSSL goes on with a write that Ctrl-C cut short, and blocks.
_UPLOAD_TIMEOUT = None if ON_WINDOWS else 1e6
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_SETTING_VARIABLES = (
    *_PROXY_VARIABLES,
    *map(str.upper, _PROXY_VARIABLES),
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
_LOADING_LOCK = PerProcess(lambda: threading.RLock())  # looked up late, since gevent replaces it


def shared_context(ca_file: str | None, ca_directory: str | None) -> ssl.SSLContext:
    """One for each CA bundle, whose parsing takes tens of milliseconds. A changed file is read again."""
    status = os.stat(ca_file or ca_directory or "")
    lock = _LOADING_LOCK.get()
    try:
        with lock:  # else streams that start together would each parse it
            return _load(ca_file, ca_directory, (status.st_mtime_ns, status.st_size, ssl.SSLContext))
    except BaseException:
        release_if_held(lock)
        raise


@lru_cache(maxsize=8)
def _load(ca_file: str | None, ca_directory: str | None, version: object) -> ssl.SSLContext:
    """`version` is only a cache key. It includes the context's class, which gevent and truststore replace."""
    context = ssl.create_default_context(cafile=ca_file, capath=ca_directory)
    context.hostname_checks_common_name = False  # as in urllib3's own contexts
    context.set_alpn_protocols(ALPN_PROTOCOLS)
    # urllib3 sets them again for each connection, which frees memory that another thread may be reading.
    context.set_alpn_protocols = lambda alpn_protocols: None  # type: ignore[method-assign]

    class Socket(context.sslsocket_class):  # type: ignore[misc, name-defined]
        def do_handshake(self, *args: Any) -> None:
            CURRENT_SOCKET.get().attach(self)  # it has taken the descriptor from the connection's socket
            super().do_handshake(*args)

    context.sslsocket_class = Socket
    return context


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
            keep_alive(self)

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
            self.timeout = _UPLOAD_TIMEOUT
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


class _NoCookies(RequestsCookieJar):
    def extract_cookies(self, response: Any, request: Any) -> None:
        """Keep none, and so take no lock: Ctrl-C can leave a jar's lock held permanently."""


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.cookies = _NoCookies()
        self.mount("https://", adapter := PoolAdapter())
        self.mount("http://", adapter)
        self._last_settings: tuple[object, Any] = (None, None)

    def merge_environment_settings(self, url: Any, *given: Any, **options: Any) -> Any:
        """requests reads the whole environment twice, which is a third of a call's start.

        So the result is kept while its variables stay the same, and for a second, since a system's own
        proxy settings may change too.
        """
        key = urlsplit(url)[:2], int(monotonic()), *map(os.environ.get, _SETTING_VARIABLES)
        last_key, settings = self._last_settings
        if key != last_key:
            settings = super().merge_environment_settings(url, *given, **options)
            self._last_settings = key, settings
        return dict(settings)


class SessionProvider:
    """Our own session, made on first use in each process, or else the caller's, which is never changed."""

    def __init__(self, session: requests.Session | None = None) -> None:
        self.borrowed = session
        self._own = PerProcess(_Session)

    @property
    def session(self) -> requests.Session:
        return self.borrowed or self._own.get()

    def close(self) -> None:
        """Close the idle connections. Calls that are under way or starting go on."""
        self._own.get().close()
