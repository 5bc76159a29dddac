"""A model's Markdown as HTML that runs nothing, fetches nothing and drops no text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

from .code import code_block
from .literals import Literal, find_literals

# Noncharacters, which Unicode keeps for a program's own use. They stand around a literal's number.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_PLACEHOLDER = re.compile(f"{_OPEN}[0-9]+{_CLOSE}")
#: Two more stand around the numbers of a passage's sources, and pass through to the HTML.
MARK = re.compile("\ufdd2[0-9,]+\ufdd3")
# With no placeholder in it, which the parser has percent-encoded by then.
_LINK = re.compile(r"(?!.*%EF%B7%9)(?:https?://|mailto:).+", re.IGNORECASE)
_DEEPEST_NESTING = 24
_MOST_COLUMNS = 40
LINK_REL = "noopener noreferrer"


def verbatim(text: str) -> str:
    return f'<div class="sf-verbatim" dir="auto">{escape(text)}</div>'


def render_markdown(text: str, *, loose_lists: bool = False) -> str:
    """Without the `html` extra it is the text as written.

    With `loose_lists` every item holds a paragraph, so a later blank line does not change the earlier items.
    """
    try:
        parser = _parser()
    except ImportError:
        return verbatim(text)
    text = re.sub(f"[{_OPEN}{_CLOSE}\0]", "\ufffd", re.sub(r"\r\n?", "\n", text))
    blocks: list[Any] = []
    parser.block.parse(text, parser, {}, blocks)
    if any(token.level > _DEEPEST_NESTING for token in blocks):  # the parser drops what is nested deeper
        return verbatim(text)
    literals: dict[str, tuple[str, Literal]] = {}
    marked = "".join(
        piece if is_code else _mark_literals(piece, literals)
        for piece, is_code in _split_at_code(text, blocks)
    )
    html: str = parser.render(marked, {"literals": literals, "loose_lists": loose_lists})
    return _restore(html, literals, as_html=True)


def _split_at_code(text: str, blocks: list[Any]) -> Iterator[tuple[str, bool]]:
    lines, done = re.split(r"(?<=\n)", text), 0
    for token in blocks:
        if token.type in ("fence", "code_block"):
            first, end = token.map
            yield "".join(lines[done:first]), False
            yield "".join(lines[first:end]), True
            done = end
    yield "".join(lines[done:]), False


def _mark_literals(text: str, literals: dict[str, tuple[str, Literal]]) -> str:
    pieces, done = [], 0
    for literal in find_literals(text):
        placeholder = f"{_OPEN}{len(literals)}{_CLOSE}"
        literals[placeholder] = text[literal.start : literal.end], literal
        pieces += [text[done : literal.start], placeholder]
        done = literal.end
    return "".join(pieces) + text[done:]


def _restore(text: str, literals: dict[str, tuple[str, Literal]], *, as_html: bool = False) -> str:
    """Put back the source of literals that turned out to be in code or in an attribute."""

    def source(found: re.Match[str]) -> str:
        written = literals.pop(found[0], ("",))[0]
        return escape(written) if as_html else written

    return _PLACEHOLDER.sub(source, text)


def _literal_html(source: str, literal: Literal | None) -> str:
    if literal and literal.formula:
        classes = "sf-math sf-formula" if literal.display else "sf-math"
        return f'<span class="{classes}" dir="ltr">{escape(literal.formula)}</span>'
    return f'<span class="sf-verbatim">{escape(source)}</span>' if len(source) > 2 else escape(source)


def _text(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    literals = env["literals"]
    return _PLACEHOLDER.sub(
        lambda found: _literal_html(*literals.pop(found[0], ("", None))), escape(tokens[index].content)
    )


def _code(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    info, code = MARK.sub("", token.info), _restore(token.content, env["literals"])
    language, _, rest = info.strip().partition(" ")
    # More than a language's name after the fence may be the first line of the code.
    caption = verbatim(info) if rest or not re.fullmatch(r"[\w+#-]*", language) else ""
    marks = "".join(MARK.findall(token.info + code))
    return caption + code_block(MARK.sub("", code), language.lower()) + marks


def _line_break(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    """A displayed formula has its own line already."""
    return "\n" if tokens[index].meta.get("beside_display") else "<br>\n"


def _set_attributes(state: Any) -> None:
    literals = state.env["literals"]

    def displays(placeholder: str) -> bool:
        _, literal = literals.get(placeholder, ("", None))
        return bool(literal and literal.display)

    for token in state.tokens:
        # Only the outermost, because a browser's choice of direction skips children that have their own.
        if token.level == 0 and token.nesting == 1:
            token.attrSet("dir", "auto")
        if state.env["loose_lists"]:
            token.hidden = False
        if token.type in ("th_open", "td_open"):
            token.attrSet("class", "sf-" + token.attrs.pop("style", "start").removeprefix("text-align:"))
        elif token.type == "table_open":
            token.attrSet("class", "sf-table")
        elif token.type == "list_item_open" and token.info:
            token.attrSet("value", int(token.info))  # a browser would count on from the first
        children = token.children or []
        for position, child in enumerate(children):
            if child.type == "code_inline":
                child.attrs.update({"class": "sf-code", "dir": "ltr"})
            elif child.type == "link_open":
                child.attrSet("rel", LINK_REL)
            elif child.type == "softbreak" and 0 < position < len(children) - 1:
                before, after = MARK.sub("", children[position - 1].content), children[position + 1].content
                neighbours = before[before.rfind(_OPEN) :], after[: after.find(_CLOSE) + 1]
                child.meta["beside_display"] = any(map(displays, neighbours))


def _whole_table(state: Any, first: int, end: int, silent: bool) -> bool:
    """A table, or its source if it would drop a row's extra cells or consist mostly of padding."""
    from markdown_it.rules_block import table

    def size(text: str) -> int:
        return len(re.sub(r"[\s|\\:-]", "", text))

    count = len(state.tokens)
    if state.src.count("|", state.bMarks[first], state.eMarks[first]) > _MOST_COLUMNS + 1:
        return False
    found = table(state, first, end, silent)
    if found and not silent:
        source = state.getLines(first, state.line, state.blkIndent, True)
        cells = [token.content for token in state.tokens[count:] if token.type == "inline"]
        if len(cells) > len(source) or size("".join(cells)) < size(source):
            del state.tokens[count:]
            token = state.push("code_block", "code", 0)
            token.content, token.map = source, [first, first]  # its formulas and code spans are still marked
    return found


@cache
def _parser() -> Any:
    from markdown_it import MarkdownIt

    # Fetching an image would tell its host whatever the model put in the URL. Reference links hide their
    # definitions, and repeat a long URL without bound.
    parser: Any = MarkdownIt("js-default", {"maxNesting": _DEEPEST_NESTING + 3}).disable(
        ["image", "reference"]
    )
    parser.validateLink = _LINK.fullmatch
    parser.block.ruler.at("table", _whole_table, {"alt": ["paragraph", "reference"]})
    parser.core.ruler.push("attributes", _set_attributes)
    for name, rule in {"text": _text, "fence": _code, "code_block": _code, "softbreak": _line_break}.items():
        parser.add_render_rule(name, rule)
    # It builds its tables of rules on first use, and another thread would see them half built.
    parser.render("a", {"literals": {}, "loose_lists": False})
    return parser
