"""A JSON Schema in the strict dialects of OpenAI and Anthropic."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json
from .._vocabulary.prompt import Tool
from .._vocabulary.schema import allows_null, resolve_reference

_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SHARED_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "pattern", "items", "anyOf", "$ref"),
    *("required", "additionalProperties", *_MAPS_OF_SCHEMAS),
}
_OPENAI_KEYWORDS = {
    *_SHARED_KEYWORDS,
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
}
_ANTHROPIC_KEYWORDS = {*_SHARED_KEYWORDS, "allOf", "default"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
#: These say nothing that the model needs.
_ANNOTATIONS = ("$schema", "$id", "$comment", "discriminator", "nullable", "default")


class _NotStrict(Exception):
    """The schema allows values that a strict one cannot describe."""


def openai_schema_format(schema: Json) -> Json:
    """The `name`, `schema` and `strict` of a schema answer."""
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    rooted = _with_inline_root(schema)
    if not _is_object(rooted):
        raise ConfigError("OpenAI's formats need an object at the root of a schema: wrap it in a property")
    try:
        return {"name": name, "schema": _openai_strict(rooted), "strict": True}
    except _NotStrict:
        # The model still sees the schema, and `parse()` still checks the answer against it.
        return {"name": name, "schema": rooted, "strict": False}


def openai_function(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    if tool.strict:
        try:
            function["parameters"] = _openai_strict(_with_inline_root(tool.parameters))
        except _NotStrict as reason:
            raise ConfigError(f"the tool {tool.name!r} cannot be strict: {reason}") from None
    return function


def anthropic_strict(schema: Json) -> Json:
    _refuse_recursion(schema, schema, (), set())
    try:
        rooted = _with_inline_root(schema)
        return _rewrite(rooted, lambda node: _close_and_trim(node, _ANTHROPIC_KEYWORDS))
    except _NotStrict as reason:
        raise ConfigError(f"Anthropic cannot enforce this schema: {reason}") from None


def _openai_strict(schema: Json) -> Json:
    def strict(node: Json) -> Json:
        if len(node.get("allOf", ())) == 1:
            node["anyOf"] = node.pop("allOf")
        if "allOf" in node or "prefixItems" in node:
            raise _NotStrict("it uses allOf or a tuple")
        node = _close_and_trim(node, _OPENAI_KEYWORDS)
        if "$ref" in node and len(node) > 1:  # OpenAI allows nothing beside a $ref
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if _is_object(node):
            needed = node.get("required", ())
            node["properties"] = {
                name: member if name in needed or allows_null(member, schema) else _or_null(member)
                for name, member in node["properties"].items()
            }
            node["required"] = list(node["properties"])
        return node

    return _rewrite(schema, strict)


def _close_and_trim(node: Json, keywords: set[str]) -> Json:
    """Forbid further properties, and move what the dialect lacks into the description."""
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if _is_object(node):
        others = node.get("additionalProperties", "properties" not in node)
        if others is not False or "patternProperties" in node:
            raise _NotStrict("it has an object with free-form keys; use a list of name and value pairs")
        node = {**node, "type": node.get("type", "object"), "additionalProperties": False}
        node.setdefault("properties", {})
    elif not node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}:
        raise _NotStrict("it has a value with no type")
    kept = {
        name: value
        for name, value in node.items()
        if name in keywords or (name == "format" and value in _FORMATS)
    }
    if moved := {name: value for name, value in node.items() if name not in (*kept, *_ANNOTATIONS)}:
        kept["description"] = f"{node.get('description', '')} {compact_json(moved)}".strip()
    return _or_null(kept) if node.get("nullable") else kept


def _or_null(node: Json) -> Json:
    return {"anyOf": [node, {"type": "null"}]}


def _is_object(node: Json) -> bool:
    kind = node.get("type")
    return "properties" in node or kind == "object" or (isinstance(kind, list) and "object" in kind)


def _with_inline_root(schema: Json) -> Json:
    """Pydantic writes a recursive model as a bare reference."""
    if "$ref" not in schema:
        return schema
    rest = {name: value for name, value in schema.items() if name != "$ref"}
    return {**resolve_reference(schema["$ref"], schema), **rest}


def _rewrite(node: Any, change: Callable[[Json], Json]) -> Json:
    """Apply `change` to a copy of every subschema, innermost first."""
    if not isinstance(node, dict):
        raise _NotStrict("it has a value with no type")
    node = dict(node)
    for keyword in node.keys() & _MAPS_OF_SCHEMAS:
        if not isinstance(node[keyword], dict):
            raise ConfigError(f"a schema's {keyword!r} must be a dict of schemas by name")
        node[keyword] = {name: _rewrite(member, change) for name, member in node[keyword].items()}
    for keyword in node.keys() & _LISTS_OF_SCHEMAS:
        node[keyword] = [_rewrite(member, change) for member in node[keyword]]
    if "items" in node:
        node["items"] = _rewrite(node["items"], change)
    return change(node)


def _refuse_recursion(node: Any, root: Json, path: tuple[str, ...], cleared: set[str]) -> None:
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    reference = node.get("$ref") if isinstance(node, dict) else None
    if isinstance(reference, str) and reference not in cleared:
        if reference in path:
            raise ConfigError(f"Anthropic cannot enforce a recursive schema, and {reference!r} holds itself")
        _refuse_recursion(resolve_reference(reference, root), root, (*path, reference), cleared)
        cleared.add(reference)
    for member in members:
        _refuse_recursion(member, root, path, cleared)
