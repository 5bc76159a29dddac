"""Cache marks: Anthropic's `cache_control`, which OpenRouter takes too, and Converse's `cachePoint`."""

from __future__ import annotations

import logging

from ..._vocabulary.jsontext import Json

_MOST_MARKS = 4


def _marks(body: Json) -> list[tuple[list[Json], int]]:
    """Each mark's list and its place there, those of the oldest messages first."""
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
