"""Claude's rules for thinking, citations and cache marks, which hold in each format that reaches it."""

from __future__ import annotations

import logging

from ..._vocabulary.attachments import Attachment
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from .history import HistoryTurn, result_media

_MOST_MARKS = 4
_SMALLEST_BUDGET = 1024


def thinking_for(endpoint: Endpoint, prompt: Prompt, cap: int | None) -> Json | None:
    if prompt.reasoning is None:
        return None
    if prompt.reasoning == "none":
        return {"type": "disabled"}
    if prompt.reasoning == "minimal":
        raise endpoint.cannot('reasoning="minimal"', 'the lowest effort is "low"')
    budget = prompt.reasoning_budget
    if budget is None:
        return {"type": "adaptive", "display": "summarized"}
    if prompt.cap_was_lowered:
        budget = max(budget, _SMALLEST_BUDGET)
    if budget < _SMALLEST_BUDGET or (cap and budget >= cap):
        advice = f"it must be at least {_SMALLEST_BUDGET}, and below max_tokens"
        raise endpoint.cannot(f"a reasoning budget of {budget}", f"{advice} ({cap})" if cap else advice)
    return {"type": "enabled", "budget_tokens": budget}


def cites_documents(endpoint: Endpoint, prompt: Prompt, turns: list[HistoryTurn]) -> bool:
    parts = [part for turn in turns for part in turn.parts]
    parts += [item for part in parts if isinstance(part, ToolResult) for item in result_media(part)]
    cites = any(isinstance(part, Attachment) and part.cite for part in parts)
    if cites and prompt.schema is not None:
        raise endpoint.cannot("a schema together with cite=True", "ask for one of them")
    return cites


def _marks(body: Json) -> list[tuple[list[Json], int]]:
    """The list and the place of each `cache_control` or `cachePoint`, those of the oldest messages first."""
    tools = body.get("toolConfig", body).get("tools")
    lists = [*(message["content"] for message in body["messages"]), tools, body.get("system")]
    return [
        (entries, place)
        for entries in lists
        if isinstance(entries, list)
        for place, entry in enumerate(entries)
        if entry.get("cache_control") or "cachePoint" in entry
    ]


def drop_excess_marks(body: Json) -> None:
    """A mark on each new turn soon makes too many. A later mark covers what an earlier one did."""
    excess = _marks(body)[:-_MOST_MARKS]
    for entries, place in reversed(excess):
        rest = {
            key: value for key, value in entries[place].items() if key not in ("cache_control", "cachePoint")
        }
        entries[place : place + 1] = [rest] if rest else []
    if excess:
        message = "leaving out the %d oldest cache marks: a request may have %d"
        logging.getLogger("streamfold").warning(message, len(excess), _MOST_MARKS)


def has_room_for_last_mark(body: Json) -> bool:
    """Whether `cache=True` may mark the end. The caller's own marks may have taken its place."""
    marks, last = _marks(body), body["messages"][-1]["content"]
    return len(marks) < _MOST_MARKS and not any(
        entries is last and place == len(last) - 1 for entries, place in marks
    )
