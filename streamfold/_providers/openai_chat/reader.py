"""Chat chunks to a draft."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.chunks import Finish
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.usage import Usage
from ..builder import OpenBlock, ResponseBuilder, string
from ..failures import is_error
from ..reader import EventReader, reasons
from .calls import CallAssembler
from .details import PROSE_FIELDS, join_details

_FRAGMENTS_PER_JOIN = 256


class ChatReader(EventReader):
    finish_reasons = reasons(
        stop="stop eos",
        tool_calls="tool_calls function_call",
        length="length model_length",
        content_filter="content_filter",
        error="error insufficient_system_resource",
    )
    done_is_terminal = True

    def __init__(self, draft: ResponseBuilder) -> None:
        super().__init__(draft)
        self._calls = CallAssembler(draft)
        self._text: OpenBlock | None = None
        self._refusal: OpenBlock | None = None
        self._reasoning: OpenBlock | None = None
        self._details: list[Json] = []
        self._fragments: list[Json] = []

    def read(self, event: str, payload: Json) -> None:
        if not self.draft.started:
            self.recognised = self.recognised or "choices" in payload
            if "choices" in payload:
                self.draft.identify(payload.get("id"), payload.get("model"))
        choices = payload.get("choices") or ()
        if payload.get("error") if choices else is_error(payload):
            self.fail(payload)
        for choice in choices:
            self.recognised = True
            if not choice.get("index"):
                self._read_choice(choice)
        if payload.get("usage"):
            self._read_usage(payload["usage"])
        elif "x_groq" in payload:
            self._read_groq(payload["x_groq"] or {})

    def _read_choice(self, choice: Json) -> None:
        delta = choice.get("delta")
        # Perplexity sends the whole `message` so far beside each delta.
        if not delta and choice.get("message") and not self.draft.blocks:
            delta = dict(choice["message"])
            delta["tool_calls"] = [
                {**call, "index": n} for n, call in enumerate(delta.get("tool_calls") or ())
            ]
        if delta:
            content = delta.get("content")
            if len(delta) == 1 and type(content) is str and self._text and not self._reasoning:
                self.draft.write(self._text, content)
            else:
                self._read_delta(delta)
        if choice.get("error"):
            self.fail(choice["error"])
        if choice.get("finish_reason"):
            if choice["finish_reason"] != "error" and not self.error:
                self._calls.close_whole_calls()
            self.finish(choice["finish_reason"])

    def _read_delta(self, delta: Json) -> None:
        # Hosts mirror the same reasoning in up to three fields.
        field = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if delta.get(field):
            self._think(delta[field], field)
        for fragment in delta.get("reasoning_details") or ():
            self._read_detail(fragment, mirrored=bool(delta.get(field)))
        if content := delta.get("content"):
            self._read_content(content)
        if delta.get("refusal"):
            self._refusal = self._refusal or self.draft.open("refusal")
            self.draft.write(self._refusal, delta["refusal"])
        if delta.get("tool_calls") or delta.get("function_call"):
            self._close_reasoning()
            for fragment in delta.get("tool_calls") or [{"function": delta["function_call"]}]:
                self._calls.read(fragment)
        for kind in ("executed_tools", "images"):  # Groq's server tools, OpenRouter's pictures
            for item in delta.get(kind) or ():
                self.draft.close(self.draft.open_opaque(kind, dict(item), acts=True))

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self._close_reasoning()
            self._text = self._text or self.draft.open("text")
            self.draft.write(self._text, content)
            return
        for part in content:  # Mistral
            if part["type"] == "thinking":
                thinking = part.get("thinking") or ()
                for piece in [{"text": thinking}] if isinstance(thinking, str) else thinking:
                    self._think(piece.get("text") or "", "content")
            elif part["type"] == "text" and part.get("text"):
                self._read_content(part["text"])

    def _think(self, text: str, field: str | None) -> None:
        self._reasoning = self._reasoning or self.draft.open("reasoning")
        if field:
            self._reasoning.state["field"] = field
        self.draft.write(self._reasoning, text)

    def _read_detail(self, fragment: Json, *, mirrored: bool) -> None:
        text = "".join([string(fragment.get(field)) for field in PROSE_FIELDS])
        if text or fragment.get("signature") or fragment.get("data"):
            self._think("" if mirrored else text, None)
            self.draft.progress += 1
            self._fragments.append(fragment)
            if len(self._fragments) == _FRAGMENTS_PER_JOIN:  # a dict a token would outweigh the text
                self._details += join_details(self._fragments)
                self._fragments.clear()

    def _keep_details(self) -> None:
        if self._reasoning and (self._details or self._fragments):
            self._reasoning.state["reasoning_details"] = join_details(self._details + self._fragments)
            self._details, self._fragments = [], []

    def _close_reasoning(self) -> None:
        if self._reasoning:
            self._keep_details()
            self.draft.close(self._reasoning)
            self._reasoning = None

    def _read_groq(self, extras: Json) -> None:
        if extras.get("usage"):
            self._read_usage(extras["usage"])
        if extras.get("error"):
            self.fail(extras["error"])

    def _read_usage(self, usage: Json) -> None:
        prompt = usage.get("prompt_tokens_details") or {}
        cached = (
            prompt.get("cached_tokens"),
            *map(usage.get, ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")),
        )
        completion = usage.get("completion_tokens_details") or {}
        counts = self.count(
            input=usage.get("prompt_tokens"),
            output=usage.get("completion_tokens"),
            total=usage.get("total_tokens"),
            cache_read=max((count for count in cached if count is not None), default=None),
            cache_write=prompt.get("cache_write_tokens", usage.get("cache_creation_input_tokens")),
            reasoning=completion.get("reasoning_tokens", usage.get("reasoning_tokens")),
        )
        output, reasoning = counts["output"], counts["reasoning"]
        # xAI leaves reasoning out of the completion, which shows in the total.
        if counts["total"] == counts["input"] + output + reasoning:
            output += reasoning
        self.draft.report(
            Usage(counts["input"], output, counts["cache_read"], counts["cache_write"], reasoning)
        )

    def conclude(self, cause: StreamfoldError) -> Finish:
        self._keep_details()
        return super().conclude(cause)
