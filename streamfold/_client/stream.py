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
from .display.live import display
from .partial import PartialValues
from .state import StreamState
from .tools.run_history import RunHistory

Item = TypeVar("Item")


class BaseStream:
    """The part of a stream that does not depend on how it is read."""

    def __init__(self, state: StreamState) -> None:
        self._state = state

    def snapshot(self) -> Response:
        """Look at the answer. It is safe from any thread, and cheap enough to call for every chunk.

        Returns:
            What has been read so far. Later chunks do not change it.
        """
        return self._state.snapshot()

    def cancel(self) -> None:
        """Stop the answer and close its connection. It is safe from any thread, at any time."""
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
        """Read the chunks, without raising if the call fails.

        Returns:
            The chunks, and in a run each `ToolResult` too. A failure is the `error` of the last `Finish`.

        Raises:
            StreamConsumedError: The stream has been read before.
        """
        # A wrapper that only the caller holds, so that dropping it closes what it wraps.
        return self._wrap(self._claim(), raises=False)

    def __iter__(self) -> Iterator[Item]:
        """Read the chunks, as `events` does, but raise a failure after the last one."""
        return self._wrap(self._claim(), raises=True)

    def _wrap(self, items: Iterator[Item], *, raises: bool) -> Generator[Item, None, None]:
        yield from items
        if raises:
            self._state.raise_failure()

    def iter_text(self) -> Iterator[str]:
        """Read the answer's text as it arrives.

        Returns:
            The pieces of text, without reasoning or tool calls.

        Raises:
            StreamConsumedError: The stream has been read before.
            StreamfoldError: The call failed. It is raised after all the text that arrived.
        """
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
        """Read what is left of the stream. It may be called again, and gives the same outcome.

        Returns:
            The finished answer. With `allow_partial` it may be a cut or a cancelled one.

        Raises:
            PartialResponseError: The answer was cut. Its `response` has what arrived.
            StreamCancelledError: The stream was cancelled, or its loop was left early.
            StreamConsumedError: Another thread is iterating over the stream.
            StreamfoldError: The call failed in another way, after any retries and fallbacks.
        """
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
    """One answer, from `Client.stream`. Nothing is sent until it is read, and it can be read once.

    Leaving its `with` block cancels it.
    """


class Run(_BlockingStream[Chunk | ToolResult], RunHistory):
    """A tool loop, from `Client.run`. Read it like a `Stream`; it also yields each `ToolResult`.

    `snapshot()` and `result()` give the latest turn.
    """
