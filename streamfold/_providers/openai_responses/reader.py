"""Reads Responses events."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.jsontext import Json, without_none
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.errors import error_beside, is_error
from ..response.metadata import objects, read_annotation, read_logprobs
from ..response.reader import EventReader

_REASONING_FIELDS = ("summary", "content")
#: By event: the type of the item, what the delta adds to, and the field that numbers the item's parts.
_DELTAS = {
    "response.output_text.delta": ("message", "text", "content_index"),
    "response.refusal.delta": ("message", "refusal", "content_index"),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", "summary_index"),
    "response.reasoning_text.delta": ("reasoning", "content", "content_index"),
    "response.reasoning.delta": ("reasoning", "content", "content_index"),
    "response.function_call_arguments.delta": ("function_call", "arguments", "content_index"),
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")
#: Events that show that the host is alive, but are not content.
_IDLE = ("created", "queued", "in_progress", "keepalive", "content_part", "reasoning_summary_part")
#: What a function call's block holds already, and what no host wants back.
_CALL_FIELDS = ("type", "call_id", "name", "arguments", "status")
#: No host answers these by itself without listing that answer.
_ALWAYS_WAIT = ("mcp_approval_request", "computer_call", "shell_call", "local_shell_call", "apply_patch_call")
_READ_EVENT_FIELDS = frozenset({"type", "sequence_number", "response"})
_READ_FIELDS = frozenset(
    {"id", "object", "model", "status", "output", "output_text", "usage", "error", "incomplete_details"}
    | {"instructions", "input", "prompt", "tools", "text"}  # an echo of the caller's input
)


class _Item:
    __slots__ = ("block", "done", "early_arguments", "message", "reasoning", "type", "wire")

    def __init__(self, item_type: str) -> None:
        self.type = item_type
        #: A call or an opaque item is one block. The other two kinds may be several.
        self.block: OpenBlock | None = None
        self.message: MessageItem | None = None
        self.reasoning: ReasoningItem | None = None
        self.done = False
        #: The finished item, as the host sent it.
        self.wire: Json = {}
        #: A call's arguments in the event that added it. They count only if no others come.
        self.early_arguments = ""


def _awaits_caller(output: list[Json]) -> bool:
    """Whether a request for approval, or a call of a custom, shell or computer tool, has no answer."""
    waiting: dict[Any, str] = {}
    for wire in output:
        kind = str(wire.get("type"))
        if kind == "message" and any(part.get("text") for part in wire.get("content") or ()):
            # xAI lists its own tools as custom calls with no output, and then answers.
            waiting = {key: its for key, its in waiting.items() if its in _ALWAYS_WAIT}
        elif kind.endswith(("_output", "_response")):
            waiting.pop(wire.get("call_id") or wire.get("approval_request_id"), None)
        elif kind.endswith("_request"):
            waiting[wire.get("id")] = kind
        elif wire.get("call_id") and wire.get("execution") != "server":
            waiting[wire["call_id"]] = kind
    return bool(waiting)


class ResponsesReader(EventReader):
    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self._items: list[_Item] = []
        self._by_index: dict[Any, _Item] = {}
        self._by_id: dict[Any, _Item] = {}
        self._latest: dict[str, _Item] = {}
        #: If the last event was a delta: its type, output index, part field and part, and its block.
        self._last_delta: tuple[str, Any, str, Any, OpenBlock] | None = None

    def read(self, event: str, payload: Json) -> None:
        kind = payload.get("type") or event
        if self._last_delta:
            last_kind, index, part_field, part, block = self._last_delta
            same_place = payload.get("output_index") == index and payload.get(part_field) == part
            if kind == last_kind and same_place and not payload.get("logprobs"):
                self.builder.write(block, payload["delta"])
                return
            self._last_delta = None
        if kind in _DELTAS:
            self.recognised = True
            if payload["delta"] != "":
                self._read_delta(kind, payload)
        elif kind.startswith("response."):
            self.recognised = True
            self._read_structure(kind.removeprefix("response."), payload)
        elif payload.get("object") == "response":  # one document instead of a stream
            self.recognised = True
            self._read_structure(payload.get("status") or "completed", {"response": payload})
        elif kind == "error" or is_error(payload):
            self.fail(payload)

    def _read_delta(self, kind: str, payload: Json) -> None:
        item_type, field, part_field = _DELTAS[kind]
        index, part, text = payload.get("output_index"), payload.get(part_field), payload["delta"]
        item = self._by_index.get(index)
        if item is None or item.type != item_type:
            item = self._item(payload, item_type, payload.get("item_id"))
        if item.done:
            return
        if item_type == "reasoning":
            block = self._reasoning(item).write(field, part, text)
        else:
            if tokens := read_logprobs(payload.get("logprobs")):
                self.builder.add_logprobs(tokens)
                self._message(item).logprobs_read += len(tokens)
            block = (
                self._message(item).block_for(field, part)
                if item_type == "message"
                else self._block(item, {})
            )
            self.builder.write(block, text)
        if block and index is not None:
            self._last_delta = kind, index, part_field, part, block

    def _read_structure(self, kind: str, payload: Json) -> None:
        if response := payload.get("response"):
            self.builder.identify(response.get("id"), response.get("model"))
            self.keep_extra(response, _READ_FIELDS)
            self.keep_extra(payload, _READ_EVENT_FIELDS)
        if kind == "output_item.added":
            self._begin_item(payload, payload["item"])
        elif kind == "output_item.done":
            wire = payload["item"]
            self._end_item(self._item(payload, wire["type"], wire.get("id"), wire.get("call_id")), wire)
        elif kind == "function_call_arguments.done":
            item = self._item(payload, "function_call", payload.get("item_id"))
            if not item.done and item.block:
                self.builder.settle(item.block, payload.get("arguments") or "")
        elif kind == "output_text.annotation.added":
            item = self._item(payload, "message", payload.get("item_id"))
            self._message(item).annotate(payload.get("content_index"), payload.get("annotation"))
            self.builder.progress += 1
        elif kind in _ENDINGS:
            self._end_response(kind, {**payload, **without_none(**response or {})})
        elif kind == "error":
            self.fail(payload)
        elif not kind.startswith(_IDLE) and not kind.endswith(".done"):
            self.builder.progress += 1  # a server tool at work

    def _item(self, payload: Json, item_type: str, *ids: Any) -> _Item:
        """llama.cpp sends no index, and some gateways give every event a new id."""
        index = payload.get("output_index")
        known = [self._by_index.get(index), *map(self._by_id.get, ids)]
        latest = self._latest.get(item_type)
        if index is None and latest and not latest.done:
            known.append(latest)
        item = next((item for item in known if item and item.type == item_type), None)
        return item or self._add_item(index, item_type, *ids)

    def _add_item(self, index: Any, item_type: str, *ids: Any) -> _Item:
        item = self._latest[item_type] = _Item(item_type)
        self._items.append(item)
        self._by_id.update(dict.fromkeys(filter(None, ids), item))
        if index is not None:
            self._by_index[index] = item
        return item

    def _begin_item(self, payload: Json, wire: Json) -> None:
        index = payload.get("output_index")
        known = self._by_id.get(wire.get("call_id") or wire.get("id"))
        if known and known.type == wire["type"] and known is self._by_index.get(index) and not known.done:
            return  # announced twice
        item = self._add_item(index, wire["type"], wire.get("id"), wire.get("call_id"))
        if item.type == "function_call":
            item.early_arguments = wire.get("arguments") or ""
        if item.type == "message":  # whose first delta says whether it is text or a refusal
            self._message(item).phase = wire.get("phase")
        elif item.type == "reasoning":
            self._reasoning(item)
        else:
            self._block(item, wire)

    def _message(self, item: _Item) -> MessageItem:
        item.message = item.message or MessageItem(self.builder)
        return item.message

    def _reasoning(self, item: _Item) -> ReasoningItem:
        item.reasoning = item.reasoning or ReasoningItem(self.builder)
        return item.reasoning

    def _block(self, item: _Item, wire: Json) -> OpenBlock:
        if item.block is None and item.type == "function_call":
            item.block = self.builder.open_call(wire.get("call_id"), wire.get("name"))
        item.block = item.block or self.builder.open_opaque(item.type, {})
        return item.block

    def _end_item(self, item: _Item, wire: Json) -> None:
        if item.done:
            return
        item.done, item.wire = True, wire
        self._by_id.update(dict.fromkeys(filter(None, [wire.get("id"), wire.get("call_id")]), item))
        if item.type == "message":
            self._message(item).end(wire)
            return
        block = self._reasoning(item).settle(wire) if item.type == "reasoning" else self._block(item, wire)
        cut = wire.get("status") == "incomplete"
        if item.type == "function_call":
            call_id, name = string(wire.get("call_id")), string(wire.get("name"))
            if (call_id or block.id, name or block.name) != (block.id, block.name):
                self.builder.name_call(block, call_id, name)
            self._settle_call(item, wire)
            block.state = {key: value for key, value in wire.items() if value and key not in _CALL_FIELDS}
            block.cut = cut
        else:
            block.state = {} if cut else wire
            self.builder.progress += 1
        self.builder.close(block)

    def _settle_call(self, item: _Item, wire: Json) -> None:
        call = self._block(item, wire)
        self.builder.settle(
            call, wire.get("arguments") or ("" if call.buffer.length else item.early_arguments)
        )

    def _end_response(self, kind: str, response: Json) -> None:
        status = response.get("status") if response.get("status") in _ENDINGS[1:] else kind
        if error := error_beside(response):
            self.fail(error, declared_failed=True)
        elif status in ("completed", "incomplete"):
            self._read_output(response.get("output") or [])
        if response.get("usage"):
            self._read_openai_usage(response["usage"])
        at_cap = status == "completed" and self._reached_cap()
        for item in self._items:
            if not item.done and item.type == "function_call":
                self._settle_call(item, {})
                self._block(item, {}).cut = at_cap or status == "incomplete"
        self._awaits_caller = _awaits_caller([item.wire for item in self._items])
        word = (response.get("incomplete_details") or {}).get("reason") or status
        self.finish(word, reason="length" if at_cap else None)
        self.over = True

    def _reached_cap(self) -> bool:
        """llama.cpp and Ollama call an answer "completed" when the cap stopped it."""
        cap, usage = self.builder.max_tokens, self.builder.usage
        if not (cap and usage):
            return False
        # Output beyond the cap shows a host that leaves reasoning out of it.
        return cap == usage.output_tokens or cap <= usage.output_tokens - usage.reasoning_tokens

    def flush(self) -> None:
        for item in self._items:
            if item.reasoning and not item.done:
                item.reasoning.settle({})

    def _read_output(self, output: list[Json]) -> None:
        """The terminal event repeats every item. It fills in those that the stream left out or open."""
        by_id = [self._by_id.get(wire.get("call_id")) or self._by_id.get(wire.get("id")) for wire in output]
        by_id = [
            item if item and item.type == wire["type"] else None
            for item, wire in zip(by_id, output, strict=True)
        ]
        unmatched: dict[str, deque[_Item]] = defaultdict(deque)
        matched = set(by_id)
        for item in self._items:
            if item not in matched:
                unmatched[item.type].append(item)
        for found, wire in zip(by_id, output, strict=True):
            queue = unmatched[wire["type"]]
            self._end_item(found or (queue.popleft() if queue else self._add_item(None, wire["type"])), wire)


class MessageItem:
    """A message's text, its refusal, and the annotations of its parts."""

    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._blocks: dict[str, OpenBlock] = {}
        #: By content index: where that part begins in the text block. Annotations count from there.
        self._part_starts: dict[Any, int] = {}
        self._cited: set[object] = set()
        self.phase: str | None = None
        self.logprobs_read = 0

    def block_for(self, block_type: str, part: Any) -> OpenBlock:
        if block_type not in self._blocks:
            self._blocks[block_type] = self._builder.open(block_type)
        if block_type == "text":
            self._part_starts.setdefault(part or 0, self._blocks["text"].buffer.length)
        return self._blocks[block_type]

    def annotate(self, part: Any, annotations: Any) -> None:
        block = self._blocks.get("text")
        start = self._part_starts.get(part or 0)
        offset = block.offset + start if block and start is not None else self._builder.text_length
        for wire in objects(annotations):
            # Each comes as an event, and again in the finished item.
            citation = read_annotation(wire, offset)
            key = citation and (citation.url, citation.source_id, citation.start, citation.end)
            if citation and key not in self._cited:
                self._cited.add(key)
                self._builder.cite(citation)

    def end(self, wire: Json) -> None:
        parts = wire.get("content") or ()
        state = {"id": wire.get("id"), "phase": wire.get("phase") or self.phase}
        state["annotations"] = [found for part in parts for found in part.get("annotations") or ()]
        text, length = self._blocks.get("text"), sum(len(string(part.get("text"))) for part in parts)
        if not self.logprobs_read or (text and text.buffer.length < length):
            tokens = [token for part in parts for token in read_logprobs(part.get("logprobs"))]
            self._builder.add_logprobs(tokens[self.logprobs_read :])
        for block_type in ("text", "refusal"):
            whole = "".join([part.get(block_type) or "" for part in parts])
            if whole or block_type in self._blocks:
                block = self.block_for(block_type, 0)
                self._builder.settle(block, whole)
                block.state = {name: value for name, value in state.items() if value}
        start = 0
        for index, part in enumerate(parts):
            self._part_starts[index] = start
            self.annotate(index, part.get("annotations"))
            start += len(string(part.get("text")))
        for block in self._blocks.values():
            self._builder.close(block)


