"""A prompt as an Interactions request."""

from __future__ import annotations

from ..._schema.rewrites import without_const
from ..._vocabulary.blocks import Text
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint, HttpRequest
from ..gemini.request import CURES as GEMINI_CURES
from ..gemini.request import has_version, split_continuation
from ..request.changes import may_add
from ..request.history import SYSTEM_ROLES, HistoryTurn, prepare, refuse_blank_ending
from ..request.schema import SCHEMA_AFTER_TOOLS
from ..request.tools import GEMINI_NAMES, with_fitting_tools
from .steps import write_steps

#: The same models are behind both of Gemini's formats.
CURES = {pattern: cure for pattern, cure in GEMINI_CURES.items() if cure is SCHEMA_AFTER_TOOLS}

_LEVELS = ("minimal", "low", "medium", "high", "xhigh")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.logprobs is not None:
        raise endpoint.cannot("logprobs", "Interactions has none; the gemini host has")
    if prompt.reasoning not in (None, *_LEVELS):
        raise endpoint.cannot(f"reasoning={prompt.reasoning!r}", f"the levels are {', '.join(_LEVELS)}")
    entries, continuation = split_continuation(prompt.messages, endpoint.origin, "continuation_token")
    prompt = with_fitting_tools(endpoint, prompt, GEMINI_NAMES)
    turns = prepare(entries, endpoint, r"[\w-]{1,128}", names=GEMINI_NAMES)
    refuse_blank_ending(turns, endpoint)
    generation = without_none(
        max_output_tokens=prompt.max_tokens,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        seed=prompt.seed,
        stop_sequences=list(prompt.stop) or None,
        thinking_level=prompt.reasoning,
        thinking_summaries="auto" if prompt.reasoning and may_add(prompt, "thinking_summaries") else None,
        tool_choice=_tool_choice(prompt),
    )
    body = without_none(
        model=endpoint.model.removeprefix("models/"),
        system_instruction=_system(endpoint, turns) or None,
        input=write_steps(endpoint, prompt, (turn for turn in turns if turn.role not in SYSTEM_ROLES)),
        stream=True,
        store=False,
        tools=_tools(prompt) or None,
        response_format=None if prompt.schema is None else _response_format(prompt.schema),
        generation_config=generation or None,
        continuation_token=continuation,
    )
    url = endpoint.url("/interactions" if has_version(endpoint) else "/v1/interactions")
    headers = endpoint.key_header("x-goog-api-key", "")
    return HttpRequest.from_json(url, headers, body, prompt, ("generation_config.max_output_tokens",))


def _system(endpoint: Endpoint, turns: list[HistoryTurn]) -> str:
    parts = [part for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts]
    if other := next((part for part in parts if not isinstance(part, Text)), None):
        raise endpoint.cannot(f"a system part of the type {other.kind!r}", "put it in a user's message")
    return "\n\n".join(part.text for part in parts if part.text)


def _response_format(schema: Json) -> Json:
    return {"type": "text", "mime_type": "application/json", "schema": without_const(schema)}


def _tools(prompt: Prompt) -> list[Json]:
    tools = []
    for tool in prompt.tools:
        if isinstance(tool, Tool):
            fields = {"description": tool.description, "parameters": without_const(tool.parameters)}
            tools.append({"type": "function", "name": tool.name, **fields, **tool.extra})
        elif prompt.tool_choice != "none":  # the choice governs only functions
            tools.append(tool)
    return tools


def _tool_choice(prompt: Prompt) -> str | Json | None:
    choice, functions = prompt.tool_choice, [tool for tool in prompt.tools if isinstance(tool, Tool)]
    if isinstance(choice, Tool):
        return {"allowed_tools": {"mode": "any", "tools": [choice.name]}}
    if choice == "required":
        return "any"
    if choice == "none":
        return "none" if functions else None
    # "auto" is not sent: the default is valid beside built-in tools, and "auto" may not be.
    return "validated" if any(tool.strict for tool in functions) else None
