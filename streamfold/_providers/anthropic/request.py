"""A prompt as a Messages request."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from ..._schema.strict import anthropic_strict, check_anthropic_limits
from ..._vocabulary.blocks import Opaque
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, HttpRequest
from ..request.claude import cites_documents, drop_excess_marks, has_room_for_last_mark, thinking_for
from ..request.history import HistoryTurn, prepare, refuse_blank_ending, state_of
from ..request.tools import ANTHROPIC_NAMES, with_fitting_tools
from .messages import MessageWriter

_DROP_THINKING = Cure("drop_thinking", "dropping stale thinking")
_SYSTEM_FIRST = Cure("system_first", "moving later system messages into the system prompt", remember=True)
#: By a pattern of the host's error message.
CURES = {
    r"bound to a different conversation"
    r"|invalid .?(signature|data).? in .?(redacted_)?thinking": _DROP_THINKING,
    r"(role|variant) \W{0,2}system\b|messages\W+\d+\W+role\b|roles must alternate"
    r"|system (role|message).{0,40}(beginning|first|not supported)": _SYSTEM_FIRST,
}

DEFAULT_CAP = 32_000
_SAMPLING = ("temperature", "top_p", "top_k")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.logprobs is not None:
        raise endpoint.cannot("logprobs", "the Anthropic format has none")
    if any(not sequence.strip() for sequence in prompt.stop):
        raise endpoint.cannot("a stop sequence of only whitespace", "each needs another character")
    prompt = with_fitting_tools(prompt, ANTHROPIC_NAMES, cache_marks=True)
    turns = prepare(
        prompt.messages,
        endpoint,
        r"[a-zA-Z0-9_-]{1,128}",
        names=ANTHROPIC_NAMES,
        marks=("cache_control", "citations"),
    )
    refuse_blank_ending(turns, endpoint)
    system, messages = _write_history(endpoint, prompt, turns)
    tools = [_tool(tool) for tool in prompt.tools]
    schema = None if prompt.schema is None else anthropic_strict(prompt.schema)
    check_anthropic_limits([tool.get("input_schema", {}) for tool in tools if tool.get("strict")], schema)
    cap = prompt.max_tokens or DEFAULT_CAP
    thinking = thinking_for(endpoint, prompt, prompt.extra_body.get("max_tokens") or cap)
    output_config = without_none(
        effort=prompt.reasoning if thinking and thinking["type"] == "adaptive" else None,
        format=None if schema is None else {"type": "json_schema", "schema": schema},
    )
    body = without_none(
        model=endpoint.model,
        system=_plain_if_possible(system),
        messages=messages,
        max_tokens=cap,
        stream=True,
        tools=tools or None,
        tool_choice=_tool_choice(prompt.tool_choice),
        thinking=thinking,
        output_config=output_config or None,
        temperature=prompt.temperature,
        top_p=prompt.top_p,
        stop_sequences=list(prompt.stop) or None,
        container=_container(turns),
    )
    drop_excess_marks(body)
    if prompt.cache and has_room_for_last_mark(body):
        body["cache_control"] = {"type": "ephemeral"}
    # The current version answers 400 to any sampling key, even for the models that take them.
    samples = any(name in body or name in prompt.extra_body for name in _SAMPLING)
    headers = {"anthropic-version": "2023-06-01" if samples else "2026-10-21"}
    is_token = endpoint.key_source == "ANTHROPIC_AUTH_TOKEN"
    headers |= endpoint.key_header() if is_token else endpoint.key_header("x-api-key", "")
    url, cloud = endpoint.url("/v1/messages"), endpoint.host.cloud and endpoint.host.cloud.name
    if cloud == "gcp":
        url = endpoint.url(f"/models/{quote(body.pop('model'), safe='@')}:streamRawPredict")
        version = headers.pop("anthropic-version")
        body["anthropic_version"] = "vertex-2023-10-16" if samples else version
    elif cloud == "azure":  # its gateway has a header of its own
        headers |= endpoint.key_header("api-key", "")
    return HttpRequest.from_json(url, headers, body, prompt, ("max_tokens", "thinking.budget_tokens"))


def _write_history(
    endpoint: Endpoint, prompt: Prompt, turns: list[HistoryTurn]
) -> tuple[list[Json], list[Json]]:
    writer = MessageWriter(
        endpoint,
        later_system=endpoint.host.rules.later_system and _SYSTEM_FIRST.name not in prompt.cures,
        thinking=_DROP_THINKING.name not in prompt.cures,
        cites=cites_documents(endpoint, prompt, turns),
    )
    system, messages = writer.write(_without_unfinished_server_calls(turns))
    last = messages[-1]["content"]
    while messages[-1]["role"] == "assistant" and last[-1]["type"] in ("text", "thinking"):
        # An assistant's turn in last place "cannot end with trailing whitespace", nor with thinking.
        block = last.pop()
        if text := block.get("text", "").rstrip():
            last.append({**block, "text": text})
            break
    return system, messages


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


def _plain_if_possible(blocks: list[Json]) -> str | list[Json] | None:
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks or None


def _without_unfinished_server_calls(turns: list[HistoryTurn]) -> list[HistoryTurn]:
    """A paused turn can end in a server tool's call, which is refused once the user has gone on."""
    last_user = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
    answered = {state_of(part).get("tool_use_id") for turn in turns for part in turn.parts}

    def is_unfinished(part: Any) -> bool:
        is_call = isinstance(part, Opaque) and part.kind.endswith("_tool_use")
        return is_call and part.data.get("id") not in answered

    return [
        turn._replace(parts=[part for part in turn.parts if not is_unfinished(part)])
        if position < last_user and turn.role == "assistant" and turns[position + 1].role != "tool"
        else turn
        for position, turn in enumerate(turns)
    ]
