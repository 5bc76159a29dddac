"""One message item: its text, its refusal, and the annotations of its parts."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.jsontext import Json
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.metadata import objects, read_annotation, read_logprobs


class MessageItem:
    def __init__(self, draft: ResponseBuilder) -> None:
        self._draft = draft
        self._blocks: dict[str, OpenBlock] = {}
        #: By content index: where that part begins in the text block. Annotations count from there.
        self._part_starts: dict[Any, int] = {}
        self._cited: set[object] = set()
        self.phase: str | None = None
        self.logprobs_read = 0

    def block_for(self, block_type: str, part: Any) -> OpenBlock:
        if block_type not in self._blocks:
            self._blocks[block_type] = self._draft.open(block_type)
        if block_type == "text":
            self._part_starts.setdefault(part or 0, self._blocks["text"].buffer.length)
        return self._blocks[block_type]

    def annotate(self, part: Any, annotations: Any) -> None:
        block = self._blocks.get("text")
        start = self._part_starts.get(part or 0)
        offset = block.offset + start if block and start is not None else self._draft.text_length
        for wire in objects(annotations):
            # Each comes as an event, and again in the finished item.
            citation = read_annotation(wire, offset)
            key = citation and (citation.url, citation.source_id, citation.start, citation.end)
            if citation and key not in self._cited:
                self._cited.add(key)
                self._draft.cite(citation)

    def end(self, wire: Json) -> None:
        parts = wire.get("content") or ()
        state = {"id": wire.get("id"), "phase": wire.get("phase") or self.phase}
        state["annotations"] = [found for part in parts for found in part.get("annotations") or ()]
        text, length = self._blocks.get("text"), sum(len(string(part.get("text"))) for part in parts)
        if not self.logprobs_read or (text and text.buffer.length < length):
            tokens = [token for part in parts for token in read_logprobs(part.get("logprobs"))]
            self._draft.add_logprobs(tokens[self.logprobs_read :])
        for block_type in ("text", "refusal"):
            whole = "".join([part.get(block_type) or "" for part in parts])
            if whole or block_type in self._blocks:
                block = self.block_for(block_type, 0)
                self._draft.settle(block, whole)
                block.state = {name: value for name, value in state.items() if value}
        start = 0
        for index, part in enumerate(parts):
            self._part_starts[index] = start
            self.annotate(index, part.get("annotations"))
            start += len(string(part.get("text")))
        for block in self._blocks.values():
            self._draft.close(block)
