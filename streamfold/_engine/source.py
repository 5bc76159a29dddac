"""What a stream reads from: one call, or a tool loop of several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any

from .._pipeline.output import Draft
from .._vocabulary.blocks import ToolCall
from .._vocabulary.chunks import Chunk, Finish, ResponseStart
from .._vocabulary.messages import ToolResult
from .._vocabulary.response import Response
from .._vocabulary.usage import Usage
from .reporter import Reporter
from .spec import CallSpec
from .transport.body import MayBlock, WaitForSocket


class AttemptStart(ResponseStart):
    """Opens an attempt before the host has answered, so that a snapshot never shows the one before.

    The caller gets the host's own `ResponseStart` instead.
    """

    __slots__ = ()


class Continuation:
    """Produced first by a source that learns only once it is read that it has a `spec.earlier`."""


class WaitForConsumer:
    """Produced before a tool runs or a turn begins: a consumer that is behind may still want to cancel."""


#: What a call produces. Only the chunks reach a caller, and an `AttemptStart` does not. The chunks of one
#: read travel as a list, which saves a trip through every generator for each.
Produced = Chunk | list[Chunk] | Draft | WaitForSocket | MayBlock


class ChunkSource(ABC):
    """Besides what a call produces, a run has tool results and `WaitForConsumer`."""

    spec: CallSpec
    reporter: Reporter
    #: The `Finish` that ends the whole stream. Set just before it is yielded.
    last_finish: Finish | None = None
    #: The history's last turn, if the source ends with no request and that turn stays the result.
    kept_answer: Response | None = None
    #: The calls that wait for approval, once a run has ended for them.
    pending: Sequence[ToolCall] = ()
    #: The line that approves them, with `{}` for the decisions.
    how_to_approve = ""

    def __repr__(self) -> str:
        return repr(self.spec)

    @abstractmethod
    def produce(self) -> Generator[Any, None, None]:
        """Do the work, a step for each `next()`, on any thread. Nothing is sent until this is read."""

    @abstractmethod
    def cancel(self) -> Finish:
        """Hang up, from any thread. `produce` then ends with no `Finish`: the one to show is returned."""

    def adopt_event_loop(self) -> None:  # noqa: B027
        """Called on the consumer's thread, before `produce` runs on another."""

    def forbid_awaiting(self, advice: str) -> None:  # noqa: B027
        """The consumer is about to block its event loop. Raises `ConfigError` if a function needs that."""

    def wait_until_stored(self) -> None:  # noqa: B027
        """After a cancel, a chat's run stores its end on another thread. Until then the chat is not free."""

    @property
    def running_tools(self) -> Sequence[ToolCall]:
        return ()

    def transcript(self, latest: Response) -> list[Response | ToolResult]:
        """Everything so far. `latest` is the consumer's snapshot."""
        return [latest]

    def usage(self, latest: Response) -> Usage | None:
        return latest.usage

    def duration(self, latest: Response) -> float | None:
        return latest.duration
