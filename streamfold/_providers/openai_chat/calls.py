"""Tool-call fragments, which every Chat host numbers and labels in its own way."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from ..._pipeline.textbuffer import TextBuffer
from ..._vocabulary.jsontext import Json, compact_json, is_json, parse_json
from ..builder import OpenBlock, ResponseBuilder, string


class _Braces:
    """Follows growing JSON text, since parsing all of it at each "}" would take quadratic time."""

    def __init__(self) -> None:
        self._seen = self._depth = 0
        self._in_string = False

    def are_closed(self, buffer: TextBuffer) -> bool:
        """For text that ends in "}", and so not inside an escape."""
        for mark in re.finditer(r'\\.|["{}]', buffer.tail(buffer.length - self._seen)):
            if mark[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += (mark[0] == "{") - (mark[0] == "}")
        self._seen = buffer.length
        return self._depth == 0 and not self._in_string


class CallAssembler:
    def __init__(self, draft: ResponseBuilder) -> None:
        self._draft = draft
        self._by_index: dict[Any, OpenBlock] = {}
        self._by_id: dict[str, OpenBlock] = {}
        self._latest: OpenBlock | None = None
        #: The calls that have grown since they were last checked for wholeness.
        self._grown: dict[int, OpenBlock] = {}
        self._braces: dict[TextBuffer, _Braces] = defaultdict(_Braces)

    def read(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call_id, name = string(fragment.get("id")), string(function.get("name"))
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else compact_json(arguments)
        index = fragment.get("index")
        if call_id and arguments.startswith("{") and self._is_repeat(call_id, name, arguments):
            return
        call = self._find(index, call_id, name)
        if call and (name or call_id) and arguments.startswith("{") and self._is_whole_object(call):
            if call_id == call.id != "" and not call.closed and call.buffer.read() == "{}":
                call.buffer = TextBuffer()  # it only held the place of the real arguments
            elif name:
                call = None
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

    def _is_whole_object(self, call: OpenBlock) -> bool:
        buffer = call.buffer
        return (
            buffer.last_visible() == "}"
            and self._braces[buffer].are_closed(buffer)
            and is_json(buffer.compact())
        )

    def _is_repeat(self, call_id: str, name: str, arguments: str) -> bool:
        """Some hosts send a whole call again as they close it, spaced or numbered in another way."""
        call = self._by_id.get(call_id)
        if call is None or name not in ("", call.name) or not self._is_whole_object(call):
            return False
        return is_json(arguments) and parse_json(arguments) == parse_json(call.buffer.read())

    def _find(self, index: Any, call_id: str, name: str) -> OpenBlock | None:
        """The call that a fragment continues. Some hosts omit the index, or always send 0."""
        call = self._latest if index is None else self._by_index.get(index)
        if call is None:
            if name or call_id:
                return None if name else self._by_id.get(call_id)
            # Others count fragments rather than calls.
            return None if self._latest is None or self._is_whole_object(self._latest) else self._latest
        if call_id and call.id and call_id != call.id:
            return self._by_id.get(call_id) or (None if name else call)
        if name and call.name and name != call.name and (not call_id or self._is_whole_object(call)):
            return None
        return call

    def close_whole_calls(self) -> None:
        """Chat has no close event, but nothing can follow a whole object."""
        for call in self._grown.values():
            if self._is_whole_object(call):
                self._draft.close(call)
        self._grown.clear()
