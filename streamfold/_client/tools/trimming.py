"""`before_turn`: the caller chooses the messages that a turn sends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ..._vocabulary.conversation import Entry, check_messages
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.messages import ToolResult
from .approval import calls_of
from .executor import ToolExecutor


class Trimmer:
    def __init__(
        self, before_turn: Callable[[list[Entry]], object], executor: ToolExecutor, *, has_system: bool
    ) -> None:
        if not callable(before_turn):
            raise ConfigError(f"before_turn must be a function, not {before_turn!r:.80}")
        executor.check_can_call(before_turn, "before_turn")
        self._before_turn, self._executor = before_turn, executor
        #: The `system=` prompt is an option, and not the function's to drop.
        self._fixed = int(has_system)

    def trim(self, messages: tuple[Entry, ...]) -> tuple[Entry, ...]:
        try:
            returned = self._executor.resolve(self._before_turn(list(messages[self._fixed :])))
            if returned is None:
                raise ConfigError("it returned None instead of the messages to send")
            kept = tuple(_without_orphan_results(check_messages(returned)))
            if not kept:
                raise ConfigError("it kept only results whose calls it dropped: keep the user's message too")
        except Exception as error:
            raise ConfigError(f"before_turn failed: {type(error).__name__}: {error}") from error
        return (*messages[: self._fixed], *kept)


def _without_orphan_results(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A slice of a history can begin between a call and its result, which no host accepts."""
    call_ids: set[str] = set()
    for entry in entries:
        call_ids.update(call.id for call in calls_of(entry))
        if not isinstance(entry, ToolResult) or entry.call.id in call_ids:
            yield entry
