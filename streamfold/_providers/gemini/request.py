"""A prompt as a generateContent request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from ..._schema.rewrites import without_const
from ..._vocabulary.conversation import Entry
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.prompt import Prompt, Tool
from ..._vocabulary.response import Response
from ..adapter import Cure, Endpoint, HttpRequest
from ..request.changes import may_add
from ..request.history import SYSTEM_ROLES, prepare, refuse_blank_ending, state_of
from ..request.reasoning import AS_BUDGET, AS_EFFORT, reasoning_for
from ..request.schema import SCHEMA_AFTER_TOOLS
from ..request.tools import GEMINI_NAMES, with_fitting_tools
from .contents import ContentWriter

_ADD_FLAG = Cure("add_server_tool_flag", "asking for the built-in tools' calls", remember=True)
_MOVE_MEDIA = Cure("move_result_media", "moving media out of the function responses", remember=True)
_NO_IDS = Cure("no_call_ids", "leaving out the calls' ids", remember=True)
#: By a pattern of the host's error message.
CURES = {
    r"enable tool_config.include_server_side_tool_invocations": _ADD_FLAG,
    r"thinking.?level is not supported|unknown name \W*thinking.?level": AS_BUDGET,
    r"thinking.?budget is not supported": AS_EFFORT,
    r"(function calling|tool use) with a response mime type"
    r"|controlled generation is not supported with": SCHEMA_AFTER_TOOLS,
    r"unknown name \W*id\b": _NO_IDS,
    r"(media|multimodal|parts\W+ at).{0,60}function.?response"
    r"|function.?response\W?(parts|.{0,60}(media|multimodal))": _MOVE_MEDIA,
}

_FUNCTION_KEYS = ("functionDeclarations", "function_declarations")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_CAP_PATHS = ("generationConfig.maxOutputTokens", "generationConfig.thinkingConfig.thinkingBudget")


def build_request(endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
    entries, continuation = split_continuation(prompt.messages, endpoint.origin, "continuationToken")
    prompt = with_fitting_tools(endpoint, prompt, GEMINI_NAMES)
    turns = prepare(entries, endpoint, r"[\w-]{1,128}", names=GEMINI_NAMES)
    refuse_blank_ending(turns, endpoint)
    writer = ContentWriter(
        endpoint,
        prompt,
        media_in_results=_MOVE_MEDIA.name not in prompt.cures,
        ids=_NO_IDS.name not in prompt.cures,
    )
    system = writer.parts(part for turn in turns if turn.role in SYSTEM_ROLES for part in turn.parts)
    generation = without_none(
        maxOutputTokens=prompt.max_tokens,
        temperature=prompt.temperature,
        topP=prompt.top_p,
        stopSequences=list(prompt.stop) or None,
        responseMimeType=None if prompt.schema is None else "application/json",
        responseJsonSchema=None if prompt.schema is None else without_const(prompt.schema),
        seed=prompt.seed,
        responseLogprobs=None if prompt.logprobs is None else True,
        logprobs=prompt.logprobs or None,
        thinkingConfig=_thinking(endpoint, prompt),
    )
    body = without_none(
        systemInstruction={"parts": system} if system else None,
        contents=writer.contents(turn for turn in turns if turn.role not in SYSTEM_ROLES),
        tools=_tools(prompt) or None,
        toolConfig=_tool_config(endpoint, prompt),
        generationConfig=generation or None,
        continuationToken=continuation,
    )
    headers = endpoint.key_header("x-goog-api-key", "")
    return HttpRequest.from_json(_url(endpoint), headers, body, prompt, _CAP_PATHS)


def has_version(endpoint: Endpoint) -> bool:
    return bool({"v1", "v1alpha", "v1beta", "v1beta1"} & set(urlsplit(endpoint.base_url).path.split("/")))


def _url(endpoint: Endpoint) -> str:
    version = "" if has_version(endpoint) else "/v1beta"
    model = quote(endpoint.model.removeprefix("models/"), safe="@")
    return endpoint.url(f"{version}/models/{model}:streamGenerateContent", "alt=sse")


def split_continuation(entries: Sequence[Entry], origin: str, key: str) -> tuple[Sequence[Entry], Any]:
    """A paused answer goes on from its token: the same request again, without the output so far."""
    tokens: list[Any] = []
    for entry in reversed(entries):
        blocks = entry.blocks if isinstance(entry, Response) and entry.finish_reason == "pause" else ()
        own = (state_of(block) for block in blocks if block.replay and block.replay.is_valid_at(origin))
        found = [state[key] for state in own if key in state]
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
    reasoning = reasoning_for(prompt, prompt.max_tokens)
    amount = (
        {"thinkingLevel": reasoning.upper()} if isinstance(reasoning, str) else {"thinkingBudget": reasoning}
    )
    return {"includeThoughts": True, **amount} if may_add(prompt, "includeThoughts") else amount


def _tools(prompt: Prompt) -> list[Json]:
    tools = prompt.tools
    declarations = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": without_const(tool.parameters),
            **tool.extra,
        }
        for tool in tools
        if isinstance(tool, Tool)
    ]
    native = [tool for tool in tools if not isinstance(tool, Tool)]
    if prompt.tool_choice == "none" and not declarations and not any(map(_declares_functions, native)):
        return []  # with no functions there is no other way to say it
    return [*native, {"functionDeclarations": declarations}] if declarations else native


def _declares_functions(tool: Json) -> bool:
    return any(key in tool for key in _FUNCTION_KEYS)


def _tool_config(endpoint: Endpoint, prompt: Prompt) -> Json | None:
    native = [tool for tool in prompt.tools if not isinstance(tool, Tool)]
    functions = [tool for tool in prompt.tools if isinstance(tool, Tool)]
    built_in = [key for tool in native for key in tool if key not in _FUNCTION_KEYS]
    choice = prompt.tool_choice
    if not functions and not any(map(_declares_functions, native)):
        return None  # "Function calling config is set without function_declarations"
    needs_flag = endpoint.host.rules.mixed_tools_flag or _ADD_FLAG.name in prompt.cures
    names = ("includeServerSideToolInvocations", "context circulation")
    flag = bool(built_in) and needs_flag and may_add(prompt, *names)
    config: Json | None = None
    if isinstance(choice, Tool):
        config = {"mode": "ANY", "allowedFunctionNames": [choice.name]}
    elif choice in (None, "auto") and any(tool.strict for tool in functions):
        config = {"mode": "VALIDATED"}
    elif choice and not (
        flag and choice == "auto"
    ):  # the default is valid with the flag, and AUTO may not be
        config = {"mode": _MODES[choice]}
    return without_none(functionCallingConfig=config, includeServerSideToolInvocations=flag or None) or None
