"""One connection to the scripted provider."""

from __future__ import annotations

import json
import math
import re
import socket
import ssl
import struct
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from time import sleep
from typing import Any
from urllib.parse import parse_qsl

from .._engine.threads import monotonic
from .._providers.request.documents import documents_in
from ._dialects import DIALECTS
from ._job import Job
from ._request import RecordedRequest
from ._script import Cut, ErrorReply, Framing, HttpReply, Pause, Performance, Reply, Stall, WireStep

_FORMATS_BY_PATH = {
    "/responses": "openai-responses",
    "/messages": "anthropic",
    ":streamRawPredict": "anthropic",
    "enerateContent": "gemini",
    "/interactions": "gemini-interactions",
    "/converse": "bedrock-converse",
    "/converse-stream": "bedrock-converse",
}
_JOB_PATH = re.compile(r"(.*/responses)/([^/]+)(/cancel)?")
# A reset discards what the peer has not been handed yet, on some systems.
_BEFORE_A_RESET = 0.02


class _Over(Exception):
    """The script closes the connection."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def log_message(self, *args: Any, **options: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError, _Over):
            super().handle()

    def do_POST(self) -> None:
        path, _, query = self.path.partition("?")
        about_job = _JOB_PATH.fullmatch(path)
        path, job_id, cancels = about_job.groups() if about_job else (path, None, None)
        wire_format = next(
            (name for end, name in _FORMATS_BY_PATH.items() if path.endswith(end)), "openai-chat"
        )
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:  # the client hung up while it sent, so there is no request to answer
            self.close_connection = True
            return
        request = RecordedRequest(
            wire_format,
            self.path,
            headers,
            body,
            self.server.connections[self.connection],
            method=self.command,
        )
        job: Job | None = None if cancels else self.server.jobs.get(job_id)
        given: Reply | HttpReply | None = job.reply if job and not job.needs_answer else None
        if cancels:
            cancelled = json.dumps({"id": job_id, "object": "response", "status": "cancelled"})
            given = HttpReply(cancelled, headers={"content-type": "application/json"})
        number, reply = self.server.answer(request, given)
        reply = Reply(reply) if isinstance(reply, str) else reply
        self._dialect = DIALECTS[wire_format](f"r{number}", "scripted")
        self._framing: Framing | None = None
        self._request_id = f"req_{number}"
        try:
            if isinstance(reply, Reply):
                self._respond(200, reply.headers, reply.framing, self._steps(request, reply, job, query))
            else:
                self._perform(reply)
        except OSError:
            request.hung_up.set()
            raise
        except _Over:
            raise
        except BaseException as error:  # from a function among the steps
            self.server.script_errors.append(error)
            raise _Over from None

    do_GET = do_POST

    def _steps(
        self, request: RecordedRequest, reply: Reply, job: Job | None, query: str
    ) -> Iterable[WireStep]:
        if job:
            if job.needs_answer:
                job.go_on(reply)
            asked = dict(parse_qsl(query))
            if "stream" not in asked:
                return job.steps_of_a_poll()
            return job.steps_after(int(asked.get("starting_after", -1)))
        documents = documents_in(request.json) if b'"document"' in request.body else ()
        titles = [document.get("title") or document.get("name") for document in documents]
        performance = Performance(self._dialect, len(request.body) // 4, titles)
        if b'"background"' in request.body and request.json.get("background") is True:
            job = self.server.jobs[self._dialect.id] = Job(performance, reply)
            return job.steps_after(-1)
        return performance.render(reply)

    def _perform(self, reply: Any) -> None:
        if isinstance(reply, ErrorReply):
            body = json.dumps(self._dialect.error_body(reply.status, reply.message)).encode()
            headers = {"content-type": "application/json", **self._dialect.error_headers(reply.status)}
            self._respond(reply.status, {**headers, **reply.headers}, "chunked", [body])
        elif isinstance(reply, HttpReply):
            content = reply.body.encode() if isinstance(reply.body, str) else reply.body
            self._respond(
                reply.status,
                reply.headers,
                reply.framing,
                [content] if isinstance(content, bytes) else content,
            )
        else:  # steps with no HTTP around them
            self._play(reply if isinstance(reply, list) else [reply])
            raise _Over

    def _respond(
        self, status: int, headers: Mapping[str, str], framing: Framing, steps: Iterable[WireStep]
    ) -> None:
        fields = {
            "content-type": self._dialect.content_type,
            self._dialect.request_id_header: self._request_id,
        }
        fields |= {"connection": "close"} if framing == "close" else {"transfer-encoding": "chunked"}
        if framing == "gzip":
            fields["content-encoding"] = "gzip"
            self._gzip = zlib.compressobj(wbits=31)
        self.send_response_only(status)
        for name, value in (fields | {name.lower(): value for name, value in headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()
        self._framing = framing
        self._play(steps)
        if framing == "gzip":
            self._send_chunk(self._gzip.flush())
        if framing != "close":
            self.connection.sendall(b"0\r\n\r\n")

    def _play(self, steps: Iterable[WireStep]) -> None:
        for step in steps:
            if isinstance(step, bytes):
                self._send(step)
            elif isinstance(step, Pause | Stall):
                self._wait(step.seconds if isinstance(step, Pause) else math.inf, step.pings)
            elif isinstance(step, Cut):
                if step.clean:
                    return
                sleep(_BEFORE_A_RESET)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                raise _Over
            else:
                step()

    def _send(self, data: bytes) -> None:
        if self._framing == "gzip":
            self._send_chunk(self._gzip.compress(data) + self._gzip.flush(zlib.Z_SYNC_FLUSH))
        elif self._framing == "chunked":
            self._send_chunk(data)
        else:
            self.connection.sendall(data)

    def _send_chunk(self, data: bytes) -> None:
        if data:
            self.connection.sendall(b"%x\r\n%b\r\n" % (len(data), data))

    def _wait(self, seconds: float, pings: float | None) -> None:
        """Wait on the socket, so that a hang-up is noticed at once."""
        until = monotonic() + seconds
        while (left := until - monotonic()) > 0:
            self.connection.settimeout(min(left, pings or 3600))
            with suppress(TimeoutError, ssl.SSLWantReadError):
                self.connection.recv(1)
                raise ConnectionResetError("the client hung up")
            self.connection.settimeout(None)
            if pings and self._framing:
                self._send(self._dialect.ping)
