"""What every stream and run offers, and the ones for blocking code."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from .._schema.typed_answer import without_fence
from .._vocabulary.bills import total_cost
from .._vocabulary.blocks import ToolCall, answer_text
from .._vocabulary.chunks import Chunk, Finish, Restart, TextDelta
from .._vocabulary.errors import StreamConsumedError
from .._vocabulary.hints import Self
from .._vocabulary.jsontext import parse_json, parse_partial_json, require_jiter
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response, bills_of
from .._vocabulary.usage import Usage, total_usage
from .display.live import display
from .state import StreamState

if TYPE_CHECKING:
    from .tools.loop import ToolLoop

Item = TypeVar("Item")

# The text is parsed again once it has grown by one part in this many, which keeps the total linear.
_GROWTH = 50
_NOTHING = object()


class PartialValues:
    """The growing JSON value of a stream."""

    def __init__(self, state: StreamState) -> None:
        require_jiter()
        self._state = state
        self._last: Any = _NOTHING
        self._until_next_parse = 0

    def after(self, item: object) -> Iterator[Any]:
        """The new value, if there is one once `item` has been delivered."""
        if type(item) is TextDelta:
            self._until_next_parse -= len(item.text)
            if self._until_next_parse <= 0:
                yield from self._parse()
        elif type(item) is Finish or type(item) is Restart:  # the next text starts a new value
            self._until_next_parse = 0
            if type(item) is Restart:
                self._last = _NOTHING

    def ending(self) -> Iterator[Any]:
        """The whole value, or else all that arrived and then the failure."""
        response = self._state.snapshot()
        if response.finish_reason != "stop":
            yield from self._parse()
        self._state.raise_failure()
        waits_for_tools = response.finish_reason == "tool_calls" and self._last is _NOTHING
        if not (response.partial or waits_for_tools):
            response.parse()
            yield from self._if_new(parse_json(without_fence(answer_text(response.blocks))))

    def _parse(self) -> Iterator[Any]:
        text = answer_text(self._state.snapshot().blocks)
        self._until_next_parse = len(text) // _GROWTH
        try:
            value = parse_partial_json(without_fence(text, is_whole=False))
        except ValueError:  # not begun yet, or not JSON, which the ending reports
            return
        yield from self._if_new(value)

    def _if_new(self, value: Any) -> Iterator[Any]:
        if value != self._last:
            self._last = value
            yield value


class RunHistory:
    """What a run adds to a stream."""

    _state: StreamState

    @property
    def new_messages(self) -> list[Response | ToolResult]:
        """The turns and results so far. Append them to `messages` to go on, also after a failure."""
        return self._loop.new_messages()

    @property
    def pending(self) -> list[ToolCall]:
        """The calls that wait for approval, once the run has ended for that reason. See `decisions`."""
        return list(self._loop.pending)

    @property
    def usage(self) -> Usage | None:
        """The sum over all turns, or `None` if the host reported none."""
        return self._loop.usage()

    @property
    def billed_usage(self) -> Usage | None:
        """The sum of the turns' `billed_usage`, with a chat's summaries. `None` if there is none."""
        return total_usage(answer.billed_usage for answer in self._loop.billed_answers())

    def estimate_cost(self) -> Decimal | None:
        """Work out what all the turns have cost. The run's `result()` is only the last of them.

        Returns:
            US dollars, as from `Response.estimate_cost`. `None` if nothing was billed or a price is unknown.

        Raises:
            ConfigError: A list price is needed, and the `cost` extra is not installed.
        """
        return total_cost(bill for answer in self._loop.billed_answers() for bill in bills_of(answer))

    @property
    def _loop(self) -> ToolLoop:
        return cast("ToolLoop", self._state.source)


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
        # Libraries call `iter()` only to see whether they can, so the first `next()` claims the stream.
        self._state.check_unclaimed()
        return self._wrap(None, raises=True)

    def _wrap(self, items: Iterator[Item] | None, *, raises: bool) -> Generator[Item, None, None]:
        yield from items or self._claim()
        if raises:
            self._state.raise_failure()

    def iter_text(self) -> Iterator[str]:
        """Read the answer's text as it arrives.

        Returns:
            The pieces of text, without reasoning or tool calls. An answer that may be asked for again, as
            with `schema_retries`, comes in one piece once it fits.

        Raises:
            ParseError: The last of the `schema_retries` does not fit either, or is capped.
            StreamConsumedError: The stream has been read before.
            StreamfoldError: The call failed. It is raised after all the text that arrived.
        """
        return self._texts(self._claim())

    def _texts(self, items: Generator[Item, None, None]) -> Iterator[str]:
        with closing(items):
            yield from filter(None, map(self._state.filter_text(), items))
        self._state.raise_failure()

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
