"""A prompt as a Messages request."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Opaque, Reasoning, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint, HttpRequest
from ..history import SYSTEM_ROLES, HistoryTurn, arguments_object, prepare, refuse_blank_ending, state_of
from ..strict import anthropic_strict

DEFAULT_CAP = 32_000
_SMALLEST_BUDGET = 1024
_SAMPLING = ("temperature", "top_p", "top_k")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    turns = prepare(prompt.messages, endpoint, r"[a-zA-Z0-9_-]{1,128}")
    refuse_blank_ending(turns, endpoint)
    cap = prompt.max_tokens or DEFAULT_CAP
    thinking = _thinking(endpoint, prompt, prompt.extra_body.get("max_tokens") or cap)
    output_config = without_none(
        effort=prompt.reasoning if thinking and thinking["type"] == "adaptive" else None,
        format=None
        if prompt.schema is None
        else {"type": "json_schema", "schema": anthropic_strict(prompt.schema)},
    )
    body = without_none(
        model=endpoint.model,
        system=_system(turns),
        messages=_messages(turns),
        max_tokens=cap,
        stream=True,
        tools=[_tool(tool) for tool in prompt.tools] or None,
        tool_choice=_tool_choice(prompt.tool_choice),
        thinking=thinking,
        output_config=output_config or None,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop_sequences=list(prompt.stop) or None,
        container=_container(turns),
    )
    # The current version answers 400 to any sampling key, even for the models that take them.
    samples = any(name in body or name in prompt.extra_body for name in _SAMPLING)
    headers = {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}
    is_token = endpoint.key_source == "ANTHROPIC_AUTH_TOKEN"
    headers |= endpoint.key_header() if is_token else endpoint.key_header("x-api-key", "")
    cap_paths = ("max_tokens", "thinking.budget_tokens")
    return HttpRequest.from_json(endpoint.url("/v1/messages"), headers, body, prompt, cap_paths)


def _thinking(endpoint: Endpoint, prompt: Prompt, cap: int) -> Json | None:
    if prompt.reasoning is None:
        return None
    if prompt.reasoning == "none":
        return {"type": "disabled"}
    if prompt.reasoning == "minimal":
        raise endpoint.cannot('reasoning="minimal"', 'the lowest effort is "low"')
    budget = prompt.reasoning_budget
    if budget is None:
        return {"type": "adaptive", "display": "summarized"}
    if prompt.cap_was_lowered:
        budget = max(budget, _SMALLEST_BUDGET)
    if not _SMALLEST_BUDGET <= budget < cap:
        advice = f"it must be at least {_SMALLEST_BUDGET}, and below max_tokens ({cap})"
        raise endpoint.cannot(f"a reasoning budget of {budget}", advice)
    return {"type": "enabled", "budget_tokens": budget}


def _tool(tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    schema = anthropic_strict(tool.parameters) if tool.strict else tool.parameters
    fields = without_none(name=tool.name, description=tool.description, strict=tool.strict or None)
    return {**fields, "input_schema": schema, **tool.extra}


def _tool_choice(choice: str | Tool | None) -> Json | None:
    if isinstance(choice, Tool):
        return {"type": "tool", "name": choice.name}
    return {"type": "any" if choice == "required" else choice} if choice else None


def _container(turns: list[HistoryTurn]) -> Any:
    """The sandbox of a turn that is still going on. An older one may have expired."""
    for turn in reversed(turns):
        if turn.role == "user":
            break
        for part in turn.parts:
            if isinstance(part, Opaque) and part.kind == "container":
                return part.data.get("id")
    return None


def _system(turns: list[HistoryTurn]) -> str | list[Json] | None:
    blocks = _blocks([part for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts])
    return blocks[0]["text"] if len(blocks) == 1 and len(blocks[0]) == 2 else blocks or None


def _messages(turns: list[HistoryTurn]) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        role = "user" if turn.role == "tool" else turn.role
        if role in SYSTEM_ROLES or not (blocks := _blocks(turn.parts)):
            continue
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return messages


def _blocks(parts: Any) -> list[Json]:
    blocks = [block for block in map(_block, parts) if block]
    # Blank text alone is a 400, but between other blocks it is part of what a signature covers.
    has_content = any(block["type"] != "text" or block["text"].strip() for block in blocks)
    return blocks if has_content else []


def _block(part: Any) -> Json | None:
    if isinstance(part, ToolResult):
        content = part.content if isinstance(part.content, str) else _blocks(part.content)
        flag = part.is_error or None
        return without_none(type="tool_result", tool_use_id=part.call.id, content=content, is_error=flag)
    if isinstance(part, Attachment):
        source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
        return {
            "type": part.type,
            "source": {"type": "url", "url": part.url} if part.base64 is None else source,
        }
    state = state_of(part)
    if isinstance(part, ToolCall):
        return {
            **state,
            "type": "tool_use",
            "id": part.id,
            "name": part.name,
            "input": arguments_object(part),
        }
    if isinstance(part, Reasoning):
        return {**state, "type": "thinking", "thinking": part.text}
    if isinstance(part, Opaque):
        return None if part.kind == "container" else {"type": part.kind, **state}
    return {**state, "type": "text", "text": part.text} if part.text else None
