"""Browser events as changes to a page, for htmx or a small script."""

from __future__ import annotations

import secrets
from html import escape
from time import monotonic

from ...._vocabulary.errors import ConfigError
from ...._vocabulary.jsontext import Json
from ..encoders import Encoder, data_line, describe_early_end
from .blocks import Blocks
from .tree import Element, changes

_NOTICES = {
    "restart": "Starting the answer again\u2026",
    "retrying": "The request failed. Trying again\u2026",
    "waiting_first_token": "Waiting for the model\u2026",
    "cap_lowered": "Trying again with a shorter length limit\u2026",
    "falling_back": "Trying another model\u2026",
    "pacing": "Waiting for a turn\u2026",
    "resuming": "Continuing the answer\u2026",
    "trimming": "Making room in a long chat\u2026",
}
# A drawing costs as much as the text that is not settled, and a little for the text that is.
_SETTLED_SHARE = 0.01
# Text is drawn once it adds this share to the cost, which keeps the total linear.
_GROWTH = 0.125
# Less than that waits, so long that drawing takes about a twentieth of the time.
_SHORTEST_WAIT = 0.05
_WAIT_PER_CHARACTER = 0.0001


class HtmlEncoder(Encoder):
    """`begin` has the empty answer, each `change` alters it in one place, and `end` is as in other events."""

    renders = True

    def __init__(self, *, tool_results: bool) -> None:
        try:
            import markdown_it  # noqa: F401
        except ImportError:
            raise ConfigError("protocol='html' needs markdown-it-py: install streamfold[html]") from None
        super().__init__(tool_results=tool_results)
        # A page may hold several answers.
        self._id = f"sf-{secrets.token_hex(4)}"
        self._blocks = Blocks()
        self._shown = Element("", "div")
        self._notice = self._shown_notice = ""
        #: When what has arrived must be drawn, and the length of text at which it is drawn sooner.
        self._due_at: float | None = None
        self._due_length = 0.0
        self._wait = _SHORTEST_WAIT

    def _format(self, event: Json, event_id: str | None) -> str:
        kind, id_line = event["type"], f"id: {event_id}\n" if event_id else ""
        if kind == "begin":
            return id_line + _html_event(
                "begin",
                f'<div class="sf-answer" id="{self._id}"></div>'
                f'<p class="sf-notice" id="{self._id}-notice" role="status"></p>',
            )
        self._blocks.add(event)
        if kind == "end":
            notice = describe_early_end(event)
            self._notice = notice or ""
            return f"{self._draw()}{id_line}event: end\n{data_line({**event, 'notice': notice})}"
        if kind not in ("usage_update", "draft"):
            self._notice = _NOTICES.get(kind, "")
        self._due_at = self._due_at or monotonic() + self._wait
        return ""

    def time_to_flush(self) -> float | None:
        return self._due_at and max(0.0, self._due_at - monotonic())

    def _flush(self) -> str:
        has_grown = self._due_at and self._blocks.length > self._due_length
        is_due = has_grown or self._notice != self._shown_notice or self.time_to_flush() == 0
        return self._draw() if is_due else ""

    def _draw(self) -> str:
        blocks = self._blocks
        drawn = Element("", "div", children=blocks.draw())
        swaps = list(changes(self._shown, drawn, f"#{self._id}"))
        if self._notice != self._shown_notice:
            swaps.append(f'<p hx-swap-oob="innerHTML:#{self._id}-notice">{escape(self._notice)}</p>')
        self._shown, self._shown_notice, self._due_at = drawn, self._notice, None
        cost = blocks.length - blocks.settled_length * (1 - _SETTLED_SHARE)
        self._due_length = blocks.length + cost * _GROWTH
        self._wait = _SHORTEST_WAIT + cost * _WAIT_PER_CHARACTER
        return "".join([_html_event("change", swap) for swap in swaps])


def _html_event(name: str, html: str) -> str:
    # On one line, so model text cannot end an event or begin one. `printable` has removed each CR.
    line = html.replace("\n", "&#10;")
    return f"event: {name}\ndata: {line}\n\n"
