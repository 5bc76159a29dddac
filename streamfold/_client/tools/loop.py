"""The tool loop."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import attrs

from ..._engine.call import Call
from ..._engine.source import AttemptStart, ChunkSource, WaitForConsumer
from ..._pipeline.accumulator import Accumulator
from ..._pipeline.output import Output
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.chunks import Chunk, Finish
from ..._vocabulary.errors import ConfigError, TurnLimitError
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.schema import Schema
from ..._vocabulary.usage import Usage, total_usage
from ..state import StreamState, as_cancelled
from .executor import ToolExecutor

INTERRUPTED = "The tool was interrupted while it ran, so it may have had some effect."


class _RunTurn:
    def __init__(self, call: Call, schema: Schema | None) -> None:
        self.call = call
        self.accumulator = Accumulator(schema=schema)
        self.results: list[ToolResult] = []


class ToolLoop(ChunkSource):
    """Produces each turn's chunks and then the results of its calls, which run one after another."""

    def __init__(self, first: Call, executor: ToolExecutor, max_turns: int, schema: Schema | None) -> None:
        self.reporter = first.reporter
        self.executor = executor
        self._running: tuple[ToolCall, ...] = ()
        self._turns = [_RunTurn(first, schema)]
        self._prompt = first.prompt
        self._max_turns = max_turns
        self._schema = schema
        self._cancellation: Finish | None = None

    def __repr__(self) -> str:
        return repr(self._turns[0].call)

    def cancel(self) -> Finish:
        self.executor.cancel()
        self._cancellation = self._turns[-1].call.cancel()
        return self._cancellation

    def adopt_event_loop(self) -> None:
        if self.executor.awaiter:
            self.executor.awaiter.adopt_running_loop()  # type: ignore[attr-defined]

    @property
    def running_tools(self) -> Sequence[ToolCall]:
        return () if self._cancellation else self._running

    def produce(self) -> Generator[Chunk | ToolResult | WaitForConsumer, None, None]:
        while not self.executor.cancelled:
            turn = self._turns[-1]
            finish = yield from self._stream(turn)
            if finish is None:
                return
            response = turn.accumulator.snapshot()
            calls = response.tool_calls if finish.reason == "tool_calls" else ()
            if not calls and finish.reason != "pause":
                self.last_finish = finish
                yield finish
                return
            is_last = len(self._turns) == self._max_turns
            if not is_last:
                yield finish
            for call in calls:
                yield WaitForConsumer()
                if self.executor.cancelled:
                    return
                # Stands if the tool is interrupted, so that the history never says that it did not run.
                self._running = (call,)
                turn.results.append(ToolResult(call, INTERRUPTED, is_error=True))
                turn.results[-1] = self.executor.run(call) or turn.results[-1]
                self._running = ()
                yield turn.results[-1]
            if is_last:
                problem = (
                    f"no final answer after max_turns={self._max_turns}; "
                    "raise it, or continue with messages + run.new_messages"
                )
                self.last_finish = attrs.evolve(finish, error=TurnLimitError(problem, host=finish.host))
                yield self.last_finish
                return
            yield WaitForConsumer()
            try:
                self._begin_turn()
            except ConfigError as error:  # a result that the host cannot take, such as a PDF
                yield AttemptStart(host=finish.host)
                self.last_finish = Finish("error", None, error, attempts=0)
                yield self.last_finish
                return

    def _stream(self, turn: _RunTurn) -> Generator[Chunk, None, Finish | None]:
        for chunk in turn.call.produce():
            turn.accumulator.push(chunk)
            if isinstance(chunk, Finish):
                return chunk
            yield chunk
        return None

    def _begin_turn(self) -> None:
        # A forced call in every turn would never let the model answer.
        choice = self._prompt.tool_choice if self._prompt.tool_choice in ("auto", "none") else None
        messages = (*self._prompt.messages, *self.new_messages())
        call = self._turns[0].call.follow_up(
            attrs.evolve(self._prompt, messages=messages, tool_choice=choice)
        )
        self._turns.append(_RunTurn(call, self._schema))

    def _responses(self) -> Iterator[tuple[_RunTurn, Response]]:
        for turn in self._turns:
            response = turn.accumulator.snapshot()
            if not response.done and self._cancellation:
                response = as_cancelled(response, self._cancellation)
            yield turn, response

    def new_messages(self) -> list[Response | ToolResult]:
        messages: list[Response | ToolResult] = []
        for turn, response in self._responses():
            if response.done and (not response.partial or Output.of_blocks(response.blocks) >= Output.SHOWN):
                messages += [response, *turn.results]
        return messages

    def transcript(self, latest: Response | None = None) -> list[Response | ToolResult]:
        """Everything so far, with the turn that is under way or failed."""
        entries: list[Response | ToolResult] = []
        for turn, response in self._responses():
            entries += [response, *turn.results]
        return entries[: len(entries) - len(self.running_tools)]

    def usage(self, latest: Response | None = None) -> Usage | None:
        return total_usage(response.usage for _, response in self._responses())

    def billed_usage(self) -> Usage | None:
        return total_usage(response.billed_usage for _, response in self._responses())


class RunHistory:
    """What a run adds to a stream."""

    _state: StreamState

    @property
    def new_messages(self) -> list[Response | ToolResult]:
        """The turns and results so far. Append them to `messages` to go on, also after a failure."""
        return self._loop.new_messages()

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
        assert isinstance(self._state.source, ToolLoop)
        return self._state.source
