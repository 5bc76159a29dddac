"""A history as the `input` of a Responses request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..._vocabulary.attachments import Image
from ..._vocabulary.blocks import Opaque, Reasoning, Refusal, Text, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import Marks, NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from ..request.changes import may_add, note_change
from ..request.documents import as_prompt_text, check_image, file_name, unsupported_document
from ..request.history import SYSTEM_ROLES, HistoryTurn, arguments_text, blank_prompt, result_text, state_of
from ..request.refusals import DROP_REASONING


class ItemWriter:
    def __init__(self, endpoint: Endpoint, prompt: Prompt) -> None:
        self._endpoint, self._prompt = endpoint, prompt
        #: The host keeps its answers, so an id alone finds an item. `None` leaves the host's default.
        self._is_stored = prompt.extra_body.get("store", False) is not False
        self._used_ids: set[str] = set()
        #: The history has reasoning that cannot go back, as this host encrypts it only when asked.
        self.met_bare_reasoning = False

    def write(self, turns: list[HistoryTurn]) -> list[Json]:
        items: list[Json] = []
        for turn in turns:
            if turn.role == "assistant":
                items += self._output_items(turn.parts)
            elif turn.role == "tool":
                items += map(self._result, turn.parts)
            else:
                items.append({"role": turn.role, "content": self._content(turn.parts)})
        if all(item.get("role") in SYSTEM_ROLES for item in items):
            raise blank_prompt(self._endpoint)
        return items

    def _content(self, parts: Iterable[Any]) -> str | list[Json]:
        written: list[Json] = []
        for part in parts:
            if isinstance(part, Marks):
                written[-1:] = [{**last, **part.data} for last in written[-1:]]
            else:
                written.append(self._part(part))
        if len(written) > 1 or (written and written[0].keys() != {"type", "text"}):
            return written
        return written[0]["text"] if written else ""

    def _part(self, part: Any) -> Json:
        if isinstance(part, NativePart):
            return part.data
        if isinstance(part, Image):
            check_image(self._endpoint, part)
            detail = part.detail or ("auto" if may_add(self._prompt, "detail") else None)
            return without_none(type="input_image", image_url=part.url, detail=detail)
        text = part.text if isinstance(part, Text) else as_prompt_text(part)
        if text is not None:
            return {"type": "input_text", "text": text}
        if part.media_type.startswith(("image/", "audio/", "video/")):
            raise unsupported_document(self._endpoint, part)
        if part.base64 is None:
            return {"type": "input_file", "file_url": part.url}
        return {"type": "input_file", "filename": file_name(part), "file_data": part.url}

    def _result(self, result: ToolResult) -> Json:
        text = result_text(result)
        rest = (
            [] if isinstance(result.content, str) else [p for p in result.content if not isinstance(p, Text)]
        )
        output = self._content([Text(text), *rest] if text else rest)
        return {"type": "function_call_output", "call_id": result.call.id, "output": output}

    def _output_items(self, parts: list[Any]) -> list[Json]:
        items = list(self._linked_items(part for part in parts if not isinstance(part, Marks)))
        while (
            items and items[-1].get("type") == "reasoning"
        ):  # "provided without its required following item"
            items.pop()
        return items

    def _linked_items(self, parts: Iterable[Any]) -> Iterator[Json]:
        """An item's id links it to the reasoning before it. Without that reasoning, the id is refused."""
        is_linked = DROP_REASONING.name not in self._prompt.cures
        for part in parts:
            if isinstance(part, NativePart):
                raise self._endpoint.cannot(f"a part of the type {part.kind!r}", "put it in a user's message")
            state = state_of(part)
            is_new = state.get("id") not in self._used_ids
            self._used_ids.update(filter(None, [state.get("id")]))
            if isinstance(part, Reasoning):
                is_whole = self._is_stored or state.get("encrypted_content") or state.get("content")
                self.met_bare_reasoning |= not is_whole
                is_linked = bool(is_whole) and is_new
                if is_linked:
                    kept = {name: value for name, value in state.items() if name != "status"}
                    yield {"summary": [], **without_none(**kept)}
                else:
                    note_change("leaving out earlier reasoning")
            elif isinstance(part, Opaque):
                if is_new and (is_linked or part.kind == "compaction"):
                    yield state
            else:
                state = state if is_linked and is_new else {**state, "id": None}
                yield _call(part, state) if isinstance(part, ToolCall) else _message(part, state)


def _call(call: ToolCall, state: Json) -> Json:
    fields = {
        "type": "function_call",
        "call_id": call.id,
        "name": call.name,
        "arguments": arguments_text(call),
    }
    return {**without_none(**state), **fields}


def _message(part: Text | Refusal, state: Json) -> Json:
    message = without_none(type="message", role="assistant", id=state.get("id"), phase=state.get("phase"))
    if "id" not in message:
        return {**message, "content": part.text}
    content: Json = {"type": "refusal", "refusal": part.text}
    if isinstance(part, Text):
        content = {"type": "output_text", "text": part.text, "annotations": state.get("annotations", [])}
    return {**message, "status": "completed", "content": [content]}
