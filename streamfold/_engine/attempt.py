"""One request: sending it, and reading its response into chunks."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Generator, Iterator, Mapping

from .._pipeline.output import Output
from .._providers.adapter import HttpRequest
from .._providers.response.builder import OpenBlock, ResponseBuilder
from .._providers.response.parser import BodyParser
from .._vocabulary.chunks import Chunk, Finish
from .._vocabulary.errors import (
    ConfigError,
    ProtocolError,
    RepetitionError,
    StreamCancelledError,
    StreamfoldError,
)
from .._vocabulary.headers import ResponseHeaders
from .auth import authorize, has_expired
from .clocks import Clocks
from .outgoing import OnRequest, show_request
from .redaction import redact, redact_headers, redact_request_headers, redact_url, secret_part, secrets_in
from .reporter import Reporter, logger
from .source import Produced
from .spec import Target
from .threads import call_on_thread, monotonic
from .transport import headers
from .transport.body import MayBlock, Piece, WaitForSocket
from .transport.exchange import HttpExchange

_LONGEST_UNIT = 512
# Tables and code can repeat legitimately, so they get a larger allowance, but still a limit.
_TABLE_AND_CODE_ALLOWANCE = 8
_CHECKS_PER_LIMIT = 4
_LONGEST_ERROR_BODY = 2**20
_PLAIN_HEADERS = ("accept", "accept-encoding", "content-length", "user-agent")


class Attempt:
    """`parser` is a new one, or for a job's request the one that read the body before."""

    def __init__(
        self, target: Target, request: HttpRequest, parser: BodyParser, deadline: float, reporter: Reporter
    ) -> None:
        self.parser, self.builder = parser, parser.builder
        self.builder.links, self.builder.request_body = request.links, request.body
        #: The host answered with a success status.
        self.answered = False
        #: What `x-should-retry` said of a failure.
        self.verdict: bool | None = None
        #: What the attempt has shown. Until that is known, nothing may be sent again.
        self.output = Output.TERMINAL
        self.first_content_at: float | None = None
        self._target = target
        #: The caller's `on_request` raised, so no other request may go in this one's place.
        self._is_forbidden = False
        self._calls_back = reporter.on_event is not None
        self._deadline = deadline
        self._exchange = HttpExchange(target.sessions, request, target.timeouts)
        self._clocks = Clocks(target.timeouts, deadline, self._exchange.socket.hang_up, reporter)

    @property
    def is_cut(self) -> bool:
        """A fault or a cancel ended the body while more could have followed."""
        return self._exchange.fault is not None and not self.parser.reader.over

    def send_only(self) -> StreamfoldError | None:
        """For a request whose status is all that matters. Returns why it failed."""
        steps = self.run()
        try:
            while True:
                if isinstance(step := next(steps), WaitForSocket):
                    step.decline()
        except StopIteration as end:
            return None if self.answered else end.value.error

    def cancel(self) -> None:
        """From any thread."""
        self._exchange.socket.hang_up(StreamCancelledError("the stream was cancelled"))
        self._clocks.stop()
        # A reader that resumes sees the hang-up first, so nobody is in the response now or will be.
        if self._clocks.paused:
            self._exchange.close()

    def run(
        self, on_headers: Callable[[int, Mapping[str, str]], object] | None = None
    ) -> Generator[Produced, None, Finish]:
        exchange = self._exchange
        try:
            self._clocks.enter("first_byte")
            fault = self._send()
            if on_headers and not fault:
                on_headers(exchange.status_code, exchange.headers)
            secrets = self._secrets()
            self.builder.headers = ResponseHeaders(redact_headers(exchange.headers, secrets))
            self.builder.request_id = headers.request_id(self.builder.headers)
            last_chunks: list[Chunk] = []
            if fault:
                finish, self.output = Finish("error", None, fault), Output.NOTHING
                if self._is_forbidden:
                    self.output = Output.TERMINAL
            elif 200 <= exchange.status_code < 300:
                self.answered = True
                last_chunks, finish = yield from self._stream_body()
            else:
                rejection = yield from self._read_error()
                finish, self.output = (
                    Finish("error", None, rejection, headers=self.builder.headers),
                    Output.NOTHING,
                )
            yield MayBlock()
        finally:
            self._clocks.stop()
            exchange.close()
        if error := finish.error:
            error.host, error.request_id = self.builder.host, self.builder.request_id or error.request_id
            redact(error, secrets)
            # A wrong base URL gives an error status, or a page that is not the format.
            is_foreign = isinstance(error, ProtocolError) and not self.parser.reader.recognised
            if not fault and (is_foreign or not self.answered):
                error._url = self._url()
        yield from last_chunks
        return finish

    def _send(self) -> StreamfoldError | None:
        """Return once the headers are in, or with the reason why they never will be."""
        exchange = self._exchange
        if self._target.on_request and (failure := self._show(self._target.on_request)):
            return failure
        if self._target.auth:
            authorized = authorize(self._target.auth, exchange.request, lambda: exchange.fault)
            if isinstance(authorized, StreamfoldError):
                return authorized
            exchange.request = authorized
        if logger.isEnabledFor(logging.DEBUG):
            self._send_and_log()
        else:
            exchange.send(self._deadline - monotonic())
        return exchange.fault

    def _show(self, on_request: OnRequest) -> StreamfoldError | None:
        """On a thread of its own, so that a clock or a cancel can end the wait for the caller's function."""
        exchange, outcome = self._exchange, list[HttpRequest | ConfigError]()
        url, sent = self._url(), redact_request_headers(exchange.headers_to_send(), self._secrets())
        call_on_thread(
            "streamfold-request",
            lambda: outcome.append(show_request(on_request, exchange.request, url, sent)),
            until=lambda: exchange.fault,
        )
        if reason := exchange.fault:
            reason.message += ", while waiting for on_request"
            return reason
        if isinstance(request := outcome.pop(), ConfigError):
            self._is_forbidden = True
            return request
        exchange.request = request
        if request.body:  # some hosts show that they reached the cap only by their count
            self.builder.max_tokens, self.builder.request_body = request.max_tokens, request.body
        self._clocks.enter("first_byte")  # the host gets all of its time
        return None

    def _send_and_log(self) -> None:
        exchange, request, url, began = self._exchange, self._exchange.request, self._url(), monotonic()
        endpoint = self._target.endpoint
        name = f"{endpoint.host.name}:{endpoint.model}"
        for change in request.changes if request.body else ():
            logger.debug("%s: %s", name, change)
        logger.debug("%s: %s %s, %d bytes", name, request.method, url, len(request.body))
        exchange.send(self._deadline - monotonic())
        took = monotonic() - began
        if fault := exchange.fault:
            logger.debug("%s: no response from %s after %.2f s: %s", name, url, took, type(fault).__name__)
        else:
            request_id = headers.request_id(
                ResponseHeaders(redact_headers(exchange.headers, self._secrets()))
            )
            line = "%s: HTTP %d from %s after %.2f s, request id %r"
            logger.debug(line, name, exchange.status_code, url, took, request_id)

    def _url(self) -> str:
        return redact_url(self._exchange.request.url, self._secrets())

    def _secrets(self) -> list[str | None]:
        request, session, sent = self._exchange.request, self._target.sessions.borrowed, self._exchange.sent
        given = {**(session.headers if session else {}), **request.headers}
        secrets = [self._target.endpoint.api_key, *request.secrets, *secrets_in(request.url, given)]
        if session and sent:
            secrets += secrets_in(sent.url or "", sent.headers)
            # What `session.auth` added is a credential under any name.
            known = {*map(str.lower, given), *_PLAIN_HEADERS}
            secrets += [secret_part(sent.headers[name]) for name in sent.headers if name.lower() not in known]
        return secrets

    def _stream_body(self) -> Generator[Produced, None, tuple[list[Chunk], Finish]]:
        builder, clocks, parser = self.builder, self._clocks, self.parser
        pieces = self._read()
        reader, guard = parser.reader, RepetitionGuard(self._target.limits.repetition_chars)
        progress = builder.progress
        clocks.enter("first_token")
        for piece in pieces:
            if not isinstance(piece, bytes):
                yield piece
                continue
            chunks = parser.feed(piece)
            moved, progress = builder.progress != progress, builder.progress
            clocks.heard(content=moved and not reader.error)
            if progress >= guard.next_check and (stuck := guard.check(builder)):
                return chunks, builder.complete_finish(Finish("repetition", reader.raw_reason, stuck))
            if reader.terminal or reader.error or clocks.phase != "idle":
                self._advance_phase(parser)
            if chunks:
                clocks.paused = True
                yield chunks
                clocks.resume()
            if reader.over:
                break
        if reader.over and not isinstance(reader.error, ProtocolError):
            clocks.enter("drain")
            for piece in pieces:
                if isinstance(piece, bytes):
                    parser.feed(piece)  # for `on_event` alone
                else:
                    yield piece
        ending = parser.end(self._exchange.fault)
        self._note_first_content()
        is_over = reader.terminal and not (reader.finish_is_doubtful and ending[1].reason == "interrupted")
        self.output = Output.TERMINAL if is_over else builder.output
        return ending

    def _read(self) -> Iterator[Piece]:
        pieces = self._exchange.read()
        # The caller's `on_event` may block, so such a stream keeps its thread.
        return filter(_decline_waits, pieces) if self._calls_back else pieces

    def _advance_phase(self, parser: BodyParser) -> None:
        self._note_first_content()
        if parser.reader.error:
            phase = "drain"  # only usage and the usual ending can follow
        elif parser.reader.terminal and not parser.reader.may_go_on:
            phase = "after_finish"
        else:
            phase = "idle" if self.builder.progress else "first_token"
        if phase != self._clocks.phase:
            self._clocks.enter(phase)

    def _note_first_content(self) -> None:
        if self.builder.progress and self.first_content_at is None:
            self.first_content_at = monotonic()

    def _read_error(self) -> Generator[Produced, None, StreamfoldError]:
        exchange, body = self._exchange, bytearray()
        self.verdict = headers.verdict(exchange.headers)
        if exchange.status_code < 400:
            location = exchange.headers.get("location") or "nowhere"
            problem = (
                f"the host redirects to {location}; following it would forward the key: correct base_url"
            )
            return ProtocolError(problem, status_code=exchange.status_code)
        self._clocks.enter("error_body")
        for piece in exchange.read():
            if not isinstance(piece, bytes):
                yield piece
                continue
            body += piece
            self._clocks.heard(content=False)
            if len(body) >= _LONGEST_ERROR_BODY:
                break
        yield MayBlock()
        adapter = self._target.endpoint.host.adapter
        error = adapter.read_error_response(
            exchange.status_code, exchange.headers, body.decode("utf-8-sig", "replace")
        )
        if (wait := headers.server_wait(exchange.headers)) is not None:
            error.retry_after = wait
        if self._target.auth and has_expired(error):
            self._target.auth.discard(exchange.request)
        return error


