"""Rewrites of a JSON Schema into forms that hosts accept, whether they enforce it or not."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, compact_json
from .validation import resolve_reference

MAPS_OF_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties")
_MOST_NESTED_REFERENCES, _LARGEST_INLINED = 10, 50_000
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def rewrite(node: Any, change: Callable[[Json], Json]) -> Any:
    """Apply `change` to a copy of every subschema, innermost first."""
    if isinstance(node, list):
        return [rewrite(member, change) for member in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    for keyword in node:
        if keyword in MAPS_OF_SCHEMAS and isinstance(node[keyword], dict):
            node[keyword] = {name: rewrite(member, change) for name, member in node[keyword].items()}
        elif keyword in _LISTS_OF_SCHEMAS or keyword in _SINGLE_SCHEMAS:
            node[keyword] = rewrite(node[keyword], change)
    return change(node)


def subschemas(node: Json) -> Iterator[Any]:
    """The schemas that describe the members, the items or the alternatives of `node`."""
    yield from node.get("properties", {}).values()
    yield from (member for keyword in _LISTS_OF_SCHEMAS for member in node.get(keyword, ()))
    if "items" in node:
        yield node["items"]


def has_type(node: Json, name: str) -> bool:
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def is_object(node: Json) -> bool:
    return "properties" in node or has_type(node, "object")


def described(node: Json, constraints: Json) -> Json:
    """`node` with constraints that the host cannot enforce in its description, where the model reads them."""
    if not constraints:
        return node
    return {**node, "description": f"{node.get('description', '')} {compact_json(constraints)}".strip()}


def inlined(node: Json, root: Json) -> Json:
    """`node` with what it refers to in place of its `$ref`. Pydantic writes a recursive model as a `$ref`."""
    target = resolve_reference(node["$ref"], root) if "$ref" in node else None
    if not isinstance(target, dict):
        return node
    return {**target, **{name: value for name, value in node.items() if name != "$ref"}}


def without_references(schema: Json) -> Json:
    """With each definition in place of its `$ref`. A recursive or huge schema stays as it is."""
    result = {name: value for name, value in schema.items() if name not in ("$defs", "definitions")}
    for _ in range(_MOST_NESTED_REFERENCES):
        if '"$ref"' not in (text := compact_json(result)):
            return result
        if len(text) > _LARGEST_INLINED:
            break
        with suppress(ConfigError):  # the host may know what it points to
            result = rewrite(result, lambda node: inlined(node, schema))
    return schema


def with_top_level_references(schema: Json) -> Json:
    """A copy where each `$ref` names the root or a top-level definition. zod writes `#/properties/a`."""
    names: dict[str, str] = {}
    added: Json = {}

    def repoint(node: Json) -> Json:
        reference = node.get("$ref")
        if not isinstance(reference, str) or re.fullmatch(r"#(/(\$defs|definitions)/[^/]+)?", reference):
            return node
        if reference not in names:
            name = re.sub(r"\W+", "_", reference, flags=re.ASCII).strip("_")
            while name in added or name in schema.get("$defs", ()):
                name += "_"
            names[reference], added[name] = name, None
            added[name] = rewrite(resolve_reference(reference, schema), repoint)
        return {**node, "$ref": f"#/$defs/{names[reference]}"}

    result: Json = rewrite(schema, repoint)
    return {**result, "$defs": {**result.get("$defs", {}), **added}} if added else result


def merged(first: Json, second: Json) -> Json:
    """The keywords of both, where `second` wins. Properties, and the names of required ones, add up."""
    both = {**first, **second}
    if "properties" in first and "properties" in second:
        both["properties"] = dict(first["properties"])
        for name, member in second["properties"].items():
            shared = both["properties"].get(name)
            mergeable = isinstance(shared, dict) and isinstance(member, dict)
            both["properties"][name] = merged(shared, member) if mergeable else member
    if "required" in first and "required" in second:
        both["required"] = list(dict.fromkeys([*first["required"], *second["required"]]))
    return both


def as_parameters(schema: Json) -> Json:
    """A tool's schema as one object with `properties`. Hosts refuse anything else at the root."""
    if schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}:
        rooted = with_top_level_references(schema)
        schema = _flattened(rooted, rooted, ())
    if not _may_be_object(schema):
        raise ConfigError(f"its parameters must be an object, not {schema['type']!r}")
    refused: Json = {name: schema[name] for name in ("enum", "const", "not") if name in schema}
    kept = described({name: value for name, value in schema.items() if name not in refused}, refused)
    return {**kept, "type": "object", "properties": schema.get("properties") or {}}


def _may_be_object(node: Any) -> bool:
    return isinstance(node, dict) and (node.get("type") in (None, "OBJECT") or has_type(node, "object"))


def _flattened(node: Json, root: Json, path: tuple[str, ...]) -> Json:
    """One object that allows all that `node` does. A tool's arguments are still checked against `node`."""
    if "$ref" in node:
        if node["$ref"] in path:
            raise ConfigError(f"its schema's $ref {node['$ref']!r} refers to itself")
        return _flattened(inlined(node, root), root, (*path, node["$ref"]))

    def objects(keyword: str) -> list[Json]:
        flat = (
            _flattened(member, root, path) for member in node.get(keyword, ()) if isinstance(member, dict)
        )
        return list(filter(_may_be_object, flat))

    result = {name: value for name, value in node.items() if name not in ("anyOf", "oneOf", "allOf")}
    for member in objects("allOf"):
        result = merged(member, result)
    for keyword in ("anyOf", "oneOf"):
        if node.get(keyword):
            choices = objects(keyword)
            if not choices:
                return {"type": keyword}
            result = merged(_union(choices), result)
            needs = [{"required": choice.get("required", [])} for choice in choices]
            result = described(result, {keyword: needs} if any(need != needs[0] for need in needs) else {})
    return result


def _union(choices: list[Json]) -> Json:
    forms: dict[str, list[Any]] = {}
    for choice in choices:
        for name, member in choice.get("properties", {}).items():
            if member not in forms.setdefault(name, []):
                forms[name].append(member)
    first, *others = (choice.get("required", []) for choice in choices)
    return {
        "properties": {name: some[0] if len(some) == 1 else {"anyOf": some} for name, some in forms.items()},
        "required": [name for name in first if all(name in needed for needed in others)],
    }


def with_items(schema: Json) -> Json:
    """OpenAI refuses an array with no `items`, strict or not."""
    result: Json = rewrite(
        schema,
        lambda node: {**node, "items": {}} if has_type(node, "array") and "items" not in node else node,
    )
    return result


def without_const(schema: Json) -> Json:
    """Gemini has no `const`. An `enum` of one value says the same."""

    def change(node: Json) -> Json:
        if "const" in node:
            node["enum"] = [node.pop("const")]
            node.setdefault("type", _TYPE_NAMES[type(node["enum"][0])])
        return node

    result: Json = rewrite(schema, change)
    return result
