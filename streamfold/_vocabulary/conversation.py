"""A conversation as callers give it, and as they save it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .attachments import Document, Image
from .dict_messages import read_dict_message
from .errors import ConfigError, SavedDataError
from .jsontext import Json, copy_json
from .messages import Message, ToolResult
from .response import Response
from .saved import check_header, damaged, header, required

Entry = Message | Response | ToolResult
Messages = str | Entry | Mapping[str, Any] | Iterable[str | Entry | Mapping[str, Any]]

_SAVED_ENTRIES: dict[str, Callable[[Json], Entry]] = {
    "message": Message.from_dict,
    "response": Response.from_dict,
    "tool_result": ToolResult.from_dict,
}


def _as_list(messages: Messages) -> list[Any]:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        return [messages]
    return list(messages)


def check_messages(messages: Messages) -> tuple[Entry, ...]:
    """Check a caller's messages and copy them into immutable entries."""
    entries = []
    for position, item in enumerate(_as_list(messages)):
        try:
            entries.append(_read_entry(item))
        except ConfigError as error:
            raise ConfigError(f"messages[{position}]: {error.message}") from None
        except KeyError as error:
            raise ConfigError(f"messages[{position}] lacks the key {error}") from None
        except (AttributeError, TypeError):
            raise ConfigError(f"messages[{position}] is not an OpenAI-style message: {item!r:.120}") from None
    return tuple(entries)


def _read_entry(item: Any) -> Entry:
    if isinstance(item, Entry):
        return item
    if isinstance(item, str):
        return Message("user", item)
    if isinstance(item, Image | Document):
        raise ConfigError('an attachment goes inside a turn: Message("user", [text, attachment])')
    if not isinstance(item, Mapping):
        raise ConfigError(
            f"expected a dict, Message, Response, ToolResult or string, not {type(item).__name__}"
        )
    if "version" in item and item.get("type") in _SAVED_ENTRIES:
        return _SAVED_ENTRIES[item["type"]](dict(item))
    return read_dict_message(item)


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
    items = _as_list(messages)
    saved = [_save(item, entry) for item, entry in zip(items, check_messages(items), strict=True)]
    return json.dumps({**header("conversation"), "messages": saved}, indent=indent)


def _save(item: Any, entry: Entry) -> Json:
    # A plain dict comes back as it went in, with any keys of the caller's own.
    if isinstance(item, Mapping):
        try:
            return {"type": "dict", "value": copy_json(dict(item), "a message")}
        except ConfigError:
            pass  # it holds objects, such as an Image, which the entry knows how to save
    return entry.to_dict()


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
    kind = required(item, "type", str)
    if kind == "dict":
        return required(item, "value", dict)
    if kind not in _SAVED_ENTRIES:
        raise damaged(f"unknown message type {kind!r}")
    return _SAVED_ENTRIES[kind](item)
