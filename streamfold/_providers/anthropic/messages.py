"""A history as the `system` and `messages` of a Messages request."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._vocabulary.attachments import Attachment, Image, named, text_of
from ..._vocabulary.blocks import Opaque, Reasoning, Text, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.media_types import PDF
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import Marks, NativePart
from ..adapter import Endpoint
from ..request.changes import note_change
from ..request.documents import as_prompt_text, unsupported_document
from ..request.history import (
    SYSTEM_ROLES,
    HistoryTurn,
    arguments_object,
    blank_prompt,
    media_after_results,
    opening,
    state_of,
)

_THINKING = ("thinking", "redacted_thinking")
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")


class MessageWriter:
    """`cites` asks for citations of every document, because the host refuses a mixture."""

    def __init__(self, endpoint: Endpoint, *, later_system: bool, cites: bool) -> None:
        self._endpoint = endpoint
        self._later_system = later_system
        self._cites = cites

    def write(self, turns: list[HistoryTurn]) -> tuple[list[Json], list[Json]]:
        """The blocks of `system`, and the messages.

        A later system message stays near its place, since a changed `system` invalidates the cache and the
        thinking signatures. It must follow a user's message and be last or precede the assistant's.
        """
        system: list[Json] = []
        waiting: list[Json] = []
        messages: list[Json] = []

        def place_waiting() -> None:
            if waiting and messages and messages[-1]["role"] == "user":
                messages.append({"role": "system", "content": waiting[:]})
                waiting.clear()

        for turn in turns:
            blocks = self._turn(turn)
            role = "user" if turn.role == "tool" else turn.role
            if role in SYSTEM_ROLES:
                if messages and not self._later_system:
                    note_change("moving a later system message to the start")
                (waiting if messages and self._later_system else system).extend(blocks)
            elif blocks and messages and messages[-1]["role"] == role:
                note_change(f"joining {role} messages that follow each other")
                messages[-1]["content"] += blocks
            elif blocks:
                place_waiting()
                messages.append({"role": role, "content": blocks})
        place_waiting()
        if not messages:
            raise blank_prompt(self._endpoint)
        if messages[0]["role"] != "user":
            messages.insert(0, {"role": "user", "content": self._blocks([Text(opening())])})
        return system + waiting, messages

    def _turn(self, turn: HistoryTurn) -> list[Json]:
        if turn.role == "tool":
            failures = (part for part in turn.parts if isinstance(part, ToolResult) and part.is_error)
            return self._blocks([*turn.parts, *media_after_results(failures)])
        if turn.role != "assistant":
            return self._blocks(turn.parts)
        # Blank text between other blocks stays, because it is part of what a signature covers.
        blocks = self._blocks(turn.parts, is_answer=True)
        while blocks and blocks[-1]["type"] == "thinking":  # "The final block ... cannot be `thinking`"
            blocks.pop()
        return [] if all(block["type"] == "thinking" or _is_blank(block) for block in blocks) else blocks

    def _blocks(self, parts: Iterable[Any], *, is_answer: bool = False) -> list[Json]:
        blocks: list[Json] = []
        for part in parts:
            if isinstance(part, Marks):
                if blocks and blocks[-1]["type"] not in _THINKING:
                    marks = {
                        name: mark for name, mark in part.data.items() if is_answer or name != "citations"
                    }
                    blocks[-1] = {**blocks[-1], **marks}
            elif block := self._block(part):
                blocks += [block] if is_answer or not _is_blank(block) else []
        return blocks

    def _block(self, part: Any) -> Json | None:
        if isinstance(part, NativePart):
            return part.data
        if isinstance(part, ToolResult):
            return self._result(part)
        if isinstance(part, Attachment):
            return self._image(part) if isinstance(part, Image) else self._document(part)
        state = state_of(part)
        if isinstance(part, ToolCall):
            call = {"id": part.id, "name": part.name, "input": arguments_object(part)}
            return {**state, "type": "tool_use", **call}
        if isinstance(part, Reasoning):
            return {**state, "type": "thinking", "thinking": part.text} if state.get("signature") else None
        if isinstance(part, Opaque):
            return None if part.kind == "container" else {"type": part.kind, **state}
        return {**state, "type": "text", "text": part.text} if part.text else None

    def _result(self, result: ToolResult) -> Json:
        """An error result holds only text, and a cache mark goes on the result, not inside it."""
        content: Any = result.content
        marks = (part.data.get("cache_control") for part in content if isinstance(part, Marks))
        mark = next(filter(None, marks), None)
        if not isinstance(content, str):
            kinds = Text if result.is_error else Text | Attachment | NativePart
            content = self._blocks(part for part in content if isinstance(part, kinds))
        return without_none(
            type="tool_result",
            tool_use_id=result.call.id,
            content=content,
            is_error=result.is_error or None,
            cache_control=mark,
        )

    def _image(self, image: Image) -> Json:
        if image.base64 is not None and image.media_type not in _IMAGE_TYPES:
            raise self._endpoint.cannot(
                f"an image of the type {image.media_type}{named(image.filename)}",
                "use JPEG, PNG, GIF or WebP",
            )
        return {"type": "image", "source": _source(image)}

    def _document(self, document: Attachment) -> Json:
        text = text_of(document)
        if text is None and document.media_type != PDF:
            raise unsupported_document(self._endpoint, document)
        # llama.cpp and Ollama drop a document block in silence, so text is one only for citations.
        if text is not None and not (self._cites and text.strip()):
            return {"type": "text", "text": as_prompt_text(document)}
        return without_none(
            type="document",
            source={"type": "text", "media_type": "text/plain", "data": text} if text else _source(document),
            title=document.title or (document.filename if self._cites else None),
            citations={"enabled": True} if self._cites else None,
        )


def _source(attachment: Attachment) -> Json:
    if attachment.base64 is None:
        return {"type": "url", "url": attachment.url}
    return {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64}


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()
