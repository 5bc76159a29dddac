"""The loop that turns a push parser into an iterator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

from .._vocabulary.errors import ProviderConnectionError, StreamfoldError, TruncatedStreamError
from .._vocabulary.settings import Limits
from .framer import DEFAULT_LIMITS, ByteSource, EventParser, ServerSentEvent, iter_pieces

Item = TypeVar("Item", covariant=True)


class PushParser(Protocol[Item]):
    finished: bool

    def feed(self, piece: bytes, /) -> Iterable[Item]: ...

    def close(self, cause: OSError | None = None, /) -> Iterable[Item]: ...


def pull(parser: PushParser[Item], source: ByteSource) -> Iterator[Item]:
    try:
        for piece in iter_pieces(source):
            yield from parser.feed(piece)
            if parser.finished:
                return
    except OSError as error:
        yield from parser.close(error)
    else:
        yield from parser.close()


def cut_short(cause: OSError | None = None) -> StreamfoldError:
    """Why a body has no terminal frame: its source ended, or failed with `cause`."""
    if cause is None:
        return TruncatedStreamError("the stream was truncated before its terminal frame")
    error = ProviderConnectionError(f"the connection broke: {cause}")
    error.__cause__ = cause
    return error


def parse_event_stream(
    source: ByteSource, data_field: str = "data", *, limits: Limits = DEFAULT_LIMITS
) -> Iterator[ServerSentEvent]:
    """Split a body into server-sent events.

    Args:
        source: The body, as bytes, a binary file or an iterable of bytes that are split anywhere.
        data_field: The name of the field that holds the data, for a server that uses another.
        limits: What an event and the body may not exceed.

    Returns:
        The events, each as soon as it is complete.

    Raises:
        LimitExceededError: An event or the body is too large. It is raised after the events before it.
    """
    return pull(EventParser(limits, data_field), source)
