"""What requests and urllib3 raise, as our own errors."""

from __future__ import annotations

import http.client
import socket
import ssl
from collections.abc import Iterator
from urllib.parse import urlsplit

import requests
import urllib3

from ..._pipeline.pull import cut_short
from ..._vocabulary.errors import ConfigError, ProtocolError, ProviderConnectionError, StreamfoldError
from ..._vocabulary.settings import Timeouts
from ..clocks import timeout_error

_NO_ADDRESS = {getattr(socket, name, None) for name in ("EAI_NONAME", "EAI_NODATA")}
_TLS_CUTS = (ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError)
_NETWORK = (
    requests.ConnectionError,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    ConnectionError,
)


def _chain(error: BaseException, ambient: BaseException | None) -> Iterator[BaseException]:
    """From the wrapper to the root. `ambient` is what the caller was handling, which is not ours."""
    link: BaseException | None = error
    for _ in range(20):
        if link is None or link is ambient:
            return
        yield link
        wrapped = (arg for arg in link.args if isinstance(arg, BaseException))
        link = link.__cause__ or next(wrapped, None) or link.__context__


def translate(
    error: Exception, ambient: BaseException | None, url: str, timeouts: Timeouts, *, in_body: bool
) -> StreamfoldError:
    links = list(_chain(error, ambient))
    translated = _classify(links, urlsplit(url).netloc.rpartition("@")[2], timeouts, in_body)
    # Only the root: the wrappers hold the request and its key, and their frames hold sockets.
    if not isinstance(links[-1], requests.RequestException):
        translated.__cause__ = links[-1].with_traceback(None)
        translated.__cause__.__context__ = None
    return translated


def _classify(links: list[BaseException], place: str, timeouts: Timeouts, in_body: bool) -> StreamfoldError:
    def has(*kinds: type) -> bool:
        return any(isinstance(link, kinds) for link in links)

    root = links[-1]
    said = getattr(root, "strerror", None) or str(root) or type(root).__name__
    if has(requests.exceptions.ProxyError):
        place = f"the proxy for {place}"
    if has(urllib3.exceptions.DecodeError):
        return ProtocolError(f"the body's compression is corrupt: {said}")
    if in_body:
        if has(http.client.IncompleteRead, ssl.SSLEOFError):
            return cut_short()
        return ProviderConnectionError(f"the connection to {place} broke: {said}")
    if has(requests.Timeout) or (isinstance(root, TimeoutError) and root.errno is None):
        # A handshake that times out is a read timeout to urllib3, with the connect clock's value.
        waited_for_headers = has(requests.ReadTimeout) and "handshake" not in said
        return timeout_error("first_byte" if waited_for_headers else "connect", timeouts)
    if not has(*_NETWORK):
        return ConfigError(f"the request to {place} could not be sent: {type(root).__name__}: {said}")
    error = ProviderConnectionError(f"the connection to {place} failed: {said}")
    no_address = isinstance(root, socket.gaierror) and root.errno in _NO_ADDRESS
    error.unreachable = no_address or isinstance(root, ConnectionRefusedError)
    # A bad certificate, or a peer that does not speak TLS, will be the same next time.
    cut = isinstance(root, _TLS_CUTS) or (isinstance(root, OSError) and not isinstance(root, ssl.SSLError))
    error.transient = cut or not has(requests.exceptions.SSLError)
    return error
