"""A stream for blocking code."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._vocabulary import presenter
from .._vocabulary.chunks import Chunk
from .._vocabulary.errors import StreamConsumedError
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response
from .loop import RunHistory
from .reading import BaseStream, Reading, TextFilter

if TYPE_CHECKING:
    from typing_extensions import Self

Item = TypeVar("Item")


class _BlockingStream(BaseStream, Generic[Item]):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._items: Generator[Item, None, None] | None = None
        self._result_lock = threading.RLock()

    def _claim(self) -> Generator[Item, None, None]:
        self._reading.claim()
        self._items = self._reading.read_here()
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
            self._reading.raise_failure()

    def iter_text(self) -> Iterator[str]:
        """The answer's text as it arrives. A failure is raised after all that arrived."""
        return (text for text in map(TextFilter().text_of, self) if text)

    def result(self) -> Response:
        """Read the rest and return the answer, or raise why there is no whole one."""
        with self._result_lock:
            if not self._reading.over:
                items: Any = self._items or self._claim()
                if items.gi_running:
                    raise StreamConsumedError("another thread is reading this stream; use snapshot()")
                deque(items, maxlen=0)
            return self._reading.outcome()

    def display(self) -> None:
        """Show the answer live in a notebook. Showing it again sends nothing."""
        presenter.current.display(self._reading)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cancel()


class Stream(_BlockingStream[Chunk]):
    """One answer. Nothing is sent until it is read, and it is read once."""


class Run(_BlockingStream[Chunk | ToolResult], RunHistory):
    """A tool loop, read like a `Stream`. `snapshot()` and `result()` are about the latest turn."""
