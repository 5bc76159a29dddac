"""A conversation adapted to one endpoint, whichever hosts it came from."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import attrs

from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Opaque, Reasoning, Text, ToolCall
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import ConfigError, ParseError
from ..._vocabulary.jsontext import Json, compact_json, parse_json
from ..._vocabulary.messages import Message, Part, ToolResult
from ..._vocabulary.native import Marks, NativePart
from ..._vocabulary.response import Response
from ..adapter import Endpoint
from .changes import note_change
from .pairing import NOT_RUN, CallPairing, is_half_call, is_native_result
from .tools import COMMON_NAMES, NameRule

SYSTEM_ROLES = ("system", "developer")
_NATIVE_REASONING = ("thinking", "redacted_thinking", "reasoningContent")


class HistoryTurn(NamedTuple):
    """`role` is a message's, or "tool" for the results of the turn before, in the order of its calls."""

    role: str
    parts: list[Any]
    name: str | None = None


def prepare(
    entries: Sequence[Entry],
    endpoint: Endpoint,
    call_id_pattern: str,
    *,
    names: NameRule = COMMON_NAMES,
    marks: Collection[str] = (),
) -> list[HistoryTurn]:
    """Turns with no foreign state and no half call, where each call has an id that fits and one result.

    A `NativePart` that is left belongs to the endpoint's format, and `Marks` hold only keys from `marks`.
    """
    turns: list[HistoryTurn] = []
    calls = CallPairing(call_id_pattern, names)
    for entry in _without_cut_ending(entries):
        if isinstance(entry, ToolResult):
            calls.answer(_result_for_format(entry, endpoint, marks))
        elif isinstance(entry, Message) and entry.role != "assistant":
            parts = _take_results(list(_for_format(entry.content, endpoint, marks)), calls)
            if parts is not None:
                turns.append(HistoryTurn(entry.role, parts, entry.name))
        else:
            own = isinstance(entry, Response) and entry.host == endpoint.host.name
            parts = calls.begin_turn(
                list(_for_format(_replayable(entry, endpoint.origin), endpoint, marks)), own
            )
            if not all(isinstance(part, Marks) for part in parts):
                turns.append(HistoryTurn("assistant", parts, getattr(entry, "name", None)))
            if calls.results:
                turns.append(HistoryTurn("tool", calls.results))
    if all(turn.role in SYSTEM_ROLES for turn in turns):
        raise ConfigError("messages is empty: give a prompt or a conversation")
    results = (part for turn in turns if turn.role == "tool" for part in turn.parts)
    if any(isinstance(result, ToolResult) and result.content == NOT_RUN for result in results):
        note_change("answering a call that has no result")
    return turns


def _take_results(parts: list[Any], calls: CallPairing) -> list[Any] | None:
    """Pairs the native results in a user's message. Returns the rest, or `None` if it had only results."""
    results = [part for part in parts if isinstance(part, ToolResult) or is_native_result(part)]
    for result in results:
        calls.answer(result)
    rest = [part for part in parts if not (isinstance(part, ToolResult) or is_native_result(part))]
    if results and all(isinstance(part, Marks) for part in rest):
        calls.results += rest
        return None
    return rest


def _result_for_format(result: ToolResult, endpoint: Endpoint, marks: Collection[str]) -> ToolResult:
    if isinstance(result.content, str):
        return result
    return attrs.evolve(result, content=tuple(_for_format(result.content, endpoint, marks)))


def _for_format(parts: Iterable[Part], endpoint: Endpoint, marks: Collection[str]) -> Iterator[Any]:
    for part in parts:
        if isinstance(part, NativePart) and endpoint.host.adapter.format not in part.formats:
            from .foreign import translate  # few histories need it

            # Only its issuer takes reasoning.
            if (translated := [] if is_native_reasoning(part) else translate(part)) is None:
                owners = " or ".join(part.formats)
                raise endpoint.cannot(
                    f"a part of the type {part.kind!r}", f"it belongs to the {owners} format"
                )
            note_change(f"{'translating' if translated else 'leaving out'} another format's {part.kind} part")
            for each in translated:
                if isinstance(each, ToolResult):
                    each = _result_for_format(each, endpoint, marks)
                yield each
            continue
        if not isinstance(part, Marks):
            yield part
            continue
        for name in part.data.keys() - marks:
            logging.getLogger("streamfold").info(
                "leaving out %s: %s does not take it", name, endpoint.host.name
            )
        if taken := {name: value for name, value in part.data.items() if name in marks}:
            yield Marks(taken)


