"""A JSON Schema in the strict dialects of OpenAI and Anthropic."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json
from .._vocabulary.prompt import Tool
from .rewrites import (
    MAPS_OF_SCHEMAS,
    described,
    has_type,
    inlined,
    is_object,
    merged,
    rewrite,
    subschemas,
    with_items,
    with_top_level_references,
)
from .validation import CannotEnforce, allows_null, resolve_reference

_SHARED_KEYWORDS = {
    *("type", "title", "description", "enum", "const", "items", "anyOf", "$ref"),
    *("required", "additionalProperties", "properties", "$defs", "definitions"),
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
#: These may stay beside `anyOf`.
_OF_THE_WHOLE = ("anyOf", "title", "description", "$defs", "definitions", *_ANNOTATIONS)

#: The syntax that each refuses in a `pattern`: lookaround, and for Anthropic backreferences and `\b` too.
_OPENAI_REFUSES = r"\(\?<?[=!]"
_ANTHROPIC_REFUSES = _OPENAI_REFUSES + r"|\(\?P=|\\[1-9kbB]"

#: Anthropic's limits, each for a whole request.
_MOST_STRICT_TOOLS, _MOST_OPTIONAL, _MOST_UNIONS = 20, 24, 16


class _NotStrict(Exception):
    """The schema allows values that a strict one cannot describe."""


def openai_schema_format(schema: Json) -> Json:
    """The `name`, `schema` and `strict` of a schema answer."""
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", str(schema.get("title") or "answer"))[:64]
    rooted = inlined(schema, schema)
    if not is_object(rooted):
        raise CannotEnforce("OpenAI's formats need an object at the root of a schema")
    try:
        return {"name": name, "schema": _openai_strict(rooted), "strict": True}
    except _NotStrict:
        # The model still sees the schema, and `parse()` still checks the answer against it.
        return {"name": name, "schema": with_items(rooted), "strict": False}


def openai_function(tool: Tool) -> Json:
    try:
        parameters = _openai_strict(tool.parameters) if tool.strict else with_items(tool.parameters)
    except _NotStrict as reason:
        raise ConfigError(f"the tool {tool.name!r} cannot be strict: {reason}") from None
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def anthropic_strict(schema: Json) -> Json:
    def strict(node: Json) -> Json:
        node = _close_and_trim(node, _ANTHROPIC_KEYWORDS, _ANTHROPIC_REFUSES)
        if "$ref" in node:  # only a description may stand beside it
            kept: Json = {name: node.pop(name) for name in ("$ref", "description") if name in node}
            return described(kept, {name: node[name] for name in node if name not in _OF_THE_WHOLE})
        return node

    _refuse_recursion(schema, schema, (), set())
    try:
        return _rewrite_strictly(inlined(schema, schema), strict)
    except _NotStrict as reason:
        raise CannotEnforce(f"Anthropic cannot enforce this schema: {reason}") from None


def check_anthropic_limits(strict_tools: Sequence[Json], answer: Json | None) -> None:
    """Takes the schemas that `anthropic_strict` made for one request."""
    properties: list[tuple[bool, Json]] = []

    def collect(node: Json) -> Json:
        needed = node.get("required", ())
        properties.extend((name in needed, member) for name, member in node.get("properties", {}).items())
        return node

    rewrite([*strict_tools, answer], collect)
    unions = sum("anyOf" in member or isinstance(member.get("type"), list) for _, member in properties)
    for count, limit, what in (
        (len(strict_tools), _MOST_STRICT_TOOLS, "strict tools"),
        (sum(not required for required, _ in properties), _MOST_OPTIONAL, "optional properties"),
        (unions, _MOST_UNIONS, "properties with a union type (such as `X | None`)"),
    ):
        if count > limit:
            raise CannotEnforce(
                f"Anthropic takes at most {limit} {what} in a request's schema and strict tools, "
                f"and this one has {count}"
            )


def _openai_strict(schema: Json) -> Json:
    def strict(node: Json) -> Json:
        if len(node.get("allOf", ())) == 1:
            node["anyOf"] = node.pop("allOf")
        if "allOf" in node or "prefixItems" in node:
            raise _NotStrict("it uses allOf or a tuple")
        if has_type(node, "array") and "items" not in node:
            raise _NotStrict("it has an array that does not say what its items are")
        node = _close_and_trim(node, _OPENAI_KEYWORDS, _OPENAI_REFUSES)
        if "$ref" in node and len(node) > 1:  # OpenAI allows nothing beside a $ref
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
        if is_object(node):
            needed = node.get("required", ())
            node["properties"] = {
                name: member if name in needed or allows_null(member, schema) else _or_null(member)
                for name, member in node["properties"].items()
            }
            node["required"] = list(node["properties"])
        return node

    schema = with_top_level_references(schema)
    if schema.keys() & {"anyOf", "oneOf", "allOf"}:
        raise _NotStrict("it has anyOf, oneOf or allOf at its root")
    return _rewrite_strictly(schema, strict)


def _rewrite_strictly(schema: Json, change: Callable[[Json], Json]) -> Json:
    root = with_top_level_references(schema)
    root.pop("nullable", None)  # a union would take the root's place, and hide its definitions
    # `change` takes each branch whole. The second pass is for the definitions that the first one inlined.
    for _ in range(2):
        root = rewrite(root, partial(_with_bare_union, root=root))
    result: Json = rewrite(root, change)
    return result


def _with_bare_union(node: Json, root: Json) -> Json:
    """Moves the keywords that stand beside `anyOf` into each of its branches."""
    for keyword in node.keys() & MAPS_OF_SCHEMAS:
        if not isinstance(node[keyword], dict):
            raise ConfigError(f"a schema's {keyword!r} must be a dict of schemas by name")
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    shared = {name: value for name, value in node.items() if name not in _OF_THE_WHOLE}
    if "anyOf" not in node or not shared.keys() & {"type", "properties", "required"}:
        return node

    def complete(branch: Any) -> Any:
        if not isinstance(branch, dict) or has_type(branch, "null"):
            return branch
        if "$ref" in branch and shared.keys() == {"type"}:
            return branch
        return _with_bare_union(merged(shared, inlined(branch, root)), root)

    kept = {name: value for name, value in node.items() if name not in shared}
    return {**kept, "anyOf": [complete(branch) for branch in node["anyOf"]]}


def _close_and_trim(node: Json, keywords: set[str], refused_syntax: str) -> Json:
    """Forbid further properties, and move what the dialect lacks into the description."""
    if is_object(node):
        others = node.get("additionalProperties", "properties" not in node)
        if others is not False or "patternProperties" in node:
            raise _NotStrict("it has an object with free-form keys; use a list of name and value pairs")
        node = {**node, "type": node.get("type", "object"), "additionalProperties": False}
        node.setdefault("properties", {})
    typed = node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}
    if not typed or not all(isinstance(member, dict) for member in subschemas(node)):
        raise _NotStrict("it has a value with no type")
    kept = {
        name: value
        for name, value in node.items()
        if name in keywords
        or (name == "format" and value in _FORMATS)
        or (name == "pattern" and not _uses(refused_syntax, str(value)))
    }
    kept = described(
        kept, {name: value for name, value in node.items() if name not in (*kept, *_ANNOTATIONS)}
    )
    return _or_null(kept) if node.get("nullable") else kept


def _uses(syntax: str, pattern: str) -> bool:
    # Other escapes are consumed too, so that an escaped bracket or backslash starts nothing.
    return any(found[1] for found in re.finditer(rf"({syntax})|\\.", pattern))


def _or_null(node: Json) -> Json:
    return {"anyOf": [node, {"type": "null"}]}


def _refuse_recursion(node: Any, root: Json, path: tuple[str, ...], cleared: set[str]) -> None:
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    reference = node.get("$ref") if isinstance(node, dict) else None
    if isinstance(reference, str) and reference not in cleared:
        if reference in path:
            raise CannotEnforce(
                f"Anthropic cannot enforce a recursive schema, and {reference!r} refers to itself"
            )
        _refuse_recursion(resolve_reference(reference, root), root, (*path, reference), cleared)
        cleared.add(reference)
    for member in members:
        _refuse_recursion(member, root, path, cleared)
