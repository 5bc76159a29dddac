"""A new wire format from one function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from .._vocabulary.chunks import Chunk, Finish, ToolCallDelta
from .._vocabulary.errors import LimitExceededError, ProtocolError, StreamfoldError
from .._vocabulary.settings import Limits
from .framer import DEFAULT_LIMITS, ByteSource, EventParser, ServerSentEvent
from .output import Output
from .pull import cut_short, pull

EventFunction = Callable[[ServerSentEvent], Iterable[Chunk] | Chunk | None]


class EventMapper:
    """The push form of `map_event_stream`."""

    def __init__(self, fn: EventFunction, done: str | None, limits: Limits) -> None:
        self.finished = False
        self._events = EventParser(limits)
        self._fn = fn
        self._done = done
        self._output = Output.NOTHING
        self._has_calls = False

    def feed(self, piece: bytes) -> Iterator[Chunk]:
        try:
            yield from self._map(self._events.feed(piece))
        except LimitExceededError as error:
            yield self._fail(error)
        except Exception as cause:
            problem = ProtocolError(f"an event could not be mapped: {cause!r}")
            problem.__cause__ = cause
            yield self._fail(problem)

    def close(self, cause: OSError | None = None) -> Iterator[Chunk]:
        error = cut_short(cause)
        try:
            yield from self._map(self._events.close())
        except Exception as half_event:
            error.__context__ = half_event
        if not self.finished:
            yield self._fail(error)

    def _map(self, events: Iterable[ServerSentEvent]) -> Iterator[Chunk]:
        for event in events:
            if event.data.strip() == self._done:
                produced: Iterable[Chunk] | Chunk = Finish("tool_calls" if self._has_calls else "stop")
            else:
                produced = self._fn(event) or ()
            for chunk in [produced] if isinstance(produced, Chunk) else produced:
                self._output = self._output.after(chunk)
                self._has_calls |= isinstance(chunk, ToolCallDelta)
                self.finished = isinstance(chunk, Finish)
                yield chunk
                if self.finished:
                    return

    def _fail(self, error: StreamfoldError) -> Finish:
        self.finished = True
        return self._output.broken_finish(error)


def map_event_stream(
    source: ByteSource, fn: EventFunction, done: str | None = None, *, limits: Limits = DEFAULT_LIMITS
) -> Iterator[Chunk]:
    """Read a wire format of your own, with one function from an event to chunks.

    Args:
        source: The body, as bytes, a binary file or an iterable of bytes.
        fn: Takes a `ServerSentEvent` and returns a chunk, several chunks or `None`.
        done: The data of the event that ends the stream, such as `"[DONE]"`.
        limits: What an event and the body may not exceed.

    Returns:
        The chunks, up to `done` or the first `Finish`. If neither comes, or `fn` raises, the last chunk is a
            `Finish` with an error.
    """
    return pull(EventMapper(fn, done, limits), source)
