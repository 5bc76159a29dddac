"""Another format's own parts in neutral form, as far as they have one."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.attachments import Document, Image
from ..._vocabulary.blocks import Text, ToolCall
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json, compact_json
from ..._vocabulary.messages import Part, ToolResult
from ..._vocabulary.native import NativePart
from .pairing import call_of, fields_of, is_native_call, is_native_result


def translate(part: NativePart) -> list[Part | ToolResult] | None:
    """`None` if the part has no neutral form."""
    try:
        if is_native_call(part):
            call, fields = call_of(part), fields_of(part)
            return [ToolCall(call.id, call.name, compact_json(fields.get("input", fields.get("args")) or {}))]
        if is_native_result(part):
            return [_result(call_of(part), fields_of(part))]
        neutral = _content(part.data)
    except (ConfigError, KeyError, AttributeError, TypeError):
        return None
    return None if isinstance(neutral, NativePart) else [neutral]


def _result(call: ToolCall, fields: Json) -> ToolResult:
    content = fields.get("content") or ""
    if "response" in fields:
        content = [{"json": fields["response"]}, *(fields.get("parts") or ())]
    failed = fields.get("is_error") or fields.get("status") == "error"
    return ToolResult(call, content if isinstance(content, str) else list(map(_content, content)), failed)


def _content(data: Json) -> Part:
    if isinstance(data.get("text"), str) or "json" in data:
        return Text(data["text"] if "text" in data else compact_json(data["json"]))
    source: Any = data.get("inlineData") or data.get("inline_data")
    if source:
        media_type = source.get("mimeType") or source["mime_type"]
        # Google's SDK writes the URL-safe alphabet.
        url = f"data:{media_type};base64,{source['data'].replace('-', '+').replace('_', '/')}"
        if media_type.startswith("image/"):
            return Image(url)
        if not media_type.startswith(("audio/", "video/")):
            return Document(url)
    elif data.get("type") in ("image", "document"):
        source, title = data["source"], data.get("title")
        if source["type"] == "text":
            return Document.from_text(source["data"], title=title)
        if source["type"] in ("url", "base64"):
            url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
            return Image(url) if data["type"] == "image" else Document(url, title=title)
    return NativePart(data)
