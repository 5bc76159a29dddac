"""The stored form of an answer: batches of records, each a browser event and what only the server reads.

    {"type": "answer_batch", "version": 1, "records": [{"event": {...}}, {"event": {...}, "saved": {...}}]}

`saved` is the saved form of the block for `block_end`, and of the response for `end`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs

from ...._pipeline.accumulator import Accumulator
from ...._vocabulary import chunks
from ...._vocabulary.blocks import block_from_dict
from ...._vocabulary.errors import StreamfoldError
from ...._vocabulary.jsontext import Json
from ...._vocabulary.response import Response
from ...._vocabulary.saved import check_header, damaged, header, required
from ...._vocabulary.usage import Usage
from ..events import to_events
from .store import Batch

_KIND = "answer_batch"
_to_json = json.JSONEncoder(separators=(",", ":")).encode
_BATCH_OPENING = _to_json({**header(_KIND), "records": []}).removesuffix("]}")


def encode_item(item: Any) -> list[str]:
    """The records for one item of a stream."""
    saved = {"saved": item.block.to_dict()} if type(item) is chunks.BlockEnd else {}
    return [_to_json({"event": event, **saved}) for event in to_events([item])]


def encode_end(event: Json, response: Response) -> str:
    return _to_json({"event": event, "saved": response.to_dict()})


def encode_batch(records: Sequence[str]) -> str:
    return f"{_BATCH_OPENING}{','.join(records)}]}}"


def decode(batches: Iterable[Batch], after: int) -> list[Json]:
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


def _from_fields(chunk_class: Any) -> Callable[[Json], Any]:
    names = [field.name for field in attrs.fields(chunk_class)]
    return lambda fields: chunk_class(**{name: fields[name] for name in names if name in fields})


_CHUNK_READERS: dict[str, Callable[[Json], Any]] = {
    **{
        chunk_class.type: _from_fields(chunk_class)
        for chunk_class in (
            chunks.ResponseStart,
            chunks.BlockStart,
            chunks.TextDelta,
            chunks.ReasoningDelta,
            chunks.RefusalDelta,
            chunks.ToolCallDelta,
        )
    },
    "block_end": lambda fields: chunks.BlockEnd(fields["index"], block_from_dict(fields["saved"])),
    "usage_update": lambda fields: chunks.UsageUpdate(_from_fields(Usage)(fields["usage"])),
    "restart": lambda fields: chunks.Restart(fields["attempt"], StreamfoldError(fields["cause"]["message"])),
}


def accumulate(records: Iterable[Json]) -> Accumulator:
    """The latest turn of an answer that has no `end`. It is never finished, since a run may go on."""
    accumulator = Accumulator()
    turn_is_over = False
    for record in records:
        kind = record["event"]["type"]
        if kind == "finish":
            turn_is_over = True
        elif kind in _CHUNK_READERS:
            if turn_is_over:
                accumulator, turn_is_over = Accumulator(), False
            try:
                accumulator.push(_CHUNK_READERS[kind]({**record["event"], **record}))
            except (KeyError, TypeError) as error:
                raise damaged(f"a {kind} event of an answer is incomplete ({error})") from None
    return accumulator
