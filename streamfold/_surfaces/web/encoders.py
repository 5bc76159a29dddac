"""Browser events as the bytes of a response body."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import ClassVar

from ..._vocabulary.jsontext import Json
from .events import hide_tool_result

_EARLY_ENDS = {
    "length": "The answer reached the length limit.",
    "content_filter": "The answer was stopped by a content filter.",
    "refusal": "The model declined to answer.",
    "pause": "The answer was paused before its end.",
    "cancelled": "The answer was stopped.",
}


def describe_early_end(end: Json) -> str | None:
    """A sentence for a visitor on why an `end` event's answer is not whole, or `None` if it is."""
    if end["error"]:
        return str(end["error"]["message"])
    return _EARLY_ENDS.get(end["finish_reason"], "The answer was cut off." if end["partial"] else None)


def data_line(value: Json) -> str:
    # ASCII JSON has no line break of any kind, so model text cannot end an event or begin one.
    return f"data: {json.dumps(value, separators=(',', ':'))}\n\n"


class Encoder:
    """Writes one response. It is given `begin`, the answer's events and `end`, in that order."""

    content_type: ClassVar[str] = "text/event-stream; charset=utf-8"
    headers: ClassVar[Mapping[str, str]] = {}
    heartbeat: ClassVar[bytes] = b": heartbeat\n\n"
    #: Whether it writes ids and can start after one. Any other encoder needs the answer from its start.
    resumable: ClassVar[bool] = False
    #: Whether it draws the whole answer. It then needs the text that the answer continues, and takes time.
    renders: ClassVar[bool] = False

    def __init__(self, *, tool_results: bool = False) -> None:
        self._tool_results = tool_results

    def encode(self, events: Iterable[Json], ids: Iterable[str] = ()) -> bytes:
        """The bytes for `events`, which may be none. `ids` holds one id for each, or is empty."""
        shown = events if self._tool_results else map(hide_tool_result, events)
        remaining_ids = iter(ids)
        text = "".join([self._format(event, next(remaining_ids, None)) for event in shown])
        return (text + self._flush()).encode(errors="replace")

    def time_to_flush(self) -> float | None:
        """If it holds something back: the seconds after which `encode` gives that, even with no events."""
        return None

    def _flush(self) -> str:
        return ""

    def _format(self, event: Json, event_id: str | None) -> str:
        raise NotImplementedError


class EventEncoder(Encoder):
    """Each event as it is, as a server-sent event."""

    resumable = True

    def _format(self, event: Json, event_id: str | None) -> str:
        if event["type"] == "draft":  # a page clears the turn at a `restart`
            return ""
        if event["type"] == "tool_result":  # the call's own events hold the arguments
            event = {name: value for name, value in event.items() if name != "arguments"}
        id_line = f"id: {event_id}\n" if event_id else ""
        return f"{id_line}event: {event['type']}\n{data_line(event)}"


class PlainTextEncoder(Encoder):
    """The text alone, and a last line in brackets if the answer is not whole."""

    content_type = "text/plain; charset=utf-8"
    heartbeat = b""  # any byte would be part of the text

    def __init__(self) -> None:
        super().__init__()
        # A turn's leading blanks and a draft wait here, since a restart voids them.
        self._held: list[str] | None = []
        self._is_draft = False
        self._refusal: list[str] = []
        self._has_written = False

    def _format(self, event: Json, event_id: str | None) -> str:
        text = self._text_of(event)
        self._has_written = self._has_written or bool(text)
        return text

    def _text_of(self, event: Json) -> str:
        match event["type"]:
            case "text_delta" if self._held is None:
                return str(event["text"])
            case "text_delta" if self._held is not None:
                self._held.append(event["text"])
                if event["text"].strip() and not self._is_draft:
                    text, self._held = "".join(self._held), None
                    return text
            case "refusal_delta":
                self._refusal.append(event["text"])
            case "draft":
                self._is_draft = True
            case "restart":
                self._held, self._is_draft = [], False
            case "finish":
                text, self._held, self._is_draft = "".join(self._held or ()), [], False
                return text
            case "end":
                reason = describe_early_end(event)
                notes = [note for note in ("".join(self._refusal), reason and f"[{reason}]") if note]
                return "\n\n".join([""] * self._has_written + notes)
        return ""
