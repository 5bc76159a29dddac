"""Tools as callers give them: functions, `Tool`s, and any vendor's dicts."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json, copy_json
from ..._vocabulary.prompt import Tool
from ..options import ToolLike

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema")


def make_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    strict: bool | None = None,
) -> Tool:
    """A tool from a typed function. `tools=[function]` does this; call it to change what it derives."""
    # Programs without function tools need not pay to import these.
    from .docstrings import read_docstring
    from .type_schema import SchemaBuilder

    inner: Any = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    name = name or getattr(inner, "__name__", type(inner).__name__)
    if not (inspect.isroutine(inner) or inspect.isclass(inner) or hasattr(inner, "__wrapped__")):
        inner = inner.__call__
    builder = SchemaBuilder(name)
    try:
        schema, keywords = builder.parameters(function, inner)
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"cannot describe {name} to the model: {error}") from error
    if builder.definitions:
        schema["$defs"] = builder.definitions

    def call(**arguments: Any) -> Any:
        return function(**keywords(arguments))

    async def call_async(**arguments: Any) -> Any:
        return await call(**arguments)

    if description is None:
        description = read_docstring(inner.__doc__)[0]
    wrapper = call_async if inspect.iscoroutinefunction(inner) else call
    return Tool(name, description, schema, function=wrapper, strict=strict)


def check_tools(tools: Iterable[ToolLike] | None) -> tuple[Tool | Json, ...]:
    if tools is None:
        return ()
    if isinstance(tools, str | Mapping) or not isinstance(tools, Iterable):
        raise ConfigError(f"tools must be a list, not {type(tools).__name__}")
    checked = tuple(map(_check_tool, tools))
    names: set[str] = set()
    for tool in checked:
        if isinstance(tool, Tool):
            if tool.name in names:
                raise ConfigError(f"two tools are named {tool.name!r}")
            names.add(tool.name)
    return checked


def _check_tool(given: Any) -> Tool | Json:
    if isinstance(given, Mapping):
        given = _check_definition(copy_json(dict(given), "a tool's definition"))
        if isinstance(given, dict):
            return given
    elif callable(given):
        given = make_tool(given)
    if not isinstance(given, Tool):
        raise ConfigError(f"a tool must be a function, a Tool or a dict, not {given!r:.80}")
    if not isinstance(given.name, str) or not re.fullmatch(r"[\w.:-]{1,128}", given.name, re.ASCII):
        raise ConfigError(f"a tool's name may hold only letters, digits, _ and -, not {given.name!r}")
    if not isinstance(given.parameters, dict) or not isinstance(given.description, str):
        raise ConfigError(f"the tool {given.name!r} needs a JSON Schema dict and a description that is text")
    parameters, extra = copy_json([given.parameters, given.extra], f"the tool {given.name!r}")
    return attrs.evolve(given, parameters=parameters, extra=extra)


def _check_definition(definition: Json) -> Tool | Json:
    """A function's definition in any vendor's words. Anything else is one of a provider's own tools."""
    kind, nested = definition.get("type"), definition.get("function")
    fields = {**definition, **nested} if isinstance(nested, dict) else dict(definition)
    is_function = kind == "function" or (kind == "custom" and "input_schema" in fields)
    if not is_function and (kind or not fields.keys() & {"name", "description", *_SCHEMA_KEYS}):
        return definition
    schemas = [fields.pop(key, None) for key in _SCHEMA_KEYS]
    name, description, strict, *_ = (
        fields.pop(key, None) for key in ("name", "description", "strict", "type", "function")
    )
    tool = Tool(name, description or "", strict=strict, extra=fields)
    return attrs.evolve(tool, parameters=next(filter(None, schemas), tool.parameters))
