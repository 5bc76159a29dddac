"""ConverseStream events to a response."""

from __future__ import annotations

import base64
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ..._vocabulary.citations import Citation
from ..._vocabulary.errors import ProtocolError, QuotaExceededError, ServerError, StreamfoldError
from ..._vocabulary.jsontext import Json, compact_json, parse_json, without_none
from ..response.builder import OpenBlock, ResponseBuilder, string
from ..response.errors import is_error, read_http_error
from ..response.reader import EventReader
from .framer import EXCEPTION

#: By an exception's name, the HTTP status that has the same meaning elsewhere.
_USUAL_STATUS = {
    "throttling": 429,
    "modelnotready": 429,
    "modeltimeout": 408,
    "internalserver": 500,
    "internalfailure": 500,
    "modelstreamerror": 500,
    "serviceunavailable": 503,
    "validation": 400,
    "accessdenied": 403,
    "resourcenotfound": 404,
    "servicequotaexceeded": 402,
}
REDACTED = "redacted_thinking"
#: `p` is padding of a random length.
_NOT_EXTRA = ("p", "role", "stopReason", "usage", "output")


class ConverseReader(EventReader):
    """An opaque block's kind is Converse's key for it, and its data the object under that key."""

    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        builder.identify(None, builder.asked_model)
        #: The unfinished blocks, by the wire's index.
        self._blocks: dict[Any, OpenBlock] = {}
        #: The fragments of their binary content, in base64.
        self._blobs: dict[Any, list[str]] = defaultdict(list)

    def read(self, event: str, payload: Json) -> None:
        if event == "contentBlockDelta":
            index, delta = payload.get("contentBlockIndex"), payload.get("delta") or {}
            block = self._blocks.get(index)
            if block and block.type == "text" and (text := delta.get("text")):
                self.builder.write(block, text)
            else:
                for kind, value in delta.items():
                    self._read_delta(index, kind, value)
        elif event == "contentBlockStart":
            for kind, start in without_none(**payload.get("start") or {}).items():
                self._start_block(payload.get("contentBlockIndex"), kind, start)
        elif event == "contentBlockStop":
            self._stop_block(payload.get("contentBlockIndex"))
        elif event == "messageStart":
            if self.builder.blocks:
                raise ProtocolError("a second message began inside the stream")
            self.builder.start()
        elif event in ("messageStop", "metadata"):
            self._read_ending(payload)
            self.over = self.terminal and event == "metadata" and "usage" in payload
        elif event.startswith(EXCEPTION) or event.endswith("Exception"):  # the model lists them as events too
            error = read_exception(event.removeprefix(EXCEPTION), compact_json(payload), None)
            self.error, self.over = self.error or error, True
        elif event == "message" and "output" in payload:  # one document instead of a stream
            self._read_message(payload)
        elif event == "message" and (is_error(payload) or payload.keys() & {"message", "Message"}):
            self.fail(payload)
        else:
            return
        self.recognised = True

    def _start_block(self, index: Any, kind: str, start: Json) -> None:
        self._stop_block(index)
        if kind == "toolUse" and start.get("type") != "server_tool_use":
            self._blocks[index] = self.builder.open_call(start.get("toolUseId"), start.get("name"))
        else:
            self._blocks[index] = self.builder.open_opaque(kind, dict(start))

    def _prose(self, index: Any, block_type: str) -> OpenBlock:
        """Text and reasoning have no start event."""
        if index not in self._blocks or self._blocks[index].type != block_type:
            self._stop_block(index)
            self._blocks[index] = self.builder.open(block_type)
        return self._blocks[index]

    def _opaque(self, index: Any, kind: str) -> OpenBlock:
        block = self._blocks.get(index)
        if not (block and block.type == "opaque" and block.name == kind):
            self._start_block(index, kind, {})
        self.builder.progress += 1
        return self._blocks[index]

    def _read_delta(self, index: Any, kind: str, value: Any) -> None:
        if value is None or value == "":
            return
        if kind == "text":
            self.builder.write(self._prose(index, "text"), value)
        elif kind == "reasoningContent":
            self._read_reasoning(index, value)
        elif kind == "citation":
            self.builder.cite(_citation(value), block=self._prose(index, "text"))
        elif kind == "toolUse" and self._blocks[index].type == "tool_call":
            self.builder.write(self._blocks[index], value.get("input") or "")
        elif kind == "toolUse":
            self._blocks[index].buffer.append(string(value.get("input")))
            self.builder.progress += 1
        elif kind == "toolResult":
            self._opaque(index, kind).state.setdefault("content", []).extend(value)
        elif kind == "image":
            self._opaque(index, kind).state.update(value)
            if blob := (value.get("source") or {}).get("bytes"):
                self._blobs[index].append(blob)
        else:  # a kind that is newer than this code, which must not end the block that it is part of
            self.builder.extra.setdefault(kind, []).append(value)

    def _read_reasoning(self, index: Any, delta: Json) -> None:
        if delta.get("text"):
            self.builder.write(self._prose(index, "reasoning"), delta["text"])
        if delta.get("signature"):
            state = self._prose(index, "reasoning").state
            state["signature"] = state.get("signature", "") + string(delta["signature"])
            self.builder.progress += 1
        if delta.get("redactedContent"):
            self._opaque(index, REDACTED)
            self._blobs[index].append(string(delta["redactedContent"]))

    def _stop_block(self, index: Any) -> None:
        block, blobs = self._blocks.pop(index, None), self._blobs.pop(index, None)
        if block is None:
            return
        if blobs and block.name == REDACTED:
            block.state["data"] = _join_base64(blobs)
        elif blobs:
            block.state["source"] = {"bytes": _join_base64(blobs)}
        elif block.type == "opaque" and block.name == "toolUse":
            block.cut = True
            with suppress(ValueError):
                block.state["input"], block.cut = parse_json(block.buffer.read() or "{}"), False
        self.builder.close(block, empty_arguments="{}")

    def _read_ending(self, payload: Json) -> None:
        self.builder.extra.update({name: value for name, value in payload.items() if name not in _NOT_EXTRA})
        if usage := payload.get("usage"):
            counts = self.count(
                uncached=usage.get("inputTokens"),
                output=usage.get("outputTokens"),
                read=usage.get("cacheReadInputTokens"),
                write=usage.get("cacheWriteInputTokens"),
            )
            read, write = counts["read"], counts["write"]
            self.report_usage(usage, counts["uncached"] + read + write, counts["output"], read, write)
        if reason := payload.get("stopReason"):
            if self.reason_for(reason) in ("stop", "tool_calls"):
                for index in list(self._blocks):
                    self._stop_block(index)
            for block in self._blocks.values():
                block.cut = block.type == "tool_call"
            self.finish(reason)

    def _read_message(self, payload: Json) -> None:
        for index, block in enumerate(payload["output"]["message"]["content"]):
            for kind, value in block.items():
                self._read_whole_block(index, kind, value)
            self._stop_block(index)
        self._read_ending(payload)

    def _read_whole_block(self, index: int, kind: str, value: Any) -> None:
        if kind == "text":
            self._read_delta(index, kind, value)
        elif kind == "reasoningContent":
            self._read_reasoning(index, value.get("reasoningText") or value)
        elif kind == "citationsContent":
            for citation in value.get("citations") or ():
                self._read_delta(index, "citation", citation)
            self._read_delta(index, "text", _joined_text(value.get("content")))
        else:
            self._start_block(index, kind, value)
            if kind == "toolUse":
                self._read_delta(index, kind, {"input": compact_json(value.get("input", {}))})


