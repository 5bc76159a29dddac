"""Tools as callers give them: functions, `Tool`s, and any vendor's dicts."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, overload

import attrs

from ..._schema.typed_answer import converter_of, json_schema_of
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.jsontext import Json, copy_json
from ..._vocabulary.prompt import Tool
from ..options import ToolLike

_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema")


class _TypedFunction:
    """A function, its parameters as a JSON Schema, and the conversion of JSON arguments to their types."""

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        # Programs without function tools need not pay to import these.
        from ..._schema.type_schema import SchemaBuilder, read_docstring

        if not callable(function):
            raise ConfigError(f"make_tool needs a function, not {function!r:.80}")
        plain, own_name = getattr(function, "func", None), getattr(function, "name", None)
        if inspect.isroutine(plain) and isinstance(own_name, str):  # an SDK's decorator, such as `beta_tool`
            function, name = plain, name or own_name
        inner: Any = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.function = function
        self.name: str = name or getattr(inner, "__name__", type(inner).__name__)
        if not (inspect.isroutine(inner) or inspect.isclass(inner) or hasattr(inner, "__wrapped__")):
            inner = inner.__call__
        self.summary = read_docstring(inner.__doc__)[0]
        self.is_async = inspect.iscoroutinefunction(inner)
        if hasattr(function, "model_json_schema"):  # only its own schema has a Pydantic class's aliases
            self.schema, self._run = json_schema_of(function), converter_of(function)
            return
        builder = SchemaBuilder(self.name)
        try:
            self.schema, keywords = builder.parameters(function, inner)
        except ConfigError:
            raise
        except (TypeError, ValueError) as error:
            raise ConfigError(f"cannot describe {self.name} to the model: {error}") from error
        if builder.definitions:
            self.schema["$defs"] = builder.definitions
        self._run = lambda arguments: function(**keywords(arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorator leaves the tool under the function's name, so pickle cannot find the function.
        module, name = (getattr(self.function, each, "") for each in ("__module__", "__qualname__"))
        named = getattr(sys.modules.get(module), name, None)
        if isinstance(named, Tool) and getattr(named.function, "__self__", None) is self:
            return _find_decorated, (module, name)
        return type(self), (self.function, self.name)  # the conversion is made of closures

    def call(self, /, **arguments: Any) -> Any:
        return self._run(arguments)

    async def call_async(self, /, **arguments: Any) -> Any:
        return await self.call(**arguments)


def _find_decorated(module: str, name: str) -> Any:
    return getattr(import_module(module), name).function.__self__


@overload
def make_tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    strict: bool | None = None,
    approval: bool | Callable[[ToolCall], object] = False,
    timeout: float | None = None,
    ends_run: bool = False,
) -> Tool: ...


@overload
def make_tool(
    function: None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    strict: bool | None = None,
    approval: bool | Callable[[ToolCall], object] = False,
    timeout: float | None = None,
    ends_run: bool = False,
) -> Callable[[Callable[..., Any]], Tool]: ...


def make_tool(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    strict: bool | None = None,
    approval: bool | Callable[[ToolCall], object] = False,
    timeout: float | None = None,
    ends_run: bool = False,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool from a typed function. `tools=[function]` does this with the defaults.

    Args:
        function: A plain or async function whose parameters have type annotations. Leave it out for a
            decorator, as in `@make_tool(approval=True)`.
        name: The name that the model sees. By default the function's.
        description: What the model is told about it. By default the docstring's summary.
        strict: Whether the host should enforce the schema of the arguments.
        approval: `True` if every call must wait for a decision, or a function that takes the
            `ToolCall` and says whether that call must. See `Run.pending`.
        timeout: Seconds after which a run tells the model that the tool timed out, and goes on.
        ends_run: Whether a run ends with its result, instead of asking the model again. An error does not
            end it.

    Returns:
        The tool. It pickles if `function` and `approval` do.

    Raises:
        ConfigError: A parameter's type has no JSON form, or an option is not valid.
    """

    def make(function: Callable[..., Any]) -> Tool:
        typed = _TypedFunction(function, name)
        tool = Tool(
            typed.name,
            typed.summary if description is None else description,
            typed.schema,
            function=typed.call_async if typed.is_async else typed.call,
            strict=strict,
            approval=approval,
            timeout=timeout,
            ends_run=ends_run,
        )
        _check_run_settings(tool)
        return tool

    return make if function is None else make(function)


def _check_run_settings(tool: Tool) -> None:
    approval, timeout = tool.approval, tool.timeout
    if not (isinstance(approval, bool) or callable(approval)) or inspect.iscoroutinefunction(approval):
        raise ConfigError(
            f"approval of {tool.name!r} must be True, False or a plain function, not {approval!r:.80}"
        )
    if not isinstance(tool.ends_run, bool):
        raise ConfigError(f"ends_run of {tool.name!r} must be True or False, not {tool.ends_run!r:.80}")
    is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
    if timeout is not None and not (is_number and timeout > 0):
        raise ConfigError(f"timeout of {tool.name!r} must be seconds above 0, or None, not {timeout!r:.80}")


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
    _check_run_settings(given)
    parameters, extra = copy_json([given.parameters, given.extra], f"the tool {given.name!r}")
    return attrs.evolve(given, parameters=parameters, extra=extra)


def _check_definition(definition: Json) -> Tool | Json:
    """A function's definition in any vendor's format. Anything else is one of a provider's own tools."""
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
