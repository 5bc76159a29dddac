"""Model text and finish reasons, made safe and readable for display."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._vocabulary.blocks import ToolCall
from .._vocabulary.messages import INTERRUPTED, ToolResult
from .._vocabulary.response import Response, misfit_to_show
from .code import readable_json
from .sources import Source

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ENDINGS = {
    "length": "The answer reached the output limit.",
    "content_filter": "The provider's content filter ended the answer.",
    "refusal": "The model declined to answer.",
    "pause": "The provider paused the turn.",
    "cancelled": "Stopped.",
}


def printable(text: str) -> str:
    """Text that cannot move the cursor, recolour the screen or write to the clipboard."""
    return _CONTROLS.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def ending_note(response: Response) -> str:
    """Why an answer is not an ordinary whole one, if it is not."""
    if response.error and response.finish_reason != "cancelled":
        lead = (
            "The answer is incomplete"
            if response.finish_reason in ("interrupted", "repetition")
            else "Failed"
        )
        return f"{lead}. {type(response.error).__name__}: {response.error}"
    if misfit := misfit_to_show(response):
        reason = str(misfit.__cause__ or "it is not JSON")
        return f"The answer does not fit the schema: {shortened(reason, 1000)}"
    return _ENDINGS.get(response.finish_reason or "", "")


def is_failure(response: Response) -> bool:
    """For one that has an `ending_note`."""
    return response.finish_reason != "cancelled" and (
        response.error is not None or response.finish_reason not in _ENDINGS
    )


def call_text(call: ToolCall) -> str:
    return f"{call.name}({readable_json(call.arguments)}" + (")" if call.complete else " ...")


def was_stopped(result: ToolResult) -> bool:
    return result.is_error and result.content == INTERRUPTED


def outcome_text(name: str, *, is_error: bool, refused: bool, stopped: bool) -> str:
    if stopped:  # a plain function runs on to its end
        return f"{name} was stopped, but may have had an effect"
    return f"{name} {'was refused' if refused else 'failed' if is_error else 'returned'}"


def pending_note(calls: Sequence[ToolCall], how: str = "") -> str:
    """`how` is the line that approves them, with `{}` for the decisions."""
    note = "Waiting for approval: " + ", ".join(f"{call.name} (id {call.id})" for call in calls)
    line = how.format({call.id: True for call in calls})
    return f"{note}\nTo approve: {line}\nTo refuse, put False or a reason in place of True." if how else note


def source_text(source: Source) -> str:
    link = f" {source.link}" if source.link and source.link != source.label else ""
    return f"[{source.number}] {source.label}{link}"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... [{len(text) - limit:,} more characters]"
