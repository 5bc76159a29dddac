"""A prompt as a Responses request."""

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


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.stop:
        raise endpoint.cannot("stop", "Responses has no stop sequences; the openai-chat host has")
    if prompt.reasoning_budget:
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    reasons = prompt.reasoning not in (None, "none")
    choice, schema = prompt.tool_choice, prompt.schema
    body = without_none(
        model=endpoint.model,
        input=[item for turn in prepare(prompt.messages, endpoint, r"[\w-]{1,64}") for item in _items(turn)],
        stream=True,
        store=False,
        tools=[_tool(tool) for tool in prompt.tools] or None,
        tool_choice={"type": "function", "name": choice.name} if isinstance(choice, Tool) else choice,
        text=None if schema is None else {"format": {"type": "json_schema", **openai_schema_format(schema)}},
        max_output_tokens=prompt.max_tokens,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        reasoning=without_none(effort=prompt.reasoning, summary="auto" if reasons else None) or None,
        # OpenAI sends it unasked, but xAI and Bedrock do not.
        include=["reasoning.encrypted_content"] if reasons else None,
    )
    url = endpoint.url("/responses")
    return HttpRequest.from_json(url, endpoint.key_header(), body, prompt, ("max_output_tokens",))


def _tool(tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    # Left out, `strict` may mean true.
    return {"type": "function", **openai_function(tool), "strict": bool(tool.strict), **tool.extra}


def _items(turn: HistoryTurn) -> Iterator[Json]:
    if turn.role == "assistant":
        parts = list(turn.parts)
        while parts and isinstance(parts[-1], Reasoning):  # "provided without its required following item"
            parts.pop()
        yield from map(_output_item, parts)
    elif turn.role == "tool":
        yield from map(_result, turn.parts)
    else:
        yield {"role": turn.role, "content": _content(turn.parts)}


def _content(parts: list[Any]) -> str | list[Json]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return parts[0].text
    return [_part(part) for part in parts]


def _part(part: Any) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.base64 is None:
        return {"type": "input_file", "file_url": part.url}
    return {"type": "input_file", "filename": part.filename or "document.pdf", "file_data": part.url}


def _result(result: ToolResult) -> Json:
    text = result_text(result)
    parts = [Text(text)] if text or not result.attachments else []
    output = _content([*parts, *result.attachments])
    return {"type": "function_call_output", "call_id": result.call.id, "output": output}


def _output_item(part: Any) -> Json:
    state = state_of(part)
    if isinstance(part, ToolCall):
        arguments = part.arguments if part.arguments.strip() else "{}"
        return {
            **state,
            "type": "function_call",
            "call_id": part.id,
            "name": part.name,
            "arguments": arguments,
        }
    if isinstance(part, Text | Refusal):
        return _message(part, state)
    if isinstance(part, Reasoning):
        kept = {name: value for name, value in state.items() if name != "status" and value is not None}
        return {"summary": [], **kept}
    return state


def _message(part: Text | Refusal, state: Json) -> Json:
    message = without_none(type="message", role="assistant", id=state.get("id"), phase=state.get("phase"))
    if "id" not in message:
        return {**message, "content": part.text}
    content: Json = {"type": "refusal", "refusal": part.text}
    if isinstance(part, Text):
        content = {"type": "output_text", "text": part.text, "annotations": state.get("annotations", [])}
    return {**message, "status": "completed", "content": [content]}
