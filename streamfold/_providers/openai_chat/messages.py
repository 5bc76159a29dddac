"""A history as Chat messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..._vocabulary.attachments import Attachment, Image, named
from ..._vocabulary.blocks import Reasoning, Refusal, Text, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.media_types import PDF
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import Marks, NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from ..host_rules import HostRules
from ..host_table import HOST_TABLE
from ..request.changes import may_add, note_change
from ..request.documents import as_prompt_text, check_image, file_name, unsupported_document
from ..request.history import (
    SYSTEM_ROLES,
    HistoryTurn,
    acknowledgement,
    arguments_text,
    blank_prompt,
    media_after_results,
    opening,
    prepare,
    result_text,
    state_of,
)
from ..request.makers import PLACEHOLDER_SIGNATURE, maker_of
from ..request.tools import marks_taken
from .thoughts import FRAGMENT_FIELDS, join_details

_REASONING_FIELDS = ("reasoning_content", "reasoning")


class PassedOn(NamedTuple):
    """What a server is sent only if it may be a gateway, which passes it on to another maker's model."""

    #: Files other than images and PDFs, in either kind of part.
    any_file: bool
    #: Those whose issuer is unknown.
    signatures: bool
    #: A tool's `cache_control`. A host that the caller describes asks for it with the rule `marks`.
    tool_marks: bool


def passed_on(endpoint: Endpoint) -> PassedOn:
    host, is_other_server = endpoint.host, endpoint.is_compatible_server
    is_unknown = host.name not in HOST_TABLE
    return PassedOn(
        any_file=is_other_server or is_unknown,
        signatures=host.generic or is_unknown or host.rules.openrouter_extensions,
        tool_marks=is_other_server or "cache_control" in marks_taken(endpoint),
    )


def write_messages(endpoint: Endpoint, prompt: Prompt) -> list[Json]:
    turns = prepare(
        prompt.messages, endpoint, endpoint.host.rules.call_id_pattern, marks=marks_taken(endpoint)
    )
    messages: list[Json] = []
    for turn in turns:
        if turn.role == "tool":
            messages += _results(endpoint, turn.parts)
        elif turn.role != "assistant":
            role = (
                "system" if turn.role == "developer" and not endpoint.host.rules.developer_role else turn.role
            )
            if role != turn.role:
                note_change("sending a developer message as a system message")
            content = _content(_parts(endpoint, turn.parts), keep_apart=role == "user")
            messages.append(without_none(role=role, content=content, name=_name(endpoint, turn)))
        elif message := _assistant(endpoint, turn, bool(prompt.tools)):
            _sign_for_gemini(endpoint, prompt, message)
            messages.append(message)
    if all(message["role"] in SYSTEM_ROLES for message in messages):
        raise blank_prompt(endpoint)
    return _in_accepted_order(messages, endpoint.host.rules)


def _name(endpoint: Endpoint, turn: HistoryTurn) -> str | None:
    if not turn.name or not endpoint.host.rules.message_names:
        return None
    return re.sub(r"[\s<>|\\/]", "_", str(turn.name))  # OpenAI refuses these


def _content(parts: list[Json], *, keep_apart: bool = False) -> str | list[Json]:
    plain = all(part.keys() == {"type", "text"} for part in parts)
    return "".join(part["text"] for part in parts) if plain and not (keep_apart and parts[1:]) else parts


def _parts(endpoint: Endpoint, parts: Iterable[Any]) -> list[Json]:
    written: list[Json] = []
    for part in parts:
        if isinstance(part, Marks):
            written[-1:] = [{**last, **part.data} for last in written[-1:]]
        elif isinstance(part, Text | Refusal):
            # 0.1.0 saved a cache mark as the text's state.
            mark = state_of(part).get("cache_control") if endpoint.host.rules.openrouter_extensions else None
            written += [without_none(type="text", text=part.text, cache_control=mark)] if part.text else []
        elif isinstance(part, NativePart):
            written.append(part.data)
        elif isinstance(part, Attachment):
            written.append(_attachment(endpoint, part))
    return written


def _attachment(endpoint: Endpoint, part: Attachment) -> Json:
    host, any_file = endpoint.host, passed_on(endpoint).any_file
    if isinstance(part, Image):
        if not any_file:
            check_image(endpoint, part)
        return {"type": "image_url", "image_url": without_none(url=part.url, detail=part.detail)}
    if text := as_prompt_text(part):
        return {"type": "text", "text": text}
    if part.media_type != PDF and not (any_file and host.rules.accepts_pdf and part.base64):
        raise unsupported_document(endpoint, part)
    if not host.rules.accepts_pdf:
        raise endpoint.cannot(f"a PDF{named(part.filename)}", "send its text, or its pages as images")
    if host.rules.pdf_part == "document_url":
        return without_none(
            type="document_url", document_url=part.url, document_name=part.title or part.filename
        )
    if part.base64 is None and not host.rules.openrouter_extensions:
        raise endpoint.cannot("a PDF by URL", "pass its bytes or a pathlib.Path")
    return {"type": "file", "file": {"filename": file_name(part), "file_data": part.url}}


def _results(endpoint: Endpoint, results: list[ToolResult]) -> Iterator[Json]:
    for result in results:
        marks = [part for part in result.content if isinstance(part, Marks)]
        content = _content(_parts(endpoint, [Text(result_text(result)), *marks]))
        yield {"role": "tool", "tool_call_id": result.call.id, "content": content}
    if media := media_after_results(results):  # a tool message holds only text
        yield {"role": "user", "content": _parts(endpoint, media)}


