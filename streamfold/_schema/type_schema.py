"""Python types as JSON Schemas, and JSON values back as those types."""

from __future__ import annotations

import collections.abc as abc
import dataclasses
import datetime
import enum
import inspect
import pathlib
import re
import sys
import types
import typing
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import attrs

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json, copy_json
from .validation import Mismatch, model_schema, validate

_EMPTY = inspect.Parameter.empty
#: The property that holds an answer which is not itself an object.
_WRAPPER = "value"
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_FORMATTED: dict[type, tuple[str, Callable[[str], Any]]] = {
    # Python 3.10 does not read the "Z" that models like to write.
    datetime.datetime: (
        "date-time",
        lambda text: datetime.datetime.fromisoformat(text.replace("Z", "+00:00")),
    ),
    datetime.date: ("date", datetime.date.fromisoformat),
    uuid.UUID: ("uuid", uuid.UUID),
}
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.Iterable, abc.Collection), list),
    **{kind: kind for kind in (set, frozenset, tuple)},
}
#: By attribute: the keyword, and the one for arrays if that differs.
_CONSTRAINTS = {
    "ge": ("minimum",),
    "le": ("maximum",),
    "gt": ("exclusiveMinimum",),
    "lt": ("exclusiveMaximum",),
    "pattern": ("pattern",),
    "min_length": ("minLength", "minItems"),
    "max_length": ("maxLength", "maxItems"),
}


class TypeSchema(NamedTuple):
    schema: Json
    #: Makes the Python value from a JSON value that fits `schema`.
    build: Callable[[Any], Any] = lambda value: value


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    default: Any = _EMPTY


