"""The scripted provider's server."""

from __future__ import annotations

import itertools
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._client.client import Client
from .._engine.threads import start_thread
from .._providers.adapter import Host
from .._surfaces.aio.client import AsyncClient
from .._vocabulary.hints import Self
from .._vocabulary.response import Response
from .._vocabulary.settings import Retry
from ._handler import Handler
from ._job import Job
from ._request import RecordedRequest
from ._saved import reply_for
from ._script import Cut, ErrorReply, HttpReply, Reply, Stall, WireStep

#: A list of steps is played with no HTTP around it, for faults in the headers.
Answer = str | Reply | Response | ErrorReply | HttpReply | Stall | Cut | list[WireStep]


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, port: int, answer: Callable[..., Any], tls: ssl.SSLContext | None) -> None:
        self.answer = answer
        #: The answers in background mode, by their ids.
        self.jobs: dict[str, Job] = {}
        #: What the script's own functions raised.
        self.script_errors: list[BaseException] = []
        #: The open ones, with their numbers.
        self.connections: dict[socket.socket, int] = {}
        self._numbers = itertools.count(1)
        self._tls = tls
        super().__init__(("127.0.0.1", port), Handler)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            connection = self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self.connections[connection] = next(self._numbers)
        return connection, address

    def shutdown_request(self, request: Any) -> None:
        # No orderly shutdown first, which would turn a scripted reset into a clean end.
        self.connections.pop(request, None)
        request.close()


class ScriptedProvider:
    """An HTTP server on loopback that gives scripted answers, in whichever format a request uses.

    It runs from construction until `close()` or the end of the `with` block.

    Args:
        *answers: One for each request, in order; the last is repeated. Each is a string, a `Reply`, an
            `ErrorReply`, an `HttpReply`, a `Response` to play again, `Stall()`, `Cut()`, or a function that
            takes the `RecordedRequest` and returns one of these.
        port: The port to listen on. By default, a free one.
        tls: A server's context, to serve HTTPS.

    Attributes:
        url: The base URL, for any format.
        requests: The requests so far, in order.
    """

    def __init__(
        self,
        *answers: Answer | Callable[[RecordedRequest], Answer],
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.requests: list[RecordedRequest] = []
        answers = answers or ("This answer comes from the scripted provider.",)
        self._script = itertools.chain(answers, itertools.repeat(answers[-1]))
        self._lock = threading.Lock()
        self._server = _Server(port, self._answer, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_address[1]}"
        start_thread("scripted-provider", lambda: self._server.serve_forever(0.02))

    def _answer(self, request: RecordedRequest, given: Answer | None) -> tuple[int, Answer]:
        """The request's number, and the script's next answer unless the server has `given` its own."""
        with self._lock:
            self.requests.append(request)
            number = len(self.requests)
            answer = next(self._script) if given is None else given
        try:
            reply = answer(request) if callable(answer) else answer
            return number, reply_for(reply) if isinstance(reply, Response) else reply
        except OSError:  # drops the connection, which a script may do on purpose
            raise
        except BaseException as error:  # pytest.fail raises one that is no Exception
            self._server.script_errors.append(error)
            return number, ErrorReply(400, f"the scripted provider's answer function raised {error!r}")

    def client(self, host: str = "openai-chat", **options: Any) -> Client:
        """Make a client that sends to this server.

        Args:
            host: The built-in host whose format and rules it follows.
            **options: The keywords of `Client`.

        Returns:
            A client with a made-up key that retries with no delay, unless `options` say otherwise.
        """
        return Client(f"{host}:scripted", **self._options(host, options))

    def async_client(self, host: str = "openai-chat", **options: Any) -> AsyncClient:
        """Make an asyncio client that sends to this server.

        Args:
            host, options: As in `client`.

        Returns:
            A client with a made-up key that retries with no delay, unless `options` say otherwise.
        """
        return AsyncClient(f"{host}:scripted", **self._options(host, options))

    def _options(self, host: str, options: dict[str, Any]) -> dict[str, Any]:
        cloud = Host.named(host).cloud
        if cloud and cloud.project_env:  # they are part of the path
            options = {"region": "global", "project": "scripted", **options}
        # An explicit key, so that a real one from the environment is never sent or recorded.
        return {"base_url": self.url, "api_key": "scripted-key", "retry": Retry(delay=0), **options}

    def drop_connections(self) -> None:
        """Close every open connection, as a restart or an idle timeout does."""
        for connection in self._server.connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        """Stop the server.

        Raises:
            BaseException: The first error that a function of the script raised, such as a failed `assert`.
        """
        with suppress(OSError):  # where a listener allows it, this spares the wait for the next poll
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
        errors, self._server.script_errors = self._server.script_errors, []
        self.drop_connections()
        if errors:
            raise errors[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()
