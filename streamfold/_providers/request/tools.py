"""A prompt's tools, with names, schemas and keys that the host takes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from ..._schema.rewrites import as_parameters, without_references
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint
from .changes import note_change
from .makers import maker_of


class NameRule(NamedTuple):
    """A name that a format would refuse goes out under an alias, and comes back as the caller's."""

    longest: int
    #: Patterns for a character that a name cannot hold, and for one that it cannot start with.
    refused: str = r"[^a-zA-Z0-9_-]"
    refused_first: str | None = None

    def alias(self, name: str) -> str:
        """The name itself if it fits. It depends on nothing else, so that it is stable across turns."""
        alias = re.sub(self.refused, "_", name) or "_"
        if self.refused_first and re.match(self.refused_first, alias):
            alias = f"_{alias}"
        if len(alias) > self.longest:
            digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
            alias = f"{alias[: self.longest - len(digest) - 1]}_{digest}"
        return alias


COMMON_NAMES = NameRule(64)
ANTHROPIC_NAMES = NameRule(128)
GEMINI_NAMES = NameRule(128, r"[^a-zA-Z0-9_.:-]", r"[^a-zA-Z_]")


def names_by_alias(tools: Iterable[Tool | Json]) -> dict[str, str]:
    """The caller's names, by each alias that they may have been sent under."""
    names = {tool.name for tool in tools if isinstance(tool, Tool)}
    rules = (COMMON_NAMES, ANTHROPIC_NAMES, GEMINI_NAMES)
    return {alias: name for name in names for rule in rules if (alias := rule.alias(name)) not in names}


def with_fitting_tools(
    endpoint: Endpoint, prompt: Prompt, names: NameRule = COMMON_NAMES, *, cache_marks: bool = False
) -> Prompt:
    """`cache_marks` says whether the host takes `cache_control` on a tool."""
    tools: list[Tool | Json] = []
    originals: dict[str, str] = {}
    for tool in prompt.tools:
        if isinstance(tool, Tool):
            alias = names.alias(tool.name)
            if originals.setdefault(alias, tool.name) != tool.name:
                raise ConfigError(
                    f"the tools {originals[alias]!r} and {tool.name!r} would both be sent as {alias!r}: "
                    "rename one"
                )
            extra = {key: value for key, value in tool.extra.items() if cache_marks or key != "cache_control"}
            parameters = _parameters(endpoint, tool)
            if alias != tool.name:
                note_change(f"sending the tool {tool.name} as {alias}")
            if parameters != tool.parameters:
                note_change(f"rewriting the schema of the tool {tool.name} as one object")
            tool = attrs.evolve(tool, name=alias, parameters=parameters, extra=extra)
        tools.append(tool)
    choice = prompt.tool_choice
    if isinstance(choice, Tool):
        choice = attrs.evolve(choice, name=names.alias(choice.name))
    return attrs.evolve(prompt, tools=tuple(tools), tool_choice=choice) if tools else prompt


def _parameters(endpoint: Endpoint, tool: Tool) -> Json:
    try:
        parameters = as_parameters(tool.parameters)
        return parameters if maker_of(endpoint).sees_definitions else without_references(parameters)
    except ConfigError as error:
        raise ConfigError(f"the tool {tool.name!r}: {error.message}") from None


def marks_taken(endpoint: Endpoint) -> tuple[str, ...]:
    """In the Chat format."""
    rules = endpoint.host.rules
    return (*rules.marks, "cache_control") if rules.openrouter_extensions else rules.marks


def for_another_format(prompt: Prompt, fallback: Endpoint) -> Prompt:
    """For a fallback: without what is only passed through. Raises `ConfigError` for a built-in tool."""
    # A cache mark on a tool is for whichever of the hosts takes it.
    has_own_marks = fallback.host.adapter.format in ("anthropic", "bedrock-converse")
    takes_marks = has_own_marks or "cache_control" in marks_taken(fallback)
    tools: list[Tool | Json] = []
    for tool in prompt.tools:
        if not isinstance(tool, Tool):
            name = tool.get("type") or next(iter(tool), "")
            raise fallback.cannot(f"the built-in tool {name!r}", "it belongs to another format")
        extra = {key: value for key, value in tool.extra.items() if takes_marks and key == "cache_control"}
        tools.append(attrs.evolve(tool, extra=extra))
    if prompt.extra_body:
        note_change("leaving out extra_body, which is for the first host's format")
    return attrs.evolve(prompt, tools=tuple(tools), extra_body={})
