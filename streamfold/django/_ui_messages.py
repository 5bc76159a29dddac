"""The body that `useChat` posts, as messages and decisions. All of it is untrusted input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from django.conf import global_settings, settings
from django.core.exceptions import BadRequest, RequestDataTooBig
from django.http import HttpRequest

from .._client.tools.approval import refusal
from .._surfaces.web.ai_sdk.approvals import Approval, read_approval_id
from .._vocabulary.attachments import Document, Image
from .._vocabulary.blocks import Text, ToolCall
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json, parse_json
from .._vocabulary.messages import Message, ToolResult

Value = TypeVar("Value")

_NO_RESULT = "The call has no result. It may not have been run."
_HIDDEN_RESULT = "The tool ran, but its result was not kept."


class BadUiRequestError(ConfigError, BadRequest):
    """The posted messages are refused. Django answers 400 if the view does not catch it."""


def read_ui_messages(request: HttpRequest) -> list[Message | ToolResult]:
    """Read the conversation that the AI SDK's `useChat` posted.

    Text, files, tool calls and their results are kept. Reasoning, sources and data parts are left out.
    A call can still run only if this site asked for its turn's approval.

    Args:
        request: A POST whose JSON body has `messages`.

    Returns:
        Messages for `client.stream` or `client.run`.

    Raises:
        ConfigError: The body is malformed, is larger than `DATA_UPLOAD_MAX_MEMORY_SIZE`, or has a system
            message or a file URL that is not `data:` or `https:`. The error is also Django's `BadRequest`.
    """
    posted = _posted_messages(request)
    entries: list[Message | ToolResult] = []
    for position, message in enumerate(posted):
        try:
            entries += _read_message(message, is_last=position == len(posted) - 1)
        except ConfigError as error:
            raise BadUiRequestError(f"messages[{position}]: {error.message}") from None
    if not entries:
        raise BadUiRequestError("the messages are empty")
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


def _approval_of(part: Json) -> Approval | None:
    posted = _optional(part, "approval", dict)
    approval = read_approval_id(_field(posted, "id", str)) if posted else None
    return approval if approval and approval.call_id == part.get("toolCallId") else None


def _read_turn(parts: list[Json], *, is_last: bool) -> Iterator[Message | ToolResult]:
    texts = [Text(_field(part, "text", str)) for part in parts if part["type"] == "text"]
    tool_parts = {
        _field(part, "toolCallId", str): part
        for part in parts
        if _is_tool(part) and part.get("state") != "input-streaming"
    }
    approval = next(filter(None, map(_approval_of, tool_parts.values())), None)
    signed = {call.id: call for call in approval.calls} if approval else {}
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
