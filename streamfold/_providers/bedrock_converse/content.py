"""Turns as Converse's messages and content blocks."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import pairwise, takewhile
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
    acknowledgement,
    arguments_object,
    blank_prompt,
    media_after_results,
    opening,
    result_media,
    result_text,
    state_of,
)
from ..request.makers import Maker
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
_SEE_BELOW = "(See the attachment that follows.)"
_GO_ON = "(Go on.)"


def append_cache_point(entries: list[Json], cache_control: Any) -> None:
    """Converse's form of a cache mark is an entry of its own. It may not follow a document or reasoning."""
    if "document" in entries[-1]:
        entries.append({"text": _BESIDE_A_DOCUMENT})
    if not entries[-1].keys() & {"cachePoint", "reasoningContent"}:
        ttl = cache_control.get("ttl") if isinstance(cache_control, dict) else None
        entries.append({"cachePoint": without_none(type="default", ttl=ttl)})


def keep_cache_points_after_text(contents: list[list[Json]]) -> None:
    """Moves each cache point back to the last text. Nova refuses one after a result or an image."""
    last_text: tuple[list[Json], int] | None = None
    for content in contents:
        blocks, content[:] = content[:], []
        for block in blocks:
            if "cachePoint" not in block:
                content.append(block)
                last_text = (content, len(content)) if "text" in block else last_text
            elif last_text:
                if last_text[0] is not content or last_text[1] != len(content):
                    note_change("moving a cache point back to the last text")
                last_text[0].insert(last_text[1], {"cachePoint": {"type": "default"}})
                last_text = None


def _is_call(block: Json) -> bool:
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def _message(role: str, blocks: list[Json]) -> Json:
    return {"role": role, "content": blocks}


class ContentWriter:
    """For one request, in which the names of documents must be unique."""

    def __init__(self, endpoint: Endpoint, maker: Maker, *, has_tools: bool, cites: bool) -> None:
        self._endpoint, self._maker = endpoint, maker
        #: Calls and results are refused in a request that offers no tools, so there they go as text.
        self._has_tools = has_tools
        #: What stays with a result. The caller has chosen the place of Converse's own parts.
        self._inside_results: tuple[type, ...] = (
            NativePart,
            *(maker.result_media if has_tools else [Attachment]),
        )
        #: It is for all documents that can be cited, because Claude refuses a mixture.
        self._cites = cites
        self._document_names: set[str] = set()

    def messages(self, turns: Iterable[HistoryTurn]) -> list[Json]:
        messages: list[Json] = []
        for turn in turns:
            results = (part for part in turn.parts if isinstance(part, ToolResult))
            blocks = self.blocks([*turn.parts, *media_after_results(results, self._inside_results)])
            role = "assistant" if turn.role == "assistant" else "user"
            if blocks and messages and messages[-1]["role"] == role:
                note_change(f"joining {role} messages that follow each other")
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append(_message(role, blocks))
        messages = [each for message in messages for each in self._apart(message["role"], message["content"])]
        for message in messages:
            kinds = {kind for block in message["content"] for kind in block}
            if "document" in kinds and "text" not in kinds:
                message["content"].append({"text": _BESIDE_A_DOCUMENT})
        if not messages:
            raise blank_prompt(self._endpoint)
        if messages[0]["role"] != "user":
            messages.insert(0, _message("user", [{"text": opening()}]))
        last = messages[-1]["content"]
        if messages[-1]["role"] == "assistant" and "text" in last[-1]:
            last[-1] = {"text": last[-1]["text"].rstrip()}  # Claude refuses to go on from whitespace
        return messages

    def _apart(self, role: str, blocks: list[Json]) -> list[Json]:
        """One message, or three: models refuse other content beside results, and some refuse it beside calls.

        Bedrock joins neighbours of one role, so a turn of the other role goes between them.
        """
        if role == "user":
            results = list(takewhile(lambda block: block.keys() & {"toolResult", "cachePoint"}, blocks))
            if not (rest := blocks[len(results) :]) or not any("toolResult" in block for block in results):
                return [_message(role, blocks)]
            between = _message("assistant", [{"text": acknowledgement()}])
            return [_message(role, results), between, _message(role, rest)]
        before = list(takewhile(lambda block: not _is_call(block), blocks))
        calls = [block for block in blocks[len(before) :] if "text" not in block]
        if later_text := [block for block in blocks[len(before) :] if "text" in block]:
            note_change("moving text ahead of the tool calls of its turn")
            before += later_text
            # The text may have been all that stood between a cache point and what it may not follow.
            calls = [now for last, now in pairwise([{}, *calls]) if "cachePoint" not in now or _is_call(last)]
        if self._maker.text_beside_calls or not calls or not any("text" in block for block in before):
            return [_message(role, before + calls)]
        note_change("giving the tool calls a turn of their own")
        return [_message(role, before), _message("user", [{"text": _GO_ON}]), _message(role, calls)]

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
        is_redacted = isinstance(part, Opaque) and part.kind == REDACTED
        if (is_redacted or isinstance(part, Reasoning)) and not self._maker.signed_reasoning:
            note_change("leaving out earlier reasoning")
            return []
        if isinstance(part, Reasoning):
            return [{"reasoningContent": {"reasoningText": {"text": part.text, **state_of(part)}}}]
        if is_redacted:
            return [{"reasoningContent": {"redactedContent": part.data["data"]}}]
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
        flagged = self._has_tools and self._maker.result_status
        text = result.text if flagged else result_text(result)
        media = result_media(result)
        attachments = self.blocks(part for part in media if isinstance(part, self._inside_results))
        if not self._has_tools:
            return [{"text": f"(The tool {result.call.name} returned: {text})"}, *attachments]
        filler = [{"text": _SEE_BELOW if media else _NO_OUTPUT}]
        content = [{"text": text}, *attachments] if text.strip() else attachments or filler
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
        is_citable = text or (document.media_type == "application/pdf" and document.base64 is not None)
        fields = without_none(
            format="txt" if text else self._format(document, _DOCUMENT_FORMATS),
            name=self._unique_name(document.title or splitext(document.filename or "")[0]),
            source={"text": text} if text else self._source(document),
            citations={"enabled": True} if document.cite or (self._cites and is_citable) else None,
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
