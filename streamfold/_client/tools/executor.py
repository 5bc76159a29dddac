"""Runs the caller's functions for a tool loop."""

from __future__ import annotations

import inspect
import math
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

import attrs

from ..._engine.reporter import Observer, logger
from ..._engine.threads import in_current_context, start_thread
from ..._schema.validation import Mismatch, validate
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.errors import ConfigError, StreamCancelledError
from ..._vocabulary.jsontext import Json, compact_json
from ..._vocabulary.messages import INTERRUPTED, ToolResult
from ..._vocabulary.prompt import Tool
from ..options import OnToolError
from ..state import NestedStreams

_FAILED = "The tool failed."
# Windows delivers Ctrl-C only between waits.
_LONGEST_WAIT = 0.1


class Awaiter(Protocol):
    """Runs async tools for a loop that is on a thread."""

    def adopt_running_loop(self) -> None: ...

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any: ...

    def cancel(self) -> None: ...


class Execution:
    """One call's progress. `result` is `None` until the tool starts, unless it is known without running."""

    def __init__(self, call: ToolCall, result: ToolResult | None = None) -> None:
        self.call = call
        self.result = result
        self.done = result is not None
        self.deadline = math.inf
        #: Its result ends the run.
        self.ends_run = False

    @property
    def running(self) -> bool:
        return self.result is not None and not self.done


