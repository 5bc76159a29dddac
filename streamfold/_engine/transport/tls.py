"""One TLS context for each CA bundle. Parsing a bundle takes tens of milliseconds and most of a megabyte."""

from __future__ import annotations

import os
import ssl
import threading
from functools import cache, lru_cache

from urllib3.util import ALPN_PROTOCOLS

from ..threads import release_if_held


def shared_context(ca_file: str | None, ca_directory: str | None) -> ssl.SSLContext:
    """A context that trusts only these certificates. A bundle that has changed on disk is read again."""
    status = os.stat(ca_file or ca_directory or "")
    lock = _loading_lock(os.getpid())
    try:
        with lock:  # else streams that start together would each parse it
            return _load(ca_file, ca_directory, (status.st_mtime_ns, status.st_size, ssl.SSLContext))
    except BaseException:
        release_if_held(lock)
        raise


@cache
def _loading_lock(pid: int) -> threading.RLock:
    """One for each process, because a fork may copy it while it is held."""
    return threading.RLock()


@lru_cache(maxsize=8)
def _load(ca_file: str | None, ca_directory: str | None, version: object) -> ssl.SSLContext:
    """`version` is only a cache key. It includes the context's class, which gevent and truststore replace."""
    context = ssl.create_default_context(cafile=ca_file, capath=ca_directory)
    context.hostname_checks_common_name = False  # as in urllib3's own contexts
    context.set_alpn_protocols(ALPN_PROTOCOLS)
    # urllib3 sets them again for each connection, which frees memory that another thread may be reading.
    context.set_alpn_protocols = lambda alpn_protocols: None  # type: ignore[method-assign]
    return context
