"""A stream's items as a browser may see them: no replay state, and none of the provider's error text."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

import attrs

from ..._pipeline.text_filter import TextFilter
from ..._vocabulary.chunks import BlockEnd, Event
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.response import Response


def _public_error(error: StreamfoldError | None) -> Json | None:
    return {"type": type(error).__name__, "message": error.summary} if error else None


def _public(item: Event | ToolResult) -> Json:
    if isinstance(item, ToolResult):  # its content is the server's own data, or a traceback's last line
        return {"type": item.type, "id": item.call.id, "name": item.call.name, "is_error": item.is_error}
    if isinstance(item, BlockEnd):
        item = BlockEnd(item.index, attrs.evolve(item.block, replay=None))
    fields = item.to_dict()
    for name in fields.keys() & {"error", "cause"}:
        fields[name] = _public_error(getattr(item, name))
    return fields


def _event(fields: Json) -> str:
    # ASCII JSON has no line break of any kind, so model text cannot end an event or begin one.
    return f"event: {fields['type']}\ndata: {json.dumps(fields, separators=(',', ':'))}\n\n"


class EventStreamBody:
    content_type = "text/event-stream; charset=utf-8"
    # The id makes an EventSource that reconnects say so, and the prompt is then not run again.
    opening = b'id: streamfold\nevent: begin\ndata: {"type":"begin"}\n\n'
    heartbeat = b": heartbeat\n\n"

    def encode(self, items: Iterable[Any]) -> bytes:
        return "".join([_event(_public(item)) for item in items]).encode()

    def ending(self, response: Response) -> bytes:
        outcome = {"finish_reason": response.finish_reason, "partial": response.partial}
        return _event({"type": "end", **outcome, "error": _public_error(response.error)}).encode()


class PlainTextBody:
    content_type = "text/plain; charset=utf-8"
    # Any byte would be part of the text.
    opening = heartbeat = b""

    def __init__(self) -> None:
        self._filter = TextFilter()

    def encode(self, items: Iterable[Any]) -> bytes:
        return "".join(map(self._filter.text_of, items)).encode()

    def ending(self, response: Response) -> bytes:
        note = f"[{response.error.summary}]" if response.error else response.refusal
        return ("\n\n" * bool(note and response.text) + note).encode()
