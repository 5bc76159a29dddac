"""Chunks, statuses and tool results as JSON events that a browser may see.

This is an allow-list: a field or a type that is not named here never leaves the server.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._rendering.sources import SourceList
from ..._rendering.text import was_stopped
from ..._vocabulary.blocks import Block, Text, is_commentary
from ..._vocabulary.chunks import citations_of
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.usage import COUNTS

#: Events, and an id for each.
EventPage = tuple[list[Json], list[str]]

BEGIN: Json = {"type": "begin"}

_EVENT_FIELDS = {
    "text_delta": ("index", "text"),
    "reasoning_delta": ("index", "text"),
    "refusal_delta": ("index", "text"),
    "tool_call_delta": ("index", "id", "name", "arguments_delta"),
    "response_start": ("id", "model", "request_id"),
    "block_start": ("index", "block_type"),
    "block_end": ("index", "block"),
    "block_dropped": ("index",),
    "usage_update": ("usage",),
    "draft": (),  # for the encoders alone
    "restart": ("attempt", "cause"),
    "finish": ("reason", "raw_reason", "error"),
    "retrying": ("attempt", "budget", "lane", "wait", "cause"),
    "waiting_first_token": ("waited", "limit"),
    "cap_lowered": ("previous", "max_tokens", "cause"),
    "falling_back": ("host", "model", "cause"),
    "pacing": ("wait",),
    "resuming": ("method", "attempt", "cause"),
    "trimming": ("method", "exchanges", "tool_results", "cause"),
}
_FIELDS_SENT_WHEN_SET = {
    "response_start": ("host", "attempt"),
    "finish": ("host", "attempts", "time_to_first_token", "duration", "pending"),
}
_BLOCK_FIELDS = {
    "text": ("text",),
    "reasoning": ("text",),
    "refusal": ("text",),
    "tool_call": ("id", "name", "arguments", "complete"),
    "opaque": ("kind",),
}
_USAGE_FIELDS = (*COUNTS, "total_tokens")


def to_events(items: Iterable[Any]) -> list[Json]:
    """The events for a stream's items. Tool results keep their `content` until `hide_tool_result`."""
    events = []
    for item in items:
        if item.type in _EVENT_FIELDS:
            events.append(_event(item))
        elif isinstance(item, ToolResult):
            events.append(_tool_result(item))
    return events


def end_event(response: Response) -> Json:
    """The last event of an answer."""
    return {
        "type": "end",
        "finish_reason": response.finish_reason,
        "partial": response.partial,
        "error": _error(response.error),
    }


def hide_tool_result(event: Json) -> Json:
    """The event without a tool's output, which is the server's own data."""
    if event["type"] != ToolResult.type:
        return event
    return {name: value for name, value in event.items() if name != "content"}


def _event(item: Any) -> Json:
    event = {"type": item.type}
    for name in _EVENT_FIELDS[item.type]:
        value = getattr(item, name)
        event[name] = _CONVERTERS[name](value) if name in _CONVERTERS else value
    for name in _FIELDS_SENT_WHEN_SET.get(item.type, ()):
        if (value := getattr(item, name)) is not None:
            event[name] = _CONVERTERS[name](value) if name in _CONVERTERS else value
    if citations := citations_of(item):
        event["sources"] = [_pick(source, ("label", "link")) for source in SourceList(citations)]
    return event


def _tool_result(result: ToolResult) -> Json:
    event = {
        "type": result.type,
        **_pick(result.call, ("id", "name", "arguments")),
        "is_error": result.is_error,
    }
    if result.refused:
        event["refused"] = True
    if was_stopped(result):
        event["stopped"] = True
    # A failure's content is an exception's text, which is never for a visitor.
    return event if result.is_error else {**event, "content": result.text}


def _pick(value: object, names: Iterable[str]) -> Json:
    return {name: getattr(value, name) for name in names}


def _error(error: StreamfoldError | None) -> Json | None:
    return {"type": type(error).__name__, "message": error.summary} if error else None


def _block(block: Block) -> Json:
    fields = _pick(block, ("type", *_BLOCK_FIELDS[block.type]))
    return {**fields, "commentary": True} if isinstance(block, Text) and is_commentary(block) else fields


_CONVERTERS: dict[str, Any] = {
    "error": _error,
    "cause": _error,
    "block": _block,
    "pending": lambda calls: [_block(call) for call in calls],
    "usage": lambda usage: _pick(usage, _USAGE_FIELDS),
}
