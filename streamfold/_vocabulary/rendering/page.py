"""An answer as a notebook shows it. Styles are inline, since front ends strip style sheets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from html import escape
from typing import Any, NamedTuple

from ..blocks import Opaque, Reasoning, ToolCall
from ..messages import ToolResult
from ..response import Response
from ..usage import Usage
from .text import ending_note, printable

_VERBATIM = "white-space:pre-wrap;overflow-wrap:anywhere"
_ASIDE = "margin:.4em 0;padding:.2em .8em;border-left:3px solid"
_GREY, _BLUE, _AMBER, _RED = "#9aa0a6", "#4c8dd6", "#e0a030", "#d9534f"
_LONGEST_RESULT = 4000


@cache
def _markdown() -> Callable[[str], str]:
    try:
        from markdown_it import MarkdownIt
    except ImportError:
        return lambda text: f'<div style="{_VERBATIM}">{escape(text)}</div>'
    # No images: fetching one would tell its host whatever the model put in the URL.
    return MarkdownIt("js-default").disable("image").render


def _aside(colour: str, inner: str, tag: str = "div") -> str:
    return f'<{tag} style="{_ASIDE} {colour}">{inner}</{tag}>'


def _folded(colour: str, title: str, text: str) -> str:
    summary = f'<summary style="cursor:pointer;opacity:.75">{escape(title)}</summary>'
    return _aside(colour, f'{summary}<div style="{_VERBATIM};opacity:.8">{escape(text)}</div>', "details")


def _call_text(call: ToolCall) -> str:
    return f"{call.name}({call.arguments}" + (")" if call.complete else " ...")


def _part_html(part: Any) -> str:
    if isinstance(part, ToolResult):
        title = f"{part.call.name} {'failed' if part.is_error else 'returned'}"
        return _folded(_RED if part.is_error else _BLUE, title, part.text[:_LONGEST_RESULT])
    if isinstance(part, ToolCall):
        return _aside(_BLUE, f'<code style="{_VERBATIM}">{escape(_call_text(part))}</code>')
    if isinstance(part, Reasoning):
        return _folded(_GREY, f"Reasoning ({len(part.text):,} characters)", part.text) if part.text else ""
    if isinstance(part, Opaque):
        return _aside(_GREY, f'<span style="opacity:.75">{escape(part.kind.replace("_", " "))}</span>')
    return _markdown()(part)


class Page(NamedTuple):
    entries: Sequence[Response | ToolResult]
    latest: Response
    usage: Usage | None
    status: str = ""

    def _parts(self) -> list[Any]:
        """Neighbouring text is joined, since citations split it in the middle of its Markdown."""
        parts: list[Any] = []
        for entry in self.entries:
            prose: list[str] = []
            for block in entry.blocks if isinstance(entry, Response) else [entry]:
                if isinstance(block, ToolResult | ToolCall | Reasoning | Opaque):
                    parts += ["".join(prose), block]
                    prose = []
                else:
                    prose.append(block.text)
            parts.append("".join(prose))
        return [part for part in parts if part]

    def _footer(self) -> str:
        latest, usage = self.latest, self.usage
        facts = (
            latest.model,
            usage and f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out",
            latest.attempts > 1 and f"{latest.attempts} attempts",
            f"{latest.duration:.1f} s" if latest.duration else not latest.done and "streaming...",
        )
        return " \u00b7 ".join(str(fact) for fact in facts if fact)

    def html(self) -> str:
        pieces = [_part_html(part) for part in self._parts()]
        if note := ending_note(self.latest) or self.status:
            failed = self.latest.error and self.latest.finish_reason != "cancelled"
            pieces.append(_aside(_RED if failed else _AMBER, escape(note)))
        pieces.append(f'<div style="margin-top:.4em;font-size:85%;opacity:.6">{escape(self._footer())}</div>')
        # MathJax would otherwise act on model text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:52em">{"".join(pieces)}</div>'

    def text(self) -> str:
        lines = [
            _call_text(part) if isinstance(part, ToolCall) else part
            for part in self._parts()
            if isinstance(part, str | ToolCall)
        ]
        note = ending_note(self.latest) or self.status
        return printable("\n".join([*lines, f"[{note}]"] if note else lines))
