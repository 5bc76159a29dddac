"""The stored form of an answer: batches of records, each a browser event and what only the server reads.

    {"type": "answer_batch", "version": 1, "records": [{"event": {...}}, {"event": {...}, "saved": {...}}]}

`saved` is the saved form of the block for `block_end`, and of the response for `end`. A record also has
`citations`, in their saved form, if its chunk carried any. `earlier` marks the part of an answer that
came from `continue_from`: a snapshot holds it, and followers are not sent it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from ..._pipeline.accumulator import Accumulator
from ..._surfaces.web.events import end_event, to_events
from ..._vocabulary import chunks
from ..._vocabulary.blocks import block_from_dict
from ..._vocabulary.citations import citation_from_dict
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.response import Response
from ..._vocabulary.saved import check_header, damaged, header, required
from ..._vocabulary.usage import Usage
from .store import RecordBatch

_KIND = "answer_batch"
_to_json = json.JSONEncoder(separators=(",", ":")).encode
_BATCH_OPENING = _to_json({**header(_KIND), "records": []}).removesuffix("]}")


def encode_item(item: Any, *, earlier: bool = False) -> list[str]:
    """The records for one item of a stream."""
    private: Json = {"earlier": True} if earlier else {}
    if type(item) is chunks.BlockEnd:
        private["saved"] = item.block.to_dict()
    if citations := chunks.citations_of(item):
        private["citations"] = [citation.to_dict() for citation in citations]
    return [_to_json({"event": event, **private}) for event in to_events([item])]


def encode_end(response: Response) -> str:
    return _to_json({"event": end_event(response), "saved": response.to_dict()})


def encode_batch(records: Sequence[str]) -> str:
    return f"{_BATCH_OPENING}{','.join(records)}]}}"


def decode(batches: Iterable[RecordBatch], after: int) -> list[Json]:
    """The records that follow the first `after` of the answer."""
    records: list[Json] = []
    for batch in batches:
        try:
            data = json.loads(batch.data)
        except ValueError as error:
            raise damaged(f"a batch of an answer is not JSON ({error})") from None
        check_header(data, _KIND)
        stored = required(data, "records", list)
        already_read = after + len(records) - (batch.end - len(stored))
        if already_read < 0:
            raise damaged("a batch of an answer is missing")
        records += stored[already_read:]
    for record in records:
        required(required(record, "event", dict), "type", str)
    return records


def _chunk_of(record: Json) -> chunks.Chunk | None:
    """The chunk behind a record, if it changes the answer's content."""
    event = record["event"]
    citations = tuple(map(citation_from_dict, record.get("citations", ())))
    match event["type"]:
        case "response_start":
            fields = (event["id"], event["model"], event["request_id"])
            return chunks.ResponseStart(*fields, host=event.get("host"), attempt=event.get("attempt"))
        case "block_start":
            return chunks.BlockStart(event["index"], event["block_type"])
        case "text_delta":
            return chunks.TextDelta(event["index"], event["text"], citations=citations)
        case "reasoning_delta":
            return chunks.ReasoningDelta(event["index"], event["text"])
        case "refusal_delta":
            return chunks.RefusalDelta(event["index"], event["text"])
        case "tool_call_delta":
            return chunks.ToolCallDelta(event["index"], event["id"], event["name"], event["arguments_delta"])
        case "block_end":
            return chunks.BlockEnd(event["index"], block_from_dict(record["saved"]), citations=citations)
        case "block_dropped":
            return chunks.BlockDropped(event["index"])
        case "usage_update":
            counts = {name: count for name, count in event["usage"].items() if name != "total_tokens"}
            return chunks.UsageUpdate(Usage(**counts))
        case "restart":
            return chunks.Restart(event["attempt"], StreamfoldError(event["cause"]["message"]))
    return None


def accumulate(records: Iterable[Json]) -> Accumulator:
    """The latest turn of an answer that has no `end`. It is never finished, since a run may go on."""
    accumulator, turn_is_over = Accumulator(), False
    for record in records:
        try:
            chunk = _chunk_of(record)
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(f"an event of an answer is incomplete ({error!r})") from None
        if chunk:
            if turn_is_over:
                accumulator, turn_is_over = Accumulator(), False
            accumulator.push(chunk)
        elif record["event"]["type"] == "finish":
            turn_is_over = True
    return accumulator
