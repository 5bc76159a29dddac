"""A model's Markdown as HTML that runs nothing, fetches nothing and drops no text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any, NamedTuple

from .code import code_block
from .mathml import typeset

# Noncharacters, which Unicode keeps for a program's own use. They stand around a literal's number.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_PLACEHOLDER = re.compile(f"{_OPEN}[0-9]+{_CLOSE}")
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
    literals: dict[str, tuple[str, _Literal]] = {}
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


def _mark_literals(text: str, literals: dict[str, tuple[str, _Literal]]) -> str:
    pieces, done = [], 0
    for literal in _find_literals(text):
        placeholder = f"{_OPEN}{len(literals)}{_CLOSE}"
        literals[placeholder] = text[literal.start : literal.end], literal
        pieces += [text[done : literal.start], placeholder]
        done = literal.end
    return "".join(pieces) + text[done:]


def _restore(text: str, literals: dict[str, tuple[str, _Literal]], *, as_html: bool = False) -> str:
    """Put back the source of literals that turned out to be in code or in an attribute."""

    def source(found: re.Match[str]) -> str:
        written = literals.pop(found[0], ("",))[0]
        return escape(written) if as_html else written

    return _PLACEHOLDER.sub(source, text)


def _literal_html(source: str, literal: _Literal | None) -> str:
    if literal and literal.tex and (math := typeset(literal.tex, display=literal.display)):
        return f'<span class="sf-formula">{math}</span>' if literal.display else math
    return f'<span class="sf-verbatim">{escape(source)}</span>' if len(source) > 2 else escape(source)


def _text(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    literals = env["literals"]
    return _PLACEHOLDER.sub(
        lambda found: _literal_html(*literals.pop(found[0], ("", None))), escape(tokens[index].content)
    )


def _code(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    token = tokens[index]
    language, _, rest = token.info.strip().partition(" ")
    # More than a language's name after the fence may be the first line of the code.
    caption = verbatim(token.info) if rest or not re.fullmatch(r"[\w+#-]*", language) else ""
    return caption + code_block(_restore(token.content, env["literals"]), language.lower())


def _line_break(_: Any, tokens: list[Any], index: int, options: Any, env: Any) -> str:
    """A displayed formula has its own line already."""
    return "\n" if tokens[index].meta.get("beside_display") else "<br>\n"


def _set_attributes(state: Any) -> None:
    literals = state.env["literals"]

    def displays(placeholder: str) -> bool:
        _, literal = literals.get(placeholder, ("", None))
        return bool(literal and literal.display and literal.tex and typeset(literal.tex, display=True))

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
                before, after = children[position - 1].content, children[position + 1].content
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


# Not the scripts without blanks between words, where emphasis also starts beside a letter.
_LETTER = r"[^\W_\u0e00-\U0010ffff]"
_START = re.compile(
    rf"""
      (?P<code>(?<!`)(?P<ticks>`+)(?!`)[^\n]{{1,2000}}?(?<!`)(?P=ticks)(?!`))
    | (?P<markdown>
          https?://[^\s<>()\[\]`*|]+
        | \\[*_$`|\#]
        | (?<![\w*])\*\*[A-Za-z]{{1,3}}\*\*(?=[a-z])      # **R**etrieval
      )
    | (?P<opener>\\[(\[] | \\begin\{{[a-zA-Z]+\*?\}} | \$+)
    | (?P<text>
          \\[!-/:-@\[-^{{-~] | \\(?=\n)
        | (?:(?<={_LETTER})|(?<=[)\]]))(?:\*\*?(?={_LETTER}|\()|\*(?=\[))   # 2*3*4, x**2
        | (?<=\()\*(?=\)) | (?<=/)\*\*?(?=/|\.\w)         # COUNT(*), src/**/*.py
        | \b__[a-z][a-z_]{{0,40}}__\b                     # __init__
      )
    """,
    re.VERBOSE,
)
_CLOSERS = {r"\(": r"\)", r"\[": r"\]", "$$": "$$", "$": "$"}
_BOUNDARY = re.compile(r"\\(?:begin|end)\{[a-zA-Z]+\*?\}|\\.|\$\$?|`|\n(?=[ \t>]*\n)")
_LINE_START = re.compile(r"(?:\A|\n)[ \t>]*\Z")
_LINE_END = re.compile(r"[ \t]*(?:\n|\Z)")
_TEX_SIGN = re.compile(r"[\\=^_]")
_WORDS = re.compile(r"[A-Za-z]{2}\s+[A-Za-z]{3}")


class _Literal(NamedTuple):
    """A span to show as it is written, or typeset if it has `tex`."""

    start: int
    end: int
    tex: str | None = None
    display: bool = False


def _find_literals(text: str) -> Iterator[_Literal]:
    """What Markdown must leave alone in text with no code block: formulas, arithmetic and backslashes.

    They are found before Markdown is parsed. A parser plug-in comes too late: by then a `|` in a formula has
    split a table's cell, and a `=` on its own line has made a heading.
    """
    position = 0
    while found := _START.search(text, position):
        start, position = found.span()
        if found["code"]:
            for bar in re.finditer(r"(?<!\\)\|", found[0]):  # it would end a table's cell
                yield _Literal(start + bar.start(), start + bar.end())
        elif found["text"]:
            yield _Literal(start, position)
        elif found["opener"] and (formula := _formula(text, start, found[0])):
            position = formula.end
            yield formula


def _formula(text: str, start: int, opener: str) -> _Literal | None:
    if opener.startswith("$$$"):
        return None
    begin = start + len(opener)
    margin = _LINE_START.search(text[max(0, start - 40) : start])
    alone = bool(margin and _LINE_END.match(text, begin))
    closer = _CLOSERS.get(opener) or opener.replace("begin", "end", 1)
    stop, closed = _find_closer(text, begin, opener, closer, past_blank_lines=alone)
    if not closed:
        # Still arriving, or cut. Dollars that open no formula are common, so they need a sign of TeX.
        sure = opener[0] == "\\" or alone or (opener == "$$" and _TEX_SIGN.search(text, begin, stop))
        return _Literal(start, stop) if sure else None
    end = stop + len(closer)
    tex = text[begin:stop] if opener in _CLOSERS else text[start:end]
    if (
        opener[0] == "$"
        and not alone
        and not _is_math(opener, tex, text[start - 1 : start], text[end : end + 1])
    ):
        return None
    if "\n" in tex and (depth := _quote_depth(text, start)):
        tex = re.sub(rf"\n(?:[ \t]*>){{1,{depth}}}", "\n", tex)
    return _Literal(start, end, tex.strip(), display=opener not in ("$", r"\("))


def _find_closer(
    text: str, begin: int, opener: str, closer: str, *, past_blank_lines: bool
) -> tuple[int, bool]:
    """Where the formula stops, and whether its closing delimiter is there."""
    first_blank_line = None
    for found in _BOUNDARY.finditer(text, begin):
        if found[0] == closer:
            return found.start(), True
        if found[0] == "\n" and past_blank_lines:
            first_blank_line = first_blank_line or found.start()
        elif found[0] in ("\n", "`", opener) or (opener, found[0]) == ("$", "$$"):
            return first_blank_line or found.start(), False
    return first_blank_line or len(text), False


def _is_math(opener: str, tex: str, before: str, after: str) -> bool:
    """Tells a formula from the text between two prices or shell variables."""
    if not tex.strip() or after == "$":
        return False
    if not _TEX_SIGN.search(tex) and ("\n" in tex or _WORDS.search(tex) or tex.strip()[0] in "),;"):
        return False
    if opener == "$$":
        return tex.count("|") % 2 == 0 or bool(_TEX_SIGN.search(tex))  # not two cells of a table
    is_price = before.isdigit() or after.isdigit() or (before.isupper() and tex[0].isdigit())  # 5$, $5, US$5
    if is_price or tex[0].isspace() != tex[-1].isspace():
        return False
    if tex[0].isspace():
        return bool(_TEX_SIGN.search(tex)) or not re.search(r"[A-Za-z]{2}|\||\d\s*\Z", tex)
    names_variable = after == "{" or after == "(" or (after.isascii() and after.isalpha())
    return (
        not names_variable
        or ((tex[-1].isalnum() or tex[-1] in ")}") and not after.isupper())
        or tex[0] in "_^\\"
    )


def _quote_depth(text: str, position: int) -> int:
    line = text[max(0, position - 1000) : position].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t>"))].count(">")
