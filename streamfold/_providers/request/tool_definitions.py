"""A prompt's tools with the names and the root of the schema that every host asks for."""

from __future__ import annotations

import attrs

from ..._schema.rewrites import as_parameters
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Prompt, Tool
from .tool_names import COMMON_NAMES, NameRule


def with_fitting_tools(
    prompt: Prompt, names: NameRule = COMMON_NAMES, *, cache_marks: bool = False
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
            tool = attrs.evolve(tool, name=alias, parameters=_parameters(tool), extra=extra)
        tools.append(tool)
    choice = prompt.tool_choice
    if isinstance(choice, Tool):
        choice = attrs.evolve(choice, name=names.alias(choice.name))
    return attrs.evolve(prompt, tools=tuple(tools), tool_choice=choice) if tools else prompt


def _parameters(tool: Tool) -> Json:
    try:
        return as_parameters(tool.parameters)
    except ConfigError as error:
        raise ConfigError(f"the tool {tool.name!r}: {error.message}") from None
