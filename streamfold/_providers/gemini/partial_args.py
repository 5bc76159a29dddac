"""Vertex's streamed arguments: values addressed by JSON path."""

from __future__ import annotations

import re
from typing import Any

from ..._vocabulary.jsontext import Json, compact_json

_STEP = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['([^']*)'\]|\["([^"]*)"\]""")


class PartialArguments:
    def __init__(self) -> None:
        self._root: Json = {}
        self._open_path = ""
        self._pieces: list[str] = []

    def add(self, argument: Json) -> None:
        path = argument["jsonPath"]
        if path != self._open_path:
            self._end_string()
        if "stringValue" in argument:
            self._open_path = path
            self._pieces.append(argument["stringValue"])
        else:
            self._set(path, argument.get("numberValue", argument.get("boolValue")))

    def to_json(self) -> str:
        self._end_string()
        return compact_json(self._root)

    def _end_string(self) -> None:
        if self._open_path:
            self._set(self._open_path, "".join(self._pieces))
            self._open_path, self._pieces = "", []

    def _set(self, path: str, value: Any) -> None:
        steps = [
            int(index) if index else dotted + single + double
            for dotted, index, single, double in _STEP.findall(path)
        ]
        parent: Any = self._root
        for position, step in enumerate(steps, 1):
            if isinstance(step, int) and step == len(parent):
                parent.append(None)
            child = parent[step] if isinstance(step, int) else parent.get(step)
            if position == len(steps):
                child = child + value if isinstance(child, str) and isinstance(value, str) else value
            elif child is None:
                child = [] if isinstance(steps[position], int) else {}
            parent[step] = child
            parent = child