def _decline_waits(piece: Piece) -> bool:
    if isinstance(piece, WaitForSocket):
        piece.decline()
    return isinstance(piece, bytes)


def _repeats(text: str, period: int) -> bool:
    return text[period:] == text[:-period]


class RepetitionGuard:
    """Notices a model that is stuck in a loop."""

    def __init__(self, limit: int) -> None:
        #: The builder's `progress` at which to check again.
        self.next_check = limit or math.inf
        self._limit = limit
        self._unit = max(1, min(_LONGEST_UNIT, limit // 4))
        #: By block: how far its code fences have been counted, and how many there are.
        self._fences: dict[int, tuple[int, int]] = {}

    def check(self, builder: ResponseBuilder) -> RepetitionError | None:
        self.next_check = builder.progress + self._limit // _CHECKS_PER_LIMIT
        block = builder.latest
        if block is None or block.type == "tool_call" or block.buffer.length < self._limit:
            return None
        end = block.buffer.tail(2 * self._unit)
        earlier = end.rfind(end[self._unit :], 0, -1)
        period = self._unit - earlier
        if earlier < 0 or not _repeats(block.buffer.tail(self._limit), period):
            return None
        unit, length = end[-period:], self._limit
        if "|" in unit or self._is_in_code(block):
            length *= _TABLE_AND_CODE_ALLOWANCE
            if block.buffer.length < length or not _repeats(block.buffer.tail(length), period):
                return None
        return RepetitionError(f"the model repeated {unit[:60]!r} for {length} characters")

    def _is_in_code(self, block: OpenBlock) -> bool:
        counted, fences = self._fences.get(block.index, (0, 0))
        fences += block.buffer.tail(block.buffer.length - counted).count("```")
        self._fences[block.index] = block.buffer.length, fences
        return fences % 2 == 1
