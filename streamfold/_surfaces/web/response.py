"""A stream as a Django response, from a sync or an async view, under WSGI or ASGI."""

from __future__ import annotations

import inspect
import logging
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from time import monotonic
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections
from django.http import HttpRequest, StreamingHttpResponse

from ..._client.state import StreamState
from ..._client.stream import BaseStream
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.response import Response
from ..._vocabulary.settings import is_set
from ..bridge import StreamBridge
from .encoders import EventStreamBody, PlainTextBody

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
    stream: BaseStream,
    *,
    on_finish: Callable[[Response], object] | None = None,
    heartbeat: float | None = _DEFAULT_HEARTBEAT,
    plain_text: bool = False,
) -> StreamingHttpResponse:
    """Send an unread stream or run, sync or async, as server-sent events or as plain text.

    `on_finish(response)` runs exactly once, also after a disconnect or a failure, and may use the ORM.
    """
    if not isinstance(stream, BaseStream):
        raise ConfigError(
            f"stream must come from client.stream() or client.run(), not be a {type(stream).__name__}"
        )
    if "Last-Event-ID" in request.headers:
        stream.cancel()
        return StreamingHttpResponse(status=204)  # tells an EventSource to stop reconnecting
    if heartbeat is not None and not is_set("heartbeat", heartbeat):
        heartbeat = _DEFAULT_HEARTBEAT
    stream._state.claim()
    body = PlainTextBody() if plain_text else EventStreamBody()
    feed = _Feed(stream._state, body, heartbeat or None, on_finish)
    # Django buffers the wrong kind of iterator whole, so the server decides and not the view.
    return _Response(
        feed, feed.awaited() if hasattr(request, "scope") else feed.blocking(), body.content_type
    )


class _Response(StreamingHttpResponse):
    def __init__(
        self, feed: _Feed, content: Iterator[bytes] | AsyncIterator[bytes], content_type: str
    ) -> None:
        super().__init__(content, content_type=content_type, headers=_HEADERS)
        self._feed = feed
        # For a response that a middleware replaced, or that ASGI dropped before its first byte.
        weakref.finalize(self, feed.finish_elsewhere).atexit = False

    def close(self) -> None:
        self._feed.finish()
        super().close()


class _Feed:
    def __init__(
        self,
        state: StreamState,
        body: EventStreamBody | PlainTextBody,
        heartbeat: float | None,
        on_finish: Callable[[Response], object] | None,
    ) -> None:
        self._state = state
        self._body = body
        self._heartbeat = heartbeat
        self._on_finish = async_to_sync(on_finish) if inspect.iscoroutinefunction(on_finish) else on_finish
        self._once = threading.Lock()
        self._last_write = 0.0

    def blocking(self) -> Iterator[bytes]:
        try:
            yield self._body.opening
            for batch in self._start().batches(self._time_to_heartbeat):
                if data := self._next_bytes(batch):
                    yield data
        finally:
            self.finish()
        yield self._last_bytes()

    async def awaited(self) -> AsyncIterator[bytes]:
        try:
            yield self._body.opening
            async for batch in self._start().async_batches(self._time_to_heartbeat):
                if data := self._next_bytes(batch):
                    yield data
            await sync_to_async(self.finish)()
        finally:
            self.finish_elsewhere()
        yield self._last_bytes()

    def _start(self) -> StreamBridge:
        self._last_write = monotonic()
        # Tools and status callbacks run on the bridge's thread, and may use the ORM there.
        return StreamBridge(self._state, statuses=True, cleanup=connections.close_all)

    def _time_to_heartbeat(self) -> float | None:
        return self._heartbeat and max(0.0, self._last_write + self._heartbeat - monotonic())

    def _next_bytes(self, batch: Iterator[Any]) -> bytes:
        data = self._body.encode(batch)
        if data or self._time_to_heartbeat() == 0:
            self._last_write = monotonic()
            return data or self._body.heartbeat
        return b""

    def _last_bytes(self) -> bytes:
        return self._body.ending(self._state.snapshot())

    def finish(self) -> None:
        """Hang up if need be, and call `on_finish` unless that has been done. Not for an event loop."""
        self._state.cancel()
        if self._on_finish and self._once.acquire(blocking=False):
            try:
                self._on_finish(self._state.snapshot())
            except Exception:
                # The headers are long gone, so the log is the only place left for it.
                logging.getLogger("django.request").exception("on_finish raised")

    def finish_elsewhere(self) -> None:
        """After an ASGI disconnect the request's thread may be gone, and nothing can be awaited."""

        def finish_and_tidy() -> None:
            try:
                self.finish()
            finally:
                connections.close_all()

        self._state.cancel()
        if self._on_finish and not self._once.locked():
            threading.Thread(target=finish_and_tidy, name="streamfold-on-finish", daemon=False).start()
