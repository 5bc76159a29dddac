"""Turns as Converse's messages and content blocks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from os.path import splitext
from typing import Any

from ..._vocabulary.attachments import Attachment, Image, text_of
from ..._vocabulary.blocks import Opaque, Reasoning, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import Marks, NativePart
from ..adapter import Endpoint
from ..request.changes import note_change
from ..request.documents import as_prompt_text
from ..request.history import (
    HistoryTurn,
    arguments_object,
    blank_prompt,
    opening,
    result_media,
    result_text,
    state_of,
)
from .reader import REDACTED

_IMAGE_FORMATS = {f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}
# Converse refuses blank text, so these fill the places where it needs some.
_BESIDE_A_DOCUMENT = "(See the document.)"
_NO_OUTPUT = "(No output.)"


def append_cache_point(entries: list[Json], cache_control: Any) -> None:
    """Converse's form of a cache mark is an entry of its own. It may not follow a document or reasoning."""
    if "document" in entries[-1]:
        entries.append({"text": _BESIDE_A_DOCUMENT})
    if not entries[-1].keys() & {"cachePoint", "reasoningContent"}:
        ttl = cache_control.get("ttl") if isinstance(cache_control, dict) else None
        entries.append({"cachePoint": without_none(type="default", ttl=ttl)})


class ContentWriter:
    """For one request, in which the names of documents must be unique."""

    def __init__(
        self, endpoint: Endpoint, *, has_tools: bool, has_reasoning: bool, has_status: bool, cites: bool
    ) -> None:
        self._endpoint = endpoint
        #: Calls and results are refused in a request that offers no tools, so there they go as text.
        self._has_tools = has_tools
        self._has_reasoning = has_reasoning
        #: The model takes a result's `status`.
        self._has_status = has_status
        #: It is for all documents, because Claude refuses a mixture.
        self._cites = cites
        self._document_names: set[str] = set()

    def messages(self, turns: Iterable[HistoryTurn]) -> list[Json]:
        messages: list[Json] = []
        for turn in turns:
            role, blocks = "assistant" if turn.role == "assistant" else "user", self.blocks(turn.parts)
            if blocks and messages and messages[-1]["role"] == role:
                note_change(f"joining {role} messages that follow each other")
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})
        for message in messages:
            kinds = {kind for block in message["content"] for kind in block}
            if "document" in kinds and "text" not in kinds:
                message["content"].append({"text": _BESIDE_A_DOCUMENT})
        if not messages:
            raise blank_prompt(self._endpoint)
        if messages[0]["role"] != "user":
            messages.insert(0, {"role": "user", "content": [{"text": opening()}]})
        last = messages[-1]["content"]
        if messages[-1]["role"] == "assistant" and "text" in last[-1]:
            last[-1] = {"text": last[-1]["text"].rstrip()}  # Claude refuses to go on from whitespace
        return messages

    def blocks(self, parts: Iterable[Any]) -> list[Json]:
        blocks: list[Json] = []
        for part in parts:
            for block in self._blocks_of(part):
                if "text" not in block or block["text"].strip():
                    blocks.append(block)
                elif blocks and "text" in blocks[-1]:  # such as the space between two cited passages
                    blocks[-1] = {"text": blocks[-1]["text"] + block["text"]}
            inside = part.content if isinstance(part, ToolResult) else [part]
            if blocks and (marks := next((item for item in inside if isinstance(item, Marks)), None)):
                append_cache_point(blocks, marks.data["cache_control"])
        return blocks

    def _blocks_of(self, part: Any) -> list[Json]:
        if isinstance(part, NativePart | Marks):
            return [part.data] if isinstance(part, NativePart) else []
        if isinstance(part, ToolResult):
            return self._result(part)
        if isinstance(part, ToolCall):
            return [self._call(part)]
        if isinstance(part, Attachment):
            return [self._image(part) if isinstance(part, Image) else self._document(part)]
        if isinstance(part, Reasoning):
            signed = {"reasoningText": {"text": part.text, **state_of(part)}}
            return [{"reasoningContent": signed}] if self._has_reasoning else []
        if isinstance(part, Opaque) and part.kind == REDACTED:
            return (
                [{"reasoningContent": {"redactedContent": part.data["data"]}}] if self._has_reasoning else []
            )
        if isinstance(part, Opaque):
            is_server_tool = part.kind in ("toolUse", "toolResult")
            return [{part.kind: part.data}] if is_server_tool and self._has_tools else []
        return [{"text": part.text}]

    def _call(self, call: ToolCall) -> Json:
        if not self._has_tools:
            note_change("sending earlier tool calls as text, since the request offers no tools")
            return {"text": f"(Called the tool {call.name} with {call.arguments.strip() or '{}'})"}
        return {"toolUse": {"toolUseId": call.id, "name": call.name, "input": arguments_object(call)}}

    def _result(self, result: ToolResult) -> list[Json]:
        flagged = self._has_tools and self._has_status
        text = result.text if flagged else result_text(result)
        attachments = self.blocks(result_media(result))
        if not self._has_tools:
            return [{"text": f"(The tool {result.call.name} returned: {text})"}, *attachments]
        content = [{"text": text}, *attachments] if text.strip() else attachments or [{"text": _NO_OUTPUT}]
        status = {"status": "error" if result.is_error else "success"} if flagged else {}
        return [{"toolResult": {"toolUseId": result.call.id, "content": content, **status}}]

    def _image(self, image: Attachment) -> Json:
        source = self._source(image)
        return {"image": {"format": self._format(image, _IMAGE_FORMATS), "source": source}}

    def _document(self, document: Attachment) -> Json:
        text = text_of(document)
        # The host takes a source as text only together with citations, and never an empty one.
        if text is not None and not (self._cites and text.strip()):
            return {"text": as_prompt_text(document)}
        fields = without_none(
            format="txt" if text else self._format(document, _DOCUMENT_FORMATS),
            name=self._unique_name(document.title or splitext(document.filename or "")[0]),
            source={"text": text} if text else self._source(document),
            citations={"enabled": True} if self._cites else None,
        )
        return {"document": fields}

    def _source(self, attachment: Attachment) -> Json:
        if attachment.base64 is not None:
            return {"bytes": attachment.base64}
        if attachment.url.startswith("s3://"):
            return {"s3Location": {"uri": attachment.url}}
        advice = "download it and pass the bytes, or give an s3:// URL"
        raise self._endpoint.cannot(f"{attachment!r} by URL", advice)

    def _format(self, attachment: Attachment, formats: dict[str, str]) -> str:
        if attachment.media_type not in formats:
            what = f"{attachment!r}, whose media_type is {attachment.media_type}"
            raise self._endpoint.cannot(what, f"it must be one of {', '.join(formats.values())}")
        return formats[attachment.media_type]

    def _unique_name(self, wanted: str) -> str:
        stem = " ".join(re.sub(r"[^a-zA-Z0-9()\[\]-]", " ", wanted)[:190].split()) or "document"
        name, number = stem, len(self._document_names)
        while name in self._document_names:
            number += 1
            name = f"{stem} ({number})"
        self._document_names.add(name)
        return name
