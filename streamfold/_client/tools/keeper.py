"""Where a tool loop's history comes from, and where its steps go."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable
from types import TracebackType
from typing import Any, NamedTuple

from ..._engine.call import Call, Edit
from ..._engine.reporter import Reporter
from ..._engine.spec import CallSpec
from ..._pipeline.output import Output
from ..._vocabulary.chunks import Finish
from ..._vocabulary.conversation import Entry
from ..._vocabulary.response import Response
from .approval import Decisions
from .executor import Execution


class Start(NamedTuple):
    """What a loop begins with."""

    spec: CallSpec
    decisions: Decisions
    #: The last turn's open calls run, and its answer is not asked for again.
    goes_on: bool
    #: The ids of the calls that are known to wait for a decision.
    waiting: Collection[str] = ()
    #: One of the last turn's results is known to have ended a run.
    has_ended: bool = False


class Keeper:
    """A loop tells it of each step, and asks it what to send. This one, for `run`, keeps nothing.

    A `StreamfoldError` that a method raises ends the run. The loop's work is done inside its `with` block.
    """

    how_to_go_on = "continue with messages + run.new_messages"
    #: Those that it has made beside the turns, such as for summaries.
    own_calls: tuple[Call, ...] = ()
    how_to_approve = "client.run([*messages, *run.new_messages], tools=tools, decisions={})"

    def begin(self, given: Start, reporter: Reporter) -> Start:
        return given

    def messages_to_send(self, in_this_run: tuple[Entry, ...]) -> tuple[Entry, ...]:
        return in_this_run

    def produce_turn(self, call: Call, edit: Edit | None) -> Generator[Any, None, None]:
        return call.produce(edit or iter)

    def make_room(self, failed: Call) -> bool:
        """Say whether a turn that failed is worth taking again, now with fewer messages."""
        return False

    def follow(self, executions: Iterable[Execution]) -> None:
        """These are about to run."""

    def save(self) -> None:
        """A turn or a result is about to be shown."""

    def before_tool(self) -> None:
        """On the tool's own thread, as the last thing before its function is called."""

    def end(self, finish: Finish) -> Finish:
        return finish

    def cancel(self) -> None:
        """From any thread, without blocking."""

    def wait_until_stored(self) -> None:
        """After a cancel."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        pass


class PromptKeeper(Keeper):
    """For a run of one string, which the advice for a list would split into its letters."""

    how_to_go_on = "continue with [prompt, *run.new_messages]"
    how_to_approve = Keeper.how_to_approve.replace("*messages", "prompt")


def belongs_in_history(turn: Response) -> bool:
    """A turn that failed before it showed anything is as if it had not been asked for."""
    return (turn.done and not turn.partial) or Output.of_blocks(turn.blocks) >= Output.SHOWN
