"""A stream or a stored answer as a Django response, from a sync or an async view, under WSGI or ASGI."""

from __future__ import annotations

import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import aclosing, closing
from time import monotonic
from typing import Literal, Protocol, get_args

from asgiref.sync import sync_to_async
from django.http import HttpRequest, StreamingHttpResponse

from .._client.state import StreamState
from .._client.stream import BaseStream
from .._engine.threads import start_thread
from .._surfaces.bridge import StreamBridge, Timeout
from .._surfaces.web.encoders import Encoder, EventEncoder, PlainTextEncoder
from .._surfaces.web.events import BEGIN, EventPage, end_event, to_events
from .._vocabulary.errors import ConfigError
from .._vocabulary.response import Response
from .._vocabulary.settings import is_set
from ._answers.follower import Follower
from ._view_context import OnFinish, ViewContext, check_on_finish, close_connections

ProtocolName = Literal["events", "html", "ai-sdk", "ai-sdk-7"]

_DEFAULT_HEARTBEAT = 5.0
_HEADERS = {
    "Cache-Control": "no-cache, no-transform",
    # GZipMiddleware would hold the stream back, and leaves alone a response that names its encoding.
    "Content-Encoding": "identity",
    "X-Accel-Buffering": "no",
    "X-Content-Type-Options": "nosniff",
}


def stream_response(
    request: HttpRequest,
    stream: BaseStream | Follower,
    *,
    on_finish: Callable[[Response], object] | None = None,
    heartbeat: float | None = _DEFAULT_HEARTBEAT,
    plain_text: bool = False,
    protocol: ProtocolName = "events",
    tool_results: bool = False,
) -> StreamingHttpResponse:
    """Send an answer to a browser as it arrives.

    Args:
        request: The view's request.
        stream: An unread stream or run from either client, which a disconnect stops; or
            `answers.follow(key)`, whose answer goes on.
        on_finish: Gets the `Response` exactly once, also after a disconnect or a failure. It may use
            the ORM, and may be async. For a stored answer, give it to `Answers.start` instead.
        heartbeat: The seconds of silence before a comment is sent. 0 or `None` sends none.
        plain_text: Send only the text, in place of server-sent events.
        protocol: `"ai-sdk"` speaks the UI message stream of Vercel's AI SDK. `"ai-sdk-7"` needs
            its version 7, and shows reasoning live.
        tool_results: Send what tools returned too. By default that stays on the server.

    Returns:
        A streaming response, or a 204 if there is nothing to send. That tells an `EventSource` to stop
        reconnecting.

    Raises:
        ConfigError: An argument is wrong.
        StreamConsumedError: The stream has been read.
    """
    encoder = create_encoder(protocol=protocol, plain_text=plain_text, tool_results=tool_results)
    if heartbeat is not None and not is_set("heartbeat", heartbeat):
        heartbeat = _DEFAULT_HEARTBEAT
    source = _open_source(request, stream, on_finish, encoder)
    if source is None:
        return StreamingHttpResponse(status=204, headers={"Cache-Control": _HEADERS["Cache-Control"]})
    body = _Body(source, encoder, heartbeat or None)
    # Django buffers the wrong kind of iterator whole, so the server decides and not the view.
    return _Response(body.awaited() if hasattr(request, "scope") else body.blocking(), source, encoder)


def create_encoder(
    *, protocol: ProtocolName = "events", plain_text: bool = False, tool_results: bool = False
) -> Encoder:
    """The encoder for the options of `stream_response`."""
    if protocol not in get_args(ProtocolName):
        raise ConfigError(f"unknown protocol {protocol!r}: use one of {', '.join(get_args(ProtocolName))}")
    if plain_text:
        if protocol != "events" or tool_results:
            raise ConfigError("plain_text=True sends only text: leave out protocol= and tool_results=")
        return PlainTextEncoder()
    if protocol == "events":
        return EventEncoder(tool_results=tool_results)
    if protocol == "html":
        from .._surfaces.web.html.encoder import HtmlEncoder

        return HtmlEncoder(tool_results=tool_results)
    from .._surfaces.web.ai_sdk.encoder import UiMessageEncoder

    return UiMessageEncoder(tool_results=tool_results, can_reset=protocol == "ai-sdk-7")


class EventSource(Protocol):
    """The events of one response. The last page ends with `end`, and a page is empty after a timeout."""

    opening: EventPage

    def pages(self, timeout: Timeout) -> Generator[EventPage, None, None]: ...

    def async_pages(self, timeout: Timeout) -> AsyncGenerator[EventPage, None]: ...

    def close(self) -> None:
        """May block."""

    def close_soon(self) -> None:
        """For an event loop or the garbage collector."""


