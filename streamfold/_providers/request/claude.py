"""Claude's rules for thinking, schemas, citations and cache marks, in each format that reaches it."""

from __future__ import annotations

import logging

from ..._schema.strict import anthropic_strict, check_anthropic_limits
from ..._schema.validation import CannotEnforce
from ..._vocabulary.attachments import Attachment
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint
from .changes import may_add
from .history import HistoryTurn, result_media
from .reasoning import AS_BUDGET, AS_EFFORT, SMALLEST_BUDGET, reasoning_for

_MOST_MARKS = 4

_BETWEEN_TOOLS = Cure("between_tools", "turning thinking off in the model's own way", remember=True)
_NO_THINKING = Cure("no_thinking", "turning thinking off, since the turn under way began without it")
NO_SCHEMA = Cure("no_schema", "asking for the schema in words", remember=True)
# A refusal of one form may name only the other. The cure for the form that was not sent changes nothing.
# These options are refused in words that name the form too.
_FORM = r"\A(?![^\n]*(temperature|top_[pk]|tool_choice|\.display))[\s\S]*"
#: By a pattern of Claude's error message, which hosts pass on.
CLAUDE_CURES = {
    _FORM + r"(adaptive|support the effort|output_config(\.effort)?\W+extra inputs)": AS_BUDGET,
    _FORM + r"(adaptive|(enabled|budget_tokens)\W+(is not supported|extra inputs))": AS_EFFORT,
    "between_tools": _BETWEEN_TOOLS,
    r"must start with a thinking block|expected \W?thinking\W? or \W?redacted_thinking": _NO_THINKING,
    r"output_config(\.format)?\W+extra inputs"
    r"|(n't|not) support (the )?(output.?(config|format)|textFormat|structured output)": NO_SCHEMA,
    "schema is too complex|compiled grammar is too large": NO_SCHEMA._replace(remember=False),
}


def reasoning_of_claude(prompt: Prompt, cap: int | None) -> str | int | None:
    return None if _NO_THINKING.name in prompt.cures else reasoning_for(prompt, cap)


def thinking_for(endpoint: Endpoint, prompt: Prompt, cap: int | None) -> tuple[Json | None, str | None]:
    """`thinking`, and the effort for `output_config`."""
    if prompt.reasoning == "minimal":
        raise endpoint.cannot('reasoning="minimal"', 'the lowest effort is "low"')
    reasoning = reasoning_of_claude(prompt, cap)
    if reasoning is None:
        return None, None
    if reasoning == "none":
        return {"type": "between_tools" if _BETWEEN_TOOLS.name in prompt.cures else "disabled"}, None
    if isinstance(reasoning, str):
        display = "summarized" if may_add(prompt, "thinking.display") else None
        return without_none(type="adaptive", display=display), reasoning
    budget = max(reasoning, SMALLEST_BUDGET) if prompt.cap_was_lowered else reasoning
    if budget < SMALLEST_BUDGET or (cap and budget >= cap):
        advice = f"it must be at least {SMALLEST_BUDGET}, and below max_tokens"
        raise endpoint.cannot(f"a reasoning budget of {budget}", f"{advice} ({cap})" if cap else advice)
    return {"type": "enabled", "budget_tokens": budget}, None


def parameters_of(tool: Tool) -> Json:
    return anthropic_strict(tool.parameters) if tool.strict else tool.parameters


def schema_for(prompt: Prompt, *, has_limits: bool = True) -> Json | None:
    """The answer's schema in Claude's dialect. Its limits count the strict tools too."""
    if prompt.schema is not None and NO_SCHEMA.name in prompt.cures:
        raise CannotEnforce("the model takes no schema")
    schema = None if prompt.schema is None else anthropic_strict(prompt.schema)
    if has_limits:
        own = [parameters_of(tool) for tool in prompt.tools if isinstance(tool, Tool) and tool.strict]
        native = (tool for tool in prompt.tools if not isinstance(tool, Tool) and tool.get("strict"))
        check_anthropic_limits([*own, *(tool.get("input_schema", {}) for tool in native)], schema)
    return schema


def cites_documents(endpoint: Endpoint, prompt: Prompt, turns: list[HistoryTurn]) -> bool:
    parts = [part for turn in turns for part in turn.parts]
    parts += [item for part in parts if isinstance(part, ToolResult) for item in result_media(part)]
    cites = any(isinstance(part, Attachment) and part.cite for part in parts)
    if cites and prompt.schema is not None:
        raise endpoint.cannot("a schema together with cite=True", "ask for one; with a link, pass cite=False")
    return cites


def _marks(body: Json) -> list[tuple[list[Json], int]]:
    """The list and the place of each `cache_control` or `cachePoint`, those of the oldest messages first."""
    tools = body.get("toolConfig", body).get("tools")
    lists = [*(message["content"] for message in body["messages"]), tools, body.get("system")]
    return [
        (entries, place)
        for entries in lists
        if isinstance(entries, list)
        for place, entry in enumerate(entries)
        if entry.get("cache_control") or "cachePoint" in entry
    ]


def drop_excess_marks(body: Json) -> None:
    """A mark on each new turn soon makes too many. A later mark covers what an earlier one did."""
    excess = _marks(body)[:-_MOST_MARKS]
    for entries, place in reversed(excess):
        rest = {
            key: value for key, value in entries[place].items() if key not in ("cache_control", "cachePoint")
        }
        entries[place : place + 1] = [rest] if rest else []
    if excess:
        message = "leaving out the %d oldest cache marks: a request may have %d"
        logging.getLogger("streamfold").warning(message, len(excess), _MOST_MARKS)


def has_room_for_last_mark(body: Json) -> bool:
    """Whether `cache=True` may mark the end. The caller's own marks may have taken its place."""
    marks, last = _marks(body), body["messages"][-1]["content"]
    return len(marks) < _MOST_MARKS and not any(
        entries is last and place == len(last) - 1 for entries, place in marks
    )
