"""A display that follows a stream."""

from __future__ import annotations

import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time
from typing import Any

from ..._rendering.page import Page
from ..._vocabulary.status import Status
from ..state import StreamState
from .notebook import in_notebook
from .terminal import TerminalView

_SHORTEST_INTERVAL = 0.1
# Each update carries the whole answer, so a long one is sent less often.
_CHARACTERS_A_SECOND = 200_000
_LARGEST_SHARE_OF_CPU = 0.2


def _page(state: StreamState, status: str, *, live: bool) -> Page:
    latest, source = state.snapshot(), state.source
    return Page(
        source.transcript(latest),
        latest,
        source.usage(latest),
        status,
        live=live,
        unfinished=not state.over,
        running=source.running_tools,
        pending=source.pending,
        duration=source.duration(latest),
    )


class NotebookView:
    """The reader only marks changes. A thread paints, so that text ahead of a stall still shows."""

    def __init__(self, state: StreamState) -> None:
        from IPython.display import DisplayHandle

        self._state = state
        self._status = ""
        self._changed = False
        self._closed = threading.Event()
        handle_class: Any = DisplayHandle
        self._handle = handle_class()
        self._handle.display(self._bundle(live=not state.claimed), raw=True)
        run = contextvars.copy_context().run
        self._painter = threading.Thread(
            target=run, args=(self._paint,), name="streamfold-display", daemon=True
        )
        self._painter.start()

    def _bundle(self, *, live: bool) -> dict[str, str]:
        page = _page(self._state, self._status, live=live)
        return {"text/html": page.html(), "text/plain": page.text()}

    def note(self, item: Any) -> None:
        self._status, self._changed = "", True

    def say(self, status: Status) -> None:
        self._status, self._changed = str(status), True

    def _paint(self) -> None:
        interval, shown_running = _SHORTEST_INTERVAL, self._state.source.running_tools
        while not self._closed.wait(interval):
            running = self._state.source.running_tools  # no chunk says that a tool has begun
            if self._changed or running != shown_running:
                shown_running = running
                self._changed, began = False, thread_time()
                self._handle.update(bundle := self._bundle(live=True), raw=True)
                by_size = len(bundle["text/html"]) / _CHARACTERS_A_SECOND
                interval = max(_SHORTEST_INTERVAL, by_size, (thread_time() - began) / _LARGEST_SHARE_OF_CPU)

    def close(self, _: object) -> None:
        self._closed.set()
        self._painter.join()
        self._status = ""
        self._handle.update(self._bundle(live=False), raw=True)


@contextmanager
def showing(
    state: StreamState, on_interrupt: Callable[[], None] | None = None
) -> Iterator[NotebookView | TerminalView | None]:
    """The view to tell of each item, or `None` if the stream has been read and is only shown again."""
    view = NotebookView(state) if in_notebook() else TerminalView(sys.stdout, sys.stderr)
    unread = not state.claimed
    state.source.reporter.listeners.append(view.say)
    try:
        if not unread:
            if isinstance(view, TerminalView):
                view.write(state.snapshot().text)
            yield None
        elif isinstance(view, NotebookView):
            from .interrupt import stoppable  # it imports asyncio

            with stoppable(on_interrupt):
                yield view
        else:
            yield view
    finally:
        if unread:
            state.cancel()
        state.source.reporter.listeners.remove(view.say)
        view.close(state.snapshot())
