"""A prompt as a ConverseStream request."""

from __future__ import annotations

import re
from urllib.parse import quote

from ..._schema.strict import anthropic_strict
from ..._vocabulary.jsontext import Json, compact_json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, HttpRequest
from ..request.claude import cites_documents, drop_excess_marks, has_room_for_last_mark, thinking_for
from ..request.history import SYSTEM_ROLES, prepare, refuse_blank_ending
from ..request.tools import with_fitting_tools
from .content import ContentWriter, append_cache_point

_NO_REASONING = Cure("drop_reasoning", "dropping earlier reasoning")
_NO_CACHE = Cure("drop_cache_points", "dropping the cache points", remember=True)
#: By a pattern of Bedrock's error message.
CURES = {
    "bound to a different conversation|Invalid `signature`|support.* reasoning ?[cC]ontent": _NO_REASONING,
    "allow prompt caching": _NO_CACHE,
}
_CAP_PATHS = ("inferenceConfig.maxTokens", "additionalModelRequestFields.thinking.budget_tokens")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.logprobs is not None:
        raise endpoint.cannot("logprobs", "Converse has none")
    is_claude_or_nova = _is_by(endpoint, "anthropic.") or _is_by(endpoint, "amazon.nova")
    # Other models refuse a cache point. If an ARN names no maker, only the host's error shows that.
    caches = (is_claude_or_nova or _names_no_maker(endpoint)) and _NO_CACHE.name not in prompt.cures
    prompt = with_fitting_tools(prompt, cache_marks=caches and not _is_by(endpoint, "amazon.nova"))
    marks = ("cache_control",) if caches else ()
    turns = prepare(prompt.messages, endpoint, r"[a-zA-Z0-9_-]{1,64}", marks=marks)
    refuse_blank_ending(turns, endpoint)
    if prompt.temperature is not None and prompt.temperature > 1:
        raise endpoint.cannot(f"temperature={prompt.temperature}", "this host takes at most 1")
    cites = cites_documents(endpoint, prompt, turns)
    tool_config = _tool_config(prompt)
    writer = ContentWriter(
        endpoint,
        has_tools=tool_config is not None,
        has_reasoning=_NO_REASONING.name not in prompt.cures,
        has_status=is_claude_or_nova,
        cites=cites,
    )
    inference = without_none(
        maxTokens=prompt.max_tokens,
        temperature=prompt.temperature,
        topP=prompt.top_p,
        stopSequences=list(prompt.stop) or None,
    )
    model_fields, effort = _reasoning(endpoint, prompt)
    body = without_none(
        system=writer.blocks(part for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts)
        or None,
        messages=writer.messages(turn for turn in turns if turn.role not in SYSTEM_ROLES),
        inferenceConfig=inference or None,
        toolConfig=tool_config,
        outputConfig=without_none(textFormat=_text_format(prompt.schema), effort=effort) or None,
        additionalModelRequestFields=model_fields,
    )
    drop_excess_marks(body)
    if prompt.cache and caches and has_room_for_last_mark(body):
        append_cache_point(body["messages"][-1]["content"], {})
    url = endpoint.url(f"/model/{quote(endpoint.model, safe='')}/converse-stream")
    headers = {"accept": "application/vnd.amazon.eventstream", **endpoint.key_header()}
    return HttpRequest.from_json(url, headers, body, prompt, _CAP_PATHS)


def _is_by(endpoint: Endpoint, maker: str) -> bool:
    """An id names its maker, after any region or ARN. An application's inference profile does not."""
    return bool(re.search(rf"(?:^|[./]){re.escape(maker)}", endpoint.model))


def _names_no_maker(endpoint: Endpoint) -> bool:
    return "." not in endpoint.model.rpartition("/")[2]


def _reasoning(endpoint: Endpoint, prompt: Prompt) -> tuple[Json | None, str | None]:
    """The model's own fields for it, or else the effort in Converse's common field."""
    effort, budget = prompt.reasoning, prompt.reasoning_budget
    if effort is None:
        return None, None
    if _is_by(endpoint, "anthropic.") or (budget is not None and _names_no_maker(endpoint)):
        thinking = thinking_for(endpoint, prompt, prompt.max_tokens)
        has_effort = budget is None and effort != "none"
        return without_none(thinking=thinking, output_config={"effort": effort} if has_effort else None), None
    if budget is not None:
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    if _is_by(endpoint, "openai."):
        return {"reasoning_effort": effort}, None
    if effort in ("none", "minimal"):
        raise endpoint.cannot(f'reasoning="{effort}"', 'the lowest effort is "low"')
    return None, str(effort)


def _text_format(schema: Json | None) -> Json | None:
    if schema is None:
        return None
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    definition = {"name": name, "schema": compact_json(anthropic_strict(schema))}
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


def _tool_config(prompt: Prompt) -> Json | None:
    choice = prompt.tool_choice
    if not prompt.tools or choice == "none":  # the only way to say "none" is to offer no tools
        return None
    config: Json = {"tools": []}
    for tool in prompt.tools:
        config["tools"].append(_tool(tool))
        if isinstance(tool, Tool) and tool.extra.get("cache_control"):
            append_cache_point(config["tools"], tool.extra["cache_control"])
    if isinstance(choice, Tool):
        config["toolChoice"] = {"tool": {"name": choice.name}}
    elif choice == "required":  # "auto" is the default, and many models refuse any choice
        config["toolChoice"] = {"any": {}}
    return config


def _tool(tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    extra = {key: value for key, value in tool.extra.items() if key != "cache_control"}
    schema = anthropic_strict(tool.parameters) if tool.strict else tool.parameters
    fields = without_none(name=tool.name, description=tool.description or None, strict=tool.strict or None)
    return {"toolSpec": {**fields, "inputSchema": {"json": schema}, **extra}}