def _assistant(endpoint: Endpoint, turn: HistoryTurn, has_tools: bool) -> Json | None:
    parts = _parts(endpoint, turn.parts)
    calls = [_call(endpoint, part) for part in turn.parts if isinstance(part, ToolCall)]
    if not parts and not calls:
        return None
    thoughts = [part for part in turn.parts if isinstance(part, Reasoning)]
    message = {
        "role": "assistant",
        "content": _content([*_thinking_parts(endpoint, thoughts), *parts]) or None,
    }
    message |= without_none(tool_calls=calls or None, name=_name(endpoint, turn))
    message |= _reasoning_fields(endpoint, thoughts)
    if (field := endpoint.host.rules.required_reasoning_field) and (calls or has_tools):
        message.setdefault(field, "")
    return message


def _sign_for_gemini(endpoint: Endpoint, prompt: Prompt, message: Json) -> None:
    """Gemini refuses a turn whose first call is unsigned. OpenRouter has another field, and sees to that."""
    calls = message.get("tool_calls")
    if not calls or maker_of(endpoint).dialect != "gemini" or endpoint.host.rules.openrouter_extensions:
        return
    is_signed = "extra_content" in calls[0] or message.keys() & {*FRAGMENT_FIELDS, "reasoning_opaque"}
    if not is_signed and passed_on(endpoint).signatures and may_add(prompt, "extra_content"):
        note_change("giving an unsigned tool call the placeholder signature")
        calls[0]["extra_content"] = {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}}


def _call(endpoint: Endpoint, call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_text(call)}
    signature = _signed_state(endpoint, call).get("extra_content")
    return without_none(id=call.id, type="function", function=function, extra_content=signature)


def _signed_state(endpoint: Endpoint, part: Reasoning | ToolCall) -> Json:
    """A dict, or a body folded by its format's name, has no known issuer."""
    has_known_issuer = part.replay is not None and "/" in part.replay.origin
    return state_of(part) if has_known_issuer or passed_on(endpoint).signatures else {}


def _thinking_parts(endpoint: Endpoint, thoughts: list[Reasoning]) -> Iterator[Json]:
    """Mistral's reasoning comes as a part of the content, and goes back as one."""
    for thought in thoughts:
        state = (
            state_of(thought)
            if "content" in endpoint.host.rules.reasoning_fields
            else _signed_state(endpoint, thought)
        )
        if state.get("field") == "content":
            thinking = [{"type": "text", "text": thought.text}]
            yield without_none(type="thinking", thinking=thinking, signature=state.get("signature"))


def _reasoning_fields(endpoint: Endpoint, thoughts: list[Reasoning]) -> Json:
    """Reasoning goes back in the field that it came in, or else in the one that the host has."""
    states = [_signed_state(endpoint, thought) for thought in thoughts]
    for field in FRAGMENT_FIELDS:
        if details := join_details(detail for state in states for detail in state.get(field, ())):
            signed = [detail for detail in details if detail.get("signature") or detail.get("data")]
            # litellm's proxy passes its blocks on to Claude, which refuses an unsigned one.
            if kept := signed if field == "thinking_blocks" else details:
                return {field: kept}
    text = "".join(thought.text for thought in thoughts)
    if copilot := [state for state in states if state.get("field") == "reasoning_text"]:
        signature = next(filter(None, (state.get("signature") for state in reversed(copilot))), None)
        return without_none(reasoning_text=text or None, reasoning_opaque=signature)
    came_in = state_of(thoughts[0]).get("field") if thoughts else None
    taken = [name for name in endpoint.host.rules.reasoning_fields if name in _REASONING_FIELDS]
    if came_in not in _REASONING_FIELDS or not taken:
        return {}
    return {came_in if came_in in taken else taken[0]: text}


def _in_accepted_order(messages: list[Json], rules: HostRules) -> list[Json]:
    """The messages in an order that the host, or its model's chat template, accepts."""
    if not rules.later_system:
        given, messages = messages, sorted(messages, key=lambda message: message["role"] not in SYSTEM_ROLES)
        if messages != given:
            note_change("moving a later system message to the start")
    runs: list[list[Json]] = []
    for message in messages:
        role, before = message["role"], runs[-1][0]["role"] if runs else None
        if role == "system" and not rules.system_role:
            note_change("sending a system message as the user's")
            role, message = "user", {**message, "role": "user"}
        if role == "user" and before == "tool" and not rules.user_after_tool:
            runs.append([{"role": "assistant", "content": acknowledgement()}])
        if role == "assistant" and before in (None, *SYSTEM_ROLES) and not rules.repeated_roles:
            runs.append([{"role": "user", "content": opening()}])
        # Many templates take one system message, whatever the server.
        is_leading_system = role == "system" and len(runs) == 1
        if role == before and (is_leading_system or (role != "tool" and not rules.repeated_roles)):
            note_change(f"joining {role} messages that follow each other")
            runs[-1].append(message)
        else:
            runs.append([message])
    ordered = [run[0] if len(run) == 1 else _joined(run) for run in runs]
    if ordered[-1]["role"] == "assistant" and not rules.assistant_last:
        note_change("marking the assistant's last message as a prefix")
        ordered[-1] = {**ordered[-1], "prefix": True}
    return ordered


def _joined(run: list[Json]) -> Json:
    """Only the last can have calls, since results would follow them."""
    contents: list[Any] = [message["content"] for message in run if message["content"]]
    joined = dict(run[-1])
    if all(isinstance(content, str) for content in contents):
        joined["content"] = "\n\n".join(contents)
    else:
        lists = ([{"type": "text", "text": some}] if isinstance(some, str) else some for some in contents)
        joined["content"] = [part for parts in lists for part in parts]
    if any(message.get("name") != joined.get("name") for message in run):
        joined.pop("name", None)
    return joined
