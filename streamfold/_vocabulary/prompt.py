"""What a call asks for, independent of any wire format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from .blocks import ToolCall
from .conversation import Entry
from .jsontext import Json
from .pickling import with_pickle_defaults

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
TOOL_MODES = ("auto", "none", "required")


@with_pickle_defaults
@attrs.frozen
class Tool:
    """A tool, described by a JSON Schema.

    Attributes:
        name: The name that the model calls it by.
        description: What the model is told about it.
        parameters: The JSON Schema of its arguments, an object.
        function: What `run` calls, with the arguments as keywords.
        strict: Whether the host should enforce `parameters`.
        extra: Further keys of the definition, sent as they are, such as Anthropic's `cache_control`.
        approval: `True` if every call must wait for a decision, or a function that takes the
            `ToolCall` and says whether that call must.
        timeout: Seconds after which a run tells the model that the tool timed out, and goes on.
        ends_run: Whether a run ends with its result, instead of asking the model again. An error does not
            end it.
    """

    name: str
    description: str = ""
    parameters: Json = attrs.field(factory=lambda: {"type": "object", "properties": {}})
    function: Callable[..., Any] | None = attrs.field(default=None, kw_only=True)
    strict: bool | None = attrs.field(default=None, kw_only=True)
    extra: Json = attrs.field(factory=dict, kw_only=True)
    approval: bool | Callable[[ToolCall], object] = attrs.field(default=False, kw_only=True)
    timeout: float | None = attrs.field(default=None, kw_only=True)
    ends_run: bool = attrs.field(default=False, kw_only=True)


@with_pickle_defaults
@attrs.frozen(kw_only=True)
class Prompt:
    """A call's checked arguments, as an `Adapter` gets them.

    Attributes:
        messages: The conversation. The call's `system` is its first message.
        tools: A plain dict is one of the provider's own tools, and is sent as it is.
        tool_choice: `"auto"`, `"none"`, `"required"`, or the tool that must be called.
        schema: The JSON Schema that the answer must fit.
        cap_was_lowered: True if `max_tokens` was lowered after an overflow; the reasoning budget shrinks to
            fit.
        cures: The names of the adapter's cures that the request must apply.
        reasoning: An effort such as `"low"`, or a positive number of tokens.
        logprobs: The number of alternatives to give for each token, or `None` for no logprobs.
        max_tokens, temperature, top_p, stop, seed, cache, extra_body, extra_headers: As in `Client.stream`.
    """

    messages: tuple[Entry, ...] = ()
    tools: tuple[Tool | Json, ...] = ()
    tool_choice: str | Tool | None = None
    schema: Json | None = None
    max_tokens: int | None = None
    cap_was_lowered: bool = False
    cures: frozenset[str] = frozenset()
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    reasoning: str | int | None = None
    seed: int | None = None
    logprobs: int | None = None
    cache: bool = False
    extra_body: Json = attrs.field(factory=dict)
    extra_headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)

    @property
    def reasoning_budget(self) -> int | None:
        """`reasoning` if it is a number, or half of a lowered `max_tokens` that it would use up."""
        if not isinstance(self.reasoning, int):
            return None
        if self.cap_was_lowered and self.max_tokens and self.reasoning >= self.max_tokens:
            return self.max_tokens // 2
        return self.reasoning
