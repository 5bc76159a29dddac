"""Fixtures for TLS, proxies and bare sockets on loopback."""

import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from support import PATIENCE


@pytest.fixture(scope="session")
def certificate_authority(tmp_path_factory):
    import trustme

    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    ca.cert_pem.write_to_path(path)
    return SimpleNamespace(ca=ca, server=context, bundle=str(path))


@pytest.fixture
def authority(certificate_authority, monkeypatch):
    """A `ca` that the environment trusts, its `bundle`, and a `server` context that it signed."""
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate_authority.bundle)
    return certificate_authority


class Proxy(socketserver.BaseRequestHandler):
    def handle(self):
        tls = self.server.tls
        with suppress(OSError), tls.wrap_socket(self.request, True) if tls else self.request as near:
            head = near.recv(65536)
            method, target, _ = head.decode().split(" ", 2)
            self.server.seen.append(method)
            if method == "CONNECT":
                near.sendall(b"HTTP/1.1 %d Scripted\r\n\r\n" % self.server.status)
                head, target = b"", f"//{target}"
            if self.server.status == 200:
                self.relay(near, head, urlsplit(target).port)

    def relay(self, near, head, port):
        with socket.create_connection(("127.0.0.1", port)) as far:
            far.sendall(head)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)


@pytest.fixture
def start_proxy(monkeypatch):
    """Starts a proxy and names it in the environment. Its `seen` lists the methods of its requests."""

    def start(status=200, tls=None):
        server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy))
        server.daemon_threads, server.seen, server.status, server.tls = True, [], status, tls
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}")
        return server

    with ExitStack() as stack:
        yield start


CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def read_request(connection):
    """Say whether one came before the connection's end."""
    data = b""
    while piece := connection.recv(65536):
        data += piece
        head, ended, body = data.partition(b"\r\n\r\n")
        if ended and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            return True
    return False


class BareServer:
    """Calls `script` with each connection, on a thread, and then leaves it open and unread until the end.

    The scripted provider frames its own bodies, and closes its side as soon as the client does.
    """

    def __init__(self, script, scheme="http"):
        self.connections, self._script, self._closing = [], script, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"{scheme}://127.0.0.1:{self.port}"
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if self._closing:
                connection.close()
                return
            connection.settimeout(3 * PATIENCE)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections.append(connection)
            threading.Thread(target=self._play, args=[connection], daemon=True).start()

    def _play(self, connection):
        with suppress(OSError):
            self._script(connection)

    def start_tls(self, connection, context):
        secure = context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections[self.connections.index(connection)] = secure
        secure.do_handshake()
        return secure

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._closing = True
        with self._listener, socket.create_connection(("127.0.0.1", self.port)):  # ends the accept()
            self._accepting.join(PATIENCE)
        for connection in self.connections:
            with connection, suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
