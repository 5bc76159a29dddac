"""What a run adds to a stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.usage import Usage
from ..state import StreamState

if TYPE_CHECKING:
    from .loop import ToolLoop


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
        """The sum of the turns' `billed_usage`, or `None` if the host reported none."""
        return self._loop.billed_usage()

    @property
    def _loop(self) -> ToolLoop:
        return cast("ToolLoop", self._state.source)
