"""A stream or a stored answer as a Django response, from a sync or an async view, under WSGI or ASGI."""

from __future__ import annotations

from collections.abc import Callable

from django.http import HttpRequest, StreamingHttpResponse

from .._client.stream import BaseStream
from .._surfaces.web.event_stream import DEFAULT_HEARTBEAT, EventStream, ProtocolName
from .._vocabulary.response import Response
from ._answers.follower import Follower
from ._ui_messages import signed_approval_ids
from ._view_context import ViewContext


def stream_response(
    request: HttpRequest,
    stream: BaseStream | Follower,
    *,
    on_finish: Callable[[Response], object] | None = None,
    heartbeat: float | None = DEFAULT_HEARTBEAT,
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
        protocol: `"html"` sends the answer rendered. `"ai-sdk"` speaks the UI message stream of Vercel's
            AI SDK. `"ai-sdk-7"` needs its version 7, and shows reasoning live.
        tool_results: Send what tools returned too. By default that stays on the server.

    Returns:
        A streaming response, or a 204 if there is nothing to send. That tells an `EventSource` to stop
        reconnecting.

    Raises:
        ConfigError: An argument is wrong.
        StreamConsumedError: The stream has been read.
    """
    events = _ViewEventStream(
        stream,
        last_event_id=request.headers.get("Last-Event-ID"),
        on_finish=on_finish,
        heartbeat=heartbeat,
        plain_text=plain_text,
        protocol=protocol,
        tool_results=tool_results,
    )
    return _Response(events, is_async=hasattr(request, "scope"))


class _ViewEventStream(EventStream):
    _context_class = ViewContext
    _approval_ids = staticmethod(signed_approval_ids)


class _Response(StreamingHttpResponse):
    def __init__(self, events: EventStream, *, is_async: bool) -> None:
        # Django buffers the wrong kind of iterator whole, so the server decides and not the view.
        body = aiter(events) if is_async else iter(events)
        super().__init__(body, status=events.status, headers=events.headers)
        self._events = events

    def close(self) -> None:
        self._events.close()
        super().close()
