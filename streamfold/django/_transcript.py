"""A conversation as its page shows it. Nothing here holds a tool's result or a provider's own words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from django.utils.safestring import mark_safe
from django.utils.translation import gettext

from .._client.chat.history import (
    History,
    is_instruction,
    is_question,
    is_short_of_its_end,
    without_unfinished,
)
from .._rendering.code import indented_json
from .._surfaces.web.encoders import describe_early_end
from .._surfaces.web.events import end_event
from .._surfaces.web.html.blocks import answer_blocks
from .._vocabulary.attachments import Attachment
from .._vocabulary.conversation import Entry
from .._vocabulary.errors import ContextOverflowError
from .._vocabulary.messages import Message
from .._vocabulary.response import Response
from ._answers.store import Head


def can_continue(history: History) -> bool:
    """Whether `proceed()` with no decisions has something to do."""
    entries = [entry for entry in history.last_entries() if not is_instruction(entry)]
    if not entries or history.pending():
        return False
    if history.last.has_ended:
        return bool(history.open_calls())
    last = entries[-1]
    if isinstance(last, Response):
        return is_short_of_its_end(last) or last.finish_reason in ("tool_calls", "pause")
    return not isinstance(last, Message) or is_question(last) or bool(history.open_calls())


def describe(history: History, answer: Head | None, *, most: int | None) -> dict[str, Any]:
    """The template's context for the last `most` exchanges. chat.html lists the names."""
    hidden = max(0, len(history.exchanges) - most) if most else 0
    shown = [exchange.entries for exchange in history.exchanges[hidden:-1]]
    shown += [history.last_entries()] if history.exchanges else []
    exchanges = [_exchange(entries, number) for number, entries in enumerate(shown, hidden + 1)]
    for described, exchange in zip(exchanges, history.exchanges[hidden:], strict=True):
        if exchange.failure:  # a turn that failed before it showed anything has no entry
            described["notice"] = exchange.failure.summary
    context: dict[str, Any] = {"exchanges": exchanges, "hidden_exchanges": hidden, "state": "idle"}
    context |= {"answer_id": "", "settled_blocks": 0, "pending": [], "can_continue": False, "is_full": False}
    last = history.last
    # A key is taken just before its question is stored, so there may be nothing to answer yet.
    if (
        answer
        and answer.held
        and exchanges
        and (history.is_live or (not answer.length and can_continue(history)))
    ):
        # The events begin where the run did, and so repeat the blocks that follow these.
        before = last.entries[: last.before_run] if history.is_live else without_unfinished(last.entries)
        context |= {"state": "live", "answer_id": answer.answer_id, "settled_blocks": len(_blocks(before))}
    elif history.is_live or (answer and answer.held):
        context["state"] = "busy"  # a run in a shell, or one that has just ended or died
    elif exchanges:
        pending = [
            {"id": call.id, "name": call.name, "arguments": indented_json(call.arguments)}
            for call in history.pending()
        ]
        is_full = isinstance(last.failure, ContextOverflowError)
        context |= {"pending": pending, "can_continue": can_continue(history), "is_full": is_full}
        if context["can_continue"] and not exchanges[-1]["notice"]:
            exchanges[-1]["notice"] = gettext("The answer did not finish.")
    if exchanges and context["state"] != "idle":
        exchanges[-1]["notice"] = None
    return context


def _exchange(entries: Sequence[Entry], number: int) -> dict[str, Any]:
    first, last = entries[0], entries[-1]
    question = first if isinstance(first, Message) and is_question(first) else None
    parts = question.content if question else ()
    blocks = _blocks(entries)
    notice = None
    if isinstance(last, Response) and last.done:
        notice = describe_early_end(end_event(last)) or (None if blocks else gettext("The answer is empty."))
    return {
        "number": number,
        "question": question.text if question else "",
        "files": [part.filename or part.type for part in parts if isinstance(part, Attachment)],
        "blocks": [mark_safe(block) for block in blocks],
        "notice": notice,
    }


def _blocks(entries: Sequence[Entry]) -> list[str]:
    return answer_blocks(
        [each for each in entries if not isinstance(each, Message) or each.role == "assistant"]
    )
