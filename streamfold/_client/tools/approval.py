"""Calls that wait for a decision. The history is the only state, so any process can go on from it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

import attrs

from ..._vocabulary.blocks import Block, ToolCall
from ..._vocabulary.chunks import BlockEnd, Chunk, ResponseStart, ToolCallDelta
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.messages import Message, ToolResult
from ..._vocabulary.response import Response
from ..._vocabulary.size import parts_of

#: By call id: `True` to run it, and `False` or a reason to refuse it.
Decisions = Mapping[str, bool | str]


def refusal(call: ToolCall, decision: bool | str) -> ToolResult:
    reason = f" Reason: {decision}" if decision else ""
    return ToolResult(call, f"The user refused this call, so it was not run.{reason}", True, refused=True)


def calls_of(entry: Entry) -> list[ToolCall]:
    return [part for part in parts_of(entry) if isinstance(part, ToolCall) and part.complete]


def last_results(history: Sequence[Entry]) -> list[ToolResult]:
    """Those that the history ends with, the last one first."""
    ending = takewhile(lambda entry: isinstance(entry, ToolResult), reversed(history))
    return [entry for entry in ending if isinstance(entry, ToolResult)]


def last_turn(history: Sequence[Entry]) -> tuple[Response | None, list[ToolCall]]:
    """The model's turn if only results follow it, and those of its calls that may still run."""
    end = len(history) - len(last_results(history))
    turn = history[end - 1] if end else None
    if isinstance(turn, Message) and turn.role == "assistant":
        blocks = [part for part in turn.content if isinstance(part, Block)]
        turn = Response(blocks, finish_reason="tool_calls" if calls_of(turn) else "stop", attempts=0)
    if not isinstance(turn, Response):
        return None, []
    answered = _answered(history[end:])
    calls = calls_of(turn) if turn.finish_reason == "tool_calls" else []
    return turn, [call for call in calls if call.id not in answered]


def _answered(entries: Iterable[Entry]) -> set[str]:
    return {entry.call.id for entry in entries if isinstance(entry, ToolResult)}


def check_decisions(decisions: Decisions | None) -> dict[str, bool | str]:
    if decisions is None:
        return {}
    if not isinstance(decisions, Mapping):
        raise ConfigError(f"decisions must be a dict by call id, not {type(decisions).__name__}")
    for call_id, decision in decisions.items():
        if not isinstance(decision, bool | str):
            raise ConfigError(f"decisions[{call_id!r}] must be True, False or a reason, not {decision!r:.80}")
    return dict(decisions)


def check_decided_ids(decisions: Decisions, history: Sequence[Entry], advice: str) -> None:
    """A decision for a call that has a result is allowed, since a form can be sent twice."""
    known = _answered(history) | {call.id for call in last_turn(history)[1]} if decisions else ()
    for call_id in decisions:
        if call_id not in known:
            raise ConfigError(f"no call with the id {call_id!r:.80} waits for a decision: {advice}")


def with_unique_call_ids(chunks: Iterable[Chunk], earlier: Iterable[str]) -> Iterator[Chunk]:
    """Some hosts number the calls of every turn from 0, and a decision must never fit a second call."""
    by_index: dict[int, tuple[str, str]] = {}
    used = set(earlier)

    def unique(index: int, given: str) -> str:
        if index not in by_index or by_index[index][0] != given:
            call_id = given
            while call_id in used:
                # Nine alphanumerics suit every host.
                call_id = hashlib.sha256(f"{call_id}:{len(used)}".encode(errors="replace")).hexdigest()[:9]
            used.add(call_id)
            by_index[index] = given, call_id
        return by_index[index][1]

    for chunk in chunks:
        if isinstance(chunk, ToolCallDelta) and chunk.id:
            chunk = attrs.evolve(chunk, id=unique(chunk.index, chunk.id))
        elif isinstance(chunk, BlockEnd) and isinstance(call := chunk.block, ToolCall):
            chunk = attrs.evolve(chunk, block=attrs.evolve(call, id=unique(chunk.index, call.id)))
        elif isinstance(chunk, ResponseStart):
            by_index, used = {}, set(earlier)
        yield chunk
