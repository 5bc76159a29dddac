"""Anthropic's `cache_control`, which OpenRouter takes too."""

from __future__ import annotations

from .._vocabulary.jsontext import Json

MOST_MARKS = 4


def count_cache_marks(body: Json) -> int:
    contents = [body.get("tools"), body.get("system"), *(message["content"] for message in body["messages"])]
    blocks = (block for content in contents if isinstance(content, list) for block in content)
    return sum(bool(block.get("cache_control")) for block in blocks)


def automatic_cache_mark(body: Json) -> Json | None:
    """The top-level mark for `cache=True`, unless the caller's own marks have taken its place."""
    last = body["messages"][-1]["content"]
    ends_with_mark = isinstance(last, list) and last[-1].get("cache_control")
    return None if ends_with_mark or count_cache_marks(body) >= MOST_MARKS else {"type": "ephemeral"}
