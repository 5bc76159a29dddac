"""One run of a chat, as its tool loop sees it."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from types import TracebackType
from typing import Any, Literal

import attrs

from ..._engine.call import Call, Edit
from ..._engine.reporter import Reporter, logger
from ..._engine.transport.body import WaitForSocket
from ..._pipeline.output import Output, is_only_text
from ..._vocabulary.chunks import PARTIAL_REASONS, Finish
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import (
    BadRequestError,
    ConfigError,
    ContextOverflowError,
    RateLimitError,
    SavedDataError,
    StreamfoldError,
)
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import Message, ToolResult
from ..._vocabulary.prompt import Tool
from ..._vocabulary.response import Response
from ..._vocabulary.size import CHARACTERS_A_TOKEN, size_of, size_of_tools
from ..._vocabulary.status import Trimming
from ..tools.approval import Decisions, check_decided_ids, with_unique_call_ids
from ..tools.executor import Execution
from ..tools.keeper import Keeper, Start
from .history import (
    Cut,
    Exchange,
    History,
    is_instruction,
    is_question,
    is_short_of_its_end,
    step_for,
    unfinished_answer,
    without_unfinished,
)
from .log import Log
from .room import (
    SUMMARY_SHARE,
    deeper_cut,
    entries_to_send,
    summary_prompt,
    texts_to_sum_up,
)
from .writer import LONGEST_SAVE, StepWriter, Summary

#: Of what fits. A cut goes this deep so that it is rare, since each one empties the host's prompt cache.
_SHARE_KEPT = 0.5
_SHARE_TO_SUM_UP_AT_ONCE = 0.8
_LEAST_TO_SUM_UP = 500
# Sizes are estimates, so a question is hopeless only if it is well over what fits.
_HOPELESS = 1.5


class ChatKeeper(Keeper):
    how_to_go_on = "continue with chat.proceed()"
    how_to_approve = "chat.proceed({})"

    def __init__(
        self,
        log: Log,
        question: Message | None,
        decisions: Decisions,
        when_full: Literal["raise", "trim", "summarize"],
        max_input_tokens: int | None,
    ) -> None:
        self._writer = StepWriter(log)
        self._question, self._decisions = question, decisions
        self._when_full, self._most_tokens = when_full, max_input_tokens or math.inf
        self._turn: Call | None = None
        #: How many cuts the chat had when the run began, or at its last good turn. `None` until it begins.
        self._cuts_before: int | None = None
        self._follows_no_answer = False

    @property
    def _history(self) -> History:
        return self._writer.history

    def begin(self, given: Start, reporter: Reporter) -> Start:
        self._spec, self._reporter = given.spec, reporter
        self._system = given.spec.prompt.messages[:-1]
        self._writer.start(self._first_steps)
        exchange = self._history.last
        self._cuts_before = len(self._history.cuts) - 1
        self._follows_no_answer = any(map(_is_sent_unanswered, self._history.exchanges[-2:-1]))
        unfinished = unfinished_answer(exchange.entries)
        entries = without_unfinished(exchange.entries)
        prompt = attrs.evolve(given.spec.prompt, messages=(*self._system, *entries))
        earlier = unfinished if unfinished and _can_be_continued(unfinished) else None
        goes_on = not (entries and is_short_of_its_end(entries[-1]))
        spec = given.spec._replace(prompt=prompt, earlier=earlier)
        return Start(spec, dict(exchange.decisions), goes_on, exchange.waiting, exchange.has_ended)

    def _first_steps(self, history: History) -> list[Json]:
        if self._question:
            return [step_for(self._question)]
        if all(map(is_instruction, history.last.entries)):
            raise ConfigError("the chat has no message to go on from")
        exchange, calls = history.last, history.open_calls()
        if self._decisions:
            check_decided_ids(self._decisions, history.messages(), "use the ids of chat.pending")
        new = {call.id: self._decisions[call.id] for call in calls if call.id in self._decisions}
        names = {tool.name for tool in self._spec.prompt.tools if isinstance(tool, Tool)}
        for call in calls:
            is_refused = (exchange.decisions | new).get(call.id, True) is not True
            # A model may name a tool that never existed, and the loop tells it so.
            if call.name not in names and not is_refused and (call.id in exchange.waiting or not names):
                raise ConfigError(f"a call to {call.name!r:.80} is open: give the chat that tool in tools=")
        return [{"step": "decided", "decisions": new}] if new else []

    def messages_to_send(self, in_this_run: tuple[Entry, ...]) -> tuple[Entry, ...]:
        self._writer.save()
        if self._turn and not self._turn.answer.snapshot().error:
            self._cuts_before = len(self._history.cuts) - 1
        entries = entries_to_send(self._history)
        if self._most_tokens < math.inf:
            entries = self._keep_under_the_limit(entries)
        return (*self._system, *without_unfinished(entries))

    def produce_turn(self, call: Call, edit: Edit | None) -> Generator[Any, None, None]:
        self._turn, call.before_request = call, partial(self._before_request, call)
        self._writer.follow(call)
        # A mark, like a decision, names its call by id.
        unique = partial(with_unique_call_ids, earlier=self._history.call_ids)
        return call.produce(unique if call.spec.prompt.tools else iter)

    def _before_request(self, call: Call) -> None:
        if call.has_rejected:  # after a kill, the rejected text must not pass for the answer so far
            self._writer.save()
        else:
            self._writer.confirm_lease()

    def follow(self, executions: Iterable[Execution]) -> None:
        self._writer.follow(*executions)

    def save(self) -> None:
        with suppress(StreamfoldError):  # the next request or tool tries again, and the run stops there
            self._writer.save()

    def before_tool(self) -> None:
        self._writer.save()

    def cancel(self) -> None:
        self._writer.stop()

    def wait_until_stored(self) -> None:
        self._writer.wait_if_stopped()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._writer.stop()
        if not isinstance(error, Exception):  # a crash may come on the thread that all streams share
            self._writer.wait()

    def end(self, finish: Finish) -> Finish:
        if self._cuts_before is None:
            return finish
        # A whole answer can carry a `ConfigError` too, about its price.
        is_rejected = finish.reason in PARTIAL_REASONS and (
            isinstance(finish.error, _REJECTIONS) or _is_too_large(finish.error)
        )
        if finish.pending:
            self._writer.follow({"step": "waiting", "calls": [call.id for call in finish.pending]})
        elif is_rejected or finish.reason in _REFUSALS:
            self._note_refusal(finish.error)
        elif finish.error and finish.error.status_code in (403, 500) and self._follows_no_answer:
            # Some hosts refuse an image with a 500, or a flagged text with a 403.
            finish.error.message += (
                " (the exchange before got no answer either: if it is at fault, chat.undo() back to it)"
            )
        self._writer.run_error = finish.error
        self._writer.stop()
        is_late = not self._writer.wait(LONGEST_SAVE)
        late = SavedDataError(f"cannot write to {self._writer.store_name} in time") if is_late else None
        if failure := self._writer.failure or late:
            finish = attrs.evolve(finish, reason="error" if finish.error else finish.reason, error=failure)
        if isinstance(finish.error, SavedDataError) and self._turn:
            answer = self._turn.answer.snapshot()
            # `allow_partial` would let a cut or a cancelled answer pass with no error.
            reason = answer.finish_reason if answer.done and not answer.partial else "error"
            finish.error.response = attrs.evolve(answer, finish_reason=reason, error=finish.error)
        return finish

    def _note_refusal(self, error: StreamfoldError | None) -> None:
        self.save()
        first, *answers = self._history.last.entries
        is_unanswered = is_question(first) and all(map(_shows_nothing, answers))
        if is_unanswered:
            self._writer.follow({"step": "refused"})
        if _is_too_large(error) and len(self._history.cuts) - 1 != self._cuts_before:
            self._writer.follow({"step": "uncut", "keep": self._cuts_before})  # they were of no use
        if isinstance(error, RateLimitError) and self._spec.prompt.max_tokens:
            error.message += " (lower max_tokens, or use chat.undo())"
        elif error and _is_too_large(error) and self._when_full == "raise":
            error.message += " (give the chat when_full='trim' or 'summarize', or use chat.undo())"
        elif error and (len(self._history.exchanges) > 1 or not is_unanswered):
            error.message += " (if the history is at fault, chat.undo() takes back the last exchange)"

    # The rest is `when_full`.

    def _size(self, entries: list[Entry]) -> int:
        return size_of_tools(self._spec.prompt) + size_of([*self._system, *entries])

    def _keep_under_the_limit(self, entries: list[Entry]) -> list[Entry]:
        reported, size = self._history.reported_tokens, self._size(entries)
        since = takewhile(lambda entry: not isinstance(entry, Response), reversed(entries))
        tokens = (reported or 0) + (size_of(since) if reported else size) // CHARACTERS_A_TOKEN
        # An estimate is reason enough for a cut, but not for an error.
        if (tokens if self._when_full != "raise" else reported or 0) <= self._most_tokens:
            return entries
        error = ContextOverflowError(
            f"the chat has about {tokens} tokens, and max_input_tokens is {self._most_tokens}"
        )
        error.input_tokens, error.context_limit = tokens, int(self._most_tokens)
        if self._when_full == "raise":
            raise error
        capacity = size * self._most_tokens / tokens
        while self._size(entries) > capacity and self._cut(capacity, error):
            entries = entries_to_send(self._history)
        return entries

    def make_room(self, failed: Call) -> bool:
        answer, earlier = failed.answer.snapshot(), failed.spec.earlier
        has_output = (
            answer.text != earlier.text if earlier else Output.of_blocks(answer.blocks) > Output.NOTHING
        )
        if self._when_full == "raise" or not ((error := answer.error) and _is_too_large(error)) or has_output:
            return False
        self._writer.save()
        size = self._size(entries_to_send(self._history))
        tokens = getattr(error, "input_tokens", None) or size / CHARACTERS_A_TOKEN
        if isinstance(error, RateLimitError) and (failed.spec.prompt.max_tokens or 0) > tokens:
            return False  # most of the request is its cap, which no cut lowers
        limit = getattr(error, "context_limit", None) or tokens
        capacity = size * min(tokens, limit, self._most_tokens) / tokens
        is_hopeless = size_of(self._history.last.entries[:1]) > _HOPELESS * capacity
        return not is_hopeless and self._cut(capacity, error)

    def _cut(self, capacity: float, cause: StreamfoldError) -> bool:
        """Say whether there was anything to cut. `capacity` is the size that the context holds."""
        assert self._when_full != "raise"
        history, summarizes = self._history, self._when_full == "summarize"
        fixed = self._size([entry for _, entry in history.instructions])
        before = history.cut
        cut = deeper_cut(history, (capacity - fixed) * _SHARE_KEPT - summarizes * capacity * SUMMARY_SHARE)
        if cut == before:
            return False
        exchanges = cut.left_out - before.left_out
        earlier = dict(enumerate(() if exchanges else before.lengths))
        results = sum(length != earlier.get(number) for number, length in enumerate(cut.lengths))
        self._reporter.report(Trimming(self._when_full, exchanges, results, cause))
        if summarizes and any(texts_to_sum_up(history, cut.left_out)):
            self._summarize(cut, capacity)
        else:
            self._writer.follow(cut.step())
            self._writer.save()
        return True

    def _summarize(self, cut: Cut, capacity: float) -> None:
        """In as many requests as it takes. Each is stored as a cut, so none is paid for twice."""
        room = int(capacity * _SHARE_TO_SUM_UP_AT_ONCE)
        while (before := self._history.cut).left_out < cut.left_out:
            prompt, end = summary_prompt(self._history, cut.left_out, room, capacity, self._spec.prompt)
            call = Call(self._spec.for_a_summary(prompt), self._reporter)
            call.before_request = self._writer.confirm_lease
            self.own_calls += (call,)
            self._writer.follow(Summary(call, Cut(end, before.summary, cut.lengths * (end == cut.left_out))))
            for item in call.produce(iter):
                if isinstance(item, WaitForSocket):
                    item.decline()
            self._writer.save()
            answer = call.answer.snapshot()
            if _is_too_large(answer.error) and room > _LEAST_TO_SUM_UP:
                room, capacity = room // 2, capacity / 2
            elif answer.partial:
                raise answer.error or StreamfoldError(f"the summary finished with {answer.finish_reason!r}")
            elif not answer.text.strip():
                logger.warning("the model wrote no summary, so those exchanges are only left out")


_REJECTIONS = (BadRequestError, ConfigError)
_REFUSALS = ("content_filter", "refusal")


def _is_too_large(error: StreamfoldError | None) -> bool:
    """For the model's context, or for a whole rate limit, which no wait would mend."""
    return isinstance(error, ContextOverflowError) or (
        isinstance(error, RateLimitError) and not error.transient
    )


def _shows_nothing(entry: Entry) -> bool:
    return isinstance(entry, Response) and not (entry.text.strip() or entry.tool_calls)


def _is_sent_unanswered(exchange: Exchange) -> bool:
    last = exchange.entries[-1]
    return not (exchange.refused or exchange.has_ended) and (
        is_question(last) or isinstance(last, ToolResult)
    )


def _can_be_continued(answer: Response) -> bool:
    """One that the provider failed, or that kept repeating itself, is asked for again."""
    is_sound = answer.finish_reason not in ("error", "repetition")
    return is_sound and bool(answer.text.strip()) and is_only_text(answer.blocks)
