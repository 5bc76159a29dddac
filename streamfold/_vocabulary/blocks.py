"""The pieces of an answer."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, ClassVar

import attrs

from .errors import ParseError
from .jsontext import Json, is_json, parse_json, parse_partial_json
from .pickling import with_pickle_defaults
from .saved import damaged, optional, required


@with_pickle_defaults
@attrs.frozen
class Replay:
    """State, such as a signature, that a provider wants back in the next turn and that no other accepts.

    Attributes:
        origin: Who issued it, as `format/host/server`. The parts that are unknown are left off the end.
        data: The provider's own fields.
    """

    origin: str
    data: Json = attrs.field(hash=False)

    def is_valid_at(self, origin: str) -> bool:
        """Check whether this state may be sent to an endpoint.

        Args:
            origin: The endpoint's `origin`.

        Returns:
            Whether that begins with all the parts of this state's `origin`.
        """
        return f"{origin}/".startswith(f"{self.origin}/")


class _Block:
    __slots__ = ()
    type: ClassVar[str]

    def to_dict(self) -> Json:
        """Convert the block for saving.

        Returns:
            Its `type` and its fields as JSON values, with the replay state.
        """
        fields = attrs.asdict(self, recurse=False)  # type: ignore[arg-type]
        if replay := fields.pop("replay"):
            fields["replay"] = {"origin": replay.origin, "data": deepcopy(replay.data)}
        return {"type": self.type, **fields}


@with_pickle_defaults
@attrs.frozen
class Text(_Block):
    """A block of the answer's text.

    Attributes:
        text: What the model wrote.
        replay: State that the provider wants back with this block, if any.
    """

    type: ClassVar[str] = "text"
    text: str
    replay: Replay | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Reasoning(_Block):
    """A block of the model's thinking.

    Attributes:
        text: The thinking or a summary of it. It is empty if the provider sent only a signature.
        replay: The signature or the encrypted thinking, which the provider wants back in the next turn.
    """

    type: ClassVar[str] = "reasoning"
    text: str
    replay: Replay | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class Refusal(_Block):
    """A block in which the model declines to answer.

    Attributes:
        text: The reason that it gave.
        replay: State that the provider wants back with this block, if any.
    """

    type: ClassVar[str] = "refusal"
    text: str
    replay: Replay | None = attrs.field(default=None, kw_only=True)


@with_pickle_defaults
@attrs.frozen
class ToolCall(_Block):
    """A request to run one of the caller's tools.

    Attributes:
        id: What a `ToolResult` refers to. streamfold makes one up if the host gave none.
        name: The tool's name.
        arguments: Raw JSON text, never repaired. `parse_arguments` reads it.
        complete: False for a call that was cut, has no name or is not JSON. Never run such a call.
        replay: State that the provider wants back with this call, if any.
    """

    type: ClassVar[str] = "tool_call"
    id: str
    name: str
    arguments: str
    complete: bool = attrs.field(kw_only=True)
    replay: Replay | None = attrs.field(default=None, kw_only=True)

    @complete.default
    def _is_well_formed(self) -> bool:
        return bool(self.name) and (not self.arguments.strip() or is_json(self.arguments))

    def parse_arguments(self, *, partial: bool = False) -> Any:
        """Read the arguments.

        Args:
            partial: Give what half a call has so far, for showing it. It needs the `partial` extra.

        Returns:
            The arguments as a value. Empty text and `null` mean `{}`.

        Raises:
            ParseError: The arguments are not JSON, or the call is not complete and `partial` is false.
            ConfigError: `partial` is true and jiter is not installed.
        """
        if not (self.complete or partial):
            raise ParseError(f"the call to {self.name!r} is cut or is not JSON", body=self.arguments)
        try:
            value = (parse_json if self.complete else parse_partial_json)(self.arguments.lstrip() or "{}")
        except ValueError as error:
            problem = f"the arguments for {self.name!r} are not JSON: {error}"
            raise ParseError(problem, body=self.arguments) from None
        return {} if value is None else value


@with_pickle_defaults
@attrs.frozen
class Opaque(_Block):
    """Anything else that a provider sends: a server-side tool, an image, redacted thinking.

    Attributes:
        kind: The provider's name for it, or `"unfinished"` while it is arriving and if it was cut.
        replay: Holds the provider's object, which is sent back in the next turn.
    """

    type: ClassVar[str] = "opaque"
    kind: str
    replay: Replay | None = attrs.field(default=None, kw_only=True)

    @property
    def data(self) -> Json:
        """The provider's own object. It is empty if the block was cut."""
        return self.replay.data if self.replay else {}


Block = Text | Reasoning | Refusal | ToolCall | Opaque

PROSE_BLOCKS: dict[str, type[Text | Reasoning | Refusal]] = {
    block.type: block for block in (Text, Reasoning, Refusal)
}


def is_commentary(block: Block) -> bool:
    """Whether the model marked this text as commentary, which is not part of the final answer."""
    return block.replay is not None and block.replay.data.get("phase") not in (None, "final_answer")


def answer_text(blocks: Iterable[Block]) -> str:
    """The text without commentary."""
    return "".join([block.text for block in blocks if isinstance(block, Text) and not is_commentary(block)])


def block_from_dict(data: Any) -> Block:
    kind = required(data, "type", str)
    replay = optional(data, "replay", dict)
    if replay is not None:
        replay = Replay(required(replay, "origin", str), deepcopy(required(replay, "data", dict)))
    if kind in PROSE_BLOCKS:
        return PROSE_BLOCKS[kind](required(data, "text", str), replay=replay)
    if kind == ToolCall.type:
        texts = (required(data, name, str) for name in ("id", "name", "arguments"))
        return ToolCall(*texts, complete=required(data, "complete", bool), replay=replay)
    if kind == Opaque.type:
        return Opaque(required(data, "kind", str), replay=replay)
    raise damaged(f"unknown block type {kind!r}")
