"""An answer's sources as HTML: a mark after each passage, and the list."""

from __future__ import annotations

import re
from collections.abc import Mapping
from html import escape

from .markdown import render_markdown
from .sources import SourceList

# Noncharacters, as in markdown.py.
_MARK = re.compile("\ufdd2([0-9,]+)\ufdd3")
_MARK_OR_NO_PLACE_FOR_ONE = re.compile(f"<(code|math)\\b.*?</\\1>|<[^>]*>|{_MARK.pattern}", re.DOTALL)


def render_with_marks(text: str, marks: Mapping[int, list[int]]) -> str:
    """`marks` has the sources' numbers at each passage's end. None shows if one would alter the Markdown."""
    plain = render_markdown(text)
    if not marks or "\ufdd2" in text:
        return plain
    pieces, done = [], 0
    for end, numbers in sorted(marks.items()):
        passage = text[done:end].rstrip("*_| \t\r\n")
        pieces.append(passage)
        done += len(passage)
        if not passage.endswith(("`", "$", ")", "]")):  # the end of code, a formula or a link
            pieces.append(f"\ufdd2{','.join(map(str, sorted(set(numbers))))}\ufdd3")
    marked = render_markdown("".join(pieces) + text[done:])
    if _MARK.sub("", marked) != plain:
        return plain
    return _MARK_OR_NO_PLACE_FOR_ONE.sub(
        lambda found: f"<sup>[{found[2]}]</sup>" if found[2] else _MARK.sub("", found[0]), marked
    )


def render_sources(sources: SourceList) -> str:
    lines = []
    for source in sources:
        label = escape(source.label)
        if source.link:
            label = f'<a href="{escape(source.link)}">{label}</a>'
        lines.append(f"<div>[{source.number}] {label}</div>")
    return f'<div style="margin:0.4em 0;font-size:90%">{"".join(lines)}</div>' if lines else ""
