"""A prompt as a Chat request."""

from __future__ import annotations

import hashlib
import json
from typing import Any
from urllib.parse import urlsplit

import attrs

from ..._schema.rewrites import is_object
from ..._schema.strict import openai_function, openai_schema_format
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, Host, HttpRequest
from ..request.claude import drop_excess_marks, has_room_for_last_mark
from ..request.schema import as_instruction
from ..request.tools import with_fitting_tools
from .messages import passed_on, write_messages

_REFUSED = r"(unsupported|not (supported|allowed|permitted|an accepted)|unknown|unrecognized|extra_forbidden)"
_NO_SUCH_FORMAT = "response_format type is unavailable"  # DeepSeek's words


def _refused(field: str) -> str:
    return rf"{field}.{{0,60}}{_REFUSED}|{_REFUSED}.{{0,60}}{field}"


def _refused_format(kind: str) -> str:
    """Narrower than `_refused`, since an error about one keyword of a schema names the format too."""
    return rf"{kind}\W* is (not |un)supported|not support (the )?response.format\W*{kind}|{_NO_SUCH_FORMAT}"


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
        _refused_format("json_schema"),
        "no_schema",
        "asking for the schema in words",
        {"accepts_schema": False},
    ),
    (_refused_format("json_object"), "no_json_mode", "leaving out JSON mode", {"json_mode": False}),
    (_refused("stream_options"), "no_usage", "leaving out stream_options", {"include_usage": False}),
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
        r"roles must alternate|unexpected role '\w+' after role|system message.{0,40}(beginning|first)"
        r"|user message (may|must|can) ?not follow",
        "strict_order",
        "putting the roles in strict order",
        {"developer_role": False, "later_system": False, "repeated_roles": False, "user_after_tool": False},
    ),
    (_refused(r"\bname\b"), "no_names", "leaving out the speakers' names", {"message_names": False}),
]

CURES = {words: Cure(name, description, remember=True) for words, name, description, _ in _CURE_TABLE}


def _cured_host(endpoint: Endpoint, cures: frozenset[str]) -> Host:
    # Compatible servers know the cap's older name, and several ignore the newer one.
    changed: dict[str, Any] = {"cap_field": "max_tokens"} if endpoint.is_compatible_server else {}
    for _, name, _, changes in _CURE_TABLE:
        if name in cures:
            changed |= changes
    host = endpoint.host
    return attrs.evolve(host, rules=attrs.asdict(host.rules, recurse=False) | changed) if changed else host


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    host = _cured_host(endpoint, prompt.cures)
    endpoint = attrs.evolve(endpoint, host=host)
    prompt = with_fitting_tools(prompt, cache_marks=passed_on(endpoint).tool_marks)
    streams = prompt.schema is None or host.rules.streams_schema
    response_format = _response_format(host, prompt.schema)
    if prompt.schema is not None and not host.rules.accepts_schema:
        prompt = as_instruction(prompt)
    choice: Any = prompt.tool_choice
    body = without_none(
        model=endpoint.model,
        messages=write_messages(endpoint, prompt),
        stream=streams,
        stream_options={"include_usage": True} if streams and host.rules.include_usage else None,
        tools=[_tool(tool) for tool in prompt.tools] or None,
        tool_choice={"type": "function", "function": {"name": choice.name}}
        if isinstance(choice, Tool)
        else choice,
        response_format=response_format,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop=list(prompt.stop) or None,
        **{host.rules.cap_field: prompt.max_tokens, host.rules.seed_field: prompt.seed},
        **_reasoning(endpoint, prompt),
        **_logprobs(endpoint, prompt.logprobs),
    )
    if host.rules.openrouter_extensions:
        drop_excess_marks(body)
    if prompt.cache:
        body |= _caching(endpoint, body)
    cap_paths = (host.rules.cap_field, "reasoning.max_tokens")
    return HttpRequest.from_json(
        endpoint.url("/chat/completions"), endpoint.key_header(), body, prompt, cap_paths
    )


def _tool(tool: Tool | Json) -> Json:
    if not isinstance(tool, Tool):
        return tool
    function = {**openai_function(tool), **without_none(strict=tool.strict)}
    return {"type": "function", "function": function, **tool.extra}


def _response_format(host: Host, schema: Json | None) -> Json | None:
    if schema is None:
        return None
    if host.rules.accepts_schema:
        return {"type": "json_schema", "json_schema": openai_schema_format(schema)}
    return {"type": "json_object"} if host.rules.json_mode and is_object(schema) else None


def _reasoning(endpoint: Endpoint, prompt: Prompt) -> Json:
    if prompt.reasoning is None:
        return {}
    if endpoint.host.rules.openrouter_extensions:
        budget = prompt.reasoning_budget
        return {"reasoning": {"max_tokens": budget} if budget else {"effort": prompt.reasoning}}
    if prompt.reasoning_budget:
        raise endpoint.cannot("a reasoning budget", 'use an effort word, such as reasoning="high"')
    if prompt.reasoning == "none" and endpoint.host.rules.reasoning_switch == "thinking":
        return {"thinking": {"type": "disabled"}}
    return {"reasoning_effort": prompt.reasoning}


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


def _caching(endpoint: Endpoint, body: Json) -> Json:
    if endpoint.host.rules.openrouter_extensions:
        return {"cache_control": {"type": "ephemeral"}} if has_room_for_last_mark(body) else {}
    if not endpoint.host.rules.needs_cache_key:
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
    return attrs.evolve(request, url=url.geturl(), body=json.dumps(body, separators=(",", ":")).encode())
