"""Reads Interactions events."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, ClassVar

import attrs

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json, compact_json, parse_json
from ..._vocabulary.usage import COUNTS
from ..gemini.grounding import ByteOffsets
from ..gemini.reader import UsageCounts
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.errors import error_beside, is_error
from ..response.metadata import first_text, objects
from ..response.reader import EventReader
from .steps import MEDIA

#: What generateContent calls each count.
_OLDER_NAMES = {
    "total_input_tokens": "promptTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_tokens": "totalTokenCount",
}
_BESIDE_TOOL_USE = ("total_input_tokens", "total_output_tokens", "total_thought_tokens")
_RUNNING = ("queued", "in_progress")
_CALL_FIELDS = ("type", "id", "name", "arguments")
_READ_FIELDS = frozenset(
    {"id", "interaction_id", "object", "model", "status", "steps", "usage", "error", "errors"}
    | {"event_type", "event_id", "interaction", "continuation_token"}
    | {"input", "system_instruction", "tools", "response_format"}  # an echo of the caller's input
)


@attrs.define
class _Step:
    #: The byte of the answer's text at which it begins. Its annotations count from there.
    text_start: int
    block: OpenBlock | None = None
    #: The type of block that its text makes.
    text_type: str = "text"
    #: A call's arguments in the step's start. They count only if no deltas come.
    early_arguments: Any = None
    #: The field of a server tool's step that arrives as text, in the block's buffer.
    streamed_field: str = ""


class InteractionsReader(EventReader):
    finish_reasons: ClassVar = {
        "requires_action": "tool_calls",
        "incomplete": "length",
        "budget_exceeded": "length",
        "requires_continuation": "pause",
    }

    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._steps: dict[Any, _Step] = {}
        self._call_ids: set[str] = set()
        self._has_output_step = False
        self._offsets = ByteOffsets(builder)
        self._usage = UsageCounts()
        self._status = self._continuation_token = ""

    def read(self, event: str, payload: Json) -> None:
        kind = payload.get("event_type") or event
        if kind == "step.delta":
            self._read_delta(self._step(payload.get("index")), payload["delta"])
            if "metadata" in payload:
                self._read_usage((payload["metadata"] or {}).get("total_usage"))
        elif kind == "step.start":
            self._start(payload.get("index"), payload["step"])
        elif kind == "step.stop":
            self._stop(self._step(payload.get("index")))
            self._read_usage(payload.get("usage"))
        elif kind == "interaction.cancelled":
            self._end({**payload, "status": "cancelled"})
        elif kind == "interaction.completed":
            self._end(payload.get("interaction") or payload)
        elif kind.startswith("interaction."):
            self._read_interaction(payload.get("interaction") or payload)
        elif payload.get("object") == "interaction" or "steps" in payload:  # one document instead of a stream
            self._end(payload)
        elif kind == "error" or is_error(payload):
            self.fail(payload)
        else:
            return
        if error := error_beside(payload):
            self.fail(error)
        self.recognised = True

    def _step(self, index: Any) -> _Step:
        if index not in self._steps:
            self._steps[index] = _Step(self._offsets.text_bytes())
        return self._steps[index]

    def _start(self, index: Any, wire: Json) -> None:
        if index in self._steps:  # a gateway that sends everything under one index
            self._stop(self._steps.pop(index))
        step, kind = self._step(index), wire["type"]
        if kind == "model_output":
            self._has_output_step = True
            for content in wire.get("content") or ():
                step.text_start = self._offsets.text_bytes()
                self._read_delta(step, content)
            if wire.get("error"):
                self.fail(wire, declared_failed=True)
        elif kind == "thought":
            step.text_type = "reasoning"
            self._read_thought(step, wire.get("summary"), wire.get("signature"))
        elif kind == "function_call":
            step.block = self.builder.open_call(wire.get("id"), wire.get("name"))
            step.block.state = {name: wire[name] for name in wire if wire[name] and name not in _CALL_FIELDS}
            step.early_arguments = wire.get("arguments")
            self._call_ids.add(step.block.id)
        elif kind not in ("user_input", "system_input"):  # those echo the request
            step.block = self.builder.open_opaque(kind, wire)

    def _read_delta(self, step: _Step, delta: Json) -> None:
        kind, block = delta.get("type") or ("text" if "text" in delta else "delta"), step.block
        if kind == "text":
            if text := delta.get("text"):
                self.builder.write(self._prose(step, step.text_type), text)
            if "annotations" in delta:
                self._annotate(step, delta["annotations"])
        elif kind == "text_annotation_delta":
            self._annotate(step, delta.get("annotations"))
        elif block and block.type == "opaque":
            self._extend_opaque(step, block, delta)
        elif kind == "arguments_delta":
            if block is None or block.type != "tool_call":
                raise ValueError("arguments came for no open call")
            self.builder.write(block, _as_text(delta.get("arguments")))
        elif kind == "thought_signature" and block and block.type == "tool_call":
            self._sign(block, delta.get("signature"))
        elif kind in ("thought_summary", "thought_signature"):
            self._read_thought(step, delta.get("content"), delta.get("signature"))
        elif kind in MEDIA:
            self._stop(step)
            self.builder.close(self.builder.open_opaque(kind, delta))
        elif delta:
            self._keep(kind, delta)

    def _prose(self, step: _Step, block_type: str) -> OpenBlock:
        if step.block is None or step.block.type != block_type:
            self._stop(step)
            step.block = self.builder.open(block_type)
        return step.block

    def _read_thought(self, step: _Step, summary: Any, signature: Any) -> None:
        for content in objects(summary):
            block = self._prose(step, "reasoning")
            if "text" in content:
                self.builder.write(block, content["text"])
            else:  # a draft of an image
                block.state.setdefault("summary", []).append(content)
                self.builder.progress += 1
        if signature:
            self._sign(self._prose(step, "reasoning"), signature)

    def _sign(self, block: OpenBlock, signature: Any) -> None:
        if signature:
            block.state["signature"] = string(signature)
            self.builder.progress += 1

    def _extend_opaque(self, step: _Step, block: OpenBlock, delta: Json) -> None:
        """A server tool's deltas hold fields of its step."""
        self.builder.progress += 1
        for name, value in delta.items():
            earlier = block.state.get(name)
            if name in ("arguments", "result") and isinstance(value, str):
                block.buffer.append(string(value))
                step.streamed_field = name
            elif isinstance(value, list) and isinstance(earlier, list):
                earlier += value
            elif name != "type" and (value or not earlier):
                block.state[name] = value

    def _keep(self, name: str, wire: Json) -> None:
        self.builder.extra.setdefault(name, []).append(wire)
        self.builder.progress += 1

    def _annotate(self, step: _Step, annotations: Any) -> None:
        for wire in objects(annotations):
            url, title = (
                first_text(wire, "url", "document_uri"),
                first_text(wire, "title", "file_name", "name"),
            )
            quote, source_id = first_text(wire, "source"), first_text(wire, "media_id", "place_id")
            if not (url or title or quote or source_id):  # such as the timing of a spoken word
                self._keep("annotations", wire)
                continue
            citation = Citation(url, title, quote, data=wire, source_id=source_id)
            start, end = wire.get("start_index"), wire.get("end_index")
            self._offsets.cite(citation, start, end, offset=step.text_start)

    def flush(self) -> None:
        self._offsets.flush()

    def _stop(self, step: _Step) -> None:
        block, step.block = step.block, None
        if block is None:
            return
        if block.type == "tool_call" and step.early_arguments and not block.buffer.length:
            self.builder.write(block, _as_text(step.early_arguments))
        elif block.type == "opaque" and step.streamed_field == "result":
            block.state["result"] = block.buffer.read()
        elif block.type == "opaque" and block.buffer.length:
            block.cut = True
            with suppress(ValueError):
                block.state["arguments"], block.cut = parse_json(block.buffer.read()), False
        self.builder.close(block, empty_arguments="{}")

    def _read_interaction(self, wire: Json) -> None:
        self.builder.identify(wire.get("id") or wire.get("interaction_id"), wire.get("model"))
        self.keep_extra(wire, _READ_FIELDS)
        self._read_usage(wire.get("usage"))
        self._continuation_token = string(wire.get("continuation_token")) or self._continuation_token
        status = string(wire.get("status"))
        # A plain "completed" does not undo what an earlier update said, such as that the cap was reached.
        if status and (status != "completed" or self._status in _RUNNING):
            self._status = status
        if error := error_beside(wire):
            self.fail(error, declared_failed=True)

    def _end(self, wire: Json) -> None:
        has_ended = wire.get("status") not in _RUNNING
        self._read_interaction(wire)
        # An ending may repeat the steps. If they were streamed, only what was left out is new.
        was_streamed = bool(self.builder.blocks)
        has_answer = self._has_output_step or any(block.type == "text" for block in self.builder.blocks)
        for position, step in enumerate(wire.get("steps") or ()):
            is_new_call = step["type"] == "function_call" and string(step.get("id")) not in self._call_ids
            if is_new_call or not was_streamed or (step["type"] == "model_output" and not has_answer):
                self._start(("whole", position), step)
                self._stop(self._steps["whole", position])
        if has_ended:
            self._finish("completed" if self._status in ("", *_RUNNING) else self._status)

    def _finish(self, status: str) -> None:
        reason, explanation = self.reason_for(status), None
        for step in self._steps.values():
            if reason in ("stop", "tool_calls"):
                self._stop(step)
            elif step.block and step.block.type == "tool_call":
                step.block.cut = True
        self._steps.clear()
        if reason == "tool_calls" and not self._call_ids:
            reason, explanation = "error", "it waits for the client, but has no call to answer"
        elif reason == "pause" and self._continuation_token:
            state = {"continuation_token": self._continuation_token}
            self.builder.close(self.builder.open_opaque("continuation", state))
        elif reason == "pause":  # with no token, nothing can go on from it
            reason = "length"
        self.finish(status, explanation, reason=reason)

    def _read_usage(self, wire: Json | None) -> None:
        if not wire:
            return
        counts = {older: wire.get(name) for name, older in _OLDER_NAMES.items()}
        if wire.get("total_tokens") == sum(wire.get(name) or 0 for name in _BESIDE_TOOL_USE):
            counts["toolUsePromptTokenCount"] = 0  # the total has no room for it, so it is part of the input
        if usage := self._usage.merge(counts):
            self.report_usage(wire, *(getattr(usage, name) for name in COUNTS))


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else "" if arguments is None else compact_json(arguments)
