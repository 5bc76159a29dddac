"""A prompt as a generateContent request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Opaque, Reasoning, ToolCall
from ..._vocabulary.conversation import Entry
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt, Tool
from ..._vocabulary.response import Response
from ..adapter import Endpoint, HttpRequest
from ..builder import MADE_UP_ID
from ..history import SYSTEM_ROLES, HistoryTurn, arguments_object, prepare, refuse_blank_ending, state_of

#: Google's stand-in for a call that another model made: "skip_thought_signature_validator" in base64.
PLACEHOLDER_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_CAP_PATHS = ("generationConfig.maxOutputTokens", "generationConfig.thinkingConfig.thinkingBudget")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    entries, continuation = _split_continuation(prompt.messages, endpoint.origin)
    turns = prepare(entries, endpoint, r"[\w-]{1,128}")
    refuse_blank_ending(turns, endpoint)
    system = [{"text": part.text} for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts]
    generation = without_none(
        maxOutputTokens=prompt.max_tokens,
        temperature=prompt.temperature,
        topP=prompt.top_p,
        stopSequences=list(prompt.stop) or None,
        responseMimeType=None if prompt.schema is None else "application/json",
        responseJsonSchema=prompt.schema,
        thinkingConfig=_thinking(endpoint, prompt),
    )
    body = without_none(
        systemInstruction={"parts": system} if system else None,
        contents=_contents(endpoint, turns),
        tools=_tools(prompt.tools) or None,
        toolConfig=_tool_config(prompt),
        generationConfig=generation or None,
        continuationToken=continuation,
    )
    headers = endpoint.key_header("x-goog-api-key", "")
    return HttpRequest.from_json(_url(endpoint), headers, body, prompt, _CAP_PATHS)


def _url(endpoint: Endpoint) -> str:
    steps = urlsplit(endpoint.base_url).path.split("/")
    version = "" if {"v1", "v1alpha", "v1beta", "v1beta1"} & set(steps) else "/v1beta"
    model = quote(endpoint.model.removeprefix("models/"), safe="@")
    return endpoint.url(f"{version}/models/{model}:streamGenerateContent", "alt=sse")


def _split_continuation(entries: Sequence[Entry], origin: str) -> tuple[Sequence[Entry], Any]:
    """A paused answer goes on from its token: the same request again, without the output so far."""
    tokens: list[Any] = []
    for entry in reversed(entries):
        blocks = entry.blocks if isinstance(entry, Response) and entry.finish_reason == "pause" else ()
        own = (state_of(block) for block in blocks if block.replay and block.replay.is_valid_at(origin))
        found = [state["continuationToken"] for state in own if "continuationToken" in state]
        if not found:
            break
        tokens.append(found[-1])
    return entries[: len(entries) - len(tokens)], tokens[0] if tokens else None


def _thinking(endpoint: Endpoint, prompt: Prompt) -> Json | None:
    if prompt.reasoning is None:
        return None
    if prompt.reasoning == "none":
        return {"thinkingBudget": 0}
    if prompt.reasoning == "max":
        raise endpoint.cannot('reasoning="max"', 'the highest levels are "high" and "xhigh"')
    if isinstance(prompt.reasoning, str):
        return {"includeThoughts": True, "thinkingLevel": prompt.reasoning.upper()}
    return {"includeThoughts": True, "thinkingBudget": prompt.reasoning_budget}


def _tools(tools: Sequence[Tool | Json]) -> list[Json]:
    declarations = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": tool.parameters,
            **tool.extra,
        }
        for tool in tools
        if isinstance(tool, Tool)
    ]
    native = [tool for tool in tools if not isinstance(tool, Tool)]
    return [*native, {"functionDeclarations": declarations}] if declarations else native


def _tool_config(prompt: Prompt) -> Json | None:
    choice = prompt.tool_choice
    if isinstance(choice, Tool):
        return {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice.name]}}
    if choice in (None, "auto") and any(isinstance(tool, Tool) and tool.strict for tool in prompt.tools):
        return {"functionCallingConfig": {"mode": "VALIDATED"}}
    return {"functionCallingConfig": {"mode": _MODES[choice]}} if choice else None


def _contents(endpoint: Endpoint, turns: list[HistoryTurn]) -> list[Json]:
    contents: list[Json] = []
    for turn in turns:
        parts = [wire for part in turn.parts for wire in _parts(endpoint, part)]
        if turn.role in SYSTEM_ROLES or not parts:
            continue
        role = "model" if turn.role == "assistant" else "user"
        first_call = next((part for part in parts if "functionCall" in part), None)
        if first_call and not turn.own and not any("thoughtSignature" in part for part in parts):
            first_call["thoughtSignature"] = PLACEHOLDER_SIGNATURE
        if contents and role == contents[-1]["role"] == "model":  # a call must follow a user turn
            contents[-1]["parts"] += parts
        else:
            contents.append({"role": role, "parts": parts})
    return contents


def _parts(endpoint: Endpoint, part: Any) -> Iterator[Json]:
    if isinstance(part, ToolResult):
        response = {"error" if part.is_error else "output": part.text}
        media = [_media(endpoint, attachment) for attachment in part.attachments] or None
        yield {"functionResponse": without_none(**_label(part.call), response=response, parts=media)}
    elif isinstance(part, Attachment):
        yield _media(endpoint, part)
    elif isinstance(part, ToolCall):
        yield {**state_of(part), "functionCall": {**_label(part), "args": arguments_object(part)}}
    elif isinstance(part, Opaque):
        if part.kind != "continuation":
            yield dict(part.data)
    else:
        state, thought = state_of(part), {"thought": True} if isinstance(part, Reasoning) else {}
        signature = state.get("thoughtSignature")
        split = state.get("signed_from", 0) if signature else len(part.text)
        if split:
            yield {"text": part.text[:split], **thought}
        if signature:
            yield {"text": part.text[split:], **thought, "thoughtSignature": signature}


def _label(call: ToolCall) -> Json:
    # Vertex, which issues no ids, also rejects them.
    return without_none(id=None if call.id.startswith(MADE_UP_ID) else call.id, name=call.name)


def _media(endpoint: Endpoint, attachment: Attachment) -> Json:
    if attachment.base64 is not None:
        return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.base64}}
    if not attachment.media_type:
        raise endpoint.cannot("an image URL of unknown type", 'pass Image(url, media_type="image/png")')
    return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
