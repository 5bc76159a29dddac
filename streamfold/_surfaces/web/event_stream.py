"""A stream or a stored answer as the status, headers and body of a response."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from time import monotonic
from typing import ClassVar, Literal, get_args

from ..._client.stream import BaseStream
from ..._vocabulary.errors import ConfigError, StreamConsumedError
from ..._vocabulary.response import Response
from ..._vocabulary.settings import is_set
from .ai_sdk import ApprovalIds, UiMessageEncoder, plain_approval_ids
from .context import CallerContext, OnFinish, running_loop
from .encoders import Encoder, EventEncoder, PlainTextEncoder
from .events import EventPage
from .sources import EventSource, StoredAnswer, StreamSource

ProtocolName = Literal["events", "html", "ai-sdk", "ai-sdk-7"]

DEFAULT_HEARTBEAT = 5.0
# A gzip middleware would hold a stream back and give a 204 a body, unless the response names its encoding.
_LEAVE_AS_IT_IS = {"Cache-Control": "no-cache, no-transform", "Content-Encoding": "identity"}
_STREAMING_HEADERS = {"X-Accel-Buffering": "no", "X-Content-Type-Options": "nosniff"}


class EventStream:
    """The body of a response that sends an answer as it arrives. Read it once, with `for` or `async for`.

    Args:
        stream: An unread stream or run from either client, which a disconnect stops; or
            `answers.follow(key)`, whose answer goes on.
        last_event_id: The request's `Last-Event-ID` header, if it has one. With it, a browser that
            reconnects does not run the prompt again.
        on_finish: Gets the `Response` exactly once, also after a disconnect or a failure. It may block,
            and may be async. For a stored answer, give it to `Answers.start` instead.
        heartbeat: The seconds of silence before a comment is sent. 0 or `None` sends none.
        plain_text: Send only the text, in place of server-sent events.
        protocol: `"html"` sends the answer rendered. `"ai-sdk"` speaks the UI message stream of Vercel's
            AI SDK. `"ai-sdk-7"` needs its version 7, and shows reasoning live.
        tool_results: Send what tools returned too. By default that stays on the server.

    Attributes:
        headers: The response's headers, with its content type.
        status: 200, or 204 if there is nothing to send. That tells an `EventSource` to stop reconnecting.

    Raises:
        ConfigError: An argument is wrong, or `"html"` lacks the `html` extra.
        StreamConsumedError: The stream has been read.
    """

    # A framework's subclass replaces these.
    _context_class: ClassVar[type[CallerContext]] = CallerContext
    _approval_ids: ApprovalIds = staticmethod(plain_approval_ids)

    def __init__(
        self,
        stream: BaseStream | StoredAnswer,
        *,
        last_event_id: str | None = None,
        on_finish: Callable[[Response], object] | None = None,
        heartbeat: float | None = DEFAULT_HEARTBEAT,
        plain_text: bool = False,
        protocol: ProtocolName = "events",
        tool_results: bool = False,
    ) -> None:
        self._encoder = encoder = create_encoder(
            protocol=protocol,
            plain_text=plain_text,
            tool_results=tool_results,
            approval_ids=self._approval_ids,
        )
        if heartbeat is not None and not is_set("heartbeat", heartbeat):
            heartbeat = DEFAULT_HEARTBEAT
        if not isinstance(last_event_id, str | None):
            raise ConfigError(f"last_event_id must be a str or None, not {last_event_id!r:.80}")
        self._heartbeat = heartbeat or None
        self._last_write = 0.0
        self._first_read = threading.Lock()
        self._source = self._open(stream, last_event_id, on_finish)
        self.status: int = 200 if self._source else 204
        self.headers: dict[str, str] = dict(_LEAVE_AS_IT_IS)
        if self._source:
            self.headers |= {"Content-Type": encoder.content_type, **_STREAMING_HEADERS, **encoder.headers}
            # For a response that a middleware replaced, or that ASGI dropped before its first byte.
            weakref.finalize(self, self._source.close_soon).atexit = False

    def _open(
        self, stream: object, last_event_id: str | None, on_finish: OnFinish | None
    ) -> EventSource | None:
        whole = self._encoder.renders
        if isinstance(stream, StoredAnswer):
            if on_finish:
                raise ConfigError(
                    "an answer has many followers: give on_finish to answers.start() or record()"
                )
            has_ids = self._encoder.resumable or whole
            return stream.open_events((has_ids and last_event_id) or "", whole=whole)
        if not isinstance(stream, BaseStream):
            raise ConfigError(
                "stream must come from client.stream(), client.run() or answers.follow(), "
                f"not be a {type(stream).__name__}"
            )
        if last_event_id:  # a reconnect, which must not run the prompt again
            stream.cancel()
            return None
        return StreamSource(stream._state, on_finish, self._context_class(), whole=whole)

    def __iter__(self) -> Iterator[bytes]:
        if not (source := self._claim()):
            return
        try:
            yield self._opening(source)
            with closing(source.pages(self._timeout)) as pages:
                for page in pages:
                    if data := self._encode(page):
                        yield data
        finally:
            source.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if not (source := self._claim()):
            return
        try:
            yield self._opening(source)
            async with aclosing(source.async_pages(self._timeout)) as pages:
                async for page in pages:
                    is_slow = self._encoder.renders
                    if data := await asyncio.to_thread(self._encode, page) if is_slow else self._encode(page):
                        yield data
        finally:
            source.close_soon()

    def close(self) -> None:
        """Stop a stream that has not ended, and call `on_finish` if that is still due.

        It happens by itself when the reading ends or is given up. On an event loop it does not block.
        """
        if self._source and running_loop():
            self._source.close_soon()
        elif self._source:
            self._source.close()

    def _claim(self) -> EventSource | None:
        if not self._first_read.acquire(blocking=False):
            raise StreamConsumedError("an EventStream can be read once")
        return self._source

    def _opening(self, source: EventSource) -> bytes:
        """Sent at once, because a server holds the headers back until the first bytes."""
        self._last_write = monotonic()
        return self._encoder.encode(*source.opening) or self._encoder.heartbeat

    def _timeout(self) -> float | None:
        times = (self._time_to_heartbeat(), self._encoder.time_to_flush())
        return min((seconds for seconds in times if seconds is not None), default=None)

    def _time_to_heartbeat(self) -> float | None:
        return self._heartbeat and max(0.0, self._last_write + self._heartbeat - monotonic())

    def _encode(self, page: EventPage) -> bytes:
        data = self._encoder.encode(*page)
        if data or self._time_to_heartbeat() == 0:
            self._last_write = monotonic()
            return data or self._encoder.heartbeat
        return b""


def create_encoder(
    *,
    protocol: ProtocolName = "events",
    plain_text: bool = False,
    tool_results: bool = False,
    approval_ids: ApprovalIds = plain_approval_ids,
) -> Encoder:
    if protocol not in get_args(ProtocolName):
        raise ConfigError(f"unknown protocol {protocol!r}: use one of {', '.join(get_args(ProtocolName))}")
    if plain_text:
        if protocol != "events" or tool_results:
            raise ConfigError("plain_text=True sends only text: leave out protocol= and tool_results=")
        return PlainTextEncoder()
    if protocol == "events":
        return EventEncoder(tool_results=tool_results)
    if protocol == "html":
        from .html.encoder import HtmlEncoder

        return HtmlEncoder(tool_results=tool_results)
    return UiMessageEncoder(approval_ids, tool_results=tool_results, can_reset=protocol == "ai-sdk-7")
