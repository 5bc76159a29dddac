"""Where the events of one response come from."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Protocol, runtime_checkable

from ..._client.state import StreamState
from ..bridge import StreamBridge, Timeout
from .context import CallerContext, OnFinish, check_on_finish
from .events import BEGIN, EventPage, end_event, to_events


class EventSource(Protocol):
    """The events of one response. The last page ends with `end`, and a page is empty after a timeout."""

    opening: EventPage

    def pages(self, timeout: Timeout) -> Generator[EventPage, None, None]: ...

    def async_pages(self, timeout: Timeout) -> AsyncGenerator[EventPage, None]: ...

    def close(self) -> None:
        """May block."""

    def close_soon(self) -> None:
        """For an event loop or the garbage collector."""


@runtime_checkable
class StoredAnswer(Protocol):
    """What `Answers.follow` returns."""

    def open_events(self, last_event_id: str, *, whole: bool) -> EventSource | None: ...


class StreamSource:
    """The events of a stream that lives and ends with one response.

    If `whole`, they begin with the text that the answer continues.
    """

    def __init__(
        self, state: StreamState, on_finish: OnFinish | None, context: CallerContext, *, whole: bool
    ) -> None:
        check_on_finish(on_finish)
        state.claim()
        state.passes_drafts = True
        # With an id, an EventSource that reconnects says so, and the prompt is not run again.
        self.opening: EventPage = ([BEGIN], ["streamfold"])
        self._state = state
        self._on_finish = on_finish
        self._context = context
        self._owes_earlier = whole
        self._once = threading.Lock()

    def pages(self, timeout: Timeout) -> Generator[EventPage, None, None]:
        for batch in self._start().batches(timeout):
            yield self._page(batch)
        self.close()
        yield self._ending()

    async def async_pages(self, timeout: Timeout) -> AsyncGenerator[EventPage, None]:
        async for batch in self._start().async_batches(timeout):
            yield self._page(batch)
        if self._on_finish:
            await self._context.call_off_the_loop(self.close)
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
        self._state.cancel()
        if self._on_finish and not self._once.locked():
            self._context.start(self.close)
