"""An answer's schema, where a host cannot enforce it or can only do so without tools."""

from __future__ import annotations

import attrs

from ..._schema.validation import CannotEnforce
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import compact_json
from ..._vocabulary.messages import Message
from ..._vocabulary.prompt import Prompt
from ..adapter import Cure, Endpoint, HttpRequest
from .changes import note_change
from .history import SYSTEM_ROLES

SCHEMA_AFTER_TOOLS = Cure("schema_after_tools", "leaving the schema for the final answer", remember=True)


def _takes_both(endpoint: Endpoint, prompt: Prompt) -> bool:
    rules = endpoint.host.rules
    may_silence = rules.schema_silences_tools or endpoint.is_compatible_server
    return rules.schema_with_tools and not may_silence and SCHEMA_AFTER_TOOLS.name not in prompt.cures


def schema_waits(endpoint: Endpoint, prompt: Prompt) -> bool:
    """Whether the schema is not enforced, so that the model can call its tools."""
    may_call = bool(prompt.tools) and prompt.tool_choice != "none"
    return may_call and prompt.schema is not None and not _takes_both(endpoint, prompt)


def without_tools(prompt: Prompt) -> Prompt:
    return attrs.evolve(prompt, tools=(), tool_choice=None)


def as_instruction(prompt: Prompt) -> Prompt:
    """The prompt with no schema to enforce. It follows the caller's system prompt, which may be cached."""
    note_change("sending the schema as an instruction")
    opening = "Call the tools that you need first. Your final answer" if prompt.tools else "Your answer"
    note = f"{opening} must be one JSON value, with no other text, that fits this JSON Schema: "
    messages = list(prompt.messages)
    is_system = [isinstance(entry, Message) and entry.role in SYSTEM_ROLES for entry in messages]
    messages.insert([*is_system, False].index(False), Message("system", note + compact_json(prompt.schema)))
    return attrs.evolve(prompt, messages=tuple(messages), schema=None)


def build_with_schema(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    """The adapter's request, with the schema enforced where it can be, and else as an instruction."""
    build = endpoint.host.adapter.build_request
    if schema_waits(endpoint, prompt):
        note_change("leaving the schema unenforced, so that the tools can be called")
        prompt = as_instruction(prompt)
    elif prompt.schema is not None and not _takes_both(endpoint, prompt):
        prompt = without_tools(prompt)  # none may be called
    try:
        return build(endpoint, prompt)
    except CannotEnforce as reason:
        if prompt.schema is None:  # it is about a strict tool
            raise ConfigError(reason.message) from None
        note_change(f"leaving the schema unenforced: {reason}")
    return build_with_schema(endpoint, as_instruction(prompt))
