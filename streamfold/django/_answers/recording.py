"""Reads one stream into its journal."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from ..._client.state import StreamState
from ..._surfaces.pump import Pump
from ..._surfaces.web.context import OnFinish
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.response import Response
from .._view_context import ViewContext
from .records import encode_end, encode_item
from .writer import Journal, Writer


class Recording(Pump):
    """The journal takes each item at once, on the thread that produced it, so no consumer is woken."""

    def __init__(
        self, state: StreamState, journal: Journal, writer: Writer, on_finish: OnFinish | None
    ) -> None:
        super().__init__(state)
        state.passes_drafts = True
        self.journal = journal
        #: What the source raised, which is a fault of ours or of an observer.
        self.crash: BaseException | None = None
        self._writer, self._on_finish = writer, on_finish
        self._view = ViewContext()
        self._writing = threading.Lock()
        self._first_close = threading.Lock()
        self._has_earlier = False

    def begin(self, when_over: Callable[[], object]) -> None:
        """`when_over` must lead to `finish`, without blocking. A stop does not wait for a tool."""
        self._when_over = when_over
        self._write_earlier()
        self._view.run(lambda: self.start(statuses=True))

    def hand_over(self) -> None:
        try:
            with self._writing:
                if not self._closed:
                    self._write(self._state.deliver(self._take()))
        except Exception as crash:
            self._finish(crash)

    def _write(self, items: Iterable[Any]) -> None:
        for item in items:
            self._write_earlier()
            self.journal.records += encode_item(item)

    def _write_earlier(self) -> None:
        """A chat's run knows only once it has begun which answer it continues."""
        if not self._has_earlier:
            for chunk in self._state.answer.earlier_chunks:
                self._has_earlier = True
                self.journal.records += encode_item(chunk, earlier=True)

    def _wait_for_consumer(self) -> None:
        self.hand_over()

    def _finish(self, crash: BaseException | None) -> None:
        self.crash = self.crash or crash
        self.close()

    def close(self) -> None:
        super().close()
        if self._first_close.acquire(blocking=False):
            self._when_over()

    def finish(self) -> Response:
        """Whatever ended the stream, `on_finish` runs and then the `end` event is added."""
        try:
            self._state.cancel()
            with self._writing:
                self._write(() if self.crash else self._state.cancelled_finish())
            self._state.source.wait_until_stored()
            response = self._state.snapshot()
            if self.crash:
                error = StreamfoldError(f"the answer's producer raised {self.crash!r}")
                response = attrs.evolve(response, finish_reason="interrupted", error=error)
            try:
                # Without the key, it would save a stale history over that of a later answer.
                if self._on_finish and self._writer.holds_key(self.journal):
                    self._view.call_on_finish(self._on_finish, response)
            finally:
                self.journal.records.append(encode_end(response))
        finally:
            self.journal.close()
        return response
