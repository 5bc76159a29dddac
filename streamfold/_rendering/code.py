"""Code and JSON as HTML."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from html import escape
from itertools import groupby
from time import thread_time
from typing import Any

LONGEST_HIGHLIGHTED = 20_000
# Pygments' lexers take quadratic time on some odd code. C's does so within one token, after many blanks.
_MANY_BLANKS = re.compile(r"(?<!\s)\s{200}")
# For the other cases. Ordinary code takes a tenth of this, and the first part is for loading lexers.
_SECONDS_AT_FIRST, _SECONDS_A_CHARACTER = 0.25, 0.00005

# By Pygments' token type.
_CLASSES = {
    "Comment": "sf-comment",
    "Keyword": "sf-keyword",
    "Operator.Word": "sf-keyword",
    "Name.Builtin": "sf-builtin",
    "Name.Class": "sf-def",
    "Name.Function": "sf-def",
    "Name.Tag": "sf-property",
    "Name.Decorator": "sf-meta",
    "Literal.Number": "sf-number",
    "Literal.String": "sf-string",
    "Generic.Inserted": "sf-keyword",
    "Generic.Deleted": "sf-string",
}
_JSON_TOKEN = re.compile(r'"(?:\\.?|[^"\\])*"?|\{\s*\}|\[\s*\]|[][{},:]|[^][{},:"\s][^][{},:"]*', re.DOTALL)
_JSON_ESCAPE = re.compile(r"\\ud[89ab]\w\w\\ud[c-f][0-9a-f]{2}|\\u[0-9a-f]{4}|\\.", re.IGNORECASE)
_DEEPEST_INDENT = 20


def code_block(code: str, language: str = "") -> str:
    """Only the start of long code is coloured, so that what is shown stays as it is while the code grows."""
    blanks = _MANY_BLANKS.search(code, 0, LONGEST_HIGHLIGHTED)
    end = blanks.start() if blanks else LONGEST_HIGHLIGHTED
    start, rest = code[:end], code[end:]
    inner = _highlight(start, language) + escape(rest) if language else escape(code)
    return f'<pre class="sf-pre" dir="ltr"><code class="sf-plain">{inner}</code></pre>'


@lru_cache(maxsize=64)
def _lexer(language: str) -> Any:
    try:
        from pygments.lexers import get_lexer_by_name  # type: ignore[import-untyped]

        return get_lexer_by_name(language, stripnl=False)
    except (ImportError, ValueError):
        return None


@lru_cache(maxsize=256)
def _class_of(token_type: tuple[str, ...]) -> str:
    return _CLASSES.get(".".join(token_type[:2])) or _CLASSES.get(".".join(token_type[:1]), "")


@lru_cache(maxsize=64)  # a live display renders the same blocks at each update
def _highlight(code: str, language: str) -> str:
    lexer = _lexer(language)
    tokens, length, began = [], 0, thread_time()
    for _, token_type, text in lexer.get_tokens_unprocessed(code) if lexer else ():
        tokens.append((token_type, text))
        length += len(text)
        if thread_time() - began > _SECONDS_AT_FIRST + length * _SECONDS_A_CHARACTER:
            break
    if "".join(text for _, text in tokens) != code[:length]:  # some lexers drop or add characters
        return escape(code)
    pieces = []
    for name, run in groupby(tokens, lambda token: _class_of(token[0])):
        text = escape("".join(text for _, text in run))
        pieces.append(f'<span class="{name}">{text}</span>' if name else text)
    return "".join(pieces) + escape(code[length:])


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
