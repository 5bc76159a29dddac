"""Rules that several formats have."""

import base64
import json
import re

from support import strings_under

SIGNATURES = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8\xff",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


def need(condition, rule, found=None):
    assert condition, f"{rule}: {found!r:.300}"


def only(holder, allowed, what):
    need(
        holder.keys() <= set(allowed.split()),
        f"{what} has an unknown field",
        holder.keys() - set(allowed.split()),
    )


def matches(pattern, text, what):
    need(
        isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII), f"{what} must match {pattern}", text
    )


def unique(items, what):
    need(len(set(items)) == len(items), f"{what} must be unique", items)


def object_text(arguments):
    need(isinstance(json.loads(arguments), dict), "arguments must be an object", arguments)


def labelled(media_type, data):
    content = base64.b64decode(data, validate=True)
    actual = next((kind for kind, start in SIGNATURES.items() if content.startswith(start)), None)
    need(actual == media_type or not (actual or media_type in SIGNATURES), "a wrong media type", media_type)


def data_url(url, kinds):
    if found := re.fullmatch(r"data:([^;]+);base64,(.*)", url):
        matches(kinds, found[1], "the media type")
        labelled(*found.groups())
    else:
        matches("https?://.*", url, "a URL")


def nodes(schema):
    """A schema and all its subschemas."""
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties")]
        inner += [
            member
            for key in ("properties", "$defs", "definitions")
            for member in schema.get(key, {}).values()
        ]
        inner += [
            member for key in ("anyOf", "oneOf", "allOf", "prefixItems") for member in schema.get(key, ())
        ]
        for member in inner:
            yield from nodes(member)


def parameters(schema):
    need(schema.get("type") == "object" and "properties" in schema, "parameters must be an object", schema)
    need(not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, "a keyword at the root", schema)


def _strict(schema, refused_syntax):
    for reference in strings_under(schema, {"$ref"}):
        found = re.fullmatch(r"#(?:/(\$defs|definitions)/([^/]+))?", reference)
        need(found and (not found[1] or found[2] in schema[found[1]]), "a $ref must be top-level", reference)
    for node in nodes(schema):
        need(not node.keys() & {"oneOf", "nullable"}, "an unknown keyword", node)
        need(not re.search(refused_syntax, node.get("pattern", "")), "refused regex syntax", node)
        if "properties" in node:
            need(node.get("additionalProperties") is False, "an object must be closed", node)
        yield node


def openai_schema(schema, strict, model):
    if strict and "claude" in model:  # a gateway passes it on as it is
        parameters(schema)
        anthropic_schemas([schema])
        return
    for node in nodes(schema):
        need(node.get("type") != "array" or "items" in node, "array schema missing items", node)
    if strict:
        parameters(schema)
        for node in _strict(schema, r"\(\?<?[=!]"):
            need(set(node.get("required", ())) == set(node.get("properties", ())), "all are required", node)
            need("$ref" not in node or len(node) == 1, "nothing may stand beside $ref", node)


def anthropic_schemas(schemas):
    """All that one request enforces."""
    optional = unions = 0
    for schema in schemas:
        for node in _strict(schema, r"\(\?<?[=!]|\\[1-9bB]"):
            need("$ref" not in node or node.keys() <= {"$ref", "description"}, "a keyword beside $ref", node)
            beside = node.keys() & {"type", "properties", "required"}
            need("anyOf" not in node or not beside, "a keyword beside anyOf", node)
            need(not node.keys() & {"minimum", "maximum", "minLength", "maxLength"}, "a bound", node)
            for name, member in node.get("properties", {}).items():
                optional += name not in node.get("required", ())
                unions += "anyOf" in member or isinstance(member.get("type"), list)
    need(optional <= 24 and unions <= 16, "too many optional or union parameters", (optional, unions))
