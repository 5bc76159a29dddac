"""The renderer's HTML as a tree, and the changes that turn one tree into another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...._rendering.text import printable

# The renderer escapes `<` and `>` everywhere but in its own tags.
_TOKEN = re.compile(r"(?P<leaf><[bh]r>)|</\w+>|<(?P<tag>\w+)[^>]*>|(?P<text>[^<]+)")
_LAYOUT_NEWLINE = re.compile(r"(</?(?:p|[uo]l|li|table|thead|tbody|t[rdh]|blockquote|h\d|[bh]r)\b[^>]*>)\n")
# It ends at a blank if one is near, since some browsers do not join Arabic letters across elements.
_PIECE = re.compile(r"(?:&[#\w]+;|.){1,160}[^\s&]{0,40}", re.DOTALL)
# Emphasis can nest without bound, and a browser's parser flattens what is too deep.
_DEEPEST = 60


class Element(NamedTuple):
    """Only its first child can be text, because a selector cannot name any other text to remove it."""

    opening: str
    #: Empty if `opening` is the whole element.
    tag: str
    text: str = ""
    children: tuple[Element, ...] = ()

    def inner_html(self) -> str:
        return self.text + "".join([child.html() for child in self.children])

    def html(self) -> str:
        return f"{self.opening}{self.inner_html()}</{self.tag}>" if self.tag else self.opening


def parse(html: str) -> list[Element]:
    """The outermost elements. Long text is cut into spans, so that a change at its end leaves the rest."""
    tokens = _TOKEN.finditer(_LAYOUT_NEWLINE.sub(r"\1", printable(html)))
    return list(_read_element("", "", tokens, 0).children)


def _read_element(opening: str, tag: str, tokens: Iterator[re.Match[str]], depth: int) -> Element:
    text, skipped = "", 0
    children: list[Element] = []
    for token in tokens:
        if token["text"]:
            pieces = _PIECE.findall(token[0])
            if not (text or children):
                text = pieces.pop(0)
            children += [Element("<span>", "span", piece) for piece in pieces]
        elif token["leaf"]:
            children.append(Element(token[0], ""))
        elif token["tag"] and depth < _DEEPEST:
            children.append(_read_element(token[0], token["tag"], tokens, depth + 1))
        elif token["tag"]:
            skipped += 1
        elif skipped:
            skipped -= 1
        else:
            break
    return Element(opening, tag, text, tuple(children))


def changes(old: Element, new: Element, selector: str) -> Iterator[str]:
    """Out-of-band swaps, as htmx reads them, for the content of the element at `selector`."""

    def swap(how: str, target: str, html: str = "") -> str:
        # Inside its parent's tag, since a parser drops a table's row that is anywhere else.
        return f'<{new.tag} hx-swap-oob="{how}:{target}">{html}</{new.tag}>'

    if old.text != new.text:
        if old.children or not new.text.startswith(old.text):
            yield swap("innerHTML", selector, new.inner_html())
        else:
            yield swap("beforeend", selector, new.inner_html()[len(old.text) :])
        return
    start, old_end, new_end = 0, len(old.children), len(new.children)
    for before, after in zip(old.children, new.children, strict=False):
        if before.opening != after.opening:
            break
        start += 1
        if before is not after and before != after:
            yield from changes(before, after, f"{selector}>:nth-child({start})")
    while start < min(old_end, new_end) and old.children[old_end - 1] == new.children[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if start < old_end:
        yield swap("delete", f"{selector}>:nth-child(n+{start + 1}):nth-child(-n+{old_end})")
    if added := "".join([child.html() for child in new.children[start:new_end]]):
        if old_end == len(old.children):
            yield swap("beforeend", selector, added)
        else:
            yield swap("beforebegin", f"{selector}>:nth-child({start + 1})", added)
