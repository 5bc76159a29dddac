"""An answer in a notebook's cell."""

from __future__ import annotations

import contextvars
from time import thread_time
from typing import Any

from ..._engine.threads import Flag, start_thread
from ..._rendering.page import Page
from ..._rendering.styles import TO_TYPESET
from ..._vocabulary.status import Status
from ..state import StreamState

_SHORTEST_INTERVAL = 0.1
# Each update carries the whole answer, so a long one is sent less often.
_CHARACTERS_A_SECOND = 200_000
# The browser typesets each of them again, in about 3 ms, and a tab that falls behind cannot take a Stop.
_FORMULAS_A_SECOND = 100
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
        how_to_approve=source.how_to_approve,
        duration=source.duration(latest),
    )


class NotebookView:
    """The reader only marks changes. A thread paints, so that text ahead of a stall still shows."""

    def __init__(self, state: StreamState) -> None:
        from IPython.display import DisplayHandle

        self._state = state
        self._status = ""
        self._changed = False
        self._closed = Flag()
        handle_class: Any = DisplayHandle
        self._handle = handle_class()
        self._handle.display(self._bundle(live=not state.claimed), raw=True)
        context = contextvars.copy_context()
        self._painted = start_thread("streamfold-display", lambda: context.run(self._paint))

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
                html = bundle["text/html"]
                by_size = len(html) / _CHARACTERS_A_SECOND + html.count(TO_TYPESET) / _FORMULAS_A_SECOND
                interval = max(_SHORTEST_INTERVAL, by_size, (thread_time() - began) / _LARGEST_SHARE_OF_CPU)

    def close(self, _: object) -> None:
        self._closed.set()
        self._painted.wait()
        self._status = ""
        self._handle.update(self._bundle(live=False), raw=True)
