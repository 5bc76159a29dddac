"""Responses events to a draft."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any

from ..._vocabulary.jsontext import Json
from ..._vocabulary.usage import COUNTS, Usage
from ..builder import OpenBlock, ResponseBuilder, string
from ..failures import is_error
from ..reader import EventReader, reasons

#: By event: the type of the item, and of the block.
_DELTAS = {
    "response.output_text.delta": ("message", "text"),
    "response.refusal.delta": ("message", "refusal"),
    "response.reasoning_summary_text.delta": ("reasoning", "reasoning"),
    "response.reasoning_text.delta": ("reasoning", "reasoning"),
    "response.reasoning.delta": ("reasoning", "reasoning"),
    "response.function_call_arguments.delta": ("function_call", "tool_call"),
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")
#: Events that show that the host is alive, but not that the answer moves on.
_IDLE = ("created", "queued", "in_progress", "keepalive", "content_part", "reasoning_summary_part")
#: What a function call's block holds already, and what no host wants back.
_CALL_FIELDS = ("type", "call_id", "name", "arguments", "status")


class _Item:
    __slots__ = ("blocks", "done", "early_arguments", "type")

    def __init__(self, item_type: str) -> None:
        self.type = item_type
        self.blocks: dict[str, OpenBlock] = {}
        self.done = False
        #: A call's arguments in the event that added it. They count only if no others come.
        self.early_arguments = ""


def _joined(parts: Any, field: str) -> str:
    return "".join([part.get(field) or "" for part in parts or ()])


class ResponsesReader(EventReader):
    finish_reasons = reasons(
        stop="completed",
        length="max_output_tokens max_tokens max_messages reasoning_deadline_exceeded",
        content_filter="content_filter",
        error="failed cancelled",
    )

    def __init__(self, draft: ResponseBuilder) -> None:
        super().__init__(draft)
        self._items: list[_Item] = []
        self._by_index: dict[Any, _Item] = {}
        self._by_id: dict[Any, _Item] = {}
        self._latest: dict[str, _Item] = {}

    def read(self, event: str, payload: Json) -> None:
        kind = payload.get("type") or event
        if kind in _DELTAS:
            self.recognised = True
            if payload["delta"] != "":
                item_type, block_type = _DELTAS[kind]
                item = self._by_index.get(payload.get("output_index"))
                if item is None or item.type != item_type:
                    item = self._item(payload, item_type, payload.get("item_id"))
                if not item.done:
                    block = item.blocks.get(block_type) or self._open(item, block_type)
                    self.draft.write(block, payload["delta"])
        elif kind.startswith("response."):
            self.recognised = True
            self._read_structure(kind.removeprefix("response."), payload)
        elif payload.get("object") == "response":  # one document instead of a stream
            self.recognised = True
            self._read_structure(payload.get("status") or "completed", {"response": payload})
        elif kind == "error" or is_error(payload):
            self.fail(payload)

    def _read_structure(self, kind: str, payload: Json) -> None:
        if response := payload.get("response"):
            self.draft.identify(response.get("id"), response.get("model"))
        if kind == "output_item.added":
            self._begin_item(payload, payload["item"])
        elif kind == "output_item.done":
            wire = payload["item"]
            self._end_item(self._item(payload, wire["type"], wire.get("id"), wire.get("call_id")), wire)
        elif kind == "function_call_arguments.done":
            item = self._item(payload, "function_call", payload.get("item_id"))
            if not item.done and item.blocks:
                self.draft.settle(item.blocks["tool_call"], payload.get("arguments") or "")
        elif kind in _ENDINGS:
            self._end_response(kind, response or {})
        elif kind == "error":
            self.fail(payload)
        elif not kind.startswith(_IDLE) and not kind.endswith(".done"):
            self.draft.progress += 1  # a server tool at work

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
        if item.type != "message":  # whose first delta says whether it is text or a refusal
            self._only_block(item, wire)

    def _open(self, item: _Item, block_type: str) -> OpenBlock:
        block = item.blocks[block_type] = self.draft.open(block_type)
        return block

    def _only_block(self, item: _Item, wire: Json) -> OpenBlock:
        if not item.blocks:
            if item.type == "function_call":
                item.blocks["tool_call"] = self.draft.open_call(wire.get("call_id"), wire.get("name"))
            elif item.type == "reasoning":
                self._open(item, "reasoning")
            else:
                item.blocks["opaque"] = self.draft.open_opaque(item.type, {}, acts=item.type != "compaction")
        return next(iter(item.blocks.values()))

    def _end_item(self, item: _Item, wire: Json) -> None:
        if item.done:
            return
        item.done = True
        self._by_id.update(dict.fromkeys(filter(None, [wire.get("id"), wire.get("call_id")]), item))
        if item.type == "message":
            self._end_message(item, wire)
            return
        block, cut = self._only_block(item, wire), wire.get("status") == "incomplete"
        if item.type == "function_call":
            call_id, name = string(wire.get("call_id")), string(wire.get("name"))
            if (call_id or block.id, name or block.name) != (block.id, block.name):
                self.draft.name_call(block, call_id, name)
            self._settle_call(item, wire)
            block.state = {key: value for key, value in wire.items() if value and key not in _CALL_FIELDS}
            block.cut = cut
        else:
            if item.type == "reasoning" and not block.buffer.length:
                self.draft.settle(
                    block, _joined(wire.get("summary"), "text") + _joined(wire.get("content"), "text")
                )
            elif item.type == "reasoning" and not (wire.get("summary") and wire.get("content")):
                self.draft.settle(block, _joined(wire.get("summary") or wire.get("content"), "text"))
            block.state = {} if cut else wire
            self.draft.progress += 1
        self.draft.close(block)

    def _settle_call(self, item: _Item, wire: Json) -> None:
        call = self._only_block(item, wire)
        self.draft.settle(call, wire.get("arguments") or ("" if call.buffer.length else item.early_arguments))

    def _end_message(self, item: _Item, wire: Json) -> None:
        parts = wire.get("content") or ()
        state = {name: wire[name] for name in ("id", "phase") if wire.get(name)}
        if annotations := [found for part in parts for found in part.get("annotations") or ()]:
            state["annotations"] = annotations
        for block_type in ("text", "refusal"):
            whole = _joined(parts, block_type)
            if whole or block_type in item.blocks:
                block = item.blocks.get(block_type) or self._open(item, block_type)
                self.draft.settle(block, whole)
                block.state = state
                self.draft.close(block)

    def _end_response(self, kind: str, response: Json) -> None:
        status = response.get("status") if response.get("status") in _ENDINGS[1:] else kind
        if response.get("error"):
            self.fail(response["error"], declared_failed=True)
        elif status in ("completed", "incomplete"):
            self._read_output(response.get("output") or [])
        for item in self._items:
            if not item.done and item.type == "function_call":
                self._settle_call(item, {})
                self._only_block(item, {}).cut = status == "incomplete"
        if response.get("usage"):
            self._read_usage(response["usage"])
        self.finish((response.get("incomplete_details") or {}).get("reason") or status)
        self.over = True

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
            self._end_item(found or (queue.popleft() if queue else _Item(wire["type"])), wire)

    def _read_usage(self, usage: Json) -> None:
        cache = usage.get("input_tokens_details") or {}
        counts = self.count(
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            cache_read_tokens=cache.get("cached_tokens"),
            cache_write_tokens=cache.get("cache_write_tokens"),
            reasoning_tokens=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        )
        self.draft.report(Usage(*(counts[name] for name in COUNTS)))