class ReasoningItem:
    """A summary in parts, the raw reasoning, or both.

    Each part is a block, since a part is a paragraph with no line break at its ends.
    Some hosts send the same text in both fields. So the field that streams first is shown at once, and
    the other at the end, if it differs.
    """

    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._blocks = [builder.open("reasoning")]
        self._field = ""
        self._part: Any = None
        self._held: dict[Any, TextBuffer] = defaultdict(TextBuffer)

    def write(self, field: str, part: Any, text: str) -> OpenBlock | None:
        """Returns the block that took the text, unless the text is held."""
        self._field = self._field or field
        if field != self._field:
            self._held[part].append(string(text))
            self._builder.progress += 1
            return None
        if part != self._part:
            self._part = part
            self._next_block()
        self._builder.write(self._blocks[-1], text)
        return self._blocks[-1]

    def _next_block(self) -> None:
        if self._blocks[-1].buffer.length:
            self._builder.close(self._blocks[-1])
            self._blocks.append(self._builder.open("reasoning"))

    def settle(self, wire: Json) -> OpenBlock:
        """Add what the deltas left out. Returns the last block, which is to hold the item's state."""
        parts = {
            field: [string(part.get("text")) for part in wire.get(field) or ()] for field in _REASONING_FIELDS
        }
        first = parts.pop(self._field or "summary")
        (second,) = parts.values()
        self._complete(first)
        second = second if any(second) else [buffer.read() for buffer in self._held.values()]
        self._held.clear()
        if "".join(second) not in self._text():
            self._complete(second, otherwise_append=True)
        return self._blocks[-1]

    def _text(self) -> str:
        return "".join([block.buffer.read() for block in self._blocks])

    def _complete(self, parts: list[str], *, otherwise_append: bool = False) -> None:
        shown, whole = self._text(), "".join(parts)
        if whole.startswith(shown):
            self._append(parts, skip=len(shown))
        elif otherwise_append:
            self._append(parts, skip=0)
        elif len(self._blocks) == 1:
            self._builder.settle(self._blocks[0], whole)

    def _append(self, parts: list[str], *, skip: int) -> None:
        for text in filter(None, parts):
            if skip == 0:
                self._next_block()
            self._builder.write(self._blocks[-1], text[skip:])
            skip = max(skip - len(text), 0)
