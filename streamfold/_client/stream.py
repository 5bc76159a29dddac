"""A stream for blocking code."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, Generic, TypeVar

from .._pipeline.text_filter import TextFilter
from .._vocabulary.chunks import Chunk
from .._vocabulary.errors import StreamConsumedError
from .._vocabulary.hints import Self
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response
from .display.notebook import display
from .partial import PartialValues
from .state import StreamState
from .tools.run_history import RunHistory

Item = TypeVar("Item")


class BaseStream:
    """The part of a stream that does not depend on how it is read."""

    def __init__(self, state: StreamState) -> None:
        self._state = state

    def snapshot(self) -> Response:
        """The answer so far. Safe from any thread, and cheap enough to call for every chunk."""
        return self._state.snapshot()

    def cancel(self) -> None:
        """Hang up on the provider. Safe from any thread, at any time."""
        self._state.cancel()

    def _ipython_display_(self) -> None:
        display(self._state)

    def __repr__(self) -> str:
        state = self._state
        stage = state.snapshot().finish_reason if state.over else "reading" if state.claimed else "unread"
        return f"<{type(self).__name__} {state.source!r} {stage}>"


class _BlockingStream(BaseStream, Generic[Item]):
    def __init__(self, state: StreamState) -> None:
        super().__init__(state)
        self._items: Generator[Item, None, None] | None = None
        self._result_lock = threading.RLock()

    def _claim(self) -> Generator[Item, None, None]:
        self._state.claim()
        self._items = self._state.iterate_blocking()
        return self._items

    def events(self) -> Iterator[Item]:
        """The chunks. It never raises: a failure is in the last `Finish`."""
        # A wrapper that only the caller holds, so that dropping it closes what it wraps.
        return self._wrap(self._claim(), raises=False)

    def __iter__(self) -> Iterator[Item]:
        """The chunks. A failure is raised after all that arrived."""
        return self._wrap(self._claim(), raises=True)

    def _wrap(self, items: Iterator[Item], *, raises: bool) -> Generator[Item, None, None]:
        yield from items
        if raises:
            self._state.raise_failure()

    def iter_text(self) -> Iterator[str]:
        """The answer's text as it arrives. A failure is raised after all that arrived."""
        return (text for text in map(TextFilter().text_of, self) if text)

    def iter_partial(self) -> Iterator[Any]:
        """Read a JSON answer as a value that grows. It needs the `partial` extra.

        Returns:
            Plain dicts and lists, each newly made. Only the last is whole and checked against the schema.

        Raises:
            ConfigError: jiter is not installed.
            ParseError: The finished answer is not whole JSON, or does not fit the schema.
            StreamfoldError: The stream failed. It is raised after all that arrived, as in `iter_text`.
        """
        return self._values(PartialValues(self._state), self.events())

    def _values(self, values: PartialValues, items: Iterator[Item]) -> Iterator[Any]:
        for item in items:
            yield from values.after(item)
        yield from values.ending()

    def result(self) -> Response:
        """Read the rest and return the answer, or raise why there is no whole one."""
        with self._result_lock:
            if not self._state.over:
                items: Any = self._items or self._claim()
                if items.gi_running:
                    raise StreamConsumedError("another thread is reading this stream; use snapshot()")
                deque(items, maxlen=0)
            return self._state.outcome()

    def display(self) -> None:
        """Show the answer live in a notebook. Showing it again sends nothing."""
        display(self._state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cancel()


class Stream(_BlockingStream[Chunk]):
    """One answer. Nothing is sent until it is read, and it is read once."""


class Run(_BlockingStream[Chunk | ToolResult], RunHistory):
    """A tool loop, read like a `Stream`. `snapshot()` and `result()` are about the latest turn."""
