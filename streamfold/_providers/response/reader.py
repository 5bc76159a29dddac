"""What the formats' readers share: usage, fields with no neutral name, and how a turn ends."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar

from ..._pipeline.accumulator import malformed_call
from ..._pipeline.output import Output
from ..._vocabulary.blocks import Refusal, ToolCall
from ..._vocabulary.chunks import Finish, FinishReason
from ..._vocabulary.errors import GenerationError, ServerError, StreamfoldError
from ..._vocabulary.jsontext import Json, parse_json
from ..._vocabulary.usage import COUNTS, Usage
from .builder import ResponseBuilder, string
from .errors import read_in_band_error
from .metadata import fit_to_total, read_cost, read_openai_counts

#: The hosts' finish reasons. Gateways pass them on unchanged, so all formats read all of them.
_FINISH_WORDS: dict[FinishReason, str] = {
    "stop": "stop eos eos_token end_turn stop_sequence complete completed finished",
    "tool_calls": "tool_calls tool_call function_call tool_use requires_action",
    "length": "length model_length max_length max_tokens max_output_tokens max_completion_tokens "
    "max_new_tokens token_limit max_messages reasoning_deadline_exceeded context_length "
    "context_length_exceeded model_context_window_exceeded",
    "content_filter": "content_filter content_filtered guardrail_intervened sensitive safety recitation "
    "prohibited_content image_safety image_recitation image_prohibited_content blocklist spii model_armor "
    "escalation",
    "refusal": "refusal",
    "pause": "pause_turn compaction server_timeout continuation",
    "error": "error failed cancelled canceled repetition insufficient_system_resource "
    "schema_enforcement_failed malformed_function_call malformed_response malformed_model_output "
    "malformed_tool_use unexpected_tool_call too_many_tool_calls missing_thought_signature "
    "pup_limited_disabled",
}
#: The host stopped before the model did, as in "abort" or "network_error".
_BROKE_OFF = "abort|error|fail|timeout|timedout|interrupt|disconnect|cancel|overload|preempt|terminated"
#: Gateways append their usual "stop" to any ending, which must not replace a more severe one.
_SEVERITY = {"error": 2, "interrupted": 2, "length": 1, "content_filter": 1}
#: OpenRouter sends its finish reason twice. A host that sends it more often does so while it still writes.
_MOST_FINISHES = 2
_USUAL_TIERS = (None, "auto", "default", "standard", "on_demand")


def _spelling(word: str) -> str:
    """So that "MAX_TOKENS", "maxTokens" and "FINISH_REASON_MAX_TOKENS" are one word."""
    return word.lower().replace("_", "").replace("-", "").replace(" ", "").removeprefix("finishreason")


_REASONS = {_spelling(word): reason for reason, words in _FINISH_WORDS.items() for word in words.split()}


class EventReader(ABC):
    """Reads one body's JSON events into a `ResponseBuilder`. Provisional: see docs/architecture.md.

    A reader may assume that an event is well formed: whatever it raises becomes a `ProtocolError`.

    Args:
        draft: The builder to write the answer to.

    Attributes:
        builder: That builder. `draft` is its old name.
    """

    # A slot can have two names, as set below, and neither costs a call for each delta.
    __slots__ = ("__dict__", "__weakref__", "builder")
    draft: ResponseBuilder

    #: Finish reasons of this provider's own. Those of the built-in formats are known already.
    finish_reasons: ClassVar[Mapping[str, FinishReason]] = {}
    #: Whether `data: [DONE]` alone ends a turn normally.
    done_is_terminal: ClassVar[bool] = False
    #: Whether a finish reason is a field that any chunk may have, so that gateways send it too early.
    finish_may_come_early: ClassVar[bool] = False

    def __init__(self, draft: ResponseBuilder) -> None:
        self.builder = draft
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
        self._finishes = 0
        #: The answer asks the caller for something that is no function call.
        self._awaits_caller = False
        self._counts: dict[str, int] = defaultdict(int)

    @abstractmethod
    def read(self, event: str, payload: Json) -> None:
        """Handle one event. Set `recognised` once an event is of this format.

        Args:
            event: The event's name, or `"message"` if it has none.
            payload: Its data, or a whole JSON document that came instead of a stream.
        """

    def flush(self) -> None:  # noqa: B027
        """Write whatever was held back. It is called when a body has ended."""

    def reason_for(self, raw_reason: Any) -> FinishReason:
        """Translate a finish reason.

        Args:
            raw_reason: The provider's word.

        Returns:
            Our reason. It is `other` for an unknown word, and `interrupted` for one such as "abort".
        """
        word = string(raw_reason)
        known = self.finish_reasons.get(word) or _REASONS.get(_spelling(word))
        return known or ("interrupted" if re.search(_BROKE_OFF, _spelling(word)) else "other")

    def finish(self, raw_reason: Any, explanation: Any = None, *, reason: FinishReason | None = None) -> None:
        """Note a finish reason.

        Args:
            raw_reason: The provider's word.
            explanation: What it said beside that word.
            reason: Our reason, if it is not the word's usual one.
        """
        reason = reason or self.reason_for(raw_reason)
        if _SEVERITY.get(reason, 0) >= _SEVERITY.get(self._reason, 0):
            self.raw_reason, self._reason, self._explanation = string(raw_reason), reason, string(explanation)
        if reason == "interrupted":
            self.error = self.error or ServerError(f"the host aborted the answer with {raw_reason!r}")
            self.terminal = False
        if self._progress_at_first_reason is None:
            self._progress_at_first_reason = self.builder.progress
        self._finishes += 1
        self.mark_terminal()

    def mark_terminal(self) -> None:
        """Note that the provider ended the turn, so that the answer is whole unless an error came first."""
        # Hosts follow an error with their usual ending, which says nothing about the turn.
        self.terminal = self.terminal or self.error is None

    def fail(self, payload: Any, *, declared_failed: bool = False) -> None:
        """Note an error that came inside the stream. The first one is kept as the cause.

        Args:
            payload: The event, or the error's text.
            declared_failed: Whether the provider says that the turn failed. That replaces an earlier error
                which is not transient.
        """
        error = read_in_band_error(payload, declared_failed=declared_failed)
        if self.error is None or (isinstance(error, GenerationError) and not self.error.transient):
            self.error = error

    def count(self, **reported: Any) -> Mapping[str, int]:
        """Keep running totals, for a format that reports only some of them in each event.

        Args:
            **reported: Counts by name. Each replaces the earlier one, unless it is `None`.

        Returns:
            All totals by name, with 0 for one that was never reported.
        """
        counts = self._counts
        for name, value in reported.items():
            if value is not None:
                counts[name] = int(value)
        return counts

    def report_usage(self, wire: Json, *counts: int) -> None:
        """Report the totals so far, with the host's cost and its own object.

        Args:
            wire: The host's usage object. A member that it leaves out keeps its earlier value.
            *counts: The positional fields of `Usage`. They are made to agree with a total in `wire`.
        """
        if earlier := self.builder.usage and self.builder.usage.raw:
            wire = {**wire, **{name: value for name, value in earlier.items() if wire.get(name) is None}}
        # It sets the price, and OpenAI names it outside the usage.
        if (tier := self.builder.extra.get("service_tier")) not in _USUAL_TIERS:
            wire = {"service_tier": tier, **wire}
        usage = Usage(*counts, cost=read_cost(wire), raw=wire)
        self.builder.report(fit_to_total(usage, wire.get("total_tokens", wire.get("totalTokens"))))

    def _read_openai_usage(self, usage: Json) -> None:
        counts = self.count(**read_openai_counts(usage))
        self.report_usage(usage, *(counts[name] for name in COUNTS))

    def keep_extra(self, wire: Json, known: Container[str]) -> None:
        """Put fields in `Response.extra`. A later value replaces an earlier one, but objects are merged.

        Args:
            wire: An object of the host's.
            known: The names in it that are read in another way, or are padding.
        """
        extra = self.builder.extra
        for name, value in wire.items():
            if name in known or not (value or value == 0):
                continue
            if type(value) is type(extra.get(name)) is dict:
                extra[name].update(value)
            else:
                extra[name] = dict(value) if type(value) is dict else value

    @cached_property
    def _asked_for_one_choice(self) -> bool:
        """Then every index belongs to that choice: gateways number blocks or tokens with it."""
        with suppress(ValueError, AttributeError):
            body = parse_json(self.builder.request_body.decode())
            config = (body.get("generationConfig") or {}) | (body.get("generation_config") or {})
            counts = body.get("n"), config.get("candidateCount"), config.get("candidate_count")
            return all(count in (None, 1) for count in counts)
        return False

    @property
    def finish_is_doubtful(self) -> bool:
        """Whether more may follow the finish reason, so that only the body's own end ends the turn."""
        if self.wrote_past_finish:
            return True
        unproven = self.builder.output < Output.SHOWN and not self._has_output_count
        return self._stop_may_be_early and (unproven or self._finishes > _MOST_FINISHES)

    @property
    def may_go_on(self) -> bool:
        """Whether content is awaited after the finish reason, for as long as the `idle` timeout allows."""
        return self.finish_is_doubtful or (self._stop_may_be_early and self.builder.output < Output.SHOWN)

    @property
    def _stop_may_be_early(self) -> bool:
        return self.finish_may_come_early and self.terminal and self._reason == "stop" and self._finishes > 0

    @property
    def _has_output_count(self) -> bool:
        return bool(self.builder.usage and self.builder.usage.output_tokens)

    @property
    def wrote_past_finish(self) -> bool:
        """Some hosts put a finish reason on every chunk, where it proves nothing."""
        return self._progress_at_first_reason not in (None, self.builder.progress)

    def conclude(self, cause: StreamfoldError) -> Finish:
        """Decide how the turn ended. The parser calls this when the body is over.

        Args:
            cause: The error to report if the provider's terminal frame never came.

        Returns:
            The last chunk.
        """
        builder = self.builder
        if self.error or not self.terminal:
            builder.release_empty_call()
            error = self.error or cause
            if isinstance(error, GenerationError):
                return Finish("error", self.raw_reason, error)
            return builder.output.broken_finish(error, self.raw_reason)
        builder.start()
        if self._reason == "error":
            said = f"the turn failed with {self.raw_reason}" + (
                self._explanation and f": {self._explanation}"
            )
            return Finish("error", self.raw_reason, GenerationError(said))
        calls = [block for block in builder.blocks if block.type == ToolCall.type]
        if self._reason not in ("stop", "tool_calls"):
            builder.close_rest(at_limit=True)
            return Finish(self._reason, self.raw_reason)
        builder.close_rest(at_limit=False)
        if broken := next((call for call in calls if not call.closed), None):
            return Finish("error", self.raw_reason, malformed_call(broken.name, broken.buffer.read()))
        if calls or self._awaits_caller:
            return Finish("tool_calls", self.raw_reason)
        refused = any(block.type == Refusal.type for block in builder.blocks)
        return Finish("refusal" if refused else self._reason, self.raw_reason)


EventReader.draft = vars(EventReader)["builder"]
