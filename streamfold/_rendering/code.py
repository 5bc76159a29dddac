"""Code and JSON as HTML."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from html import escape
from itertools import groupby
from typing import Any

LONGEST_HIGHLIGHTED = 20_000
VERBATIM = "white-space:pre-wrap;overflow-wrap:anywhere"
# A translucent grey suits a light and a dark theme.
SHADE = "background-color:rgba(128,128,128,0.12)"

# Pygments' token type: JupyterLab's name for its colour, and one for other front ends, light or dark.
_COLOURS = {
    "Comment": ("comment", "#7f8c8d"),
    "Keyword": ("keyword", "#2e9b4e"),
    "Operator.Word": ("keyword", "#2e9b4e"),
    "Name.Builtin": ("builtin", "#2e9b4e"),
    "Name.Class": ("def", "#3d85d8"),
    "Name.Function": ("def", "#3d85d8"),
    "Name.Tag": ("property", "#3d85d8"),
    "Name.Decorator": ("meta", "#a866d9"),
    "Literal.Number": ("number", "#b9770e"),
    "Literal.String": ("string", "#d9534f"),
    "Generic.Inserted": ("keyword", "#2e9b4e"),
    "Generic.Deleted": ("string", "#d9534f"),
}
_JSON_TOKEN = re.compile(r'"(?:\\.?|[^"\\])*"?|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"\s][^][{},:"]*', re.DOTALL)
_JSON_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\.", re.IGNORECASE)
_DEEPEST_INDENT = 20


def code_block(code: str, language: str = "") -> str:
    style = f"{SHADE};{VERBATIM};margin:0.5em 0;padding:0.6em 0.8em;border-radius:4px;line-height:1.4"
    inner = _highlight(code, language) if language and len(code) <= LONGEST_HIGHLIGHTED else escape(code)
    return f'<pre style="{style}"><code style="background-color:transparent;padding:0">{inner}</code></pre>'


@lru_cache(maxsize=64)
def _lexer(language: str) -> Any:
    try:
        from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]

        return get_lexer_by_name(language, stripnl=False)
    except (ImportError, ValueError):
        return None


@lru_cache(maxsize=256)
def _colour(token_type: tuple[str, ...]) -> str:
    colours = _COLOURS.get(".".join(token_type[:2])) or _COLOURS.get(".".join(token_type[:1]))
    return "color:var(--jp-mirror-editor-{}-color,{})".format(*colours) if colours else ""


@lru_cache(maxsize=64)  # a live display renders the same blocks at each update
def _highlight(code: str, language: str) -> str:
    lexer = _lexer(language)
    tokens = [token[1:] for token in lexer.get_tokens_unprocessed(code)] if lexer else []
    if "".join(text for _, text in tokens) != code:  # some lexers drop or add characters
        return escape(code)
    pieces = []
    for style, run in groupby(tokens, lambda token: _colour(token[0])):
        text = escape("".join(text for _, text in run))
        pieces.append(f'<span style="{style}">{text}</span>' if style else text)
    return "".join(pieces)


def readable_json(text: str) -> str:
    """The same JSON, whole or not, with visible characters in place of their `\\u` escapes."""

    def decode(found: re.Match[str]) -> str:
        try:
            character: str = json.loads(f'"{found[0]}"')
        except ValueError:
            return found[0]
        return character if character.isprintable() and not character.isascii() else found[0]

    return _JSON_ESCAPE.sub(decode, text)


def indented_json(text: str) -> str:
    """JSON, whole or not, with a member a line. Parsing it would round numbers and drop repeated keys."""
    pieces, depth, fresh_line = [], 0, False
    for token in _JSON_TOKEN.findall(readable_json(text)):
        closes = token in ("}", "]")
        depth -= closes
        if fresh_line or closes:
            pieces.append("\n" + "  " * min(depth, _DEEPEST_INDENT))
        pieces.append(": " if token == ":" else token if token[0] == '"' else token.rstrip())
        depth += token in ("{", "[")
        fresh_line = token in ("{", "[", ",")
    return "".join(pieces)
