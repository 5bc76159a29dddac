"""Reads Messages events."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import attrs

from ..._vocabulary.citations import Citation
from ..._vocabulary.errors import ProtocolError
from ..._vocabulary.jsontext import Json, compact_json, parse_json
from ..._vocabulary.usage import steps_of, total_usage
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.errors import error_beside, is_error
from ..response.metadata import first_text, objects
from ..response.reader import EventReader

_TOOL_USE_FIELDS = ("type", "id", "name", "input")
_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_READ_FIELDS = frozenset({"type", "id", "model", "role", "content", "delta", "usage", "stop_reason"})


def _read_citation(wire: Json) -> Citation:
    """Its ranges point into the source. The passage that it supports is its whole block."""
    numbers = {"document": wire.get("document_index"), "search result": wire.get("search_result_index")}
    names = (f"{kind} {index + 1}" for kind, index in numbers.items() if type(index) is int)
    url, title = first_text(wire, "url", "source"), first_text(wire, "title", "document_title")
    return Citation(url, title, first_text(wire, "cited_text"), data=wire, source_id=next(names, None))


class AnthropicReader(EventReader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        #: By the wire's index: each unfinished block's start, and its block once it has one.
        self._starts: dict[Any, Json] = {}
        self._blocks: dict[Any, OpenBlock] = {}
        self._container: Json | None = None

    def read(self, event: str, payload: Json) -> None:
        kind = payload.get("type") or event
        if kind == "content_block_delta":
            delta, block = payload["delta"], self._blocks.get(payload["index"])
            if block and delta["type"] == "text_delta" and block.type == "text":
                self.builder.write(block, delta["text"])
            else:
                self._read_delta(payload["index"], delta)
        elif kind == "content_block_start":
            self._start_block(payload["index"], payload["content_block"])
        elif kind == "content_block_stop":
            self._stop_block(payload["index"])
        elif kind == "message_start":
            self._read_message(payload["message"])
        elif kind == "message_delta":
            self._read_ending({**payload, **(payload.get("delta") or {})}, payload.get("usage"))
        elif kind == "message_stop":
            self._read_ending(payload, payload.get("usage"))
            self.over = True
            if not self._starts:
                self.mark_terminal()
        elif kind == "message" and "content" in payload:  # one document instead of a stream
            self._read_message(payload)
        elif kind == "error" or is_error(payload):
            self.fail(payload)
        else:
            return
        self.recognised = True

    def _read_message(self, message: Json) -> None:
        if self.builder.blocks:
            raise ProtocolError("a second message began inside the stream")
        self.builder.identify(message.get("id"), message.get("model"))
        # A call made from the provider's code sandbox arrives whole, inside the start.
        for position, block in enumerate(message.get("content") or ()):
            self._start_block(("whole", position), block)
            self._stop_block(("whole", position))
        self._read_ending(message, message.get("usage"))

    def _start_block(self, index: Any, start: Json) -> None:
        self._stop_block(index)
        self._starts[index], kind = start, start["type"]
        if kind == "text":
            self._cite(index, start.get("citations"))
            if start.get("text"):
                self.builder.write(self._prose(index, "text"), start["text"])
        elif kind == "thinking":
            self.builder.write(self._prose(index, "reasoning"), start.get("thinking") or "")
        elif kind == "tool_use":
            self._blocks[index] = self.builder.open_call(start.get("id"), start.get("name"))
        else:
            if kind == "fallback":
                self.builder.hand_over((start.get("to") or {}).get("model"))
            self._blocks[index] = self.builder.open_opaque(kind, start)

    def _prose(self, index: Any, block_type: str) -> OpenBlock:
        if index not in self._blocks or self._blocks[index].type != block_type:
            if index in self._blocks:  # a gateway that sends everything under one index
                self._stop_block(index)
            self._starts.setdefault(index, {})
            self._blocks[index] = self.builder.open(block_type)
        return self._blocks[index]

    def _read_delta(self, index: Any, delta: Json) -> None:
        kind = delta["type"]
        if kind == "input_json_delta" and self._blocks[index].type == "tool_call":
            self.builder.write(self._blocks[index], delta["partial_json"])
        elif kind == "thinking_delta":
            self.builder.write(self._prose(index, "reasoning"), delta["thinking"])
        elif kind == "text_delta":
            if delta["text"] != "":
                self.builder.write(self._prose(index, "text"), delta["text"])
        elif kind == "signature_delta":
            self._prose(index, "reasoning")
            self._starts[index]["signature"] = string(delta["signature"])
            self.builder.progress += 1
        elif kind == "citations_delta":
            start = self._starts[index]
            start["citations"] = start.get("citations") or []
            start["citations"].append(delta["citation"])
            self._cite(index, delta["citation"])
        elif (block := self._blocks.get(index)) and block.type == "opaque":
            self._extend_opaque(block, delta)

    def _cite(self, index: Any, citations: Any) -> None:
        for wire in objects(citations):
            self.builder.cite(_read_citation(wire), block=self._prose(index, "text"))

    def _extend_opaque(self, block: OpenBlock, delta: Json) -> None:
        self.builder.progress += 1
        if delta["type"] == "input_json_delta":
            block.buffer.append(string(delta["partial_json"]))
        elif delta["type"] == "compaction_delta":
            block.buffer.append(string(delta.get("content")))
            block.state.update({name: delta[name] for name in delta.keys() - {"type", "content"}})

    def _stop_block(self, index: Any) -> None:
        start, block = self._starts.pop(index, {}), self._blocks.pop(index, None)
        if block is None:
            return
        if block.type == "tool_call":
            if start.get("input") and not block.buffer.length:
                self.builder.write(block, compact_json(start["input"]))
            block.state = {
                name: start[name] for name in start if start[name] and name not in _TOOL_USE_FIELDS
            }
        elif block.type != "opaque":
            block.state = {name: start[name] for name in ("signature", "citations") if start.get(name)}
        elif block.buffer.length and block.name == "compaction":
            block.state["content"] = block.buffer.read()
        elif block.buffer.length:
            block.cut = True
            with suppress(ValueError):
                block.state["input"], block.cut = parse_json(block.buffer.read()), False
        self.builder.close(block, empty_arguments="{}")

    def _read_ending(self, ending: Json, usage: Json | None) -> None:
        self.keep_extra(ending, _READ_FIELDS)
        self._container = ending.get("container") or self._container
        if usage:
            self._read_usage(usage)
        if error := error_beside(ending):
            self.fail(error)
        if not ending.get("stop_reason"):
            return
        if self.reason_for(ending["stop_reason"]) in ("stop", "tool_calls", "pause"):
            for index in list(self._starts):
                self._stop_block(index)
            if self._container:
                self.builder.close(self.builder.open_opaque("container", dict(self._container)))
                self._container = None
        for block in self._blocks.values():
            block.cut = block.type == "tool_call"
        self.finish(ending["stop_reason"], (ending.get("stop_details") or {}).get("explanation"))

    def _read_usage(self, usage: Json) -> None:
        inputs = {name: usage.get(name) for name in _INPUT_FIELDS}
        counts = self.count(
            **(inputs if any(inputs.values()) else {}),  # gateways repeat them as 0 at the end
            output=usage.get("output_tokens") or None,
            thinking=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        )
        uncached, read, write = (counts[name] for name in _INPUT_FIELDS)
        self.report_usage(usage, uncached + read + write, counts["output"], read, write, counts["thinking"])
        reported = self.builder.usage
        billed = reported and total_usage(steps_of(reported))
        if reported and billed and billed.total_tokens > reported.total_tokens:
            self.builder.billed_usage = attrs.evolve(
                billed, reasoning_tokens=reported.reasoning_tokens, cost=reported.cost, raw=reported.raw
            )
