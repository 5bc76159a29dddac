"""The tool loop."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import attrs

from ..._engine.answer import Answer
from ..._engine.call import Call, Edit
from ..._engine.source import AttemptStart, ChunkSource, Continuation, WaitForConsumer
from ..._engine.spec import CallSpec
from ..._engine.threads import monotonic
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.chunks import Finish
from ..._vocabulary.conversation import Entry, check_messages
from ..._vocabulary.errors import ConfigError, SavedDataError, StreamfoldError, TurnLimitError
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.usage import Usage, total_usage
from ..options import BeforeTurn, OnToolError
from .approval import (
    Decisions,
    calls_of,
    check_decided_ids,
    check_decisions,
    last_results,
    last_turn,
    refusal,
    with_unique_call_ids,
)
from .executor import Awaiter, Execution, ToolExecutor
from .keeper import Keeper, Start, belongs_in_history

#: A part of the loop. It returns the run's last `Finish`, or `None` if the run goes on or is cancelled.
_Step = Generator[Any, None, Finish | None]


class _Turn(NamedTuple):
    call: Call
    executions: list[Execution]


class ToolLoop(ChunkSource):
    """Produces each turn's chunks and then the results of its calls."""

    def __init__(
        self,
        spec: CallSpec,
        awaiter: Awaiter | None,
        keeper: Keeper,
        *,
        max_turns: int,
        parallel_tools: int,
        decisions: Decisions | None,
        before_turn: BeforeTurn | None,
        on_tool_error: OnToolError | None,
    ) -> None:
        #: It is made at once, so that what the format cannot express is refused before any tool runs.
        self._first = Call(spec)
        self.spec, self.reporter = spec, self._first.reporter
        self.pending: list[ToolCall] = []
        self._keeper, self.how_to_approve = keeper, keeper.how_to_approve
        self._executor = ToolExecutor(
            spec.prompt.tools,
            awaiter,
            parallel_tools,
            self.reporter.observers,
            keeper.before_tool,
            on_tool_error,
        )
        self._executor.check_can_call(before_turn, "before_turn")
        self._max_turns, self._before_turn = max_turns, before_turn
        self._decisions = check_decisions(decisions)
        advice = "use the ids of run.pending, and end the messages with that run's new_messages"
        check_decided_ids(self._decisions, spec.prompt.messages, advice)
        #: For the calls that the given history left open.
        self._opening: list[Execution] = []
        self._follows_decisions = False
        self._turns: list[_Turn] = []
        self._cancellation: Finish | None = None
        self._began: float | None = None
        self._ended: float | None = None

    def cancel(self) -> Finish:
        self._executor.cancel()
        self._ended = monotonic()
        self._cancellation = (self._turns[-1].call if self._turns else self._first).cancel()
        self._keeper.cancel()
        return self._cancellation

    def wait_until_stored(self) -> None:
        self._keeper.wait_until_stored()

    def adopt_event_loop(self) -> None:
        if self._executor.awaiter:
            self._executor.awaiter.adopt_running_loop()

    def forbid_awaiting(self, advice: str) -> None:
        self._executor.forbid_awaiting(advice)

    def produce(self) -> Generator[Any, None, None]:
        items = self._produce()
        for observer in self.reporter.observers:
            items = observer.watch_run(self, items)
        return items

    def _produce(self) -> Generator[Any, None, None]:
        self._began = monotonic()
        with self._keeper:
            finish = yield from self._take_steps()
            if finish and not self._executor.cancelled:
                finish = self._keeper.end(finish)
        if finish and not self._executor.cancelled:
            if isinstance(finish.error, SavedDataError):  # it holds the turn that could not be stored
                self.kept_answer = finish.error.response
            self.last_finish, self._ended = finish, monotonic()
            yield finish

    def _take_steps(self) -> _Step:
        try:
            start = self._keeper.begin(
                Start(self.spec, self._decisions, bool(self._decisions)), self.reporter
            )
            self.spec = start.spec
            if self.spec.earlier is not self._first.spec.earlier:
                yield Continuation()
            finish = yield from self._carry_out_decisions(start)
            while not (finish or self._executor.cancelled):
                finish = yield from self._take_turn()
        except StreamfoldError as error:
            # From the keeper, before_turn, or a result that the host cannot take.
            if not self._executor.cancelled:
                yield AttemptStart(host=error.host)
            return Finish("error", None, error, attempts=0)
        return finish

    def _carry_out_decisions(self, start: Start) -> _Step:
        """Go on from a history that ended with calls that wait."""
        turn, calls = last_turn(self.spec.prompt.messages)
        undecided = [call for call in calls if call.id not in start.decisions]
        waiting = [
            call for call in undecided if call.id in start.waiting or self._executor.needs_approval(call)
        ]
        if turn is None or not (waiting or start.goes_on):
            return None
        self._follows_decisions = True
        for call in calls:
            if call.id in start.decisions:
                decision = start.decisions[call.id]
                self._opening.append(Execution(call, None if decision is True else refusal(call, decision)))
            elif not waiting:  # it may depend on a call that waits
                self._opening.append(Execution(call))
        yield from self._run_tools(self._opening)
        is_answered = turn.done and not turn.partial and turn.finish_reason not in ("tool_calls", "pause")
        results = last_results((*self.spec.prompt.messages, *_results(self._opening)))
        has_ended = start.has_ended or any(map(self._executor.ends_run, results))
        if not (waiting or has_ended or (is_answered and not self.spec.earlier)):
            return None
        assert turn.finish_reason
        self.kept_answer = attrs.evolve(turn, schema=self.spec.schema)
        finish = Finish(turn.finish_reason, turn.raw_finish_reason, host=turn.host, attempts=0)
        return self._wait_for_decisions(finish, waiting) if waiting else finish

    def _take_turn(self) -> _Step:
        turn = _Turn(self._next_call(), [])
        self._turns.append(turn)
        if self._executor.cancelled:  # before `cancel` could see this turn
            turn.call.cancel()
            return None
        finish = yield from self._stream(turn.call)
        if finish is None:
            return None
        if finish.error and self._keeper.make_room(turn.call):
            self._turns.pop()
            return None
        calls = turn.call.answer.tool_calls if finish.reason == "tool_calls" else ()
        if not calls and finish.reason != "pause":
            return finish
        if waiting := list(filter(self._executor.needs_approval, calls)):
            return self._wait_for_decisions(finish, waiting)
        is_last = len(self._turns) == self._max_turns
        # The run's last `Finish` is its last item, so one that may be that follows the results.
        may_end = is_last or any(map(self._executor.may_end_run, calls))
        if not may_end:
            self._keeper.save()
            yield finish
        turn.executions.extend(map(Execution, calls))
        yield from self._run_tools(turn.executions)
        if any(each.ends_run for each in turn.executions):
            return finish
        if not is_last:
            if may_end and not self._executor.cancelled:
                yield finish
                yield WaitForConsumer()
            return None
        problem = (
            f"no final answer after max_turns={self._max_turns}; raise it, or {self._keeper.how_to_go_on}"
        )
        return attrs.evolve(finish, error=TurnLimitError(problem, host=finish.host))

    def _next_call(self) -> Call:
        prompt, is_first = self.spec.prompt, not (self._turns or self._follows_decisions)
        if is_first and not self._before_turn and self.spec is self._first.spec:
            return self._first
        messages = self._keeper.messages_to_send((*prompt.messages, *self.new_messages()))
        # A forced call in every turn would never let the model answer.
        choice = prompt.tool_choice if is_first or prompt.tool_choice in ("auto", "none") else None
        sent = self._trim(messages, self._before_turn) if self._before_turn else messages
        prompt = attrs.evolve(prompt, messages=sent, tool_choice=choice)
        earlier = None if self._turns else self.spec.earlier
        return Call(self.spec._replace(prompt=prompt, earlier=earlier), self.reporter)

    def _trim(self, messages: tuple[Entry, ...], before_turn: BeforeTurn) -> tuple[Entry, ...]:
        fixed = self.spec.system_messages  # `system=` is an option, and not `before_turn`'s to drop
        try:
            returned = self._executor.call(partial(before_turn, list(messages[fixed:])))
            if returned is None:
                raise ConfigError("it returned None instead of the messages to send")
            kept = tuple(_without_orphan_results(check_messages(returned)))
            if not kept:
                raise ConfigError("it kept only results whose calls it dropped: keep the user's message too")
        except Exception as error:
            raise ConfigError(f"before_turn failed: {type(error).__name__}: {error}") from error
        return (*messages[:fixed], *kept)

    def _stream(self, call: Call) -> _Step:
        edit: Edit | None = None
        if self._executor.uses_approval:
            history = (*self.spec.prompt.messages, *self.new_messages())
            edit = partial(
                with_unique_call_ids, earlier=[each.id for entry in history for each in calls_of(entry)]
            )
        for chunk in self._keeper.produce_turn(call, edit):
            if isinstance(chunk, Finish):
                return chunk
            yield chunk
        return None

    def _run_tools(self, executions: list[Execution]) -> Iterator[ToolResult | WaitForConsumer]:
        self._keeper.follow(executions)
        yield WaitForConsumer()
        for result in self._executor.run(executions):
            self._keeper.save()
            yield result
            yield WaitForConsumer()

    def _wait_for_decisions(self, finish: Finish, calls: list[ToolCall]) -> Finish:
        self.pending = calls
        return attrs.evolve(finish, pending=tuple(attrs.evolve(call, replay=None) for call in calls))

    def _responses(self) -> Iterator[tuple[_Turn, Response]]:
        return ((turn, turn.call.answer.snapshot()) for turn in self._turns)

    def new_messages(self) -> list[Response | ToolResult]:
        messages: list[Response | ToolResult] = [*_results(self._opening)]
        for turn, response in self._responses():
            if response.done and belongs_in_history(response):
                messages += [response, *_results(turn.executions)]
        ending = self._cancellation or self.last_finish
        if self.spec.earlier and not self._turns and ending and ending.error:
            # No turn began, but the caller's history lacks the answer that was to be continued.
            earlier = Answer(self.spec)
            earlier.push(ending)
            messages.append(earlier.snapshot())
        return messages

    @property
    def running_tools(self) -> Sequence[ToolCall]:
        latest = self._turns[-1].executions if self._turns else self._opening
        return () if self._cancellation else tuple(each.call for each in latest if each.running)

    def transcript(self, latest: Response) -> list[Response | ToolResult]:
        """Everything so far, with the turn that is under way or failed."""
        with_running = self._cancellation is not None
        entries: list[Response | ToolResult] = [*_results(self._opening, with_running=with_running)]
        for turn, response in self._responses():
            entries += [response, *_results(turn.executions, with_running=with_running)]
        return entries or [latest]

    def usage(self, latest: Response | None = None) -> Usage | None:
        return total_usage(response.usage for _, response in self._responses())

    def duration(self, latest: Response) -> float | None:
        """Seconds for all the turns and tools, once the run has ended."""
        return self._ended - self._began if self._began and self._ended else None

    def billed_answers(self) -> list[Response]:
        calls = (*self._keeper.own_calls, *(turn.call for turn in self._turns))
        return [call.answer.snapshot() for call in calls]


def _without_orphan_results(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A slice of a history can begin between a call and its result, which no host accepts."""
    call_ids: set[str] = set()
    for entry in entries:
        call_ids.update(call.id for call in calls_of(entry))
        if not isinstance(entry, ToolResult) or entry.call.id in call_ids:
            yield entry


def _results(executions: list[Execution], *, with_running: bool = True) -> list[ToolResult]:
    return [result for each in executions if (result := each.result) and (each.done or with_running)]
