"""Reads Chat chunks."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.jsontext import Json
from ..response.builder import OpenBlock, ResponseBuilder
from ..response.errors import is_error
from ..response.metadata import objects, read_logprobs
from ..response.reader import EventReader
from .calls import CallAssembler
from .choices import ChoicePicker
from .sources import SourceReader
from .thoughts import THOUGHT_FIELDS, ThoughtAssembler

#: "obfuscation" and "p" are padding.
_PLAIN_FIELDS = frozenset({"id", "object", "model", "choices", "usage", "obfuscation", "p"})
_READ_FIELDS = _PLAIN_FIELDS | {"error", "citations", "search_results"}
#: The others are the same on every chunk, so the first chunk and the finish are enough.
_ROUTINE_FIELDS = _PLAIN_FIELDS | {"created", "system_fingerprint", "service_tier", "provider"}
#: "text" repeats the delta.
_PLAIN_CHOICE_FIELDS = frozenset({"index", "delta", "finish_reason", "logprobs", "text"})
_READ_CHOICE_FIELDS = _PLAIN_CHOICE_FIELDS | {"error", "message"}
#: The others are null until the finish.
_ROUTINE_CHOICE_FIELDS = _PLAIN_CHOICE_FIELDS | {
    "native_finish_reason",
    "stop_reason",
    "matched_stop",
    "token_ids",
    "seed",
}
#: Groq's server tools, and OpenRouter's pictures.
_OPAQUE_FIELDS = ("executed_tools", "images")
_PLAIN_THOUGHT_FIELDS = frozenset({"reasoning_content", "reasoning", "content", "role", "channel"})
_ROUTINE_DELTA_FIELDS = THOUGHT_FIELDS | {
    *("content", "refusal", "tool_calls", "function_call"),
    *("role", "index", "token_id", "channel"),
}


class ChatReader(EventReader):
    done_is_terminal = True
    finish_may_come_early = True

    def __init__(self, draft: ResponseBuilder) -> None:
        super().__init__(draft)
        self._choices = ChoicePicker()
        self._calls = CallAssembler(draft)
        self._thoughts = ThoughtAssembler(draft)
        self._sources = SourceReader(draft)
        self._text: OpenBlock | None = None
        self._refusal: OpenBlock | None = None

    def read(self, event: str, payload: Json) -> None:
        choices = payload.get("choices") or ()
        if not (choices and self.draft.started and _ROUTINE_FIELDS.issuperset(payload)):
            self._read_envelope(payload)
        for choice in choices:
            if not self._choices.only_zero:
                self._pick_choice(choice)
            elif not choice.get("index"):
                self._read_choice(choice)
        if self.terminal and not self.error:
            self.keep_extra(payload, _READ_FIELDS)
        if payload.get("usage"):
            self._read_usage(payload["usage"])

    def _read_envelope(self, payload: Json) -> None:
        if "choices" in payload:
            self.recognised = True
            if not self.draft.started:
                self.draft.identify(payload.get("id"), payload.get("model"))
        if payload.get("error") if payload.get("choices") else is_error(payload):
            self.fail(payload)
        elif self.recognised:
            self.keep_extra(payload, _READ_FIELDS)
        if "citations" in payload or "search_results" in payload:
            self._sources.read_lists(payload.get("citations"), payload.get("search_results"))
        if groq := payload.get("x_groq"):
            if groq.get("usage") and not payload.get("usage"):
                self._read_usage(groq["usage"])
            if groq.get("error"):
                self.fail(groq["error"])

    def _pick_choice(self, choice: Json) -> None:
        picked = self._choices.take(choice)
        self.draft.progress += not picked
        for each in picked:
            self._read_choice(each)

    def _read_choice(self, choice: Json) -> None:
        if choice.get("logprobs"):
            self._read_logprobs(choice["logprobs"])
        if delta := choice.get("delta"):
            content = delta.get("content")
            only_text = len(delta) == 1 or (len(delta) == 2 and "role" in delta)
            thought = self._thoughts.block
            if only_text and type(content) is str and self._text and not thought:
                self.draft.write(self._text, content)
            elif (
                thought
                and not content
                and _PLAIN_THOUGHT_FIELDS.issuperset(delta)
                and (text := delta.get(thought.state.get("field")))
            ):
                self.draft.write(thought, text)
            else:
                self._read_delta(delta)
        elif choice.get("message"):
            self._read_message(choice["message"])
        word = choice.get("finish_reason")
        if word or not _ROUTINE_CHOICE_FIELDS.issuperset(choice):
            self.keep_extra(choice, _READ_CHOICE_FIELDS)
            if choice.get("error"):
                self.fail(choice["error"])
        if word:
            if self.reason_for(word) not in ("error", "interrupted") and not self.error:
                self._calls.close_whole_calls(at_finish=True)
            self.finish(word)

    def _read_message(self, message: Json) -> None:
        """A whole answer. Perplexity also sends the `message` so far beside its deltas."""
        if self.draft.blocks:
            self._sources.read_annotations(message.get("annotations"))
        else:
            calls = [{**call, "index": n} for n, call in enumerate(message.get("tool_calls") or ())]
            self._read_delta({**message, "tool_calls": calls})

    def _read_delta(self, delta: Json) -> None:
        if not THOUGHT_FIELDS.isdisjoint(delta):
            self._thoughts.read(delta)
        if content := delta.get("content"):
            self._read_content(content)
        if delta.get("refusal"):
            self._refusal = self._refusal or self.draft.open("refusal")
            self.draft.write(self._refusal, delta["refusal"])
        if delta.get("tool_calls") or delta.get("function_call"):
            self._thoughts.close()
            for fragment in delta.get("tool_calls") or [{"function": delta["function_call"]}]:
                self._calls.read(fragment)
        if not _ROUTINE_DELTA_FIELDS.issuperset(delta):
            for name, value in delta.items():
                if value and name not in _ROUTINE_DELTA_FIELDS:
                    self._read_rare_field(name, value)

    def _read_rare_field(self, name: str, value: Any) -> None:
        if name == "annotations":
            self._sources.read_annotations(value)
        elif name in _OPAQUE_FIELDS:
            for item in value:
                self.draft.close(self.draft.open_opaque(name, dict(item)))
        else:  # such as audio. It comes in pieces, so every piece is kept.
            self.draft.extra.setdefault("deltas", []).append({name: value})

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self._thoughts.close()
            self._text = self._text or self.draft.open("text")
            self.draft.write(self._text, content)
            return
        for part in content:
            if part["type"] in ("thinking", "reasoning"):
                self._thoughts.read_part(part)
            elif part["type"] not in ("text", "output_text"):
                self._read_rare_field("content", [part])
            elif part.get("text"):
                self._read_content(part["text"])

    def _read_logprobs(self, logprobs: Any) -> None:
        for wire in objects(logprobs):
            tokens = wire.get("content") or wire.get("refusal")
            if type(wire.get("tokens")) is type(wire.get("token_logprobs")) is list:  # Together
                pairs = zip(wire["tokens"], wire["token_logprobs"], strict=False)
                tokens = tokens or [{"token": token, "logprob": logprob} for token, logprob in pairs]
            self.draft.add_logprobs(read_logprobs(tokens))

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
        self.report_usage(
            usage, counts["input"], output, counts["cache_read"], counts["cache_write"], reasoning
        )

    def flush(self) -> None:
        for choice in self._choices.release():
            self._read_choice(choice)
        self._thoughts.keep_fragments()
        self._calls.flush()
