"""The turns that a caller writes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from enum import Enum
from numbers import Number
from typing import Any, ClassVar, Literal

import attrs

from .attachments import ATTACHMENTS, Attachment, Document, Image, attachment_from_dict
from .blocks import Block, Reasoning, Refusal, Text, ToolCall, block_from_dict
from .errors import ConfigError
from .jsontext import Json
from .native import WIRE_DATA, Marks, NativePart
from .pickling import with_pickle_defaults
from .saved import check_header, damaged, header, optional, required

Role = Literal["system", "developer", "user", "assistant"]
Part = Block | Image | Document | NativePart | Marks

#: The result of a tool that was stopped. Saved histories hold these words.
INTERRUPTED = "The tool was interrupted while it ran, so it may have had some effect."

_PARTS_BY_ROLE: dict[str, Any] = {
    "system": Text,
    "developer": Text,
    "user": Text | Attachment,
    "assistant": Block,
}


def _parts(content: str | Part | Iterable[str | Part]) -> tuple[Part, ...]:
    parts: Any = content if isinstance(content, Iterable) and not isinstance(content, str) else [content]
    return tuple(Text(part) if isinstance(part, str) else part for part in parts)


def refuse_missing(value: object) -> None:
    """An empty cell of a table is `None`, a NaN, or pandas' `NA` or `NaT`."""
    is_nan = isinstance(value, Number) and value != value
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):
        raise ConfigError(f"{value} is a missing value: drop or fill it, as with dropna() or fillna()")


def _part_from_dict(data: Any) -> Part:
    kind = required(data, "type", str)
    if kind in WIRE_DATA:
        return WIRE_DATA[kind](deepcopy(required(data, "data", dict)))
    return attachment_from_dict(data) if kind in ATTACHMENTS else block_from_dict(data)


@with_pickle_defaults
@attrs.frozen
class Message:
    """A turn that you write.

    Attributes:
        role: "system", "developer", "user" or "assistant".
        content: Given as a string, or as a list of strings, `Image`s and `Document`s; kept as a tuple.
        name: The speaker's name. Only OpenAI Chat has a place for it.
    """

    role: Role
    content: tuple[Part, ...] = attrs.field(converter=_parts)
    name: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.role, str) or self.role not in _PARTS_BY_ROLE:
            raise ConfigError(f"unknown role {self.role!r}: use one of {', '.join(_PARTS_BY_ROLE)}")
        for part in self.content:
            prose = isinstance(part, Text | Reasoning | Refusal) and part.text
            fits = isinstance(part, _PARTS_BY_ROLE[self.role] | NativePart | Marks)
            if not fits or not isinstance(prose or "", str):
                refuse_missing(part)
                is_file = isinstance(part, os.PathLike | bytes)
                advice = ": wrap it in a Document or an Image" if is_file else ""
                raise ConfigError(f"a message with the role {self.role!r} cannot hold {part!r:.80}{advice}")

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join(part.text for part in self.content if isinstance(part, Text))

    def to_dict(self) -> Json:
        """Convert the message for saving.

        Returns:
            Versioned JSON values, which `from_dict` reads.
        """
        content = [part.to_dict() for part in self.content]
        return {**header("message"), "role": self.role, "content": content, "name": self.name}

    @classmethod
    def from_dict(cls, data: Json) -> Message:
        """Load a saved message.

        Args:
            data: What `to_dict` returned.

        Returns:
            A message equal to the one that was saved.

        Raises:
            SavedDataError: The data is damaged, or was written by a newer streamfold.
        """
        check_header(data, "message")
        parts = [_part_from_dict(part) for part in required(data, "content", list)]
        try:
            return cls(required(data, "role", str), parts, name=optional(data, "name", str))
        except ConfigError as error:
            raise damaged(error.message) from None


def _plain_value(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    # The text of a table, an array or a query set leaves rows out.
    if convert := getattr(value, "to_dict", None) or getattr(value, "tolist", None):
        return convert()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray):
        raise TypeError("decode bytes, or wrap them in an Image or a Document")
    if isinstance(value, Iterable):
        return list(value)
    if str(value) == object.__repr__(value):
        raise TypeError(f"{type(value).__name__} has no text form")
    return str(value)


def _result_content(content: Any) -> str | tuple[Part, ...]:
    if isinstance(content, str):
        return content
    parts = content if isinstance(content, list | tuple) else [content]
    if any(isinstance(part, Text | Attachment | NativePart) for part in parts):
        return Message("user", parts).content
    try:
        return json.dumps(content, ensure_ascii=False, default=_plain_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"the tool's result cannot be written as JSON: {error}") from None


def _call(call: ToolCall | str) -> ToolCall:
    if not isinstance(call, ToolCall | str):
        raise ConfigError(f"a ToolResult needs the ToolCall that it answers, or its id, not {call!r:.80}")
    # The replay state stays with the response that holds the call.
    return ToolCall(call, "", "") if isinstance(call, str) else attrs.evolve(call, replay=None)


@with_pickle_defaults
@attrs.frozen
class ToolResult:
    """The answer to a tool call.

    Attributes:
        call: The `ToolCall` that it answers. Its id may be given instead.
        content: Text, a list with `Image`s or `Document`s, or any other value, which is sent as JSON.
        is_error: Whether the tool failed.
        refused: Whether the call needed approval and was refused, so that the tool did not run.
        role: Always "tool", so that every entry of a history has one.
    """

    type: ClassVar[str] = "tool_result"
    role: ClassVar[str] = "tool"
    call: ToolCall = attrs.field(converter=_call)
    content: str | tuple[Part, ...] = attrs.field(converter=_result_content)
    is_error: bool = attrs.field(default=False, converter=bool)
    refused: bool = attrs.field(default=False, kw_only=True)

    @property
    def text(self) -> str:
        """The text parts of `content`, joined by line breaks."""
        return "\n".join(part.text for part in _parts(self.content) if isinstance(part, Text))

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """The images and documents in `content`."""
        return tuple(part for part in _parts(self.content) if isinstance(part, Attachment))

    def to_dict(self) -> Json:
        """Convert the result for saving.

        Returns:
            Versioned JSON values, which `from_dict` reads.
        """
        content = self.content if isinstance(self.content, str) else [part.to_dict() for part in self.content]
        fields = {"call": self.call.to_dict(), "content": content, "is_error": self.is_error}
        return {**header(self.type), **fields, **({"refused": True} if self.refused else {})}

    @classmethod
    def from_dict(cls, data: Json) -> ToolResult:
        """Load a saved result.

        Args:
            data: What `to_dict` returned.

        Returns:
            A result equal to the one that was saved.

        Raises:
            SavedDataError: The data is damaged, or was written by a newer streamfold.
        """
        check_header(data, cls.type)
        call = block_from_dict(required(data, "call", dict))
        content = data.get("content")
        if not isinstance(content, str):
            content = [_part_from_dict(part) for part in required(data, "content", list)]
        is_error, refused = required(data, "is_error", bool), bool(optional(data, "refused", bool))
        try:
            return cls(call, content, is_error, refused=refused)  # type: ignore[arg-type]
        except ConfigError as error:
            raise damaged(error.message) from None
