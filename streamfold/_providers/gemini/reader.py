"""generateContent chunks to a draft."""

from __future__ import annotations

from ..._vocabulary.jsontext import Json, compact_json
from ..._vocabulary.usage import Usage
from ..builder import OpenBlock, ResponseBuilder, string
from ..failures import is_error
from ..reader import EventReader, reasons
from .partial_args import PartialArguments

_COUNTS = {
    "promptTokenCount",
    "toolUsePromptTokenCount",
    "cachedContentTokenCount",
    "candidatesTokenCount",
    "thoughtsTokenCount",
}
_PART_LABELS = ("thought", "thoughtSignature", "partMetadata")


class GeminiReader(EventReader):
    finish_reasons = reasons(
        stop="STOP",
        length="MAX_TOKENS",
        content_filter="SAFETY RECITATION PROHIBITED_CONTENT IMAGE_SAFETY IMAGE_RECITATION "
        "IMAGE_PROHIBITED_CONTENT BLOCKLIST SPII MODEL_ARMOR ESCALATION",
        pause="CONTINUATION",
        error="MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS "
        "MISSING_THOUGHT_SIGNATURE PUP_LIMITED_DISABLED",
    )

    def __init__(self, draft: ResponseBuilder, *, cumulative_text: bool = False) -> None:
        super().__init__(draft)
        self._prose: OpenBlock | None = None
        self._streamed_call: tuple[OpenBlock, PartialArguments] | None = None
        self._last_usage: Json | None = None
        self._text_so_far = {"text": "", "reasoning": ""} if cumulative_text else None

    def read(self, event: str, payload: Json) -> None:
        if not self.draft.started and payload.keys() & {"candidates", "promptFeedback", "usageMetadata"}:
            self.recognised = True
            self.draft.request_id = self.draft.request_id or string(payload.get("responseId")) or None
            self.draft.identify(payload.get("responseId"), payload.get("modelVersion"))
        candidates = payload.get("candidates") or ()
        if payload.get("error") if candidates else is_error(payload):
            self.fail(payload)
        for candidate in candidates:
            if not candidate.get("index"):
                self._read_candidate(candidate)
        if (feedback := payload.get("promptFeedback")) and feedback.get("blockReason"):
            self.finish(feedback["blockReason"], reason="content_filter")
        if (usage := payload.get("usageMetadata")) and usage != self._last_usage:
            self._read_usage(usage)

    def _read_candidate(self, candidate: Json) -> None:
        content = candidate.get("content")
        for part in (content.get("parts") or ()) if content else ():
            prose = self._prose
            if len(part) == 1 and "text" in part and prose and prose.type == "text" and not self._text_so_far:
                self.draft.write(prose, part["text"])
            else:
                self._read_part(part)
        if candidate.get("continuationToken"):
            self._close_prose()
            state = {"continuationToken": candidate["continuationToken"]}
            self.draft.close(self.draft.open_opaque("continuation", state, acts=False))
        if candidate.get("finishReason"):
            self.finish(candidate["finishReason"], candidate.get("finishMessage"))

    def _read_part(self, part: Json) -> None:
        kind = next((name for name in part if name not in _PART_LABELS and part[name] is not None), "text")
        signature = string(part.get("thoughtSignature"))
        block_type, text = "reasoning" if part.get("thought") else "text", part.get("text") or ""
        if part.get("functionCall") is not None:
            self._read_prose(block_type, text, "")  # gateways fill in every field of a part
            self._close_prose()
            self._read_call(part["functionCall"], signature)
        elif kind == "text" or text:
            self._read_prose(block_type, text, signature)
        else:
            self._close_prose()
            self.draft.close(self.draft.open_opaque(kind, dict(part), acts=True))

    def _read_prose(self, block_type: str, text: str, signature: str) -> None:
        if self._text_so_far and text:
            before = self._text_so_far[block_type]
            text = text.removeprefix(before)
            self._text_so_far[block_type] = before + text
        if not text and not signature:
            return
        if self._prose is None or self._prose.type != block_type:
            self._close_prose()
            self._prose = self.draft.open(block_type)
        signed_from = self._prose.buffer.length
        self.draft.write(self._prose, text)
        if signature:
            # The signature covers only this part, which must go back unmerged.
            self._prose.state = {"thoughtSignature": signature, "signed_from": signed_from}
            self._close_prose()

    def _close_prose(self) -> None:
        if self._prose:
            self.draft.close(self._prose)
            self._prose = None

    def _read_call(self, function: Json, signature: str) -> None:
        if function.get("name") or self._streamed_call is None:
            call_id = function.get("id") or self.draft.make_up_id(len(self.draft.blocks))
            self._streamed_call = self.draft.open_call(call_id, function.get("name")), PartialArguments()
        call, arguments = self._streamed_call
        if signature:
            call.state["thoughtSignature"] = signature
        for argument in function.get("partialArgs") or ():
            arguments.add(argument)
            self.draft.progress += 1
        call.cut = bool(function.get("willContinue"))
        if not call.cut:
            self._streamed_call = None
            self.draft.write(
                call, compact_json(function["args"]) if function.get("args") else arguments.to_json()
            )
            self.draft.close(call)

    def _read_usage(self, usage: Json) -> None:
        """It comes with every delta, so this is `count` without its cost."""
        self._last_usage, counts = usage, self._counts
        for name in usage:
            if name in _COUNTS and usage[name] is not None:
                counts[name] = int(usage[name])
        if counts:  # Vertex starts with metadata that counts nothing
            thoughts, cached = counts["thoughtsTokenCount"], counts["cachedContentTokenCount"]
            output_tokens = counts["candidatesTokenCount"] + thoughts
            input_tokens = counts["promptTokenCount"] + counts["toolUsePromptTokenCount"]
            self.draft.report(Usage(input_tokens, output_tokens, cached, 0, thoughts))
