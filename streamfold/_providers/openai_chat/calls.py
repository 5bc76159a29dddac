"""Tool-call fragments, which every Chat host numbers and labels in its own way."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.jsontext import Json, compact_json, is_json
from ..draft import Draft, OpenBlock, string


def _is_whole_object(call: OpenBlock) -> bool:
    return call.buffer.last_visible() == "}" and is_json(call.buffer.compact())


class CallAssembler:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._by_index: dict[Any, OpenBlock] = {}
        self._by_id: dict[str, OpenBlock] = {}
        self._latest: OpenBlock | None = None
        #: The calls that have grown since they were last checked for wholeness.
        self._grown: dict[int, OpenBlock] = {}

    def read(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call_id, name = string(fragment.get("id")), string(function.get("name"))
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else compact_json(arguments)
        index = fragment.get("index")
        call = self._find(index, call_id, name)
        if call and (name or call_id) and arguments.startswith("{") and _is_whole_object(call):
            if call_id == call.id != "" and arguments == call.buffer.read():
                return  # a closing chunk that repeats the whole call
            call = None if name else call
        if call is None:
            if not (call_id or name or arguments):
                return
            self.close_whole_calls()
            call = self._draft.open_call(call_id, name)
        elif (call_id and not call.id) or (name and not call.name):
            self._draft.name_call(call, "" if call.id else call_id, "" if call.name else name)
        self._by_index[index] = self._by_id[call.id] = self._latest = self._grown[call.index] = call
        if fragment.get("extra_content"):  # Gemini's signature
            call.state["extra_content"] = fragment["extra_content"]
        if not call.closed or arguments.strip():
            call.closed = False
            self._draft.write(call, arguments)

    def _find(self, index: Any, call_id: str, name: str) -> OpenBlock | None:
        """The call that a fragment continues. Some hosts omit the index, or always send 0."""
        call = self._latest if index is None else self._by_index.get(index)
        if call is None:
            if name or call_id:
                return None if name else self._by_id.get(call_id)
            # Others count fragments rather than calls.
            return None if self._latest is None or _is_whole_object(self._latest) else self._latest
        if call_id and call.id and call_id != call.id:
            return self._by_id.get(call_id) or (None if name else call)
        if name and call.name and name != call.name and (not call_id or _is_whole_object(call)):
            return None
        return call

    def close_whole_calls(self) -> None:
        """Chat has no close event, but nothing can follow a whole object."""
        for call in self._grown.values():
            if _is_whole_object(call):
                self._draft.close(call)
        self._grown.clear()