def _joined_text(parts: list[Json] | None) -> str:
    return "".join(string(part.get("text")) for part in parts or ())


def _join_base64(fragments: list[str]) -> str:
    return (
        fragments[0]
        if len(fragments) == 1
        else base64.b64encode(b"".join(map(base64.b64decode, fragments))).decode()
    )


def _citation(wire: Json) -> Citation:
    place: Json = next(iter((wire.get("location") or {}).values()), {})
    source, number = string(wire.get("source")), place.get("documentIndex")
    return Citation(
        string(place.get("url")) or (source if "://" in source else None),
        string(wire.get("title")) or None,
        _joined_text(wire.get("sourceContent")) or None,
        data=wire,
        source_id=source or None if number is None else f"document {number + 1}",
    )


def read_exception(name: str, body: str, status_code: int | None) -> StreamfoldError:
    """Its name is in a header, over HTTP and in a stream alike. In a stream `status_code` is `None`."""
    usual_status = _USUAL_STATUS.get(name.partition(":")[0].lower().removesuffix("exception"))
    if "allow prompt caching" in body:  # an AccessDeniedException, though the fault is in the request
        usual_status = 400
    error = read_http_error(usual_status or status_code or 500, body)
    if isinstance(error, ServerError) and not (usual_status or status_code):
        error.transient = False
    if usual_status == 429 and "per day" in error.message:
        error = QuotaExceededError(error.message, body=body)
    if error.message == body and name:  # it has no message
        error.message = f"{name.partition(':')[0]}: {body}"
    error.status_code = status_code
    return error
