"""A prompt that was written for one format, adapted for a fallback of another."""

from __future__ import annotations

import attrs

from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint


def for_another_format(prompt: Prompt, fallback: Endpoint) -> Prompt:
    """Without what is only passed through. Raises `ConfigError` if the answer would need a built-in tool."""
    host = fallback.host
    # A cache mark on a tool is for whichever of the hosts takes it.
    takes_marks = host.adapter.format in ("anthropic", "bedrock-converse") or host.rules.openrouter_extensions
    tools: list[Tool | Json] = []
    for tool in prompt.tools:
        if not isinstance(tool, Tool):
            name = tool.get("type") or next(iter(tool), "")
            raise fallback.cannot(f"the built-in tool {name!r}", "it belongs to another format")
        extra = {key: value for key, value in tool.extra.items() if takes_marks and key == "cache_control"}
        tools.append(attrs.evolve(tool, extra=extra))
    return attrs.evolve(prompt, tools=tuple(tools), extra_body={})
