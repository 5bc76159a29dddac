"""Bedrock's ConverseStream from the server's side."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from typing import Any, ClassVar
from zlib import crc32

from .._vocabulary.jsontext import Json
from ._dialects import Dialect, Events, Part, Passage

_EXCEPTIONS = {
    401: "UnrecognizedClient",
    402: "ServiceQuotaExceeded",
    403: "AccessDenied",
    404: "ResourceNotFound",
    408: "ModelTimeout",
    424: "ModelStreamError",
    429: "Throttling",
    500: "InternalServer",
}


def _frame(message_type: str, name: str, payload: Json) -> bytes:
    fields = {
        f":{message_type}-type": name,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    headers = b"".join(
        bytes([len(field)]) + field.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for field, value in fields.items()
    )
    body = json.dumps(payload, ensure_ascii=False, separators=(",", ":")).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def _event(name: str, **payload: Any) -> bytes:
    return _frame("event", name, payload)


def _exception_name(status: int) -> str:
    return _EXCEPTIONS.get(status, "ServiceUnavailable" if status > 500 else "Validation") + "Exception"


class Converse(Dialect):
    content_type = "application/vnd.amazon.eventstream"
    request_id_header = "x-amzn-requestid"
    # The format has no keep-alive, but its readers skip an event that they do not know.
    ping = _event("ping")
    cites_whole_blocks = True
    reasons: ClassVar = {
        "stop": "end_turn",
        "tool_calls": "tool_use",
        "length": "max_tokens",
        "content_filter": "content_filtered",
        "error": "malformed_model_output",
    }

    def start(self, input_tokens: int) -> Events:
        yield _event("messageStart", role="assistant")

    def open(self, part: Part) -> Events:
        if part.kind == "tool_call":
            start = {"toolUse": {"toolUseId": part.id, "name": part.name}}
            yield _event("contentBlockStart", contentBlockIndex=part.index, start=start)

    def delta(self, part: Part, text: str) -> Events:
        deltas = {
            "reasoning": {"reasoningContent": {"text": text}},
            "tool_call": {"toolUse": {"input": text}},
        }
        yield _event(
            "contentBlockDelta", contentBlockIndex=part.index, delta=deltas.get(part.kind, {"text": text})
        )

    def cite(self, part: Part, passage: Passage) -> Events:
        cite = passage.cite
        location = (
            {"web": {"url": cite.url}} if cite.url else {"documentChar": {"documentIndex": passage.document}}
        )
        citation = {"title": cite.title, "sourceContent": [{"text": cite.quote or ""}], "location": location}
        yield _event("contentBlockDelta", contentBlockIndex=part.index, delta={"citation": citation})

    def close(self, part: Part) -> Events:
        if part.kind == "reasoning":
            signature = {"reasoningContent": {"signature": f"signed-{part.id}"}}
            yield _event("contentBlockDelta", contentBlockIndex=part.index, delta=signature)
        yield _event("contentBlockStop", contentBlockIndex=part.index)

    def finish(self, reason: str, input_tokens: int, output_tokens: int) -> Events:
        yield _event("messageStop", stopReason=reason, **self.extra)
        counts = {"inputTokens": input_tokens, "outputTokens": output_tokens}
        yield _event(
            "metadata",
            usage={**counts, "totalTokens": sum(counts.values()), **self.cost},
            metrics={"latencyMs": 1},
        )

    def error_headers(self, status: int) -> Mapping[str, str]:
        is_named = status in _EXCEPTIONS or status in (400, 503)
        return {"x-amzn-errortype": _exception_name(status)} if is_named else {}

    def error_body(self, status: int, message: str) -> Json:
        return {"message": message}

    def error(self, status: int, message: str) -> bytes:
        name = _exception_name(status)
        return _frame("exception", name[0].lower() + name[1:], self.error_body(status, message))