def _open_source(
    request: HttpRequest, stream: object, on_finish: OnFinish | None, encoder: Encoder
) -> EventSource | None:
    if isinstance(stream, Follower):
        if on_finish:
            raise ConfigError("an answer has many followers: give on_finish to answers.start() or record()")
        seen = request.headers.get("Last-Event-ID", "") if encoder.resumable or encoder.renders else ""
        return stream.open(seen, whole=encoder.renders)
    if not isinstance(stream, BaseStream):
        raise ConfigError(
            "stream must come from client.stream(), client.run() or answers.follow(), "
            f"not be a {type(stream).__name__}"
        )
    if "Last-Event-ID" in request.headers:  # a reconnect, which must not run the prompt again
        stream.cancel()
        return None
    return _StreamSource(stream._state, on_finish, whole=encoder.renders)


class _Response(StreamingHttpResponse):
    def __init__(
        self, content: Iterator[bytes] | AsyncIterator[bytes], source: EventSource, encoder: Encoder
    ) -> None:
        super().__init__(content, content_type=encoder.content_type, headers={**_HEADERS, **encoder.headers})
        self._source = source
        # For a response that a middleware replaced, or that ASGI dropped before its first byte.
        weakref.finalize(self, source.close_soon).atexit = False

    def close(self) -> None:
        self._source.close()
        super().close()


class _Body:
    """A source's events as bytes, with heartbeats in the silences."""

    def __init__(self, source: EventSource, encoder: Encoder, heartbeat: float | None) -> None:
        self._source = source
        self._encoder = encoder
        self._heartbeat = heartbeat
        self._last_write = 0.0

    def blocking(self) -> Iterator[bytes]:
        try:
            yield self._opening()
            with closing(self._source.pages(self._timeout)) as pages:
                for page in pages:
                    if data := self._encode(page):
                        yield data
        finally:
            self._source.close()

    async def awaited(self) -> AsyncIterator[bytes]:
        try:
            yield self._opening()
            async with aclosing(self._source.async_pages(self._timeout)) as pages:
                async for page in pages:
                    if data := self._encode(page):
                        yield data
        finally:
            self._source.close_soon()

    def _opening(self) -> bytes:
        """Sent at once, because a server holds the headers back until the first bytes."""
        self._last_write = monotonic()
        return self._encoder.encode(*self._source.opening) or self._encoder.heartbeat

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


class _StreamSource:
    """The events of a stream that lives and ends with one response."""

    def __init__(self, state: StreamState, on_finish: OnFinish | None, *, whole: bool) -> None:
        check_on_finish(on_finish)
        self._owes_earlier = whole
        state.claim()
        # With an id, an EventSource that reconnects says so, and the prompt is not run again.
        self.opening: EventPage = ([BEGIN], ["streamfold"])
        self._state = state
        self._on_finish = on_finish
        self._context = ViewContext()
        self._once = threading.Lock()

    def pages(self, timeout: Timeout) -> Generator[EventPage, None, None]:
        for batch in self._start().batches(timeout):
            yield self._page(batch)
        self.close()
        yield self._ending()

    async def async_pages(self, timeout: Timeout) -> AsyncGenerator[EventPage, None]:
        async for batch in self._start().async_batches(timeout):
            yield self._page(batch)
        await sync_to_async(self.close)()
        yield self._ending()

    def _start(self) -> StreamBridge:
        return self._context.run(lambda: StreamBridge(self._state, statuses=True))

    def _page(self, batch: Iterator[object]) -> EventPage:
        events = to_events(batch)  # first, since a chat's run knows only once it has begun what it continues
        if self._owes_earlier and (earlier := self._state.answer.earlier_chunks):
            self._owes_earlier, events = False, to_events(earlier) + events
        return events, []

    def _ending(self) -> EventPage:
        return [end_event(self._state.snapshot())], []

    def close(self) -> None:
        """Hang up if need be, and call `on_finish` unless that has been done."""
        self._state.cancel()
        if self._on_finish and self._once.acquire(blocking=False):
            self._context.call_on_finish(self._on_finish, self._state.snapshot())

    def close_soon(self) -> None:
        """After an ASGI disconnect the request's thread may be gone, and nothing can be awaited."""

        def close_on_new_thread() -> None:
            try:
                self.close()
            finally:
                close_connections()

        self._state.cancel()
        if self._on_finish and not self._once.locked():
            start_thread("streamfold-on-finish", close_on_new_thread, daemon=False)
