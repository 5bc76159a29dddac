"""How large a prompt is, in characters. There is no tokenizer, so tokens are estimated from those."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .attachments import Attachment
from .blocks import Reasoning, Refusal, Text, ToolCall
from .conversation import Entry
from .media_types import is_text
from .prompt import Prompt, Tool
from .response import Response

CHARACTERS_A_TOKEN = 4
_PER_MESSAGE, _PER_FILE = 20, 4000


def parts_of(entry: Entry) -> Sequence[Any]:
    content = entry.blocks if isinstance(entry, Response) else entry.content
    return [Text(content)] if isinstance(content, str) else content


def _size_of_part(part: Any) -> int:
    if isinstance(part, Text | Reasoning | Refusal):
        return len(part.text)
    if isinstance(part, ToolCall):
        return _PER_MESSAGE + len(part.name) + len(part.arguments)
    if isinstance(part, Attachment):
        return len(part.url) * 3 // 4 if is_text(part.media_type) else _PER_FILE
    return len(str(part.data))


def size_of(entries: Iterable[Entry]) -> int:
    return sum(_PER_MESSAGE + sum(map(_size_of_part, parts_of(entry))) for entry in entries)


def size_of_tools(prompt: Prompt) -> int:
    tools = (
        (each.name, each.description, each.parameters) if isinstance(each, Tool) else each
        for each in prompt.tools
    )
    return sum(len(str(tool)) for tool in tools)


def input_tokens_of(prompt: Prompt) -> int:
    return (size_of(prompt.messages) + size_of_tools(prompt)) // CHARACTERS_A_TOKEN
