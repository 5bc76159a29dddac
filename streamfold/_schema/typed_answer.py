"""What `schema=` asks the model for, and how the answer becomes a value of that type."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_origin

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json, copy_json
from .validation import Mismatch, model_schema, validate

#: Makes the Python value from the answer's JSON value, or raises if that does not fit.
Converter = Callable[[Any], Any]

_OPENING_FENCE = re.compile(r"\s*(`{3,}|~{3,})[ \t]*(?:\w*[ \t]*\r?\n|json)?", re.IGNORECASE)
_WRAPPER_KEYS = {"type", "name", "description", "strict", "format", "json_schema", "schema"}


def without_fence(text: str, *, is_whole: bool = True) -> str:
    """What is inside, if the text is one code fence. Models write one where no schema is enforced."""
    opening = _OPENING_FENCE.match(text)
    if opening is None:
        return text
    inside = text[opening.end() :]
    if inside.rstrip().endswith(opening[1]):
        return inside.rstrip().removesuffix(opening[1])
    return text if is_whole else inside


def json_schema_of(schema: Any) -> Json:
    copied: Json = copy_json(_describe(schema)[0], "schema")
    return copied


def converter_of(schema: Any) -> Converter:
    try:
        return _cached_converter(schema)
    except TypeError:  # it has no hash
        return _describe(schema)[1]


@lru_cache(maxsize=32)  # describing a type costs more than parsing a row of a batch
def _cached_converter(schema: Any) -> Converter:
    return _describe(schema)[1]


def _describe(schema: Any) -> tuple[Json, Converter]:
    if isinstance(schema, dict):
        schema = _without_wrapper(schema)
        return schema, lambda value: validate(value, schema, schema)
    if hasattr(schema, "model_json_schema"):
        return _describe_model(schema)
    if not (isinstance(schema, type) or get_origin(schema) or hasattr(schema, "__name__")):
        raise ConfigError(f"schema must be a JSON Schema dict or a type, such as a dataclass, not {schema!r}")
    from .type_schema import SchemaBuilder  # slow to import, and most programs do not need it

    return SchemaBuilder("schema").answer(schema)


def _without_wrapper(given: Json) -> Json:
    """The schema in an SDK's `response_format`, `text` or `output_config`, which would accept any answer."""
    if given.get("type") == "json_object":
        return {"type": "object"}
    for key in ("format", "json_schema", "schema"):
        is_wrapper = given.get("type", "json_schema") == "json_schema" and given.keys() <= _WRAPPER_KEYS
        if is_wrapper and isinstance(given.get(key), dict):
            return _without_wrapper(given[key])
    return given


def _describe_model(model: Any) -> tuple[Json, Converter]:
    schema = model_schema(model)

    def convert(value: Any) -> Any:
        with suppress(Mismatch):  # the model class decides whether its own fields are valid
            value = validate(value, schema, schema)
        return model.model_validate_json(compact_json(value))

    return schema, convert
