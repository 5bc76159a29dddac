"""The interface for code that watches calls, runs and tools without changing them."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

from .._vocabulary.blocks import ToolCall
from .._vocabulary.chunks import Finish
from .._vocabulary.messages import ToolResult
from .._vocabulary.status import Status

if TYPE_CHECKING:
    from .call import Call
    from .source import ChunkSource

Items = Generator[Any, None, None]


class Observer(Protocol):
    """Watches one stream or run. Its methods are called on several threads."""

    def watch_call(self, call: Call, items: Items) -> Items:
        """Pass on the items of one call, which mark each of its attempts."""

    def watch_run(self, run: ChunkSource, first: Call, items: Items) -> Items:
        """Pass on the items of a tool loop."""

    def watch_tool(self, call: ToolCall) -> AbstractContextManager[object]:
        """Surrounds the tool's function, on its thread."""

    def on_tool_result(self, call: ToolCall, result: ToolResult) -> None:
        """After a timeout this comes while the function still runs."""

    def on_status(self, status: Status) -> None: ...

    def on_cancel(self, finish: Finish) -> None:
        """The items may never be read again."""


#: By name. Each new stream or run gets an observer from each.
OBSERVER_FACTORIES: dict[str, Callable[[], Observer]] = {}
