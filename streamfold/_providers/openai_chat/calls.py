"""Tool-call fragments, which every Chat host numbers and labels in its own way."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.jsontext import Json, compact_json, is_json, parse_json
from ..response.builder import OpenBlock, ResponseBuilder, string


class _ObjectWatcher:
    """Follows growing JSON text, since parsing all of it at each fragment would take quadratic time."""

    def __init__(self) -> None:
        self._checked = self._seen = self._depth = 0
        self._in_string = self._was_closed = self._is_whole = False

    def is_whole(self, buffer: TextBuffer) -> bool:
        added, self._checked = buffer.tail(buffer.length - self._checked).rstrip(), buffer.length
        if added:
            # Nothing can follow the closing brace, so the text is parsed only once.
            self._is_whole = False
            if not self._was_closed and added.endswith("}") and self._braces_are_closed(buffer):
                self._was_closed, self._is_whole = True, is_json(buffer.compact())
        return self._is_whole

    def _braces_are_closed(self, buffer: TextBuffer) -> bool:
        """For text that ends in "}", and so not inside an escape."""
        for mark in re.finditer(r'\\.|["{}]', buffer.tail(buffer.length - self._seen)):
            if mark[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += (mark[0] == "{") - (mark[0] == "}")
        self._seen = buffer.length
        return self._depth == 0 and not self._in_string


class CallAssembler:
    def __init__(self, builder: ResponseBuilder) -> None:
        self._builder = builder
        self._by_index: dict[Any, OpenBlock] = {}
        self._by_id: dict[str, OpenBlock] = {}
        self._latest: OpenBlock | None = None
        #: The calls that have grown since they were last checked for wholeness.
        self._grown: dict[int, OpenBlock] = {}
        self._watchers: dict[TextBuffer, _ObjectWatcher] = defaultdict(_ObjectWatcher)
        #: Calls whose arguments so far are "{}", which some hosts send ahead of the real ones.
        self._placeholders: dict[OpenBlock, str] = {}

    def read(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call_id, name = string(fragment.get("id")), string(function.get("name"))
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else compact_json(arguments)
        index = fragment.get("index")
        if call_id and arguments.startswith("{") and self._is_repeat(call_id, name, arguments):
            return
        call = self._find(index, call_id, name, arguments)
        fills_place = call in self._placeholders and call and call_id == call.id != ""
        if call and name and arguments.startswith("{") and self._is_whole_object(call) and not fills_place:
            call = None
        if call is None:
            if not (call_id or name or arguments):
                return
            self.close_whole_calls()
            call = self._builder.open_call(call_id, name)
        elif (call_id and not call.id) or (name and not call.name):
            self._builder.name_call(call, "" if call.id else call_id, "" if call.name else name)
        self._by_index[index] = self._by_id[call.id] = self._latest = self._grown[call.index] = call
        if fragment.get("extra_content"):  # Gemini's signature
            call.state["extra_content"] = fragment["extra_content"]
        self._write(call, arguments)

    def _write(self, call: OpenBlock, arguments: str) -> None:
        visible = arguments.strip()
        if visible == "{}" and not call.buffer.length:
            self._placeholders[call] = arguments
            self._builder.progress += 1
        elif visible == "{}" and self._is_whole_object(call):
            return
        elif visible or not (call.closed or call in self._placeholders):
            self._placeholders.pop(call, None)
            call.closed = False
            self._builder.write(call, arguments)

    def _is_whole_object(self, call: OpenBlock) -> bool:
        return call in self._placeholders or self._watchers[call.buffer].is_whole(call.buffer)

    def _is_repeat(self, call_id: str, name: str, arguments: str) -> bool:
        """Some hosts send a whole call again as they close it, spaced or numbered in another way."""
        call = self._by_id.get(call_id)
        if call is None or name not in ("", call.name) or not self._is_whole_object(call):
            return False
        return is_json(arguments) and parse_json(arguments) == parse_json(call.buffer.read() or "{}")

    def _find(self, index: Any, call_id: str, name: str, arguments: str) -> OpenBlock | None:
        """The call that a fragment continues. Some hosts omit the index, or always send 0."""
        call = self._latest if index is None else self._by_index.get(index)
        if call is None:
            # Others count fragments rather than calls.
            call = self._by_id.get(call_id) if call_id else None if name else self._latest
            if call is None or (call_id and not name):
                return call
            if name and (name != call.name or (call.buffer.length and arguments.startswith("{"))):
                return None
            return None if call.buffer.length and self._is_whole_object(call) else call
        if call_id and call.id and call_id != call.id:
            return self._by_id.get(call_id) or (None if name else call)
        if name and call.name and name != call.name and (not call_id or self._is_whole_object(call)):
            return None
        return call

    def close_whole_calls(self, *, at_finish: bool = False) -> None:
        """Chat has no close event, but nothing can follow a whole object other than "{}"."""
        if at_finish:
            self._grown = dict(sorted({**self._grown, **self._write_placeholders()}.items()))
        for call in self._grown.values():
            if call not in self._placeholders and self._is_whole_object(call):
                self._builder.close(call)
        self._grown.clear()

    def _write_placeholders(self) -> dict[int, OpenBlock]:
        placeholders, self._placeholders = self._placeholders, {}
        for call, arguments in placeholders.items():
            self._builder.write(call, arguments)
        return {call.index: call for call in placeholders}

    def flush(self) -> None:
        """At the end of the body "{}" is all there is, and a call that another followed is whole."""
        for call in self._write_placeholders().values():
            if call is not self._latest:
                self._builder.close(call)
