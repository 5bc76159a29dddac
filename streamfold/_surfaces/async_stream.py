"""A stream for asyncio code."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._client.loop import RunHistory
from .._client.reading import BaseStream, Reading, TextFilter
from .._vocabulary.chunks import Chunk
from .._vocabulary.errors import StreamConsumedError
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response
from .relay import Relay

if TYPE_CHECKING:
    from typing_extensions import Self

Item = TypeVar("Item")


class _AwaitedStream(BaseStream, Generic[Item]):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._relay: Relay | None = None
        self._waiting = False

    def events(self) -> AsyncIterator[Item]:
        """The chunks. It never raises: a failure is in the last `Finish`."""
        self._reading.claim()
        return self._read(raises=False)

    def __aiter__(self) -> AsyncIterator[Item]:
        """The chunks. A failure is raised after all that arrived."""
        self._reading.claim()
        return self._read(raises=True)

    def iter_text(self) -> AsyncIterator[str]:
        """The answer's text as it arrives. A failure is raised after all that arrived."""
        self._reading.claim()
        return self._read(raises=True, pick=TextFilter().text_of)

    async def _read(
        self, *, raises: bool, pick: Callable[[Any], Any] | None = None
    ) -> AsyncGenerator[Any, None]:
        reading = self._reading
        relay = self._relay = self._relay or Relay.of(reading)
        try:
            while not (reading.over or relay.exhausted):
                self._waiting = True
                await relay.wait_async()
                self._waiting = False
                for item in reading.deliver(relay.take()):
                    if picked := pick(item) if pick else item:
                        yield picked
        finally:
            # Reached when the task is cancelled, and when the loop finalises a dropped iterator.
            reading.cancel()
        for finish in reading.farewell():
            if picked := pick(finish) if pick else finish:
                yield picked
        if raises:
            reading.raise_failure()

    async def result(self) -> Response:
        """Read the rest and return the answer, or raise why there is no whole one."""
        reading = self._reading
        if not reading.over:
            if self._waiting:
                raise StreamConsumedError("another task is reading this stream; use snapshot()")
            if self._relay is None:
                reading.claim()
            async with aclosing(self._read(raises=False)) as items:
                async for _ in items:
                    pass
        return reading.outcome()

    async def display(self) -> None:
        """Show the answer live in a notebook. Showing it again sends nothing."""
        from .live import showing

        with showing(self._reading, on_interrupt=self.cancel) as view:
            if view:
                async for item in self.events():
                    view.note(item)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.cancel()


class AsyncStream(_AwaitedStream[Chunk]):
    """One answer. Nothing is sent until it is read, and it is read once."""


class AsyncRun(_AwaitedStream[Chunk | ToolResult], RunHistory):
    """A tool loop. Async tools run on the reader's event loop, and plain ones on the stream's thread."""
