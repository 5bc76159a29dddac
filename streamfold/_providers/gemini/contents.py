"""A history as the `contents` of a generateContent request."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Opaque, Reasoning, ToolCall
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from ..request.changes import may_add, note_change
from ..request.documents import as_prompt_text
from ..request.history import (
    HistoryTurn,
    arguments_object,
    blank_prompt,
    media_after_results,
    opening,
    result_media,
    state_of,
)
from ..request.makers import PLACEHOLDER_SIGNATURE
from ..response.builder import MADE_UP_ID


def _sign_first_call(parts: list[Json], prompt: Prompt) -> None:
    """A caller's own parts may spell the keys as Google's Python SDK does."""
    call = next((part for part in parts if part.get("functionCall") or part.get("function_call")), None)
    is_signed = call and (call.get("thoughtSignature") or call.get("thought_signature"))
    if call and not is_signed and may_add(prompt, "thoughtSignature"):
        note_change("giving an unsigned tool call the placeholder signature")
        call.pop("thought_signature", None)
        call["thoughtSignature"] = PLACEHOLDER_SIGNATURE


class ContentWriter:
    def __init__(self, endpoint: Endpoint, prompt: Prompt, *, media_in_results: bool, ids: bool) -> None:
        self._endpoint, self._prompt = endpoint, prompt
        self._media_in_results = media_in_results
        self._ids = ids

    def contents(self, turns: Iterable[HistoryTurn]) -> list[Json]:
        contents: list[Json] = []
        for turn in turns:
            role, parts = "model" if turn.role == "assistant" else "user", self.parts(turn.parts)
            _sign_first_call(parts, self._prompt)
            # A call must follow a user's turn.
            if contents and role == contents[-1]["role"] == "model":
                contents[-1]["parts"] += parts
            elif parts:
                if not contents and role == "model":
                    contents.append({"role": "user", "parts": [{"text": opening()}]})
                contents.append({"role": role, "parts": parts})
            results = (part for part in turn.parts if isinstance(part, ToolResult))
            if media := media_after_results(
                result for result in results if not self._holds_its_media(result)
            ):
                contents.append({"role": "user", "parts": self.parts(media)})
        if not contents:
            raise blank_prompt(self._endpoint)
        return contents

    def parts(self, parts: Iterable[Any]) -> list[Json]:
        return [wire for part in parts for wire in self._part(part)]

    def _part(self, part: Any) -> Iterator[Json]:
        if isinstance(part, ToolResult):
            response = {"error" if part.is_error else "output": part.text}
            media = self.parts(result_media(part)) if self._holds_its_media(part) else None
            fields = without_none(**self._label(part.call), response=response, parts=media or None)
            yield {"functionResponse": fields}
        elif isinstance(part, Attachment):
            yield self._attachment(part)
        elif isinstance(part, ToolCall):
            yield {**state_of(part), "functionCall": {**self._label(part), "args": arguments_object(part)}}
        elif isinstance(part, Opaque | NativePart):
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

    def _holds_its_media(self, result: ToolResult) -> bool:
        """A function response has no part for text."""
        return self._media_in_results and not any("text" in part for part in self.parts(result_media(result)))

    def _label(self, call: ToolCall) -> Json:
        # Vertex, where it issues no ids, also rejects them.
        has_id = self._ids and not call.id.startswith(MADE_UP_ID)
        return without_none(id=call.id if has_id else None, name=call.name)

    def _attachment(self, attachment: Attachment) -> Json:
        if text := as_prompt_text(attachment):
            return {"text": text}
        if attachment.base64 is not None:
            return {"inlineData": {"mimeType": attachment.media_type, "data": attachment.base64}}
        if not attachment.media_type:
            advice = 'pass Image(url, media_type="image/png")'
            raise self._endpoint.cannot("an image URL of unknown type", advice)
        return {"fileData": {"mimeType": attachment.media_type, "fileUri": attachment.url}}
