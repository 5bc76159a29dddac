"""TeX as MathML, which a browser typesets with no script."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

LONGEST_FORMULA = 4000

# Macros can expand without bound, and the others link, restyle, hide or overprint.
_REFUSED = re.compile(
    r"\\(?:def|newcommand|newenvironment|DeclareMathOperator|href|style|class|unicode|[hv]?phantom|[lrc]lap)"
    r"(?![a-zA-Z])"
)
_ENVIRONMENT = re.compile(r"\\(begin|end)\s*\{([a-zA-Z]+)\*?\}")
# To the nearest environment that latex2mathml lays out, with no equation numbers of its own.
_ENVIRONMENTS = {
    **dict.fromkeys(("align", "aligned", "split"), "align*"),
    **dict.fromkeys(("equation", "gather", "gathered"), "displaylines"),
    **{name: name for name in ("array", "cases", "smallmatrix", "matrix")},
    **{f"{fence}matrix": f"{fence}matrix" for fence in "pbBvV"},
}
_ROW_GAP = re.compile(r"\\\\\[[\d.]+(?:pt|em|ex|mm)\]")
# What sets the layout and is not itself shown.
_MARKUP = re.compile(
    r"\\begin\{array\}\s*\{[lcr| ]*\}|\\(?:begin|end|hspace|color|textcolor)\s*\{[^{}]*\}|\\[a-zA-Z]+"
)
_CHILD_COUNTS = {
    **dict.fromkeys(("mfrac", "mroot", "msub", "msup", "munder", "mover"), 2),
    **dict.fromkeys(("msubsup", "munderover"), 3),
}
_TEXT_TAGS = {"mi", "mn", "mo", "mtext"}
_TAGS = {*_CHILD_COUNTS, *_TEXT_TAGS, "menclose", "mpadded", "mrow", "mspace", "msqrt", "mstyle"}
_TAGS |= {"mtable", "mtd", "mtr"}
_ATTRIBUTES = {"accent", "displaystyle", "fence", "form", "largeop", "linethickness", "lspace", "mathcolor"}
_ATTRIBUTES |= {
    "mathvariant",
    "maxsize",
    "minsize",
    "movablelimits",
    "rspace",
    "scriptlevel",
    "stretchy",
    "width",
}
# A word, a colour or a length under 10.
_VALUE = re.compile(r"[a-zA-Z-]+|#[0-9a-fA-F]{3,6}|[+-]?\d?(?:\.\d+)?[a-z]*")
# Chromium ignores these attributes. One with a value that is not here would change the meaning.
_AS_CLASS = {
    "columnalign": {"left": "left", "right": "right", "center": ""},
    "notation": {"box": "box", "updiagonalstrike": "strike"},
    "mathvariant": {
        "normal": "",
        "italic": "italic",
        "bold": "bold",
        "bold-italic": "bold",
        "monospace": "mono",
        "sans-serif": "sans",
    },
}


class _Unfaithful(ValueError):
    """The MathML would not show what the TeX says."""


@lru_cache(maxsize=1024)  # a live display renders the same formulas at each update
def typeset(tex: str, *, display: bool) -> str | None:
    """A `<math>` element, or `None` if it could not show the whole formula."""
    if len(tex) > LONGEST_FORMULA or _REFUSED.search(tex):
        return None
    mode = "block" if display else "inline"
    try:
        from latex2mathml.converter import convert_to_element

        prepared = _prepare(tex)
        row = convert_to_element(prepared, display=mode)[0]
        body = _serialize(row)
        if _letters(_MARKUP.sub("", prepared)) - _letters(unescape("".join(row.itertext()))):
            return None
    except Exception:  # latex2mathml's errors have no common base, and bad input also raises built-in ones
        return None
    # Where MathML is stripped, as in a notebook that is not trusted, this follows the bare symbols.
    source = f'<annotation encoding="text/plain"> [TeX: {escape(tex)}]</annotation>'
    return f'<math display="{mode}" class="sf-math"><semantics>{body}{source}</semantics></math>'


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, unicodedata.normalize("NFKC", text)))


def _prepare(tex: str) -> str:
    depth = 0
    for token in re.findall(r"\\.|[{}]", tex):
        depth += (token == "{") - (token == "}")
        if depth < 0:
            break
    if depth:
        raise _Unfaithful("unbalanced braces")
    # A model means a percent sign, where TeX would drop the rest of the line.
    tex = re.sub(r"\\.|%", lambda found: r"\%" if found[0] == "%" else found[0], _ROW_GAP.sub(r"\\\\", tex))
    if "\\\\" in tex and not re.search(r"\\begin|\\substack", tex):
        tex = rf"\begin{{gather}}{tex}\end{{gather}}"
    return _ENVIRONMENT.sub(lambda found: rf"\{found[1]}{{{_ENVIRONMENTS[found[2]]}}}", tex)


def _serialize(element: Element) -> str:
    """Only known tags and attributes. latex2mathml's own serializer does not escape text."""
    tag, text = element.tag, unescape(element.text or "")
    if tag == "mtext":
        text = re.sub(r"\\([%$&_#])", r"\1", text)
    unread = "\\" in text or (tag != "mtext" and text == "&") or "linebreak" in element.attrib
    if tag not in _TAGS or unread or len(element) != _CHILD_COUNTS.get(tag, len(element)):
        raise _Unfaithful(tag)
    if tag == "mtable":
        _draw_rules(element)
    classes = [_AS_CLASS[name][value] for name, value in element.items() if name in _AS_CLASS]
    classes += [f"rule-{side}" for side in ("right", "bottom") if element.get(side) == "solid"]
    attributes = {
        name: value for name, value in element.items() if name in _ATTRIBUTES and _VALUE.fullmatch(value)
    }
    if element.get("mathvariant") in ("bold", "monospace", "sans-serif"):
        attributes["mathvariant"] = "normal"  # else a single letter is italic
    if tag == "mi" and text in ("\u00b1", ":"):  # operators, which latex2mathml takes for names
        tag = "mo"
    elif tag == "mi" and len(text) > 1 and text.isalpha():  # such as sin
        classes.append("name")
    if any(classes):
        attributes["class"] = " ".join(f"sf-math-{name}" for name in classes if name)
    opening = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<{tag}{opening}>{escape(text)}{''.join(map(_serialize, element))}</{tag}>"


def _draw_rules(table: Element) -> None:
    """Mark the cells beside a table's rules, such as the bar of an augmented matrix."""
    for row, rule in zip(table, table.get("rowlines", "").split(), strict=False):
        for cell in row:
            cell.set("bottom", rule)
    for row in table:
        for cell, rule in zip(row, table.get("columnlines", "").split(), strict=False):
            cell.set("right", rule)
