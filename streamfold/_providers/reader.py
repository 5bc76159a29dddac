"""What the formats' readers share: how a turn ends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, ClassVar

from .._pipeline.accumulator import malformed_call
from .._vocabulary.blocks import Refusal, ToolCall
from .._vocabulary.chunks import Finish, FinishReason
from .._vocabulary.errors import GenerationError, StreamfoldError
from .._vocabulary.jsontext import Json
from .builder import ResponseBuilder, string
from .failures import read_in_band_error

#: Gateways append their usual "stop" to any ending, which must not erase a graver one.
_GRAVITY = {"error": 2, "length": 1, "content_filter": 1}


def reasons(**words: str) -> dict[str, Any]:
    """A table from the provider's words to ours, written as `ours="their words"`."""
    return {word: reason for reason, theirs in words.items() for word in theirs.split()}


class EventReader(ABC):
    """Reads one body's JSON events into a `ResponseBuilder`. Provisional: see docs/architecture.md.

    A reader may assume that an event has the right shape: whatever it raises becomes a `ProtocolError`.
    """

    #: The provider's finish reasons. One that is not listed is `other`.
    finish_reasons: ClassVar[Mapping[str, FinishReason]] = {}
    #: Whether `data: [DONE]` alone ends a turn in good order.
    done_is_terminal: ClassVar[bool] = False

    def __init__(self, draft: ResponseBuilder) -> None:
        self.draft = draft
        #: An event of this format has been seen.
        self.recognised = False
        #: The provider's terminal frame has been seen. Usage or an error may still follow.
        self.terminal = False
        #: Nothing more can follow.
        self.over = False
        self.error: StreamfoldError | None = None
        self.raw_reason: str | None = None
        self._reason: FinishReason = "stop"
        self._explanation = ""
        self._progress_at_first_reason: int | None = None
        self._counts: dict[str, int] = defaultdict(int)

    @abstractmethod
    def read(self, event: str, payload: Json) -> None:
        """Take one event, or one whole document that came instead of a stream."""

    def finish(self, raw_reason: Any, explanation: Any = None, *, reason: FinishReason | None = None) -> None:
        """Note a finish reason. Unless `reason` is given, `finish_reasons` translates it."""
        reason = reason or self.finish_reasons.get(string(raw_reason), "other")
        if _GRAVITY.get(reason, 0) >= _GRAVITY.get(self._reason, 0):
            self.raw_reason, self._reason, self._explanation = string(raw_reason), reason, string(explanation)
        if self._progress_at_first_reason is None:
            self._progress_at_first_reason = self.draft.progress
        self.mark_terminal()

    def mark_terminal(self) -> None:
        # Hosts follow an error with their usual ending, which says nothing about the turn.
        self.terminal = self.terminal or self.error is None

    def fail(self, payload: Any, *, declared_failed: bool = False) -> None:
        """Note an in-band error. The first one is the cause, unless the turn is then declared failed."""
        error = read_in_band_error(payload, declared_failed=declared_failed)
        if self.error is None or (isinstance(error, GenerationError) and not self.error.transient):
            self.error = error

    def count(self, **reported: Any) -> Mapping[str, int]:
        """Merge running totals: a value replaces the last one, and one left out keeps it."""
        counts = self._counts
        for name, value in reported.items():
            if value is not None:
                counts[name] = int(value)
        return counts

    @property
    def wrote_past_finish(self) -> bool:
        """Some hosts put a finish reason on every chunk, where it proves nothing."""
        return self._progress_at_first_reason not in (None, self.draft.progress)

    def conclude(self, cause: StreamfoldError) -> Finish:
        """The end of the turn. `cause` is to blame if the terminal frame never came."""
        draft = self.draft
        if self.error or not self.terminal:
            draft.release_empty_call()
            error = self.error or cause
            if isinstance(error, GenerationError):
                return Finish("error", self.raw_reason, error)
            return draft.output.broken_finish(error, self.raw_reason)
        draft.start()
        if self._reason == "error":
            said = f"the turn failed with {self.raw_reason}" + (
                self._explanation and f": {self._explanation}"
            )
            return Finish("error", self.raw_reason, GenerationError(said))
        calls = [block for block in draft.blocks if block.type == ToolCall.type]
        if self._reason not in ("stop", "tool_calls"):
            draft.close_rest(at_limit=True)
            return Finish(self._reason, self.raw_reason)
        draft.close_rest(at_limit=False)
        if broken := next((call for call in calls if not call.closed), None):
            return Finish("error", self.raw_reason, malformed_call(broken.name, broken.buffer.read()))
        if calls:
            return Finish("tool_calls", self.raw_reason)
        refused = any(block.type == Refusal.type for block in draft.blocks)
        return Finish("refusal" if refused else self._reason, self.raw_reason)
