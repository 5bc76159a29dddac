"""A conversation made fit for one endpoint, whichever hosts it came from."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import attrs

from .._vocabulary.blocks import Opaque, Reasoning, Text, ToolCall
from .._vocabulary.conversation import Entry
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json
from .._vocabulary.messages import Message, Part, ToolResult
from .._vocabulary.response import Response
from .adapter import Endpoint

NOT_RUN = "The tool was not run."
SYSTEM_ROLES = ("system", "developer")


class HistoryTurn(NamedTuple):
    """`role` is a message's, or "tool" for the results of the turn before, in the order of its calls."""

    role: str
    parts: list[Any]
    name: str | None = None
    #: The endpoint's own host wrote it.
    own: bool = False


def state_of(part: Any) -> Json:
    return part.replay.data if part.replay else {}


def arguments_object(call: ToolCall) -> Json:
    """For the formats that take only an object."""
    arguments = call.parse_arguments()
    return arguments if isinstance(arguments, dict) else {"value": arguments}


def result_text(result: ToolResult) -> str:
    """For the formats that have no error flag."""
    return f"Error: {result.text}" if result.is_error else result.text


def prepare(entries: Sequence[Entry], endpoint: Endpoint, call_id_pattern: str) -> list[HistoryTurn]:
    """Turns with no foreign state and no half call, where each call has an id that fits and one result."""
    turns: list[HistoryTurn] = []
    calls = _Calls(call_id_pattern)
    for entry in _without_cut_ending(entries):
        if isinstance(entry, ToolResult):
            calls.answer(entry)
        elif isinstance(entry, Message) and entry.role != "assistant":
            turns.append(HistoryTurn(entry.role, list(entry.content), entry.name))
        else:
            own = isinstance(entry, Response) and entry.host == endpoint.host.name
            parts, results = calls.begin_turn(_replayable(entry, endpoint.origin), own)
            if parts:
                turns.append(HistoryTurn("assistant", parts, getattr(entry, "name", None), own))
            if results:
                turns.append(HistoryTurn("tool", results))
    if all(turn.role in SYSTEM_ROLES for turn in turns):
        raise ConfigError("messages is empty: give a prompt or a conversation")
    return turns


def refuse_blank_ending(turns: list[HistoryTurn], endpoint: Endpoint) -> None:
    """For the formats that reject blank text. Left out, it would make the turn before it a prefill."""
    last = next(turn for turn in reversed(turns) if turn.role not in SYSTEM_ROLES)
    if last.role == "user" and all(isinstance(part, Text) and not part.text.strip() for part in last.parts):
        raise endpoint.cannot("a blank prompt", "the last message needs some text")


def _without_cut_ending(entries: Sequence[Entry]) -> Sequence[Entry]:
    """No format resumes a cut answer, and several reject one in last place, so the model answers anew."""
    end = len(entries)
    while end and isinstance(last := entries[end - 1], Response) and _is_cut(last) and not last.tool_calls:
        end -= 1
    return entries[:end]


def _is_cut(response: Response) -> bool:
    return response.partial or not response.done


def _replayable(entry: Message | Response, origin: str) -> list[Any]:
    blocks: Iterable[Any] = entry.blocks if isinstance(entry, Response) else entry.content
    kept: list[Part] = []
    for block in blocks:
        if block.replay and not block.replay.is_valid_at(origin):
            block = attrs.evolve(block, replay=None)
        stands_alone = not isinstance(block, Reasoning | Opaque) and getattr(block, "text", True)
        if block.replay or stands_alone:
            kept.append(block)
    if isinstance(entry, Response) and (_is_cut(entry) or entry.finish_reason == "length"):
        # Hosts reject reasoning that leads to nothing, and a server tool with no result.
        while kept and (isinstance(kept[-1], Reasoning | Opaque) or _is_half_call(kept[-1])):
            kept.pop()
    return kept


def _is_half_call(part: Part) -> bool:
    return isinstance(part, ToolCall) and not part.complete


class _Calls:
    """Pairs results with the calls of the latest assistant turn."""

    def __init__(self, id_pattern: str) -> None:
        self._id_pattern = re.compile(id_pattern, re.ASCII)
        self._used_ids: set[str] = set()
        self._results: list[ToolResult] = []
        #: By the id that the caller knows: places in `_results`, or `None` for a half call.
        self._waiting: dict[str, deque[int | None]] = defaultdict(deque)

    def begin_turn(self, parts: list[Any], own: bool) -> tuple[list[Any], list[ToolResult]]:
        """The parts to send, and the list in which `answer` puts their results."""
        self._results = []
        self._waiting.clear()
        kept = []
        for part in parts:
            if _is_half_call(part):
                self._waiting[part.id].append(None)
                continue
            if isinstance(part, ToolCall):
                self._waiting[part.id].append(len(self._results))
                part = attrs.evolve(part, id=self._fitting_id(part.id, own))
                self._results.append(ToolResult(part, NOT_RUN, is_error=True))
            kept.append(part)
        return kept, self._results

    def answer(self, result: ToolResult) -> None:
        places = self._waiting[result.call.id]
        if not places:
            raise ConfigError(
                f"the tool result for {result.call.id!r} answers no open call: "
                "append the response that made the call first, and answer each call once"
            )
        place = places.popleft()
        if place is not None:
            self._results[place] = attrs.evolve(result, call=self._results[place].call)

    def _fitting_id(self, call_id: str, own: bool) -> str:
        fits = own or self._id_pattern.fullmatch(call_id)
        while not fits or call_id in self._used_ids:
            # Nine alphanumerics suit every host. A hash keeps them stable, which prompt caches need.
            seed = f"{call_id}:{len(self._used_ids)}".encode(errors="replace")
            call_id, fits = hashlib.sha256(seed).hexdigest()[:9], True
        self._used_ids.add(call_id)
        return call_id
