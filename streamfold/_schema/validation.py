"""Checking a value against the part of JSON Schema that models are given."""

from __future__ import annotations

import operator
import re
from contextlib import suppress
from types import UnionType
from typing import TYPE_CHECKING, Any

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, copy_json, parse_json

# A JSON Schema, or any type that a tool's parameter may have.
if TYPE_CHECKING:
    from typing import _SpecialForm  # how mypy sees `Literal[...]` and `Annotated[...]` as values

    Schema = Json | type | UnionType | _SpecialForm
else:
    Schema = Json | type | UnionType

_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "string": (str,),
    "array": (list,),
    "object": (dict,),
}
_BOUNDS = {
    "minimum": ("number", operator.ge),
    "maximum": ("number", operator.le),
    "exclusiveMinimum": ("number", operator.gt),
    "exclusiveMaximum": ("number", operator.lt),
    "minLength": ("string", lambda value, bound: len(value) >= bound),
    "maxLength": ("string", lambda value, bound: len(value) <= bound),
    "minItems": ("array", lambda value, bound: len(value) >= bound),
    "maxItems": ("array", lambda value, bound: len(value) <= bound),
}


class Mismatch(ValueError):
    """A value does not fit its schema."""


class CannotEnforce(ConfigError):
    """A schema is sound, but a host's dialect cannot express it. A caller gets a plain `ConfigError`."""


def model_schema(model: Any) -> Json:
    """The JSON Schema of a Pydantic model class."""
    try:
        schema = model.model_json_schema()
    except Exception as error:
        raise ConfigError(f"{model!r} has no JSON Schema: {error}") from error
    copied: Json = copy_json(schema, "schema")
    return copied


def resolve_reference(reference: str, root: Json) -> Any:
    target: Any = root
    try:
        if reference.split("/")[0] != "#":
            raise KeyError(reference)
        for step in reference.split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            target = target[int(step) if isinstance(target, list) else step]
    except (LookupError, TypeError, ValueError):
        raise ConfigError(
            f"the schema's $ref {reference!r} does not point to a part of that schema"
        ) from None
    return target


def validate(value: Any, schema: Any, root: Json, path: str = "$", *, unquote: bool = False) -> Any:
    """The value, checked, less the nulls that stand for optional properties left out.

    OpenAI's strict mode makes a model write every property, so null is its only way to skip one.
    With `unquote`, a string that does not fit is read as JSON text, at any depth.
    """
    if unquote:
        try:
            return validate(value, schema, root, path)
        except Mismatch:
            if isinstance(value, str):
                with suppress(ValueError):
                    value = _unquoted(value, schema, root)
                if isinstance(value, str):
                    raise
    if not isinstance(schema, dict):
        if schema is False:
            raise Mismatch(f"{path} is not expected")
        return value
    if value is None and schema.get("nullable"):
        return None
    if "$ref" in schema:
        value = validate(value, resolve_reference(schema["$ref"], root), root, path, unquote=unquote)
    for part in schema.get("allOf", ()):
        value = validate(value, part, root, path, unquote=unquote)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        value = _validate_any_of(value, choices, root, path, unquote)
    value = _validate_type(value, schema, path)
    _check_constraints(value, schema, path)
    if isinstance(value, dict):
        return _validate_object(value, schema, root, path, unquote)
    if isinstance(value, list):
        leading, rest = schema.get("prefixItems", ()), schema.get("items")
        return [
            validate(item, leading[n] if n < len(leading) else rest, root, f"{path}[{n}]", unquote=unquote)
            for n, item in enumerate(value)
        ]
    return value


def _unquoted(text: str, schema: Json, root: Json) -> Any:
    """Raises for a scalar that does not fit, so that the error is about the string as it was written."""
    value = parse_json(text)
    if isinstance(value, list | dict):
        return value
    return text if isinstance(value, str | None) else validate(value, schema, root)


def allows_null(schema: Any, root: Json) -> bool:
    try:
        validate(None, schema, root)
    except Mismatch:
        return False
    return True


def _validate_any_of(value: Any, choices: list[Any], root: Json, path: str, unquote: bool) -> Any:
    problems = []
    for choice in choices:
        try:
            return validate(value, choice, root, path, unquote=unquote)
        except Mismatch as problem:
            problems.append(str(problem))
    raise Mismatch(", or ".join(problems))


def _validate_type(value: Any, schema: Json, path: str) -> Any:
    names = schema.get("type", [])
    names = [names] if isinstance(names, str) else names
    if not names or any(type(value) in _TYPES.get(name.lower(), ()) for name in names):
        return value
    if "integer" in names and isinstance(value, float) and value.is_integer():
        return int(value)
    raise Mismatch(f"{path} should be {' or '.join(names)}, not {value!r:.60}")


def _check_constraints(value: Any, schema: Json, path: str) -> None:
    allowed = [schema["const"]] if "const" in schema else schema.get("enum")
    if allowed is not None and not any(
        value == choice and isinstance(value, bool) == isinstance(choice, bool) for choice in allowed
    ):
        raise Mismatch(f"{path} should be one of {allowed!r}, not {value!r:.60}")
    for keyword, (kind, holds) in _BOUNDS.items():
        if keyword in schema and type(value) in _TYPES[kind] and not holds(value, schema[keyword]):
            raise Mismatch(f"{path} breaks {keyword} {schema[keyword]}")
    if isinstance(value, str) and "pattern" in schema:
        try:
            if not re.search(schema["pattern"], value):
                raise Mismatch(f"{path} does not match {schema['pattern']!r}")
        except re.error:
            pass  # JavaScript syntax that `re` lacks, such as \p{L}, says nothing about the value


def _validate_object(value: Json, schema: Json, root: Json, path: str, unquote: bool) -> Json:
    properties, needed = schema.get("properties", {}), schema.get("required", ())
    if missing := [name for name in needed if name not in value]:
        raise Mismatch(f"{path} lacks {', '.join(map(repr, missing))}")
    others = None if "patternProperties" in schema else schema.get("additionalProperties")
    result = {}
    for name, member in value.items():
        optional = name in properties and name not in needed
        if not (member is None and optional and not allows_null(properties[name], root)):
            wanted = properties.get(name, others)
            result[name] = validate(member, wanted, root, f"{path}.{name}", unquote=unquote)
    return result
