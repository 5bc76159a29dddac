"""A prompt as a Chat request."""

from __future__ import annotations

import hashlib
import json
from typing import Any
from urllib.parse import urlsplit

import attrs

from ..._schema.rewrites import is_object
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, Host, HttpRequest, encode_body
from ..request import claude
from ..request.changes import may_add
from ..request.dialects import function_for, schema_format_for
from ..request.makers import cap_for, maker_of
from ..request.refusals import NO_STREAMING, REFUSES_STREAMING
from ..request.schema import as_instruction
from ..request.tools import with_fitting_tools
from .messages import passed_on, write_messages

_REFUSED = r"(unsupported|not (supported|allowed|permitted|an accepted)|unknown|unrecognized|extra_forbidden)"


def _refused(field: str) -> str:
    return rf"{field}.{{0,60}}{_REFUSED}|{_REFUSED}.{{0,60}}{field}"


#: The error's pattern; the cure's name and description; the rules that it sets.
_CURE_TABLE: list[tuple[str, str, str, dict[str, Any]]] = [
    (
        r"'max_tokens' is not supported.*max_completion_tokens",
        "new_cap_field",
        "renaming the output cap",
        {"cap_field": "max_completion_tokens"},
    ),
    (
        _refused("max_completion_tokens"),
        "old_cap_field",
        "renaming the output cap",
        {"cap_field": "max_tokens"},
    ),
    (
        # Narrower than `_refused`, since an error about one keyword of a schema names the format too.
        r"json_schema\W* is (not |un)supported|not support (the )?response.format\W*json_schema"
        r"|response_format type is unavailable",
        claude.NO_SCHEMA.name,
        claude.NO_SCHEMA.description,
        {"accepts_schema": False},
    ),
    (
        r"reasoning_content.{0,40}(is missing|must be passed back)|missing \W?reasoning_content",
        "reasoning_field",
        "giving each assistant message a reasoning_content",
        {"required_reasoning_field": "reasoning_content"},
    ),
    (
        _refused(r"\bdeveloper\b") + r"|invalid.{0,40}\bdeveloper\b|unexpected message role",
        "no_developer_role",
        "sending developer messages as system messages",
        {"developer_role": False},
    ),
    (
        _refused(r"\breasoning_content\b") + r"|\breasoning' is unsupported",
        "no_reasoning_field",
        "leaving out earlier reasoning",
        {"reasoning_fields": ()},
    ),
    (
        r"system (role|message)s? (is |are )?not supported",
        "no_system_role",
        "moving the system prompt into the first user message",
        {"system_role": False, "developer_role": False, "later_system": False, "repeated_roles": False},
    ),
    (
        r"(must|should) (alternate|interleave)|(successive|consecutive) \W?(user|assistant|messages|roles)"
        r"|unexpected role '\w+' after role|system message.{0,40}(beginning|first)"
        r"|user message (may|must|can) ?not follow",
        "strict_order",
        "putting the roles in strict order",
        {"developer_role": False, "later_system": False, "repeated_roles": False, "user_after_tool": False},
    ),
    (
        r"tool call id was .{0,80}length of 9",
        "short_call_ids",
        "replacing the ids of tool calls",
        {"call_id_pattern": "[a-zA-Z0-9]{9}"},
    ),
    (_refused(r"\bname\b"), "no_names", "leaving out the speakers' names", {"message_names": False}),
]

CURES = {words: Cure(name, description, remember=True) for words, name, description, _ in _CURE_TABLE}
CURES |= {REFUSES_STREAMING: NO_STREAMING, **claude.CLAUDE_CURES}


