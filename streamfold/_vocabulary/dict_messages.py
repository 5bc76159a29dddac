"""A message that a caller wrote as a dict: in OpenAI's format, or with another format's own parts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .attachments import Document, Image
from .blocks import Reasoning, Refusal, Replay, Text, ToolCall
from .errors import ConfigError
from .jsontext import compact_json, copy_json
from .messages import Message, Part, ToolResult
from .native import Marks, NativePart


def read_dict_message(item: Mapping[str, Any]) -> Message | ToolResult:
    """Raises `KeyError`, `TypeError` or `AttributeError` for a dict of the wrong shape."""
    role = item["role"]
    if role == "model" or ("parts" in item and "content" not in item):  # Gemini's names
        item = {"content": item.get("parts"), **item}
        role = "assistant" if role == "model" else role
    if role == "tool":
        return _read_result(item)
    if role != "assistant":
        return Message(role, [*_read_parts(item["content"]), *_read_marks(item)], name=item.get("name"))
    parts: list[Part] = [*_read_reasoning(item), *_read_parts(item.get("content"))]
    if isinstance(item.get("phase"), str):
        phase = Replay("openai-responses", {"phase": item["phase"]})
        parts = [Text(part.text, replay=phase) if isinstance(part, Text) else part for part in parts]
    if item.get("refusal"):
        parts.append(Refusal(item["refusal"]))
    for call in item.get("tool_calls") or ():
        parts += [_read_call(call), *_read_marks(call)]
    return Message("assistant", [*parts, *_read_marks(item)], name=item.get("name"))


def _read_result(item: Mapping[str, Any]) -> ToolResult:
    content = item["content"]
    has_parts = isinstance(content, list) and all(isinstance(p, Mapping) and "type" in p for p in content)
    result = ToolResult(item["tool_call_id"], list(_read_parts(content)) if has_parts else content)
    if marks := _read_marks(item):
        return ToolResult(result.call, [*_read_parts(result.content), *marks])
    return result


def _read_reasoning(item: Mapping[str, Any]) -> Iterator[Reasoning]:
    # The two fields mirror each other.
    field = next((name for name in ("reasoning_content", "reasoning") if isinstance(item.get(name), str)), "")
    state: dict[str, Any] = {"field": field} if field else {}
    for name in ("reasoning_details", "thinking_blocks"):
        if item.get(name):
            state[name] = copy_json([{**detail} for detail in item[name]], name)
    if state:
        yield Reasoning(item[field] if field else "", replay=Replay("openai-chat", state))


def _read_call(call: Any) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments") or ""
    if not isinstance(arguments, str):
        arguments = compact_json(arguments)
    signature = copy_json(call.get("extra_content"), "extra_content")
    replay = Replay("openai-chat", {"extra_content": signature}) if signature else None
    return ToolCall(str(call["id"]), str(function["name"]), arguments, replay=replay)


def _read_marks(holder: Mapping[str, Any], names: tuple[str, ...] = ("cache_control",)) -> list[Marks]:
    marks = {name: copy_json(holder[name], name) for name in names if holder.get(name)}
    return [Marks(marks)] if marks else []


def _read_parts(content: Any) -> Iterator[Part]:
    for part in content if isinstance(content, list | tuple) else [] if content is None else [content]:
        if isinstance(part, Part | str):
            yield Text(part) if isinstance(part, str) else part
        elif neutral := _read_neutral_part(part):
            yield from [neutral, *_read_marks(part, Marks.NAMES)]
        else:
            yield _read_native_part(part)


def _read_neutral_part(part: Mapping[str, Any]) -> Part | None:
    kind = part.get("type")
    if kind in ("text", "input_text", "output_text") or part.keys() == {"text"}:
        return Text(part["text"] or "")
    if kind == "refusal":
        return Refusal(part["refusal"])
    if kind in ("image_url", "input_image") and not part.get("file_id"):
        image = part["image_url"]
        if isinstance(image, str):
            return Image(image, detail=part.get("detail"))
        return Image(image["url"], detail=image.get("detail"))
    if kind in ("file", "input_file") and not (file := part.get("file", part)).get("file_id"):
        return Document(file.get("file_url") or file["file_data"], filename=file.get("filename"))
    return None


def _read_native_part(part: Mapping[str, Any]) -> NativePart:
    native = NativePart(copy_json(dict(part), "a content part"))
    if not native.formats:
        raise ConfigError(
            f"content of the type {native.kind!r} is not supported: use text, image_url, file, "
            "or a part of the host's own format"
        )
    return native