class SchemaBuilder:
    """Describes a tool or an answer. `definitions` collects the `$defs` of the Pydantic models in it."""

    def __init__(self, name: str) -> None:
        self.definitions: Json = {}
        self._path = [name]
        self._open_classes: list[type] = []

    def parameters(self, function: Any, hints_from: Any) -> TypeSchema:
        """An object with a property for each parameter. It builds the keyword arguments."""
        bound = getattr(function, "keywords", {})  # arguments that a partial binds are hidden from the model
        parameters = {name: each for name, each in _parameters_of(function).items() if name not in bound}
        hints, fields = self._hints(_only_hints_of(parameters, hints_from)), []
        declared: dict[str, Any] = {}
        if attrs.has(hints_from):  # `_secret` is passed as `secret`
            hints |= {
                field.alias: hints.get(field.name, field.type) or _EMPTY for field in attrs.fields(hints_from)
            }
        for name, parameter in parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise self._refuse(
                    f"the parameter {name!r} is {parameter.kind.description}, so no keyword can set it"
                )
            hint, default = hints.get(name, _EMPTY), parameter.default
            if hasattr(default, "is_required"):  # Pydantic's Field(), which Python would pass as the value
                hint, declared[name] = typing.Annotated[hint, default], default
                fields.append(Field(name, hint, default.is_required(), default.default))
            else:
                fields.append(Field(name, hint, default is _EMPTY, default))
        schema, build = self._object(fields, hints_from)

        def keywords(value: Json) -> Any:
            left_out = declared.keys() - value.keys()
            defaults = {name: declared[name].get_default(call_default_factory=True) for name in left_out}
            return defaults | build(value)

        return TypeSchema(schema, keywords)

    def answer(self, hint: Any) -> TypeSchema:
        """An object, since some formats allow nothing else at the root. Building also checks the value."""
        inner, build = self._describe(hint)
        is_wrapped = inner.get("type") != "object"
        schema = _object_schema({_WRAPPER: inner}, [_WRAPPER]) if is_wrapped else dict(inner)
        if self.definitions:
            schema["$defs"] = self.definitions

        def checked(value: Any) -> Any:
            # A server that does not enforce schemas may send the bare value.
            if is_wrapped and isinstance(value, dict) and value.keys() == {_WRAPPER}:
                value = value[_WRAPPER]
            return build(validate(value, inner, schema))

        return TypeSchema(schema, checked)

    def _hints(self, owner: Any) -> dict[str, Any]:
        try:
            return typing.get_type_hints(owner, include_extras=True)
        except Exception as error:
            raise self._refuse(
                f"its type hints cannot be resolved ({error}); define the types at module level"
            ) from error

    def _object(self, fields: list[Field], owner: Any) -> TypeSchema:
        notes, members = read_docstring(owner.__doc__)[1], {}
        for field in fields:
            self._path.append(field.name)
            schema, build = self._describe(field.hint)
            self._path.pop()
            noted = {"description": notes[field.name]} if notes.get(field.name) else {}
            members[field.name] = TypeSchema({**noted, **schema, **_default(field.default)}, build)
        return TypeSchema(
            _object_schema(
                {name: described.schema for name, described in members.items()},
                [field.name for field in fields if field.required],
            ),
            lambda value: {name: members[name].build(member) for name, member in value.items()},
        )

    def _describe(self, hint: Any) -> TypeSchema:
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is _EMPTY:
            raise self._refuse("it has no type annotation")
        if hint is Any:
            return TypeSchema({})
        if origin is typing.Annotated:
            schema, build = self._describe(arguments[0])
            return TypeSchema(_annotated(schema, arguments[1:]), build)
        if getattr(origin, "_name", None) in ("Required", "NotRequired"):
            return self._describe(arguments[0])
        if alias := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
            return self._nested(hint, lambda: self._describe(alias))
        if origin is typing.Literal:
            return self._choice(arguments)
        if origin in (typing.Union, types.UnionType):
            return self._union([self._describe(member) for member in arguments])
        if isinstance(origin, type):
            return self._class(origin, arguments)
        raise self._refuse(f"{hint!r} has no JSON form")

    def _class(self, kind: Any, arguments: tuple[Any, ...]) -> TypeSchema:
        if kind in _SCALARS:
            schema: Json = {"type": _SCALARS[kind]}
            return TypeSchema(schema, float) if kind is float else TypeSchema(schema)
        if issubclass(kind, pathlib.PurePath):
            return TypeSchema({"type": "string"}, kind)
        if kind in _FORMATTED:
            return TypeSchema({"type": "string", "format": _FORMATTED[kind][0]}, _FORMATTED[kind][1])
        if kind is tuple and arguments and arguments[-1] is not Ellipsis:
            return self._tuple([self._describe(member) for member in arguments])
        if kind in _COLLECTIONS:
            item = self._describe(arguments[0] if arguments else Any)
            return TypeSchema(
                {"type": "array", "items": item.schema},
                lambda value: _COLLECTIONS[kind](map(item.build, value)),
            )
        if kind in (dict, abc.Mapping):
            if arguments[:1] not in ((), (str,)):
                raise self._refuse("the keys of a JSON object are strings; use dict[str, ...]")
            member = self._describe(arguments[1] if arguments else Any)
            return TypeSchema(
                {"type": "object", "additionalProperties": member.schema or True},
                lambda value: {name: member.build(value[name]) for name in value},
            )
        if issubclass(kind, enum.Enum):
            return self._choice(tuple(kind))
        if hasattr(kind, "model_json_schema"):
            schema = self._model_schema(kind)
            return TypeSchema(schema, lambda value: kind.model_validate_json(compact_json(value)))
        return self._nested(kind, lambda: self._record(kind))

    def _model_schema(self, model: Any) -> Json:
        schema = model_schema(model)
        own = schema.pop("$defs", {})
        if any(self.definitions.get(name, member) != member for name, member in own.items()):
            prefix = f"{self._path[-1]}_{len(self.definitions)}_"  # two classes have one name
            schema = model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}")
            own = {prefix + name: member for name, member in schema.pop("$defs").items()}
        self.definitions |= own
        return schema

    def _record(self, kind: Any) -> TypeSchema:
        if hasattr(kind, "__required_keys__"):  # a TypedDict
            hints = self._hints(kind).items()
            optional = {
                name for name, hint in hints if getattr(typing.get_origin(hint), "_name", "") == "NotRequired"
            }
            needed = kind.__required_keys__ - optional
            return self._object([Field(name, hint, name in needed) for name, hint in hints], kind)
        if not (dataclasses.is_dataclass(kind) or attrs.has(kind) or hasattr(kind, "_fields")):
            raise self._refuse(
                f"{kind.__name__} has no JSON form; use a plain type, a dataclass or an attrs class"
            )
        schema, keywords = self.parameters(kind, kind)
        construct: Any = kind
        return TypeSchema(schema, lambda value: construct(**keywords(value)))

    def _nested(self, kind: Any, describe: Callable[[], TypeSchema]) -> TypeSchema:
        if kind in self._open_classes:
            raise self._refuse(f"{kind.__name__} contains itself")
        self._open_classes.append(kind)
        described = describe()
        self._open_classes.pop()
        return described

    def _choice(self, choices: tuple[Any, ...]) -> TypeSchema:
        values = [choice.value if isinstance(choice, enum.Enum) else choice for choice in choices]
        if not values or not all(type(value) in _SCALARS for value in values):
            raise self._refuse(f"the choices {values!r} are not all strings, numbers or booleans")
        kinds = list(dict.fromkeys(_SCALARS[type(value)] for value in values))
        schema = {"type": kinds[0] if len(kinds) == 1 else kinds, "enum": values}
        return TypeSchema(schema, lambda value: choices[values.index(value)])

    def _union(self, members: list[TypeSchema]) -> TypeSchema:
        def build(value: Any) -> Any:
            problems = []
            for member in members:
                try:
                    return member.build(validate(value, member.schema, {"$defs": self.definitions}))
                except ValueError as problem:  # also text that is no date, and may be the next member
                    problems.append(str(problem))
            raise Mismatch(", or ".join(problems))

        return TypeSchema({"anyOf": [member.schema for member in members]}, build)

    def _tuple(self, members: list[TypeSchema]) -> TypeSchema:
        schemas, size = [member.schema for member in members], len(members)
        # Not every host knows prefixItems.
        items = (
            {"items": schemas[0]} if schemas == schemas[:1] * size else {"prefixItems": schemas, "items": {}}
        )
        return TypeSchema(
            {"type": "array", **items, "minItems": size, "maxItems": size},
            lambda value: tuple(member.build(item) for member, item in zip(members, value, strict=True)),
        )

    def _refuse(self, problem: str) -> ConfigError:
        return ConfigError(f"cannot describe {'.'.join(self._path)} to the model: {problem}")