def _without_cut_ending(entries: Sequence[Entry]) -> Sequence[Entry]:
    """Several formats reject a cut answer in last place, so the model answers again."""
    end = len(entries)
    while end and isinstance(last := entries[end - 1], Response) and _is_cut(last) and not last.tool_calls:
        note_change("leaving out a cut answer in last place")
        end -= 1
    return entries[:end]


def _is_cut(response: Response) -> bool:
    return response.partial or not response.done


def _replayable(entry: Message | Response, origin: str) -> list[Any]:
    blocks: Iterable[Any] = entry.blocks if isinstance(entry, Response) else entry.content
    kept: list[Part] = []
    for block in blocks:
        if state_of(block) and not block.replay.is_valid_at(origin):
            note_change("leaving out the reasoning and state that another host issued")
            block = attrs.evolve(block, replay=None)
        stands_alone = not isinstance(block, Reasoning | Opaque) and getattr(block, "text", True)
        if state_of(block) or stands_alone:
            kept.append(block)
    if isinstance(entry, Response) and (_is_cut(entry) or entry.finish_reason == "length"):
        # Hosts reject reasoning that leads to nothing, and a server tool with no result.
        while kept and (isinstance(kept[-1], Reasoning | Opaque) or is_half_call(kept[-1])):
            kept.pop()
    elif isinstance(entry, Response) and entry.resumes and entry.finish_reason != "pause":
        # In a resumed answer, later reasoning stands after the text that it went on to write.
        while kept and isinstance(kept[-1], Reasoning | Opaque):
            kept.pop()
    return kept


# What several formats do with the turns.


def refuse_blank_ending(turns: list[HistoryTurn], endpoint: Endpoint) -> None:
    """For the formats that reject blank text. Left out, it would make the turn before it a prefill."""
    spoken = [turn for turn in turns if turn.role not in SYSTEM_ROLES]
    if all(map(_is_blank, spoken)) or (spoken[-1].role == "user" and _is_blank(spoken[-1])):
        raise blank_prompt(endpoint)


def opening() -> str:
    note_change("putting a user's turn ahead of the assistant's first")
    return "(The conversation begins.)"


def acknowledgement() -> str:
    note_change("putting an assistant's turn between a tool's result and the user's message")
    return "I have the tool results."


def blank_prompt(endpoint: Endpoint) -> ConfigError:
    return endpoint.cannot("a blank prompt", "the last message needs some text")


def _is_blank(turn: HistoryTurn) -> bool:
    return all(
        isinstance(part, Marks) or (isinstance(part, Text) and not part.text.strip()) for part in turn.parts
    )


def is_native_reasoning(part: Any) -> bool:
    if not isinstance(part, NativePart | Opaque):
        return False
    return part.kind in _NATIVE_REASONING or bool(part.data.get("thought"))


def with_parts(entry: Entry, change: Callable[[Any], Any]) -> Entry:
    """The entry with each part as `change` returns it. `None` leaves a part out."""
    if isinstance(entry, Response):
        return attrs.evolve(entry, blocks=tuple(filter(None, map(change, entry.blocks))))
    if isinstance(entry.content, str):
        return entry
    changed: Any = entry
    return cast(Entry, attrs.evolve(changed, content=tuple(filter(None, map(change, entry.content)))))


def state_of(part: Any) -> Json:
    replay = getattr(part, "replay", None)
    return replay.data if replay else {}


def arguments_object(call: ToolCall) -> Json:
    """Hosts take back only an object, whatever the model wrote."""
    try:
        arguments = call.parse_arguments()
    except ParseError:
        arguments = call.arguments
    return arguments if isinstance(arguments, dict) else {"value": arguments}


def arguments_text(call: ToolCall) -> str:
    """`arguments_object` as JSON text: the model's own, if that is an object."""
    with suppress(ValueError):
        if isinstance(parse_json(call.arguments), dict):
            return call.arguments
    return compact_json(arguments_object(call))


def result_text(result: ToolResult) -> str:
    """For the formats that have no error flag."""
    return f"Error: {result.text}" if result.is_error else result.text


def result_media(result: ToolResult) -> list[Attachment | NativePart]:
    """All of a result that is not text."""
    return [part for part in result.content if isinstance(part, Attachment | NativePart)]


def media_after_results(results: Iterable[ToolResult], inside: tuple[type, ...] = ()) -> list[Any]:
    """The results' media as parts of a user's turn, except the kinds that a host takes `inside` a result."""
    parts: list[Any] = []
    for result in results:
        if media := [part for part in result_media(result) if not isinstance(part, inside)]:
            note_change("moving the media of a tool's result into a user's turn")
            parts += [Text(f"Attached to the result of {result.call.id}:"), *media]
    return parts