def _cured_host(endpoint: Endpoint, cures: frozenset[str]) -> Host:
    # Compatible servers know the cap's older name, and several ignore the newer one.
    changed: dict[str, Any] = {"cap_field": "max_tokens"} if endpoint.is_compatible_server else {}
    changed |= maker_of(endpoint).chat_rules
    for _, name, _, changes in _CURE_TABLE:
        if name in cures:
            changed |= changes
    host = endpoint.host
    return attrs.evolve(host, rules=attrs.asdict(host.rules, recurse=False) | changed) if changed else host


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    host = _cured_host(endpoint, prompt.cures)
    endpoint = attrs.evolve(endpoint, host=host)
    prompt = with_fitting_tools(endpoint, prompt, cache_marks=passed_on(endpoint).tool_marks)
    streams = (prompt.schema is None or host.rules.streams_schema) and NO_STREAMING.name not in prompt.cures
    has_usage = streams and host.rules.include_usage and may_add(prompt, "stream_options", "include_usage")
    response_format, cap = _response_format(endpoint, prompt), cap_for(endpoint, prompt)
    if prompt.schema is not None and not host.rules.accepts_schema:
        prompt = as_instruction(prompt)
    choice: Any = prompt.tool_choice
    body = without_none(
        model=endpoint.model,
        messages=write_messages(endpoint, prompt),
        stream=streams,
        stream_options={"include_usage": True} if has_usage else None,
        tools=[_tool(endpoint, tool) for tool in prompt.tools] or None,
        tool_choice={"type": "function", "function": {"name": choice.name}}
        if isinstance(choice, Tool)
        else choice,
        response_format=response_format,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop=list(prompt.stop) or None,
        **{host.rules.cap_field: cap, host.rules.seed_field: prompt.seed},
        **_reasoning(endpoint, prompt, cap),
        **_logprobs(endpoint, prompt.logprobs),
    )
    if host.rules.openrouter_extensions:
        claude.drop_excess_marks(body)
    if prompt.cache:
        body |= _caching(endpoint, prompt, body)
    cap_paths = (host.rules.cap_field, "reasoning.max_tokens")
    return HttpRequest.from_json(
        endpoint.url("/chat/completions"), endpoint.key_header(), body, prompt, cap_paths
    )


def _tool(endpoint: Endpoint, tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    function = {**function_for(endpoint, tool), **without_none(strict=tool.strict)}
    return {"type": "function", "function": function, **tool.extra}


def _response_format(endpoint: Endpoint, prompt: Prompt) -> Json | None:
    rules = endpoint.host.rules
    if rules.accepts_schema:
        schema = schema_format_for(endpoint, prompt)
        return schema and {"type": "json_schema", "json_schema": schema}
    has_mode = rules.json_mode and prompt.schema is not None and is_object(prompt.schema)
    return {"type": "json_object"} if has_mode and may_add(prompt, "response_format", "json_object") else None


def _reasoning(endpoint: Endpoint, prompt: Prompt, cap: int | None) -> Json:
    reasoning = claude.reasoning_of_claude(prompt, cap)  # only Claude's refusals change it
    if reasoning is None:
        return {}
    if endpoint.host.rules.openrouter_extensions:
        return {"reasoning": {"effort" if isinstance(reasoning, str) else "max_tokens": reasoning}}
    if isinstance(reasoning, int):
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    if reasoning == "none" and endpoint.host.rules.reasoning_switch == "thinking":
        return {"thinking": {"type": "disabled"}}
    return {"reasoning_effort": reasoning}


def _logprobs(endpoint: Endpoint, alternatives: int | None) -> Json:
    field = endpoint.host.rules.logprobs_field
    if alternatives is None:
        return {}
    if field is None:
        raise endpoint.cannot("logprobs", "this host has none")
    return (
        {"logprobs": True, field: max(alternatives, 1)}
        if alternatives or field == "logprobs"
        else {"logprobs": True}
    )


def _caching(endpoint: Endpoint, prompt: Prompt, body: Json) -> Json:
    if endpoint.host.rules.openrouter_extensions:
        marks = claude.has_room_for_last_mark(body) and may_add(prompt, "cache_control")
        return {"cache_control": {"type": "ephemeral"}} if marks else {}
    if not (endpoint.host.rules.needs_cache_key and may_add(prompt, "prompt_cache_key")):
        return {}
    # Requests that can share a prefix start with the same message.
    return {"prompt_cache_key": hashlib.sha256(json.dumps(body["messages"][0]).encode()).hexdigest()[:32]}


def mark_prefill(endpoint: Endpoint, request: HttpRequest) -> HttpRequest:
    """Tell the host that the last message is to be continued."""
    rules, body = endpoint.host.rules, json.loads(request.body)
    if rules.prefill == "prefix":
        body["messages"][-1]["prefix"] = True
    elif rules.prefill == "continue_final_message":
        body.update(continue_final_message=True, add_generation_prompt=False)
    url = urlsplit(request.url)
    if rules.prefill_path:
        root = url.path.removesuffix("/chat/completions").removesuffix("/v1").removesuffix(rules.prefill_path)
        url = url._replace(path=f"{root}{rules.prefill_path}/chat/completions")
    return attrs.evolve(request, url=url.geturl(), body=encode_body(body))