def _parameters_of(function: Any) -> abc.Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):  # by default it would evaluate every annotation
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    return inspect.signature(function).parameters


def _only_hints_of(parameters: dict[str, inspect.Parameter], owner: Any) -> Any:
    """A function's other hints, such as its result's, may name types that only a type checker imports."""
    if inspect.isclass(owner):
        return owner
    hints = {name: each.annotation for name, each in parameters.items() if each.annotation is not _EMPTY}
    return types.SimpleNamespace(__annotations__=hints, __wrapped__=owner)


def _object_schema(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _annotated(schema: Json, notes: tuple[Any, ...]) -> Json:
    """A note is a description, a Pydantic `Field`, or a constraint from annotated-types."""
    schema = dict(schema)
    for note in (inner for outer in notes for inner in (outer, *getattr(outer, "metadata", ()))):
        if description := note if isinstance(note, str) else getattr(note, "description", None):
            schema["description"] = description
        for attribute, keywords in _CONSTRAINTS.items():
            if isinstance(bound := getattr(note, attribute, None), int | float | str):
                kinds = (member.get("type") for member in (schema, *schema.get("anyOf", ())))
                schema[keywords[-1] if "array" in kinds else keywords[0]] = bound
    return schema


def _default(value: Any) -> Json:
    if value is not _EMPTY and value is not attrs.NOTHING:
        with suppress(ConfigError):  # a default with no JSON form is still a default
            return {"default": copy_json(value.value if isinstance(value, enum.Enum) else value, "a default")}
    return {}


_PARAMETER_SECTIONS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Attributes"
_SECTIONS = f"{_PARAMETER_SECTIONS}|Returns?|Yields?|Raises"
_HEADING = re.compile(
    rf"^(?:({_SECTIONS})(?::[ \t]*$|[ \t]*\n-{{3,}}$)|(?=:(?:param|arg|returns?|raises?|r?type)\b))", re.M
)
_SPHINX = re.compile(r"^:(?:param|arg) (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)", re.M)


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The text ahead of the first section, and the parameters' notes: Google's, NumPy's or Sphinx's style."""
    text = inspect.cleandoc(docstring or "")
    summary, *sections = _HEADING.split(text)
    notes = dict(_SPHINX.findall(text))
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading and re.fullmatch(_PARAMETER_SECTIONS, heading):
            numpy_style = f"{heading}:" not in text
            if indented := re.match(r"(?:\n+[ \t]+.*)+", body):  # whatever follows it is no parameter
                body = indented[0]
            entries = re.findall(r"^(\w+)(.*)((?:\n[ \t]+.*)*)", inspect.cleandoc(f"\n{body}"), re.M)
            for name, same_line, below in entries:
                notes[name] = below if numpy_style else re.sub(r"^\s*(\(.*?\))?\s*:", "", same_line) + below
    return summary.strip(), {name: " ".join(note.split()) for name, note in notes.items()}
