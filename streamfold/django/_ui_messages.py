"""The body that `useChat` posts, as messages and decisions. All of it is untrusted input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, TypeGuard, TypeVar

from django.conf import global_settings, settings
from django.core.exceptions import BadRequest, RequestDataTooBig
from django.core.signing import BadSignature, Signer
from django.http import HttpRequest

from .._client.tools.approval import refusal
from .._vocabulary.attachments import Document, Image, named, text_of
from .._vocabulary.blocks import Text, ToolCall
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json, parse_json
from .._vocabulary.messages import Message, Part, ToolResult

Value = TypeVar("Value")

_SALT = "streamfold.ai-sdk.approval"
_VERSION = 1
_COMMON_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_NO_RESULT = "The call has no result. It may not have been run."
_HIDDEN_RESULT = "The tool ran, but its result was not kept."


class BadUiRequestError(ConfigError, BadRequest):
    """The posted messages are refused. Django answers 400 if the view does not catch it."""


class _Approval(NamedTuple):
    call_id: str
    #: All the calls of its turn, or none if another approval of the turn has them.
    calls: list[ToolCall]


def signed_approval_ids(waiting: list[str], calls: list[Json]) -> dict[str, str]:
    """The first holds the turn's calls, so that a browser cannot change what will run."""
    ids: dict[str, str] = {}
    fields = [[call["id"], call["name"], call["arguments"]] for call in calls]
    for call_id in waiting:
        content = {"version": _VERSION, "id": call_id, "calls": [] if ids else fields}
        ids[call_id] = Signer(salt=_SALT).sign_object(content, compress=True)
    return ids


def read_ui_messages(request: HttpRequest) -> list[Message | ToolResult]:
    """Read the conversation that the AI SDK's `useChat` posted.

    Text, files, tool calls and their results are kept. Reasoning, sources and data parts are left out.
    A call can still run only if this site asked for its turn's approval.
    A message that got no answer may have been refused, so of its files only text and common images are kept.

    Args:
        request: A POST whose JSON body has `messages`.

    Returns:
        Messages for `client.stream` or `client.run`.

    Raises:
        ConfigError: The body is malformed, is larger than `DATA_UPLOAD_MAX_MEMORY_SIZE`, or has a system
            message or a file URL that is not `data:` or `https:`. Or the last message is blank, or has a
            text file that is not UTF-8. The error is also Django's `BadRequest`.
    """
    posted = _posted_messages(request)
    entries: list[Message | ToolResult] = []
    for position, message in enumerate(posted):
        try:
            entries += _read_message(message, is_last=position == len(posted) - 1)
        except ValueError as error:  # a ConfigError, or urllib's for a malformed URL
            raise BadUiRequestError(f"messages[{position}]: {error}") from None
    if not entries:
        raise BadUiRequestError("the messages are empty")
    # `useChat` posts a refused message again with every later one, which must not fail for it.
    for position, (entry, following) in enumerate(pairwise(entries)):
        if _is_the_users(entry) and _is_the_users(following):
            entries[position] = Message("user", map(_if_every_host_takes_it, entry.content))
    if _is_the_users(last := entries[-1]):
        _check_question(last)
    return entries


def read_ui_decisions(request: HttpRequest) -> dict[str, bool | str]:
    """Read the answers to approval requests that the AI SDK's `useChat` posted.

    Args:
        request: A POST whose JSON body has `messages`.

    Returns:
        The `decisions` for `client.run`: by call id, `True`, `False` or the reason for refusing.
        It is empty unless the last message holds answers that have not been carried out.

    Raises:
        ConfigError: The body is malformed or too large, or this site did not ask for one of the
            approvals. The error is also Django's `BadRequest`.
    """
    last = _posted_messages(request)[-1]
    if _field(last, "role", str) != "assistant":
        return {}
    decisions: dict[str, bool | str] = {}
    for part in _steps(last)[-1]:
        if _is_tool(part) and part.get("state") == "approval-responded":
            if not (approval := _approval_of(part)):
                raise BadUiRequestError("an approval's id was not made by this site for that call")
            approved = _field(part["approval"], "approved", bool)
            decisions[approval.call_id] = approved or _optional(part["approval"], "reason", str) or False
    return decisions


def _is_the_users(entry: Message | ToolResult) -> TypeGuard[Message]:
    return isinstance(entry, Message) and entry.role == "user"


def _if_every_host_takes_it(part: Part) -> Part:
    if not isinstance(part, Image | Document):
        return part
    with suppress(ConfigError):
        if part.base64 and (part.media_type in _COMMON_IMAGES or text_of(part)):
            return part
    return Text(f"[A file{named(part.filename)} could not be sent.]")


def _check_question(question: Message) -> None:
    files = [part for part in question.content if isinstance(part, Image | Document)]
    if not (files or question.text.strip()):
        raise BadUiRequestError("the last message is blank")
    try:
        for file in files:
            text_of(file)
    except ConfigError as error:
        raise BadUiRequestError(error.message) from None


