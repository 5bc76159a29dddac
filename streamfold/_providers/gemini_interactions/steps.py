"""A history as the `input` of an Interactions request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from ..._vocabulary.attachments import Attachment, Image
from ..._vocabulary.blocks import Opaque, Reasoning, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from ..request.changes import may_add, note_change
from ..request.documents import as_prompt_text, check_image
from ..request.history import (
    HistoryTurn,
    arguments_object,
    blank_prompt,
    media_after_results,
    opening,
    state_of,
)
from ..request.makers import PLACEHOLDER_SIGNATURE
from ..request.refusals import DROP_REASONING

#: The types of content beside text.
MEDIA = ("image", "audio", "video", "document")


def write_steps(endpoint: Endpoint, prompt: Prompt, turns: Iterable[HistoryTurn]) -> list[Json]:
    steps: list[Json] = []
    # Neighbouring answers, such as a paused one and its rest, are one turn to the model.
    for is_answer, group in groupby(turns, lambda turn: turn.role == "assistant"):
        if is_answer:
            answer = [step for turn in group for step in _model_steps(endpoint, prompt, turn.parts)]
            _sign_first_call(answer, prompt)
            steps += answer
        else:
            steps += [step for turn in group for step in _user_steps(endpoint, turn)]
    if not steps:
        raise blank_prompt(endpoint)
    if steps[0]["type"] != "user_input":
        steps.insert(0, {"type": "user_input", "content": [_text(opening())]})
    return steps


def _user_steps(endpoint: Endpoint, turn: HistoryTurn) -> Iterator[Json]:
    parts = turn.parts
    if turn.role == "tool":
        yield from map(_result, parts)
        parts = media_after_results(parts)  # only newer models take media inside a result
    if content := [wire for part in parts if (wire := _content(endpoint, part))]:
        yield {"type": "user_input", "content": content}


def _result(result: ToolResult) -> Json:
    fields = without_none(name=result.call.name, result=result.text, is_error=result.is_error or None)
    return {"type": "function_result", "call_id": result.call.id, **fields}


def _model_steps(endpoint: Endpoint, prompt: Prompt, parts: Iterable[Any]) -> Iterator[Json]:
    for part in parts:
        state = state_of(part)
        if isinstance(part, ToolCall):
            fields = {"id": part.id, "name": part.name, "arguments": arguments_object(part)}
            yield {**state, "type": "function_call", **fields}
        elif isinstance(part, Reasoning):
            summary = [*([_text(part.text)] if part.text else ()), *state.get("summary", ())]
            if signature := state.get("signature"):
                yield without_none(type="thought", signature=signature, summary=summary or None)
        elif isinstance(part, Opaque) and part.kind not in MEDIA:
            # A server tool's steps are signed too, and are not valid without that.
            if part.kind != "continuation" and DROP_REASONING.name not in prompt.cures:
                yield state
        elif content := _content(endpoint, part):
            yield {"type": "model_output", "content": [content]}


def _sign_first_call(steps: list[Json], prompt: Prompt) -> None:
    """A turn's first call needs a signature, which Google puts on it or on a thought before it."""
    for step in steps:
        if step.get("signature") and step["type"] in ("thought", "function_call"):
            return
        if step["type"] == "function_call":
            if may_add(prompt, "signature", "thought signature"):
                note_change("giving an unsigned tool call the placeholder signature")
                step["signature"] = PLACEHOLDER_SIGNATURE
            return


def _content(endpoint: Endpoint, part: Any) -> Json | None:
    if isinstance(part, Opaque | NativePart):
        return part.data
    if not isinstance(part, Attachment):
        return _text(part.text) if part.text else None
    if text := as_prompt_text(part):
        return _text(text)
    if isinstance(part, Image):
        check_image(endpoint, part)
    family = (part.media_type or "").partition("/")[0]
    source = {"uri": part.url} if part.base64 is None else {"data": part.base64}
    return without_none(type=family if family in MEDIA else part.type, mime_type=part.media_type, **source)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
