"""A conversation as callers give it, and as they save it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, Protocol, TypeVar

import attrs

from .attachments import Document, Image
from .blocks import Opaque, Reasoning, Refusal, Replay, Text, ToolCall
from .errors import ConfigError, SavedDataError
from .jsontext import Json, compact_json, copy_json
from .messages import Message, Part, ToolResult, refuse_missing
from .native import Marks, NativePart
from .response import Response
from .saved import check_header, damaged, header, required


class SdkObject(Protocol):
    """A message or a part from an official SDK. They are all Pydantic models."""

    def model_dump(self) -> Any: ...


Value = TypeVar("Value")
Entry = Message | Response | ToolResult
_Item = str | Entry | Mapping[str, Any] | SdkObject
Messages = _Item | Iterable[_Item]
System = str | Iterable[str | Text | Mapping[str, Any] | SdkObject]

#: The types of Responses' items with no role. Only `function_call_output` has a neutral form as a result.
_OUTPUT_ITEMS = (
    r"(?!function_call_output)\w+_(call|output)|reasoning|compaction|item_reference|program|mcp_\w+"
)
_CALL_FIELDS = ("type", "call_id", "name", "arguments", "status")
#: By a key of an SDK's whole response: where its message is.
_INSIDE = {
    "choices": "append response.choices[0].message",
    "candidates": "append response.candidates[0].content",
    "output": "extend the list with response.output",
}

_SAVED_ENTRIES: dict[str, Callable[[Json], Entry]] = {
    "message": Message.from_dict,
    "response": Response.from_dict,
    "tool_result": ToolResult.from_dict,
}


def _as_list(messages: Messages) -> list[Any]:
    is_one = isinstance(messages, str | bytes | Mapping) or hasattr(messages, "model_dump")
    return list(messages) if isinstance(messages, Iterable) and not is_one else [messages]


def _dumped(value: Any) -> Any:
    """An SDK's object as the dict that the SDK would send. Anything else stays as it is."""
    if isinstance(value, type) or not hasattr(value, "model_dump"):
        return value
    # The objects of the SDKs' `parse` helpers list the fields that no host takes back.
    left_out = getattr(value, "__api_exclude__", None)
    return value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=left_out, warnings=False)


def check_messages(messages: Messages) -> tuple[Entry, ...]:
    """Check a caller's messages and copy them into immutable entries."""
    entries: list[Entry] = []
    for is_answer, group in groupby(
        enumerate(map(_dumped, _as_list(messages))), lambda pair: _is_output(pair[1])
    ):
        items = list(group)
        if is_answer and any("role" not in item for _, item in items):
            # Responses lists the blocks of one turn as items, and results answer the turn's calls together.
            parts = (part for position, item in items for part in _read_at(position, _read_output_item, item))
            entries.append(Message("assistant", parts))
        else:
            entries += [_read_at(position, _read_entry, item) for position, item in items]
    return tuple(entries)


def _read_at(position: int, read: Callable[[Any], Value], item: Any) -> Value:
    try:
        return read(item)
    except ConfigError as error:
        raise ConfigError(f"messages[{position}]: {error.message}") from None
    except KeyError as error:
        raise ConfigError(f"messages[{position}] lacks the key {error}") from None
    except (AttributeError, TypeError):
        advice = "a Response or a ToolResult goes in the list itself"
        raise ConfigError(f"messages[{position}] is in no known format ({advice}): {item!r:.120}") from None


def check_system(system: System | None) -> list[Message]:
    """A message for each text, since Chat would run the parts of one message together."""
    groups: list[list[Part]] = []
    try:
        for part in _read_parts(list(system) if isinstance(system, Iterator) else system):
            if isinstance(part, Text) or not groups:
                groups.append([])
            groups[-1].append(part)
        return [Message("system", parts) for parts in groups if parts[0] != Text("")]
    except (ConfigError, KeyError, AttributeError, TypeError):
        raise ConfigError(f"system must be a string or a list of text parts, not {system!r:.80}") from None


def _read_entry(item: Any) -> Entry:
    if isinstance(item, Entry):
        return item
    if isinstance(item, str):
        return Message("user", item)
    if isinstance(item, Image | Document):
        raise ConfigError('an attachment goes inside a turn: Message("user", [text, attachment])')
    if not isinstance(item, Mapping):
        refuse_missing(item)
        raise ConfigError(
            f"expected a dict, Message, Response, ToolResult or string, not {type(item).__name__}"
        )
    if "version" in item and item.get("type") in _SAVED_ENTRIES:
        return _SAVED_ENTRIES[item["type"]](dict(item))
    if "role" in item:
        return _read_dict_message(item)
    if item.get("type") == "function_call_output":
        return _read_result({"tool_call_id": item["call_id"], "content": item["output"]})
    if inside := next((advice for key, advice in _INSIDE.items() if key in item), None):
        raise ConfigError(f"this is a whole response: {inside}")
    # Gemini takes a content or a part with no role as the user's.
    if "type" not in item and "content" not in item and ("parts" in item or NativePart(dict(item)).formats):
        return Message("user", _read_parts(item.get("parts", item)))
    raise KeyError("role")


