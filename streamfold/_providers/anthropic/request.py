"""A prompt as a Messages request."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from ..._vocabulary.blocks import Opaque
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Cure, Endpoint, HttpRequest
from ..request import claude
from ..request.changes import may_add, note_no_seed
from ..request.history import HistoryTurn, prepare, refuse_blank_ending, state_of
from ..request.makers import cap_for
from ..request.tools import ANTHROPIC_NAMES, with_fitting_tools
from .messages import MessageWriter

_SYSTEM_FIRST = Cure("system_first", "moving later system messages into the system prompt", remember=True)
#: By a pattern of the host's error message.
CURES = {
    **claude.CLAUDE_CURES,
    r"(role|variant) \W{0,2}system\b|messages\W+\d+\W+role\b|roles must alternate"
    r"|system (role|message).{0,40}(beginning|first|not supported)": _SYSTEM_FIRST,
}

_SAMPLING = ("temperature", "top_p", "top_k")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    if prompt.logprobs is not None:
        raise endpoint.cannot("logprobs", "the Anthropic format has none")
    if any(not sequence.strip() for sequence in prompt.stop):
        raise endpoint.cannot("a stop sequence of only whitespace", "each needs another character")
    note_no_seed(prompt)
    prompt = with_fitting_tools(endpoint, prompt, ANTHROPIC_NAMES, cache_marks=True)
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
    schema, cap = claude.schema_for(prompt), cap_for(endpoint, prompt, required=True)
    thinking, effort = claude.thinking_for(endpoint, prompt, prompt.extra_body.get("max_tokens") or cap)
    output_config = without_none(
        effort=effort,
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
    claude.drop_excess_marks(body)
    if prompt.cache and claude.has_room_for_last_mark(body):
        _mark_the_end(body, prompt)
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


def _mark_the_end(body: Json, prompt: Prompt) -> None:
    """Some hosts take a cache mark only on a block."""
    last = body["messages"][-1]["content"]
    if may_add(prompt, "cache_control"):
        body["cache_control"] = {"type": "ephemeral"}
    elif may_add(prompt, "content.cache_control"):
        last[-1] = {**last[-1], "cache_control": {"type": "ephemeral"}}


def _write_history(
    endpoint: Endpoint, prompt: Prompt, turns: list[HistoryTurn]
) -> tuple[list[Json], list[Json]]:
    writer = MessageWriter(
        endpoint,
        later_system=endpoint.host.rules.later_system and _SYSTEM_FIRST.name not in prompt.cures,
        cites=claude.cites_documents(endpoint, prompt, turns),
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
    fields = without_none(name=tool.name, description=tool.description, strict=tool.strict or None)
    return {**fields, "input_schema": claude.parameters_of(tool), **tool.extra}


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
