"""Runs the caller's functions for a tool loop."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Iterable
from typing import Any, Protocol

from ..._engine.reporter import logger
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Tool
from ..._vocabulary.schema import Mismatch, validate


class Awaiter(Protocol):
    """Runs async tools for a loop that is on a thread."""

    def wait_for(self, awaitable: Awaitable[Any]) -> Any: ...

    def cancel(self) -> None: ...


class ToolExecutor:
    def __init__(self, tools: Iterable[Tool | Json], awaiter: Awaiter | None) -> None:
        self.cancelled = False
        self.awaiter = awaiter
        self._tools = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
        for name, tool in self._tools.items():
            if tool.function is None:
                raise ConfigError(f"run cannot call {name!r}: pass a function, or Tool(..., function=...)")
            if inspect.iscoroutinefunction(tool.function) and awaiter is None:
                raise ConfigError(f"the tool {name!r} is async: use streamfold.aio.AsyncClient")

    def cancel(self) -> None:
        self.cancelled = True
        if self.awaiter:
            self.awaiter.cancel()

    def run(self, call: ToolCall) -> ToolResult | None:
        """The result, or `None` if a cancel interrupted the tool. Whatever goes wrong, the model is told."""
        tool = self._tools.get(call.name)
        if tool is None or tool.function is None:
            return ToolResult(call, f"There is no tool {call.name!r}. Use: {', '.join(self._tools)}.", True)
        try:
            arguments = validate(call.parse_arguments(), tool.parameters, tool.parameters, "arguments")
            if not isinstance(arguments, dict):
                raise Mismatch("arguments should be an object")
        except Exception as problem:
            return ToolResult(call, f"The arguments are wrong: {problem}", True)
        try:
            value = tool.function(**arguments)
            if inspect.isawaitable(value):
                value = self._wait_for(value)
            return (
                ToolResult(call, value.content, value.is_error)
                if isinstance(value, ToolResult)
                else ToolResult(call, value)
            )
        except Exception as error:
            logger.info("the tool %s raised", call.name, exc_info=True)
            return None if self.cancelled else ToolResult(call, f"{type(error).__name__}: {error}", True)

    def _wait_for(self, awaitable: Awaitable[Any]) -> Any:
        if self.awaiter is None:
            raise ConfigError("the tool returned an awaitable: use streamfold.aio.AsyncClient")
        return self.awaiter.wait_for(awaitable)
