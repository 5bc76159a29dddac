"""`reasoning_details` and `thinking_blocks`, which stream as fragments and go back whole."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from ..._vocabulary.jsontext import Json
from ..response.builder import string

#: Lists of fragments: OpenRouter's, and those of litellm's proxy.
FRAGMENT_FIELDS = ("reasoning_details", "thinking_blocks")
PROSE_FIELDS = ("text", "summary", "thinking")


def join_details(fragments: Iterable[Json]) -> list[Json]:
    """Join neighbours of equal type and index. An encrypted entry is never a fragment."""
    joined: list[Json] = []
    for _, group in groupby(fragments, lambda fragment: (fragment.get("type"), fragment.get("index"))):
        run: list[Json] = []
        for fragment in group:
            # The signature comes last, so text after it belongs to another thought.
            signed = run and run[-1].get("signature") and (fragment.get("text") or fragment.get("thinking"))
            if run and (signed or fragment.get("data")):
                joined.append(_join(run))
                run = []
            run.append(fragment)
        joined.append(_join(run))
    return joined


def _join(run: list[Json]) -> Json:
    whole = dict(run[0])
    for fragment in run:
        whole.update({name: value for name, value in fragment.items() if value})
    for field in PROSE_FIELDS:
        if isinstance(whole.get(field), str):
            whole[field] = "".join([string(fragment.get(field)) for fragment in run])
    return whole