class ToolExecutor:
    def __init__(
        self,
        tools: Iterable[Tool | Json],
        awaiter: Awaiter | None,
        parallel: int,
        observers: Sequence[Observer],
        before_tool: Callable[[], None],
        on_error: OnToolError | None,
    ) -> None:
        self._observers, self._before_tool, self._on_error = observers, before_tool, on_error
        self.cancelled = False
        self.awaiter = awaiter
        self._how_to_await = "use streamfold.aio.AsyncClient"
        self._async_functions: list[str] = []
        self._parallel = parallel
        self._tools = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
        #: What a tool's thread raised, or `None` to only end the wait.
        self._wakeups: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
        self._finishing = threading.Lock()
        #: One for each of the caller's functions that is running.
        self._nested_streams: set[NestedStreams] = set()
        for name, tool in self._tools.items():
            if tool.function is None:
                raise ConfigError(f"run cannot call {name!r}: pass a function, or Tool(..., function=...)")
            self.check_can_call(tool.function, f"the tool {name!r}")
        self.check_can_call(on_error, "on_tool_error")

    def check_can_call(self, function: object, what: str) -> None:
        if function is not None and not callable(function):
            raise ConfigError(f"{what} must be a function, not {function!r:.80}")
        if inspect.iscoroutinefunction(function):
            if self.awaiter is None:
                raise ConfigError(f"{what} is async: {self._how_to_await}")
            self._async_functions.append(what)

    def forbid_awaiting(self, advice: str) -> None:
        if self.awaiter:
            if self._async_functions:
                raise ConfigError(f"{self._async_functions[0]} is async: {advice}")
            self.awaiter, self._how_to_await = None, advice

    def cancel(self) -> None:
        self.cancelled = True
        self._wakeups.put(None)
        if self.awaiter:
            self.awaiter.cancel()
        for streams in self._nested_streams.copy():
            streams.cancel()

    @property
    def uses_approval(self) -> bool:
        return any(tool.approval for tool in self._tools.values())

    def needs_approval(self, call: ToolCall) -> bool:
        tool = self._tools.get(call.name)
        # Nobody is asked about a call that cannot run.
        if tool is None or not tool.approval or isinstance(arguments := self._arguments(call), ToolResult):
            return False
        try:
            validate(call.parse_arguments(), tool.parameters, tool.parameters)
        except Mismatch:  # the function must judge the list that the tool will get, and not its JSON text
            call = attrs.evolve(call, arguments=compact_json(arguments))
        try:
            return tool.approval is True or bool(self.call(partial(tool.approval, call)))
        except Exception:
            if not self.cancelled:
                logger.exception("the approval function of the tool %s raised, so the call waits", call.name)
            return True

    def may_end_run(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].ends_run

    def ends_run(self, result: ToolResult) -> bool:
        return self.may_end_run(result.call) and not result.is_error

    def run(self, executions: Sequence[Execution]) -> Iterator[ToolResult]:
        """The results in the calls' order. Tools start only while the caller waits for the next one."""
        unstarted = deque(execution for execution in executions if not execution.done)
        side_by_side = self._parallel > 1 and len(unstarted) > 1
        running: list[Execution] = []
        for execution in executions:
            while not (execution.done or self.cancelled):
                running = [other for other in running if not other.done]
                if unstarted and len(running) < self._parallel:
                    running.append(unstarted.popleft())
                    self._start(running[-1], side_by_side=side_by_side)
                else:
                    self._wait(running)
            if self.cancelled:
                return
            assert execution.result is not None
            yield execution.result

    def call(self, function: Callable[[], Any], timeout: float | None = None) -> Any:
        """What a caller's function returns, awaited if need be. A cancel reaches the streams it makes."""
        self._nested_streams.add(streams := NestedStreams())
        try:
            if self.cancelled:
                streams.cancel()
            with streams:
                if not inspect.isawaitable(value := function()):
                    return value
                if self.awaiter is None:
                    raise ConfigError(f"the function returned an awaitable: {self._how_to_await}")
                return self.awaiter.wait_for(value, timeout)
        finally:
            self._nested_streams.discard(streams)

    def _arguments(self, call: ToolCall) -> Json | ToolResult:
        """The checked arguments, or the result that tells the model what is wrong."""
        tool = self._tools.get(call.name)
        if tool is None:
            return ToolResult(call, f"There is no tool {call.name!r}. Use: {', '.join(self._tools)}.", True)
        try:
            # Some models and tool parsers quote a list or a number, and do so again when told not to.
            schema = tool.parameters
            arguments = validate(call.parse_arguments(), schema, schema, "arguments", unquote=True)
            if not isinstance(arguments, dict):
                raise Mismatch("arguments should be an object")
        except Exception as problem:
            return ToolResult(call, f"The arguments are wrong: {problem}", True)
        return arguments

    def _start(self, execution: Execution, *, side_by_side: bool) -> None:
        arguments = self._arguments(execution.call)
        if isinstance(arguments, ToolResult):
            self._finish(execution, arguments)
            return
        tool = self._tools[execution.call.name]
        # This result stays if the tool is interrupted, so that the history never says that it did not run.
        execution.result = ToolResult(execution.call, INTERRUPTED, True)
        execution.deadline = monotonic() + (tool.timeout or math.inf)
        if not side_by_side and tool.timeout is None:
            self._observed_call(execution, tool, arguments)
            return
        work = in_current_context(self._call_and_wake, execution, tool, arguments)
        try:
            # A daemon, so that a tool which never returns does not keep the program from ending.
            start_thread("streamfold-tool", work)
        except RuntimeError as error:  # out of threads
            self._finish(execution, ToolResult(execution.call, f"The tool could not start: {error}", True))

    def _call_and_wake(self, execution: Execution, tool: Tool, arguments: Json) -> None:
        try:
            self._observed_call(execution, tool, arguments)
        except BaseException as error:  # such as SystemExit, which would pass through a tool on no thread
            self._wakeups.put(error)
        else:
            self._wakeups.put(None)

    def _observed_call(self, execution: Execution, tool: Tool, arguments: Json) -> None:
        with ExitStack() as stack:
            for observer in self._observers:
                stack.enter_context(observer.watch_tool(execution.call))
            self._call(execution, tool, arguments)

    def _call(self, execution: Execution, tool: Tool, arguments: Json) -> None:
        """Whatever goes wrong, the model is told."""
        call = execution.call
        assert tool.function is not None
        try:
            self._before_tool()
        except BaseException:
            self._leave_unstarted(execution)
            raise
        if self.cancelled or execution.done:  # its timeout may have passed by now
            self._leave_unstarted(execution)
            return
        try:
            value = self.call(partial(tool.function, **arguments), tool.timeout)
            self._finish(execution, _result_of(call, value))
        except Exception as error:
            is_late = monotonic() >= execution.deadline
            was_stopped = inspect.iscoroutinefunction(tool.function) and (is_late or self.cancelled)
            if not (was_stopped or (self.cancelled and isinstance(error, StreamCancelledError))):
                logger.exception("the tool %s raised", call.name)
            if is_late:
                self._time_out(execution)
            elif not self.cancelled:
                self._finish(execution, self._result_of_error(call, error))

    def _result_of_error(self, call: ToolCall, error: Exception) -> ToolResult:
        if self._on_error is None:
            return ToolResult(call, f"{type(error).__name__}: {error}", True)
        try:
            if (told := self.call(partial(self._on_error, call, error))) is not None:
                return _result_of(call, told, is_error=True)
        except Exception:
            if not self.cancelled:
                logger.exception("on_tool_error raised for the tool %s", call.name)
        return ToolResult(call, _FAILED, True)  # either exception's text may hold the secret

    def _leave_unstarted(self, execution: Execution) -> None:
        if not execution.done:
            execution.result = None

    def _wait(self, running: list[Execution]) -> None:
        """Until a tool ends or times out, or the run is cancelled."""
        first = min(running, key=lambda execution: execution.deadline)
        time_left = first.deadline - monotonic()
        if time_left <= 0:
            self._time_out(first)
            return
        with suppress(queue.Empty):
            if error := self._wakeups.get(timeout=min(time_left, _LONGEST_WAIT)):
                raise error

    def _time_out(self, execution: Execution) -> None:
        name, seconds = execution.call.name, self._tools[execution.call.name].timeout
        text = f"The tool timed out after {seconds:g} s. It may still take effect."
        if self._finish(execution, ToolResult(execution.call, text, True)):
            logger.warning("the tool %s timed out after %g s", name, seconds)

    def _finish(self, execution: Execution, result: ToolResult) -> bool:
        """The first result counts, so that a late one cannot change what the model was told."""
        with self._finishing:
            is_first = not execution.done
            if is_first:
                execution.ends_run = self.ends_run(result)  # a chat stores it as soon as it is done
                execution.result, execution.done = result, True
        if is_first:
            for observer in self._observers:
                observer.on_tool_result(execution.call, result)
        return is_first


def _result_of(call: ToolCall, value: Any, *, is_error: bool = False) -> ToolResult:
    is_result = isinstance(value, ToolResult)
    return attrs.evolve(value, call=call) if is_result else ToolResult(call, value, is_error)
