"""The events of a stream that lives and ends with one response."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Generator

from asgiref.sync import sync_to_async

from ..._client.state import StreamState
from ..bridge import StreamBridge, Timeout
from .events import BEGIN, Page, end_event, to_events
from .view_context import OnFinish, ViewContext, check_on_finish, close_connections


class StreamSource:
    def __init__(self, state: StreamState, on_finish: OnFinish | None) -> None:
        check_on_finish(on_finish)
        state.claim()
        # With an id, an EventSource that reconnects says so, and the prompt is not run again.
        self.opening: Page = ([BEGIN], ["streamfold"])
        self._state = state
        self._on_finish = on_finish
        self._context = ViewContext()
        self._once = threading.Lock()

    def pages(self, timeout: Timeout) -> Generator[Page, None, None]:
        for batch in self._start().batches(timeout):
            yield to_events(batch), []
        self.close()
        yield self._ending()

    async def async_pages(self, timeout: Timeout) -> AsyncGenerator[Page, None]:
        async for batch in self._start().async_batches(timeout):
            yield to_events(batch), []
        await sync_to_async(self.close)()
        yield self._ending()

    def _start(self) -> StreamBridge:
        return self._context.run(lambda: StreamBridge(self._state, statuses=True))

    def _ending(self) -> Page:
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
            threading.Thread(target=close_on_new_thread, name="streamfold-on-finish", daemon=False).start()
