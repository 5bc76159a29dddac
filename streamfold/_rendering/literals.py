"""The spans that Markdown must leave alone: formulas, arithmetic, paths and backslashes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

# Not the scripts without blanks between words, where emphasis also starts beside a letter.
_LETTER = r"[^\W_\u0e00-\U0010ffff]"
# In one, `\_` is no escape. It begins with a drive, a variable, a server, dots, an earlier backslash, or a
# folder ahead of `\_build\html` or `\__init__`. The repeats are bounded, since they backtrack together.
_WINDOWS_PATH = r"""
    (?: \b[A-Za-z]: (?:\\[\w.()~'+&@-]+(?:[ ][\w.()~'+&@-]+){0,3}(?=\\)){0,64}
      | %\w+% | (?<=\$env:)\w+ | (?<![\w.])\.\.? | \\\\?[^\W_][\w.-]*
      | \b[^\W_]+(?=\\_[^\W_][\w.-]*\\[^\W_] | \\__[a-z]) )
    (?: \\[$\#]?[\w.-]+(?:[~'+&@][\w.~'+&@-]*(?=\\))? | \\\*(?!\*) | \\(?=\*\*) ){1,64} (?<!_)
"""
_START = re.compile(
    rf"""
      (?P<code>(?<!`)(?P<ticks>`+)(?!`)[^\n]{{1,2000}}?(?<!`)(?P=ticks)(?!`))
    | (?P<url>https?://[^\s<>()\[\]`*|]+)
    | (?P<markdown>
          \\[*_$`|\#]
        | (?<![\w*])\*\*[A-Za-z]{{1,3}}\*\*(?=[a-z])      # **R**etrieval
      )
    | (?P<opener>\\[(\[] | \\begin\{{[a-zA-Z]+\*?\}} | \$+)
    | (?P<text>
          {_WINDOWS_PATH}
        | \\[!-/:-@\[-^{{-~] | \\(?=\n)
        | (?:(?<={_LETTER})|(?<=[)\]]))(?:\*\*?(?={_LETTER}|\()|\*(?=\[))   # 2*3*4, x**2
        | (?<=\()\*(?=\)) | (?<=/)\*\*?(?=/|\.\w)         # COUNT(*), src/**/*.py
        | \b__[a-z][a-z_]{{0,40}}__\b                     # __init__
      )
    """,
    re.VERBOSE,
)
_CLOSERS = {r"\(": r"\)", r"\[": r"\]", "$$": "$$", "$": "$"}
_BOUNDARY = re.compile(r"\\(?:begin|end)\{[a-zA-Z]+\*?\}|\\.|\$\$?|`|\n(?=[ \t>]*\n)")
_NEXT_FORMULA = re.compile(r"\$\$[_^\\]")  # SO$_4$$^{2-}$
_LINE_START = re.compile(r"(?:\A|\n)[ \t>]*\Z")
_LINE_END = re.compile(r"[ \t]*(?:\n|\Z)")
_TEX_SIGN = re.compile(r"[\\=^_]")
_WORDS = re.compile(r"[A-Za-z]{2}\s+[A-Za-z]{3}")
# What is a formula even beside a digit, as in 3$\times$3 and p$<$0.05. PHP's $_GET is none.
_PLAINLY_TEX = re.compile(r"[\\^]|_(?![A-Z]{3})|[<>=+A-Za-z-]\Z|[^\s^\\]*(?:\^|\\[a-zA-Z]{2})")
# In "$5 for H$_2$O", the second dollar opens a formula.
_PRICE_AND_WORDS, _REST_OF_A_FORMULA = re.compile(r"\d\S*\s+[A-Za-z]"), re.compile(r"[\\^_<>][^$\s]*\$")
_MATH_ENVIRONMENT = (
    r"\{(?:(?:align|gather|multline)(?:ed|d|at|edat)?|flalign|split|equation|eqnarray|(?:sub)?array|d?r?cases"
    r"|[pbBvV]?(?:small)?matrix|(?:display)?math|CD)\*?\}"
)
_LONGEST_FORMULA = 4000
# MathJax and KaTeX would obey these, and one definition changes every formula in the notebook.
_NOT_TO_TYPESET = re.compile(
    rf"""
      \\(?: href | url | (?:eq)?ref | refeq | label                                         # link
          | require | includegraphics | unicode | mmlToken                                  # load
          | [gex]?def | (?:future)?let | global | (?:begin|end)group[a-zA-Z]*               # define
          | (?:re)?new(?!line)[a-z]+ | Newextarrow | Declare[a-zA-Z]+ | [a-zA-Z]+[cC]ommand
          | usetagform | mathtoolsset | setOptions | always[a-zA-Z]+
          | style | class | cssId | data | html[a-zA-Z]+ | bbox | enclose | [a-z]*color(?:box)?  # restyle
          | [hv]?phantom | toggle | (?:math|text)tip                                        # hide
          | [lrc]lap | smash | raise | lower | [rR]ule | Space                              # cover other text
        )(?![a-zA-Z])
    | \\[bx]?cancel(?:to)?\s*(?:\[|\{{[^{{}}]*\}}\s*\[)    # its options are styles
    | \\\\\*?\s*\[\s*-                                     # a row that moves up
    | \\begin(?!\s*{_MATH_ENVIRONMENT})
    | (?<!\\)(?:\\\\)*%                                    # TeX would drop the rest of the line
    """,
    re.VERBOSE,
)


class Literal(NamedTuple):
    """A span to show as it is written."""

    start: int
    end: int
    #: With its delimiters, if it is a whole formula that a front end may typeset.
    formula: str | None = None
    display: bool = False


def find_literals(text: str) -> Iterator[Literal]:
    """Those of a text that has no code block.

    They are found before Markdown is parsed. A parser plug-in comes too late: by then a `|` in a formula has
    split a table's cell, and a `=` on its own line has made a heading.
    """
    position = 0
    while found := _START.search(text, position):
        start, position = found.span()
        if found["code"]:
            for bar in re.finditer(r"(?<!\\)\|", found[0]):  # it would end a table's cell
                yield Literal(start + bar.start(), start + bar.end())
        elif found["url"] and not text.endswith(("](", "<", "]: "), 0, start):  # not a link's target
            for opener in re.finditer(r"(?<![\w\\])_+(?=[^\W_])", found[0]):  # as in /__init__.py
                yield Literal(start + opener.start(), start + opener.end())
        elif found["text"]:
            yield Literal(start, position)
        elif found["opener"] and (formula := _formula(text, start, found[0])):
            position = formula.end
            yield formula


def _formula(text: str, start: int, opener: str) -> Literal | None:
    if opener.startswith("$$$"):
        return None
    begin = start + len(opener)
    margin = _LINE_START.search(text[max(0, start - 40) : start])
    alone = bool(margin and _LINE_END.match(text, begin))
    closer = _CLOSERS.get(opener) or opener.replace("begin", "end", 1)
    # A search ends at the next opener of its kind. With any name allowed, each could reach the text's end.
    is_known = opener in _CLOSERS or bool(re.search(_MATH_ENVIRONMENT, opener))
    stop, closed = _find_closer(text, begin, opener, closer, past_blank_lines=alone and is_known)
    if not closed:
        # Still arriving, or cut. Dollars that open no formula are common, so they need a sign of TeX.
        sure = opener[0] == "\\" or alone or (opener == "$$" and _TEX_SIGN.search(text, begin, stop))
        return Literal(start, stop) if sure else None
    end = stop + len(closer)
    before, after = text[start - 1 : start], text[end : end + 40]
    if opener[0] == "$" and not alone and not _is_math(opener, text[begin:stop], before, after):
        return None
    source = text[start:end]
    if "\n" in source and (depth := _quote_depth(text, start)):
        source = re.sub(rf"\n(?:[ \t]*>){{1,{depth}}}", "\n", source)
    if len(source) > _LONGEST_FORMULA or _NOT_TO_TYPESET.search(source):
        return Literal(start, end)
    return Literal(start, end, source, display=opener not in ("$", r"\("))


def _find_closer(
    text: str, begin: int, opener: str, closer: str, *, past_blank_lines: bool
) -> tuple[int, bool]:
    """Where the formula stops, and whether its closing delimiter is there."""
    first_blank_line = None
    for found in _BOUNDARY.finditer(text, begin):
        if found[0] == closer or (closer == "$" and _NEXT_FORMULA.match(text, found.start())):
            return found.start(), True
        if found[0] == "\n" and past_blank_lines:
            first_blank_line = first_blank_line or found.start()
        elif found[0] in ("\n", "`", opener) or (opener, found[0]) == ("$", "$$"):
            return first_blank_line or found.start(), False
    return first_blank_line or len(text), False


def _is_math(opener: str, tex: str, before: str, after: str) -> bool:
    """Tells a formula from the text between two prices or shell variables."""
    if not tex.strip() or (after[:1] == "$" and not _NEXT_FORMULA.match("$" + after)):
        return False
    has_sign = bool(_TEX_SIGN.search(tex))
    is_prose = "\n" in tex or _WORDS.search(tex) or tex.strip()[0] in "),;"
    if not has_sign and (is_prose or (_PRICE_AND_WORDS.match(tex) and _REST_OF_A_FORMULA.match(after))):
        return False
    if opener == "$$":
        return tex.count("|") % 2 == 0 or has_sign  # not two cells of a table
    if tex[0].isspace() != tex[-1].isspace():
        return False
    after = after[:1]
    is_price = before.isdigit() or after.isdigit() or (before.isupper() and tex[0].isdigit())  # 5$, $5, US$5
    if is_price and not _PLAINLY_TEX.match(tex):
        return False
    if tex[0].isspace():
        return has_sign or not re.search(r"[A-Za-z]{2}|\||\d\s*\Z", tex)
    names_variable = after == "{" or after == "(" or (after.isascii() and after.isalpha())
    return (
        not names_variable
        or ((tex[-1].isalnum() or tex[-1] in ")}") and not after.isupper())
        or bool(re.match(r"[\\^]|_(?![A-Z]{3})|[<>=]\Z|\d.*\\[a-zA-Z]{2}", tex))
    )


def _quote_depth(text: str, position: int) -> int:
    line = text[max(0, position - 1000) : position].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip(" \t>"))].count(">")
