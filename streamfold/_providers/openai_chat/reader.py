"""Reads Chat chunks."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json, compact_json
from ..response.builder import OpenBlock, ResponseBuilder
from ..response.errors import error_beside, is_error
from ..response.metadata import first_text, objects, read_annotation, read_logprobs
from ..response.reader import EventReader
from .calls import CallAssembler
from .thoughts import THOUGHT_FIELDS, ThoughtAssembler

#: More than the largest `n`, so that a first round of several choices cannot look like counting.
_LONGEST_WAIT = 256
#: A host that counts tokens can send 0 three times: with the role, the first token and the finish.
_MOST_ZEROS = 3
#: "obfuscation" and "p" are padding.
_PLAIN_FIELDS = frozenset({"id", "object", "model", "choices", "usage", "obfuscation", "p"})
_READ_FIELDS = _PLAIN_FIELDS | {"error", "citations", "search_results"}
#: The others are the same on every chunk, so the first chunk and the finish are enough.
_ROUTINE_FIELDS = _PLAIN_FIELDS | {"created", "system_fingerprint", "service_tier", "provider"}
#: "text" repeats the delta.
_PLAIN_CHOICE_FIELDS = frozenset({"index", "delta", "finish_reason", "logprobs", "text"})
_READ_CHOICE_FIELDS = _PLAIN_CHOICE_FIELDS | {"error", "message", "usage"}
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

    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._choices = ChoicePicker()
        self._calls = CallAssembler(builder)
        self._thoughts = ThoughtAssembler(builder)
        self._sources = SourceReader(builder)
        self._text: OpenBlock | None = None
        self._refusal: OpenBlock | None = None
        self._whole_choices: set[Any] = set()

    def read(self, event: str, payload: Json) -> None:
        choices = payload.get("choices") or ()
        if not (choices and self.builder.started and _ROUTINE_FIELDS.issuperset(payload)):
            self._read_envelope(payload)
        for choice in choices:
            if self._choices.only_zero and not choice.get("index"):
                self._read_choice(choice)
            else:
                self._pick_choice(choice)
        if self.terminal and not self.error:
            self.keep_extra(payload, _READ_FIELDS)
        if payload.get("usage"):
            self._read_openai_usage(payload["usage"])

    def _read_envelope(self, payload: Json) -> None:
        if "choices" in payload:
            self.recognised = True
            if not self.builder.started:
                self.builder.identify(payload.get("id"), payload.get("model"))
        if error_beside(payload) if payload.get("choices") else is_error(payload):
            self.fail(payload)
        elif self.recognised:
            self.keep_extra(payload, _READ_FIELDS)
        if "citations" in payload or "search_results" in payload:
            self._sources.read_lists(payload.get("citations"), payload.get("search_results"))
        if groq := payload.get("x_groq"):
            if groq.get("usage") and not payload.get("usage"):
                self._read_openai_usage(groq["usage"])
            if groq.get("error"):
                self.fail(groq["error"])

    def _pick_choice(self, choice: Json) -> None:
        self._choices.only_zero |= bool(self.builder.request_body)  # there is nothing to guess
        if not self._choices.only_zero:
            picked = self._choices.take(choice)
            self.builder.progress += not picked
            for each in picked:
                self._read_choice(each)
        elif not choice.get("index") or self._asked_for_one_choice:
            self._read_choice(choice)

    def _read_choice(self, choice: Json) -> None:
        if choice.get("logprobs"):
            self._read_logprobs(choice["logprobs"])
        if delta := choice.get("delta"):
            content = delta.get("content")
            only_text = len(delta) == 1 or (len(delta) == 2 and "role" in delta)
            thought = self._thoughts.block
            if only_text and type(content) is str and self._text and not thought:
                self.builder.write(self._text, content)
            elif (
                thought
                and not content
                and _PLAIN_THOUGHT_FIELDS.issuperset(delta)
                and (text := delta.get(thought.state.get("field")))
            ):
                self.builder.write(thought, text)
            else:
                self._read_delta(delta)
        elif choice.get("message"):
            self._read_message(choice["message"], choice.get("index"))
        word = choice.get("finish_reason")
        if word or not _ROUTINE_CHOICE_FIELDS.issuperset(choice):
            self.keep_extra(choice, _READ_CHOICE_FIELDS)
            if choice.get("error"):
                self.fail(choice["error"])
            if choice.get("usage"):  # Moonshot
                self._read_openai_usage(choice["usage"])
        if word:
            # OpenRouter says "stop" for failures that it has no word for.
            native = first_text(choice, "native_finish_reason")
            word = native if self.reason_for(word) == "stop" and self.reason_for(native) == "error" else word
            if self.reason_for(word) not in ("error", "interrupted") and not self.error:
                self._calls.close_whole_calls(at_finish=True)
            self.finish(word)

    def _read_message(self, message: Json, index: Any) -> None:
        """A whole answer, or a whole block. Perplexity also sends the `message` so far beside its deltas."""
        if self.builder.blocks and (not self._whole_choices or index in self._whole_choices):
            self._sources.read_annotations(message.get("annotations"))
        else:
            self._whole_choices.add(index)
            calls = [{**call, "index": n} for n, call in enumerate(message.get("tool_calls") or ())]
            self._read_delta({**message, "tool_calls": calls})

    def _read_delta(self, delta: Json) -> None:
        if not THOUGHT_FIELDS.isdisjoint(delta):
            self._thoughts.read(delta)
        if content := delta.get("content"):
            self._read_content(content)
        if delta.get("refusal"):
            self._refusal = self._refusal or self.builder.open("refusal")
            self.builder.write(self._refusal, delta["refusal"])
        if delta.get("tool_calls") or delta.get("function_call"):
            self._thoughts.close()
            for fragment in delta.get("tool_calls") or [{"function": delta["function_call"]}]:
                if fragment.get("custom") and not fragment.get("function"):  # its input is not JSON
                    self._awaits_caller = True
                    self._read_rare_field("tool_calls", [fragment])
                else:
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
                self.builder.close(self.builder.open_opaque(name, dict(item)))
        else:  # such as audio. It comes in fragments, so every fragment is kept.
            self.builder.extra.setdefault("deltas", []).append({name: value})
            if name == "context":
                self._sources.read_context(value)

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, list):
            self._thoughts.close()
            self._text = self._text or self.builder.open("text")
            self.builder.write(self._text, content)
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
            self.builder.add_logprobs(read_logprobs(tokens))

    def flush(self) -> None:
        for choice in self._choices.release():
            self._read_choice(choice)
        self._thoughts.keep_fragments()
        self._calls.flush()


class ChoicePicker:
    """For a captured stream, whose request may have asked for several choices.

    The answer is choice 0, unless the host numbers its only choice in another way. Other choices are held
    back until it is plain whether they are other answers or this one.
    """

    def __init__(self) -> None:
        #: Choice 0 is known to be the answer.
        self.only_zero = False
        self._zeros = 0
        #: The indexes that came with a finish reason.
        self._ended: set[int] = set()
        self._held: list[Json] = []
        self._counts_tokens = False
        self._only_index: int | None = None

    def take(self, choice: Json) -> list[Json]:
        """The choices to read now."""
        index = choice.get("index") or 0
        if self._counts_tokens or self._only_index is not None:
            return [choice] if self._counts_tokens or index == self._only_index else []
        if choice.get("finish_reason"):
            self._ended.add(index)
        if not index:
            self._zeros += 1
            self.only_zero = self._zeros > _MOST_ZEROS
            return [choice]
        self._held.append(choice)
        return self.release() if len(self._held) == _LONGEST_WAIT else []

    def release(self) -> list[Json]:
        """Decide, and return the held choices that belong to the answer."""
        held, self._held = self._held, []
        if self.only_zero or not held:
            return []
        if self._is_counting(held):
            self._counts_tokens = True
            return held
        if self._zeros:
            self.only_zero = True
            return []
        self._only_index = held[0]["index"]
        return [choice for choice in held if choice["index"] == self._only_index]

    def _is_counting(self, held: list[Json]) -> bool:
        # The finish may repeat the number of the last token.
        indexes = [choice["index"] for choice in held if not choice.get("finish_reason")]
        if len(self._ended) > 1 or not self._ended <= {0, held[-1]["index"]}:
            return False
        # The first round of several choices rises too. If it was cut there, none of them has ended.
        beyond_doubt = not self._zeros or len(held) == _LONGEST_WAIT or (self._ended and len(held) > 1)
        return bool(beyond_doubt) and all(one < other for one, other in pairwise(indexes))


class SourceReader:
    """An answer's sources: annotations in its deltas, or lists beside its choices."""

    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._annotations: set[str] = set()
        self._lists: tuple[Any, Any] | None = None
        self._listed: dict[str, Json] = {}

    def read_annotations(self, annotations: Any) -> None:
        for wire in objects(annotations):
            # Gateways send them all again with the finish.
            if (key := compact_json(wire)) not in self._annotations:
                self._annotations.add(key)
                if citation := read_annotation(wire, 0):
                    self._builder.cite(citation)
                else:
                    self._builder.extra.setdefault("annotations", []).append(wire)

    def read_context(self, context: Any) -> None:
        """Azure's On Your Data. Its marks, such as [doc1], count along the list."""
        for holder in objects(context):
            for number, wire in enumerate(objects(holder.get("citations")), 1):
                url, title = first_text(wire, "url"), first_text(wire, "title", "filepath")
                quote = first_text(wire, "content")
                self._builder.cite(Citation(url, title, quote, data=wire, source_id=f"doc{number}"))

    def read_lists(self, urls: Any, results: Any) -> None:
        """Perplexity repeats both lists on every chunk. Its marks, such as [1], count along `urls`."""
        if (urls, results) == self._lists:
            return
        self._lists = urls, results
        entries = (
            [{"url": url} if isinstance(url, str) else url for url in urls] if type(urls) is list else []
        )
        by_url = {
            url: wire for wire in objects(entries) + objects(results) if (url := first_text(wire, "url"))
        }
        for url, wire in by_url.items():
            if len(wire) > len(self._listed.get(url, ())):
                self._listed[url] = wire
                self._builder.cite(
                    Citation(url, first_text(wire, "title"), first_text(wire, "snippet"), data=wire)
                )
