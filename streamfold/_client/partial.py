"""The growing JSON value of a stream, for the sync and the async form alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._vocabulary.blocks import answer_text
from .._vocabulary.chunks import Finish, Restart, TextDelta
from .._vocabulary.jsontext import parse_json, parse_partial_json, require_jiter
from .state import StreamState

# The text is parsed again once it has grown by one part in this many, which keeps the total linear.
_GROWTH = 50
_NOTHING = object()


class PartialValues:
    def __init__(self, state: StreamState) -> None:
        require_jiter()
        self._state = state
        self._last: Any = _NOTHING
        self._until_next_parse = 0

    def after(self, item: object) -> Iterator[Any]:
        """The new value, if there is one once `item` has been delivered."""
        if type(item) is TextDelta:
            self._until_next_parse -= len(item.text)
            if self._until_next_parse <= 0:
                yield from self._parse()
        elif type(item) is Finish or type(item) is Restart:  # the next text starts a new value
            self._until_next_parse = 0

    def ending(self) -> Iterator[Any]:
        """The whole value, or else all that arrived and then the failure."""
        response = self._state.snapshot()
        if response.finish_reason != "stop":
            yield from self._parse()
        self._state.raise_failure()
        waits_for_tools = response.finish_reason == "tool_calls" and self._last is _NOTHING
        if not (response.partial or waits_for_tools):
            response.parse()
            yield from self._if_new(parse_json(answer_text(response.blocks)))

    def _parse(self) -> Iterator[Any]:
        text = answer_text(self._state.snapshot().blocks)
        self._until_next_parse = len(text) // _GROWTH
        try:
            value = parse_partial_json(text)
        except ValueError:  # not begun yet, or not JSON, which the ending reports
            return
        yield from self._if_new(value)

    def _if_new(self, value: Any) -> Iterator[Any]:
        if value != self._last:
            self._last = value
            yield value
