"""Which of the caller's messages a refusal points at.

Messages are joined, moved and added on their way into a body. So after a refusal the request is built once
more, with each message's number in its content. That needs nothing from a format, and is never sent.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import attrs

from ..._vocabulary.attachments import Attachment, Document, text_of
from ..._vocabulary.blocks import Replay, ToolCall
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import ConfigError, StreamfoldError
from ..._vocabulary.jsontext import compact_json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint, HttpRequest
from .history import state_of, with_parts
from .makers import maker_of
from .refusals import message_and_param

#: As in `messages.3.content.0`, `input[2]`, `#/messages/2` and `["body", "messages", 1]`.
_POINTER = (
    r"""\b(messages|input|contents)(?:[./\[]|['"\\]+, ?)(\d{1,6})\b\]?"""
    r"(?:\W{1,5}(content|parts)\W{1,4}(\d{1,6})\b\]?)?"
)
_TAG = "zzMessage{}zz"


def explain_pointer(
    error: StreamfoldError,
    endpoint: Endpoint,
    prompt: Prompt,
    build: Callable[[Prompt], HttpRequest],
    system_messages: int,
) -> str | None:
    """Such as "input[4] is your messages[2] (tool)". The first `system_messages` came from `system=`."""
    pointer = re.search(_POINTER, message_and_param(error))
    # Behind Chat, Claude refuses a body that the gateway wrote, in which the numbers differ.
    is_rewritten = endpoint.host.adapter.format == "openai-chat" and maker_of(endpoint).dialect == "claude"
    if not pointer or is_rewritten:
        return None
    key, place, parts_key, part_place = pointer.groups()
    try:
        tagged = tuple(_tagged(entry, _TAG.format(number)) for number, entry in enumerate(prompt.messages))
        message = json.loads(build(attrs.evolve(prompt, messages=tagged)).body)[key][int(place)]
    except (ConfigError, ValueError, LookupError, TypeError):
        return None
    parts = message.get(parts_key) if isinstance(message, dict) else None
    part = parts[int(part_place) :][:1] if isinstance(parts, list) else None
    names = (
        f"messages[{number - system_messages}] ({prompt.messages[number].role})"
        if number >= system_messages
        else "system prompt"
        for number in _numbers_in(part) or _numbers_in(message)
    )
    found = " and ".join(dict.fromkeys(names))
    return f"{key}[{place}]{f'.{parts_key}[{part_place}]' if part else ''} is your {found}" if found else None


def _numbers_in(value: Any) -> list[int]:
    return sorted(map(int, re.findall(_TAG.format(r"(\d+)"), compact_json(value))))


def _tagged(entry: Entry, tag: str) -> Entry:
    if isinstance(entry, ToolResult) and isinstance(entry.content, str):
        return attrs.evolve(entry, content=entry.content + tag)
    return with_parts(entry, partial(_tagged_part, tag=tag))


def _tagged_part(part: Any, tag: str) -> Any:
    """What is blank stays so, since a format may leave it out."""
    if isinstance(part, NativePart):
        return NativePart({**part.data, tag: None})
    if isinstance(part, ToolCall):
        return attrs.evolve(part, arguments=compact_json({tag: None}))
    if isinstance(part, Attachment):
        text, part = text_of(part), copy(part)
        url = part.url + tag if text is None else Document.from_text(text + tag).url
        object.__setattr__(part, "url", url)  # its constructor would check the content
    elif getattr(part, "text", "").strip():
        part = attrs.evolve(part, text=part.text + tag)
    if state := state_of(part):
        part = attrs.evolve(part, replay=Replay(part.replay.origin, {**state, tag: True}))
    return part