def _is_output(item: Any) -> bool:
    if not isinstance(item, Mapping) or "version" in item:
        return False
    if "role" in item:
        return bool(item["role"] == "assistant")
    return bool(re.fullmatch(_OUTPUT_ITEMS, str(item.get("type"))))


def _read_output_item(item: Mapping[str, Any]) -> list[Part]:
    """An item of a Responses answer, as the blocks that reading that answer would have given."""

    def replay(*names: str) -> Replay | None:
        state = {name: item[name] for name in names if item.get(name) is not None}
        return Replay("openai-responses", copy_json(state, "an item")) if state else None

    if "role" in item:
        parts, state = _read_dict_message(item).content, replay("id", "phase")
        assert not isinstance(parts, str)
        return [
            attrs.evolve(part, replay=state) if isinstance(part, Text | Refusal) else part for part in parts
        ]
    if item["type"] == "function_call":
        call = _read_call({"id": item["call_id"], "function": item})
        return [attrs.evolve(call, replay=replay(*(name for name in item if name not in _CALL_FIELDS)))]
    if item["type"] == "reasoning":
        summary = "\n\n".join(part["text"] for part in item.get("summary") or ())
        return [Reasoning(summary, replay=replay(*item))]
    return [Opaque(item["type"], replay=replay(*item))]


def dumps(messages: Messages, *, indent: int | None = None) -> str:
    """Write a conversation as versioned JSON text, replay state included.

    Args:
        messages: What `Client.stream` takes.
        indent: As for `json.dumps`.

    Returns:
        ASCII text for `loads`.

    Raises:
        ConfigError: One of `messages` is not a message.
    """
    items = list(map(_dumped, _as_list(messages)))
    check_messages(items)
    return json.dumps({**header("conversation"), "messages": list(map(_save, items))}, indent=indent)


def _save(item: Any) -> Json:
    # A plain dict comes back as it went in, with any keys of the caller's own.
    if isinstance(item, Mapping):
        try:
            return {"type": "dict", "value": copy_json(dict(item), "a message")}
        except ConfigError:
            pass  # it holds objects, such as an Image, which the entry knows how to save
    return check_messages([item])[0].to_dict()


def loads(text: str | bytes) -> list[Any]:
    """Read a conversation that `dumps` wrote.

    Args:
        text: The JSON text.

    Returns:
        The messages, as a list to append to.

    Raises:
        SavedDataError: The text is damaged, or was written by a newer release.
    """
    try:
        data = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError) as error:
        is_blank = isinstance(error, json.JSONDecodeError) and not error.doc.strip()
        raise damaged("it is empty" if is_blank else f"it is not JSON ({error})") from None
    if isinstance(data, list):
        raise damaged("it is a plain JSON list, which dumps() never writes; read it with json.loads()")
    check_header(data, "conversation")
    messages = []
    for position, item in enumerate(required(data, "messages", list)):
        try:
            messages.append(_load(item))
        except SavedDataError as error:
            raise SavedDataError(f"{error.message} (in message {position})") from None
    try:
        check_messages(messages)
    except ConfigError as error:
        raise damaged(error.message) from None
    return messages


def _load(item: Any) -> Any:
    return required(item, "value", dict) if required(item, "type", str) == "dict" else entry_from_dict(item)


def entry_from_dict(item: Any) -> Entry:
    kind = required(item, "type", str)
    if kind not in _SAVED_ENTRIES:
        raise damaged(f"unknown message type {kind!r}")
    return _SAVED_ENTRIES[kind](item)


def _read_dict_message(item: Mapping[str, Any]) -> Message | ToolResult:
    """A message in OpenAI's format, or with another format's own parts.

    Raises `KeyError`, `TypeError` or `AttributeError` for a dict of the wrong shape.
    """
    role = item["role"]
    if role == "model" or ("parts" in item and "content" not in item):  # Gemini's names
        item = {"content": item.get("parts"), **item}
        is_result = role in ("tool", "function") and "tool_call_id" not in item
        role = "assistant" if role == "model" else "user" if is_result else role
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
    for call in map(_dumped, item.get("tool_calls") or ()):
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
    function = _dumped(call["function"])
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
    parts = content if isinstance(content, list | tuple) else [] if content is None else [content]
    for part in map(_dumped, parts):
        if isinstance(part, Part | str):
            yield Text(part) if isinstance(part, str) else part
        elif neutral := _read_neutral_part(part):
            yield from [neutral, *_read_marks(part, Marks.NAMES)]
        else:
            yield _read_native_part(part)


def _read_neutral_part(part: Mapping[str, Any]) -> Part | None:
    refuse_missing(part)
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
