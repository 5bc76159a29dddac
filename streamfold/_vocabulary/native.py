"""What a dict message holds that belongs to one wire format."""

from __future__ import annotations

import re
from copy import deepcopy
from typing import ClassVar

import attrs

from .jsontext import Json
from .pickling import with_pickle_defaults

#: By format: a pattern for the `type`s of its content parts.
_TYPES = {
    "anthropic": "image|document|search_result|thinking|redacted_thinking|container_upload|compaction"
    r"|tool_reference|(\w+_)?tool_(use|result)",
    "openai-chat": r"file|input_(audio|video)|\w+_url|\w+_embeds|thinking",
    "openai-responses": r"input_\w+",
}
#: By format, where a part has no `type`: the keys that say what it is.
_KEYS = {
    "gemini": r"inline_?[dD]ata|file_?[dD]ata|function_?([cC]all|[rR]esponse)|executable_?[cC]ode"
    r"|code_?[eE]xecution_?[rR]esult|toolCall|toolResponse|text",
    "bedrock-converse": "image|document|video|audio|toolUse|toolResult|guardContent|cachePoint"
    "|reasoningContent|citationsContent|searchResult",
}


@with_pickle_defaults
@attrs.frozen
class _WireData:
    type: ClassVar[str]
    data: Json = attrs.field(hash=False)

    def to_dict(self) -> Json:
        return {"type": self.type, "data": deepcopy(self.data)}


class Marks(_WireData):
    """Hints such as `cache_control` for the part before it. A host that has no use for one never sees it."""

    __slots__ = ()
    type = "marks"
    NAMES = ("cache_control", "prompt_cache_breakpoint", "citations")


class NativePart(_WireData):
    """A content part that has no neutral form. It goes to its own format as it is, and to no other."""

    __slots__ = ()
    type = "native"

    @property
    def kind(self) -> str:
        """Its `type`, or else the key that says what it is."""
        given = (key for key, value in self.data.items() if value is not None)  # an SDK dumps every key
        known = (key for key in given if any(re.fullmatch(keys, key) for keys in _KEYS.values()))
        return str(self.data.get("type") or next(known, None) or next(iter(self.data), ""))

    @property
    def formats(self) -> list[str]:
        """The formats that have such a part."""
        table, kind = _TYPES if "type" in self.data else _KEYS, self.kind
        if self.data.get("type") == "thinking":  # Mistral's holds a list, and Anthropic's a string
            return ["openai-chat" if isinstance(self.data.get(kind), list) else "anthropic"]
        if self.data.get("type") in ("image", "audio", "video", "document") and {"data", "uri"} & {
            *self.data
        }:
            return ["gemini-interactions"]  # Anthropic's have a `source`
        return [name for name, pattern in table.items() if re.fullmatch(pattern, kind)]


WIRE_DATA: dict[str, type[Marks | NativePart]] = {Marks.type: Marks, NativePart.type: NativePart}
