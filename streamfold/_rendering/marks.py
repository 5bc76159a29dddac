"""Markdown with the number of a source after each passage that cites it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from .markdown import MARK, render_markdown

#: The numbers of the sources whose passage ends at each offset.
Marks = Mapping[int, list[int]]

# A fence, a rule, a table's second row, or what opens an item, a heading or a quotation.
_ONLY_MARKUP = re.compile(r"(?:[\s>#*+=|:_~`-]|\d+[.)])*")
_REST_OF_WORD = re.compile(r"[!-{}~]*")
# A mark inside code, a formula, a link or a tag goes behind it.
_MARKS_OR_NO_PLACE_FOR_ONE = re.compile(
    rf'(?:<(code|a|span(?= class="sf-math))\b.*?</\1>|<(?!/)[^>]*>|{MARK.pattern})(?:{MARK.pattern})*',
    re.DOTALL,
)


def render_with_marks(text: str, marks: Marks) -> str:
    """A number that would alter the Markdown moves to the end of its word, or else of the text."""
    plain = render_markdown(text)
    if marks and "\ufdd2" not in text:
        for whole_words in (False, True):
            marked = render_markdown(_insert(text, marks, whole_words=whole_words))
            if MARK.sub("", marked) == plain:
                return _MARKS_OR_NO_PLACE_FOR_ONE.sub(_show_marks, marked)
    return plain + superscript(number for numbers in marks.values() for number in numbers)


def superscript(numbers: Iterable[int]) -> str:
    listed = ",".join(map(str, sorted(set(numbers))))
    return listed and f"<sup>[{listed}]</sup>"


def _insert(text: str, marks: Marks, *, whole_words: bool) -> str:
    pieces, done, seen = [], 0, 0
    for end, numbers in sorted(marks.items()):
        start, seen = seen, max(seen, end)
        if whole_words and end > start and (rest := _REST_OF_WORD.match(text, end)):
            seen = rest.end()
        lines = text[start:seen].split("\n")
        while len(lines) > 1 and _ONLY_MARKUP.fullmatch(lines[-1]):
            lines.pop()
        if passage := "\n".join(lines).rstrip("*_~| \t\r\n"):
            pieces.append(text[done:start] + passage)
            done = start + len(passage)
        pieces.append(f"\ufdd2{','.join(map(str, numbers))}\ufdd3")
    return "".join(pieces) + text[done:]


def _show_marks(found: re.Match[str]) -> str:
    numbers = re.findall("[0-9]+", "".join(MARK.findall(found[0])))
    return MARK.sub("", found[0]) + superscript(map(int, numbers))
