"""Pairs the results in a history with their calls, and gives each call an id that the host takes."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict, deque
from typing import Any, NamedTuple

import attrs

from ..._vocabulary.blocks import Text, ToolCall
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.native import NativePart
from ..response.builder import MADE_UP_ID
from .changes import note_change
from .tools import NameRule

NOT_RUN = "The tool was not run."
FAILED = "The tool failed, and gave no reason."


class _Layout(NamedTuple):
    """Where a format's own part for a call or a result has its id."""

    is_call: bool
    id_key: str
    #: The fields are in an object under the part's kind.
    nested: bool = True


_NATIVE_LAYOUTS = {
    "tool_use": _Layout(True, "id", nested=False),
    "tool_result": _Layout(False, "tool_use_id", nested=False),
    "toolUse": _Layout(True, "toolUseId"),
    "toolResult": _Layout(False, "toolUseId"),
    "functionCall": _Layout(True, "id"),
    "function_call": _Layout(True, "id"),
    "functionResponse": _Layout(False, "id"),
    "function_response": _Layout(False, "id"),
}


def is_half_call(part: Any) -> bool:
    return isinstance(part, ToolCall) and not part.complete


def is_native_result(part: Any) -> bool:
    return isinstance(part, NativePart) and part.kind in _NATIVE_LAYOUTS and not is_native_call(part)


def is_native_call(part: Any) -> bool:
    return (
        isinstance(part, NativePart) and part.kind in _NATIVE_LAYOUTS and _NATIVE_LAYOUTS[part.kind].is_call
    )


def fields_of(part: NativePart) -> Json:
    fields = part.data.get(part.kind) if _NATIVE_LAYOUTS[part.kind].nested else part.data
    if not isinstance(fields, dict):
        raise ConfigError(f"a {part.kind!r} part must hold a dict, not {fields!r:.80}")
    return fields


def call_of(part: NativePart) -> ToolCall:
    """The id and the name in a native call or result. Older Gemini models have only the name."""
    fields = fields_of(part)
    name = str(fields.get("name", ""))
    return ToolCall(str(fields.get(_NATIVE_LAYOUTS[part.kind].id_key) or MADE_UP_ID + name), name, "")


def _with_id(part: NativePart, call_id: str) -> NativePart:
    layout = _NATIVE_LAYOUTS[part.kind]
    if call_id.startswith(MADE_UP_ID) and layout.id_key not in fields_of(part):
        return part
    fields = {**fields_of(part), layout.id_key: call_id}
    return NativePart({**part.data, part.kind: fields} if layout.nested else fields)


class CallPairing:
    """Results may answer only the calls of the latest assistant turn."""

    def __init__(self, id_pattern: str, names: NameRule) -> None:
        self._id_pattern = re.compile(id_pattern, re.ASCII)
        self._names = names
        self._used_ids: set[str] = set()
        self._calls: list[ToolCall] = []
        #: The latest turn's results, in the order of its calls.
        self.results: list[Any] = []
        #: By the id that the caller knows: places in `results`, or `None` for a half call.
        self._waiting: dict[str, deque[int | None]] = defaultdict(deque)

    def begin_turn(self, parts: list[Any], own: bool) -> list[Any]:
        """The parts to send. `own` says that this host issued the ids."""
        self._calls, self.results = [], []
        self._waiting.clear()
        kept = []
        for part in parts:
            if is_half_call(part):
                note_change("leaving out half a tool call")
                self._waiting[part.id].append(None)
                continue
            if isinstance(part, ToolCall):
                part = self._expect(part, self._fitting_id(part.id, own))
            elif is_native_call(part):
                call = call_of(part)
                sent_id = call.id if call.id.startswith(MADE_UP_ID) else self._fitting_id(call.id, False)
                part = _with_id(part, self._expect(call, sent_id).id)
            kept.append(part)
        return kept

    def _expect(self, call: ToolCall, sent_id: str) -> ToolCall:
        self._waiting[call.id].append(len(self._calls))
        self._calls.append(attrs.evolve(call, id=sent_id, name=self._names.alias(call.name)))
        self.results.append(ToolResult(self._calls[-1], NOT_RUN, is_error=True))
        return self._calls[-1]

    def answer(self, result: ToolResult | NativePart) -> None:
        call = result.call if isinstance(result, ToolResult) else call_of(result)
        places = self._waiting[call.id]
        if not places and call.id == MADE_UP_ID + call.name:
            places = self._waiting_by_name(call.name)
        if not places:
            raise ConfigError(
                f"the tool result for {call.id!r} answers no open call: "
                "append the response that made the call first, and answer each call once"
            )
        if (place := places.popleft()) is None:
            return
        if isinstance(result, NativePart):
            self.results[place] = _with_id(result, self._calls[place].id)
        else:
            content = result.content
            if result.is_error and not result.text.strip():  # Claude refuses such a result
                content = FAILED if isinstance(content, str) else (Text(FAILED), *content)
            self.results[place] = ToolResult(self._calls[place], content, result.is_error)

    def _waiting_by_name(self, name: str) -> deque[int | None]:
        for places in self._waiting.values():
            if places and places[0] is not None and self._calls[places[0]].name == name:
                return places
        return deque()

    def _fitting_id(self, call_id: str, own: bool) -> str:
        issued = own and not call_id.startswith(MADE_UP_ID)
        fits = call_id and (issued or self._id_pattern.fullmatch(call_id))
        while not fits or call_id in self._used_ids:
            # Nine alphanumerics suit every host. A hash keeps them stable, which prompt caches need.
            note_change("replacing the id of a tool call")
            seed = f"{call_id}:{len(self._used_ids)}".encode(errors="replace")
            call_id, fits = hashlib.sha256(seed).hexdigest()[:9], True
        self._used_ids.add(call_id)
        return call_id
