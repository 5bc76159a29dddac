"""A prompt as a ConverseStream request."""

from __future__ import annotations

import re
from urllib.parse import quote

from ..._vocabulary.jsontext import Json, compact_json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, HttpRequest, cap_in
from ..request import claude
from ..request.changes import may_add, note_change, note_no_seed
from ..request.history import SYSTEM_ROLES, HistoryTurn, prepare, refuse_blank_ending
from ..request.makers import UNKNOWN_MAKER, Maker, cap_for, maker_of
from ..request.refusals import NO_STREAMING, REFUSES_STREAMING
from ..request.tools import with_fitting_tools
from .content import ContentWriter, append_cache_point, keep_cache_points_after_text

_WHOLE_WITH_TOOLS = Cure("no_streaming_with_tools", NO_STREAMING.description, remember=True)
_CALLS_APART = Cure("calls_apart", "giving the tool calls a turn of their own", remember=True)
_MOVE_MEDIA = Cure("move_result_media", "moving media out of the tool results", remember=True)
_NO_SYSTEM = Cure("no_system_role", "moving the system prompt into the first user message", remember=True)
#: By a pattern of Bedrock's error message.
CURES = {
    "tool.{0,30}streaming": _WHOLE_WITH_TOOLS,
    REFUSES_STREAMING: NO_STREAMING,
    "tool use blocks cannot be provided in the same turn": _CALLS_APART,
    "support the (image|document) field": _MOVE_MEDIA,
    "support system messages": _NO_SYSTEM,
    **claude.CLAUDE_CURES,
}
_CAP_PATHS = ("inferenceConfig.maxTokens", "additionalModelRequestFields.thinking.budget_tokens")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.logprobs is not None:
        raise endpoint.cannot("logprobs", "Converse has none")
    note_no_seed(prompt)
    maker = _cured_maker(endpoint, prompt)
    prompt = with_fitting_tools(endpoint, prompt, cache_marks=maker.cache_points == "anywhere")
    marks = ("cache_control",) if maker.cache_points else ()
    turns = prepare(prompt.messages, endpoint, r"[a-zA-Z0-9_-]{1,64}", marks=marks)
    refuse_blank_ending(turns, endpoint)
    if prompt.temperature is not None and prompt.temperature > 1:
        raise endpoint.cannot(f"temperature={prompt.temperature}", "this host takes at most 1")
    cites = claude.cites_documents(endpoint, prompt, turns)
    tool_config = _tool_config(prompt)
    writer = ContentWriter(endpoint, maker, has_tools=tool_config is not None, cites=cites)
    system = [part for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts]
    turns = [turn for turn in turns if turn.role not in SYSTEM_ROLES]
    if system and _NO_SYSTEM.name in prompt.cures:
        note_change("sending a system message as the user's")
        system, turns = [], [HistoryTurn("user", system), *turns]
    cap = cap_for(endpoint, prompt)
    inference = without_none(
        maxTokens=cap,
        temperature=prompt.temperature,
        topP=prompt.top_p,
        stopSequences=list(prompt.stop) or None,
    )
    model_fields, effort = _reasoning(endpoint, prompt, maker, cap_in(prompt.extra_body, _CAP_PATHS) or cap)
    body = without_none(
        system=writer.blocks(system) or None,
        messages=writer.messages(turns),
        inferenceConfig=inference or None,
        toolConfig=tool_config,
        outputConfig=without_none(textFormat=_text_format(prompt, maker), effort=effort) or None,
        additionalModelRequestFields=model_fields,
    )
    claude.drop_excess_marks(body)
    if prompt.cache and maker.cache_points and claude.has_room_for_last_mark(body):
        append_cache_point(body["messages"][-1]["content"], {})
    if maker.cache_points == "after_text":
        keep_cache_points_after_text(
            [body.get("system", []), *(each["content"] for each in body["messages"])]
        )
    is_whole = NO_STREAMING.name in prompt.cures or (tool_config and _WHOLE_WITH_TOOLS.name in prompt.cures)
    url = endpoint.url(f"/model/{quote(endpoint.model, safe='')}/converse{'' if is_whole else '-stream'}")
    accept = "application/json" if is_whole else "application/vnd.amazon.eventstream"
    return HttpRequest.from_json(url, {"accept": accept, **endpoint.key_header()}, body, prompt, _CAP_PATHS)


def _cured_maker(endpoint: Endpoint, prompt: Prompt) -> Maker:
    maker = maker_of(endpoint)
    # Most models refuse a cache point. If an ARN names no maker, only the host's error shows that.
    places = "anywhere" if _names_no_maker(endpoint) else maker.cache_points
    return maker._replace(
        cache_points=places if places and may_add(prompt, "cachePoint", "prompt caching") else None,
        result_status=maker.result_status and may_add(prompt, "toolResult.status"),
        result_media=() if _MOVE_MEDIA.name in prompt.cures else maker.result_media,
        text_beside_calls=maker.text_beside_calls and _CALLS_APART.name not in prompt.cures,
    )


def _names_no_maker(endpoint: Endpoint) -> bool:
    """An id names its maker, after any region or ARN. An application's inference profile does not."""
    return maker_of(endpoint) is UNKNOWN_MAKER and "." not in endpoint.model.rpartition("/")[2]


def _reasoning(
    endpoint: Endpoint, prompt: Prompt, maker: Maker, cap: int | None
) -> tuple[Json | None, str | None]:
    """The model's own fields for it, or else the effort in Converse's common field."""
    reasoning = claude.reasoning_of_claude(prompt, cap)  # only Claude's refusals change it
    if reasoning is None:
        return None, None
    if maker.dialect == "claude" or (isinstance(reasoning, int) and _names_no_maker(endpoint)):
        thinking, effort = claude.thinking_for(endpoint, prompt, cap)
        return without_none(thinking=thinking, output_config=effort and {"effort": effort}), None
    if isinstance(reasoning, int):
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    if maker.effort_fields:
        return maker.effort_fields(reasoning), None
    if reasoning in ("none", "minimal"):
        raise endpoint.cannot(f'reasoning="{reasoning}"', 'the lowest effort is "low"')
    return None, reasoning


def _text_format(prompt: Prompt, maker: Maker) -> Json | None:
    """Converse has Claude's dialect for every model."""
    schema = claude.schema_for(prompt, has_limits=maker.dialect == "claude")
    if prompt.schema is None:
        return None
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(prompt.schema.get("title") or "answer"))[:64]
    definition = {"name": name, "schema": compact_json(schema)}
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
    fields = without_none(name=tool.name, description=tool.description or None, strict=tool.strict or None)
    return {"toolSpec": {**fields, "inputSchema": {"json": claude.parameters_of(tool)}, **extra}}