def _posted_messages(request: HttpRequest) -> list[Any]:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or global_settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    try:
        if int(request.META.get("CONTENT_LENGTH") or 0) > limit or len(request.body) > limit:
            raise RequestDataTooBig
        body = parse_json(request.body.decode("utf-8-sig"))
    except RequestDataTooBig:
        raise BadUiRequestError(f"the body is over {limit} bytes (DATA_UPLOAD_MAX_MEMORY_SIZE)") from None
    except ValueError as error:
        raise BadUiRequestError(f"the body is not JSON: {error}") from None
    if not (messages := _field(body, "messages", list)):
        raise BadUiRequestError("the messages are empty")
    return messages


def _field(value: Any, name: str, kind: type[Value]) -> Value:
    member = value.get(name) if isinstance(value, dict) else None
    if not isinstance(member, kind):
        raise BadUiRequestError(f"{name!r} is missing or is not a {kind.__name__}")
    return member


def _optional(value: Json, name: str, kind: type[Value]) -> Value | None:
    return None if value.get(name) is None else _field(value, name, kind)


def _steps(message: Json) -> list[list[Json]]:
    steps: list[list[Json]] = [[]]
    for part in _field(message, "parts", list):
        if _field(part, "type", str) != "step-start":
            steps[-1].append(part)
        elif steps[-1]:
            steps.append([])
    return steps


def _read_message(message: Any, *, is_last: bool) -> Iterator[Message | ToolResult]:
    role = _field(message, "role", str)
    if role not in ("user", "assistant"):
        raise BadUiRequestError(f"the role {role!r:.40} is refused: set a system prompt on the server")
    steps = _steps(message)
    for step in steps:
        if role == "assistant":
            yield from _read_turn(step, is_last=is_last and step is steps[-1])
        elif content := [_read_user_part(part) for part in step if part["type"] in ("text", "file")]:
            yield Message("user", content)


def _read_user_part(part: Json) -> Text | Image | Document:
    if part["type"] == "text":
        return Text(_field(part, "text", str))
    url, media_type = _field(part, "url", str), _field(part, "mediaType", str)
    # A host reads other schemes, such as gs: and s3:, with the site's own permissions.
    if not url.lower().startswith(("data:", "https://")):
        raise BadUiRequestError("a file's URL must begin with data: or https:")
    kind = Image if media_type.startswith("image/") else Document
    return kind(url, media_type=media_type, filename=_optional(part, "filename", str))


def _is_tool(part: Json) -> bool:
    return bool(part["type"] == "dynamic-tool" or part["type"].startswith("tool-"))


def _approval_of(part: Json) -> _Approval | None:
    """What the id of the part's approval holds, if this site made it for that call."""
    if not (posted := _optional(part, "approval", dict)):
        return None
    try:
        content = Signer(salt=_SALT).unsign_object(_field(posted, "id", str))
    except (BadSignature, UnicodeError):
        return None
    if content["id"] != part.get("toolCallId"):
        return None
    return _Approval(content["id"], [ToolCall(*fields) for fields in content["calls"]])


def _read_turn(parts: list[Json], *, is_last: bool) -> Iterator[Message | ToolResult]:
    texts = [Text(_field(part, "text", str)) for part in parts if part["type"] == "text"]
    tool_parts = {
        _field(part, "toolCallId", str): part
        for part in parts
        if _is_tool(part) and part.get("state") != "input-streaming"
    }
    approvals = filter(None, map(_approval_of, tool_parts.values()))
    signed = {call.id: call for call in next((each.calls for each in approvals if each.calls), [])}
    calls = signed | {
        call_id: _read_call(part) for call_id, part in tool_parts.items() if call_id not in signed
    }
    if texts or calls:
        yield Message("assistant", [*texts, *calls.values()])
    for call in calls.values():
        result = _read_result(call, tool_parts.get(call.id, {}))
        if result:
            yield result
        elif not (is_last and call.id in signed):  # a run would run a call that has no result
            yield ToolResult(call, _NO_RESULT, is_error=True)


def _read_call(part: Json) -> ToolCall:
    name = (
        _field(part, "toolName", str)
        if part["type"] == "dynamic-tool"
        else part["type"].removeprefix("tool-")
    )
    if not name or not part["toolCallId"]:
        raise BadUiRequestError("a tool call has no name or no id")
    return ToolCall(part["toolCallId"], name, _json_text(part.get("input") or {}))


def _read_result(call: ToolCall, part: Json) -> ToolResult | None:
    match part.get("state"), part.get("output"):
        case "output-available", None:
            return ToolResult(call, _HIDDEN_RESULT)
        case "output-available", output:
            return ToolResult(call, output if isinstance(output, str) else _json_text(output))
        case "output-error", _:
            return ToolResult(call, _field(part, "errorText", str), is_error=True)
        case "output-denied", _:
            reason = _optional(_optional(part, "approval", dict) or {}, "reason", str)
            return refusal(call, reason or False)
    return None


def _json_text(value: Any) -> str:
    try:
        return compact_json(value)
    except RecursionError:
        raise BadUiRequestError("a tool's input or output is nested too deeply") from None
