"""What requests and urllib3 raise, as our own errors."""

from __future__ import annotations

import errno
import http.client
import re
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
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE)
# http.client reports a proxy's answer to CONNECT only in words. Of the 4xx, 408 and 429 may pass.
_TUNNEL_REFUSED = re.compile(r"Tunnel connection failed: (?!408|429)[34]\d\d")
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
    error: Exception, ambient: BaseException | None, url: str, timeouts: Timeouts, stage: str
) -> StreamfoldError:
    """`stage` is "body", "hook" once there are headers, or else the clock that a timeout belongs to."""
    links = list(_chain(error, ambient))
    translated = _classify(links, urlsplit(url).netloc.rpartition("@")[2], timeouts, stage)
    # Only the root: the wrappers hold the request and its key, and their frames hold sockets.
    if not isinstance(links[-1], requests.RequestException):
        translated.__cause__ = links[-1].with_traceback(None)
        translated.__cause__.__context__ = None
    return translated


def _classify(links: list[BaseException], place: str, timeouts: Timeouts, stage: str) -> StreamfoldError:
    def has(*kinds: type) -> bool:
        return any(isinstance(link, kinds) for link in links)

    root = links[-1]
    reason = getattr(root, "strerror", None) or str(root) or type(root).__name__
    if has(requests.exceptions.ProxyError):
        place = f"the proxy for {place}"
    if has(urllib3.exceptions.DecodeError):
        return ProtocolError(f"the body's compression is corrupt: {reason}")
    if stage == "body":
        if has(http.client.IncompleteRead, ssl.SSLEOFError):
            return cut_short()
        return ProviderConnectionError(f"the connection to {place} broke: {reason}")
    if has(requests.Timeout) or (isinstance(root, TimeoutError) and root.errno is None):
        return timeout_error("first_byte" if stage == "hook" else stage, timeouts)
    if any(isinstance(link, OSError) and link.errno in _OUT_OF_FILES for link in links):
        advice = "each stream needs one, so raise `ulimit -n` or run fewer at once"
        return ProviderConnectionError(f"no file descriptor is left to connect to {place}: {advice}")
    if not has(*_NETWORK):
        problem = "was sent, but a hook of the session raised" if stage == "hook" else "could not be sent:"
        return ConfigError(f"the request to {place} {problem} {type(root).__name__}: {reason}")
    error = ProviderConnectionError(f"the connection to {place} failed: {reason}")
    if _TUNNEL_REFUSED.match(reason):
        error.transient = False
        return error
    no_address = isinstance(root, socket.gaierror) and root.errno in _NO_ADDRESS
    error.unreachable = no_address or isinstance(root, ConnectionRefusedError)
    # A bad certificate, or a peer that does not speak TLS, will be the same next time.
    cut = isinstance(root, _TLS_CUTS) or (isinstance(root, OSError) and not isinstance(root, ssl.SSLError))
    error.transient = cut or not has(requests.exceptions.SSLError, urllib3.exceptions.SSLError)
    return error
