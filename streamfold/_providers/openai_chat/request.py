"""A prompt as a Chat request."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._vocabulary.attachments import Image
from ..._vocabulary.blocks import Reasoning, Refusal, Text, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint, HttpRequest
from ..history import HistoryTurn, prepare, result_text, state_of
from ..strict import openai_function, openai_schema_format
from .details import join_details


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    host = endpoint.host
    # Compatible servers know the older name, and several silently ignore the newer one.
    elsewhere = host.generic and endpoint.base_url != host.base_url
    cap_field = "max_tokens" if elsewhere else host.cap_field
    choice: Any = prompt.tool_choice
    body = without_none(
        model=endpoint.model,
        messages=list(_messages(endpoint, prompt)),
        stream=True,
        stream_options={"include_usage": True} if host.include_usage else None,
        tools=[_tool(tool) for tool in prompt.tools] or None,
        tool_choice={"type": "function", "function": {"name": choice.name}}
        if isinstance(choice, Tool)
        else choice,
        response_format=_response_format(endpoint, prompt.schema),
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop=list(prompt.stop) or None,
        **{cap_field: prompt.max_tokens},
        **_reasoning(endpoint, prompt),
    )
    cap_paths = (cap_field, "reasoning.max_tokens")
    return HttpRequest.from_json(
        endpoint.url("/chat/completions"), endpoint.key_header(), body, prompt, cap_paths
    )


def _tool(tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    function = {**openai_function(tool), **without_none(strict=tool.strict)}
    return {"type": "function", "function": function, **tool.extra}


def _response_format(endpoint: Endpoint, schema: Json | None) -> Json | None:
    if schema is None:
        return None
    if not endpoint.host.accepts_schema:
        advice = 'ask for JSON in the prompt, with extra_body={"response_format": {"type": "json_object"}}'
        raise endpoint.cannot("a schema", advice)
    return {"type": "json_schema", "json_schema": openai_schema_format(schema)}


def _reasoning(endpoint: Endpoint, prompt: Prompt) -> Json:
    if prompt.reasoning is None:
        return {}
    if endpoint.host.openrouter_extensions:
        budget = prompt.reasoning_budget
        return {"reasoning": {"max_tokens": budget} if budget else {"effort": prompt.reasoning}}
    if prompt.reasoning_budget:
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    return {"reasoning_effort": prompt.reasoning}


def _messages(endpoint: Endpoint, prompt: Prompt) -> Iterator[Json]:
    turns = prepare(prompt.messages, endpoint, endpoint.host.call_id_pattern)
    # vLLM's templates take one system message.
    while len(turns) > 1 and turns[0].role == turns[1].role == "system":
        turns[:2] = [HistoryTurn("system", [*turns[0].parts, Text("\n\n"), *turns[1].parts])]
    for turn in turns:
        if turn.role == "tool":
            yield from _results(endpoint, turn.parts)
        elif turn.role != "assistant":
            yield without_none(role=turn.role, content=_content(endpoint, turn), name=turn.name)
        elif message := _assistant(endpoint, turn, bool(prompt.tools)):
            yield message


def _content(endpoint: Endpoint, turn: HistoryTurn) -> str | list[Json]:
    parts = [_part(endpoint, part) for part in turn.parts]
    plain = all(part.keys() == {"type", "text"} for part in parts)
    if plain and (len(parts) < 2 or turn.role != "user"):
        return "".join(part["text"] for part in parts)
    return parts


def _part(endpoint: Endpoint, part: Any) -> Json:
    extended = endpoint.host.openrouter_extensions
    if isinstance(part, Text):
        cache = state_of(part).get("cache_control") if extended else None
        return without_none(type="text", text=part.text, cache_control=cache)
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": without_none(url=part.url, detail=part.detail)}
    if not endpoint.host.accepts_pdf:
        raise endpoint.cannot("a PDF", "send its text, or its pages as images")
    if part.base64 is None and not extended:
        raise endpoint.cannot("a PDF by URL", "pass its bytes or a pathlib.Path")
    return {"type": "file", "file": {"filename": part.filename or "document.pdf", "file_data": part.url}}


def _results(endpoint: Endpoint, results: list[ToolResult]) -> Iterator[Json]:
    attached: list[Any] = []
    for result in results:
        yield {"role": "tool", "tool_call_id": result.call.id, "content": result_text(result)}
        if result.attachments:
            attached += [Text(f"Attached to the result of {result.call.id}:"), *result.attachments]
    if attached:  # a tool message holds only text
        yield {"role": "user", "content": [_part(endpoint, part) for part in attached]}


def _assistant(endpoint: Endpoint, turn: HistoryTurn, has_tools: bool) -> Json | None:
    text = "".join(part.text for part in turn.parts if isinstance(part, Text | Refusal))
    calls = [_call(endpoint, part) for part in turn.parts if isinstance(part, ToolCall)]
    if not text and not calls:
        return None
    message = {"role": "assistant", "content": text or None}
    message |= without_none(tool_calls=calls or None, name=turn.name)
    message |= _reasoning_fields(endpoint, [part for part in turn.parts if isinstance(part, Reasoning)], text)
    if (field := endpoint.host.required_reasoning_field) and (calls or has_tools):
        message.setdefault(field, "")
    return message


def _call(endpoint: Endpoint, call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments if call.arguments.strip() else "{}"}
    signature = _signed_state(endpoint, call).get("extra_content")
    return without_none(id=call.id, type="function", function=function, extra_content=signature)


def _signed_state(endpoint: Endpoint, part: Reasoning | ToolCall) -> Json:
    """A body folded by its format's name has no known issuer, but only a gateway can have signed it."""
    issuer_is_known = part.replay and "/" in part.replay.origin
    is_gateway = endpoint.host.generic or endpoint.host.openrouter_extensions
    return state_of(part) if issuer_is_known or is_gateway else {}


def _reasoning_fields(endpoint: Endpoint, thoughts: list[Reasoning], text: str) -> Json:
    """Reasoning goes back in the field that it came in."""
    if any("reasoning_details" in state_of(thought) for thought in thoughts):
        signed = (_signed_state(endpoint, thought).get("reasoning_details", ()) for thought in thoughts)
        details = join_details(detail for some in signed for detail in some)
        return without_none(reasoning_details=details or None)
    field = state_of(thoughts[0]).get("field") if thoughts else None
    reasoning = "".join(thought.text for thought in thoughts)
    if field == "content":
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
        return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
    return {field: reasoning} if field in ("reasoning", "reasoning_content") else {}
