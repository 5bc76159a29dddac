"""A stream for asyncio code."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, TypeVar

from ..._client.state import StreamState
from ..._client.stream import BaseStream, PartialValues, RunHistory
from ..._vocabulary.chunks import Chunk
from ..._vocabulary.errors import StreamConsumedError
from ..._vocabulary.hints import Self
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..bridge import StreamBridge

Item = TypeVar("Item")

_AWAIT_THE_DISPLAY = (
    "showing a run this way blocks the notebook's event loop, so write `await run.display()`, "
    "as in `await client.run(...).display()`"
)


def _cancel_if_started(state: StreamState, dropped: object) -> None:
    if state.on_cancel:  # which the bridge sets
        state.cancel()


class _AwaitedStream(BaseStream, Generic[Item]):
    def __init__(self, state: StreamState) -> None:
        super().__init__(state)
        self._bridge: StreamBridge | None = None
        self._result_lock = asyncio.Lock()
        self._iterator: weakref.ref[AsyncIterator[Any]] | None = None

    def _claim(self, iterator: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """Dropping `iterator` cancels the stream. asyncio would close it only if the loop runs again."""
        self._state.claim()
        self._iterator = weakref.ref(iterator, partial(_cancel_if_started, self._state))
        return iterator

    def events(self) -> AsyncIterator[Item]:
        """Read the chunks, without raising if the call fails.

        Returns:
            The chunks, and in a run each `ToolResult` too. A failure is the `error` of the last `Finish`.

        Raises:
            StreamConsumedError: The stream has been read before.
        """
        return self._claim(self._read(raises=False))

    def __aiter__(self) -> AsyncIterator[Item]:
        """Read the chunks, as `events` does, but raise a failure after the last one."""
        self._state.check_unclaimed()  # as in `Stream`, the first step claims it
        iterator = self._read(raises=True, claim=lambda: self._claim(itself()))
        itself: Callable[[], Any] = weakref.ref(iterator)
        return iterator

    def iter_text(self) -> AsyncIterator[str]:
        """Read the answer's text as it arrives.

        Returns:
            The pieces of text, without reasoning or tool calls. An answer that may be asked for again, as
            with `schema_retries`, comes in one piece once it fits.

        Raises:
            ParseError: The last of the `schema_retries` does not fit either, or is capped.
            StreamConsumedError: The stream has been read before.
            StreamfoldError: The call failed. It is raised after all the text that arrived.
        """
        return self._claim(self._read(raises=True, pick=self._state.filter_text()))

    def iter_partial(self) -> AsyncIterator[Any]:
        """Read a JSON answer as a value that grows. It needs the `partial` extra.

        Returns:
            Plain dicts and lists, each newly made. Only the last is whole and checked against the schema.

        Raises:
            ConfigError: jiter is not installed.
            ParseError: The finished answer is not whole JSON, or does not fit the schema.
            StreamfoldError: The stream failed. It is raised after all that arrived, as in `iter_text`.
        """
        values = PartialValues(self._state)
        return self._claim(self._values(values))

    async def _values(self, values: PartialValues) -> AsyncIterator[Any]:
        async with aclosing(self._read(raises=False)) as items:
            async for item in items:
                for value in values.after(item):
                    yield value
        for value in values.ending():
            yield value

    async def _read(
        self, *, raises: bool, pick: Callable[[Any], Any] | None = None, claim: Callable[[], object] = bool
    ) -> AsyncGenerator[Any, None]:
        claim()
        self._bridge = self._bridge or StreamBridge(self._state)
        async with aclosing(self._bridge.async_batches()) as batches:
            async for batch in batches:
                for item in filter(None, map(pick, batch)) if pick else batch:
                    yield item
        if raises:
            self._state.raise_failure()

    async def result(self) -> Response:
        """Read what is left of the stream. It may be awaited again, and gives the same outcome.

        Returns:
            The finished answer. With `allow_partial` it may be a cut or a cancelled one.

        Raises:
            PartialResponseError: The answer was cut. Its `response` has what arrived.
            StreamCancelledError: The stream was cancelled, or its loop was left early.
            StreamConsumedError: Another task is iterating over the stream.
            StreamfoldError: The call failed in another way, after any retries and fallbacks.
        """
        state = self._state
        async with self._result_lock:
            if not state.over:
                if self._bridge is None:
                    state.claim()
                elif self._bridge.awaited:
                    raise StreamConsumedError("another task is reading this stream; use snapshot()")
                try:
                    async for _ in self._read(raises=False):
                        pass
                finally:
                    state.cancel()
            return state.outcome()

    async def display(self) -> None:
        """Show the answer live in a notebook. Showing it again sends nothing."""
        from ..._client.display.live import showing

        with showing(self._state, on_interrupt=self.cancel) as view:
            if view:
                async for item in self.events():
                    view.note(item)

    def _ipython_display_(self) -> None:
        if not self._state.claimed:
            self._state.source.forbid_awaiting(_AWAIT_THE_DISPLAY)
        super()._ipython_display_()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.cancel()


class AsyncStream(_AwaitedStream[Chunk]):
    """One answer, from `AsyncClient.stream`. Nothing is sent until it is read, and it can be read once.

    Leaving its `async with` block cancels it, and so does cancelling the task that reads it.
    """


class AsyncRun(_AwaitedStream[Chunk | ToolResult], RunHistory):
    """A tool loop, from `AsyncClient.run`. Read it like an `AsyncStream`; it also yields each `ToolResult`.

    Async tools run on the reader's event loop, and plain ones on a thread.
    """
