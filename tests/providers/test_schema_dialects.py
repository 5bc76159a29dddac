"""A schema in a host's dialect keeps that host's rules, and still describes the same values."""

import json
import re

import jsonschema
import pytest
from request_rules import check_request

import streamfold as sf

TEXT = {"type": "string"}
CITY = {"type": "object", "properties": {"city": TEXT}, "required": ["city"]}
ZIP = {"type": "object", "properties": {"zip": {"type": "integer"}}, "required": ["zip"]}
ANSWERS = {
    "openai": lambda body: body["text"]["format"]["schema"],
    "anthropic": lambda body: body["output_config"]["format"]["schema"],
    "gemini": lambda body: body["generationConfig"]["responseJsonSchema"],
}
TOOLS = {
    "lmstudio": lambda body: body["tools"][0]["function"]["parameters"],
    "openai": lambda body: body["tools"][0]["parameters"],
    "anthropic": lambda body: body["tools"][0]["input_schema"],
    "gemini": lambda body: body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"],
    "bedrock": lambda body: body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"],
}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def sent(serve):
    provider = serve("{}")

    def send(host, **options):
        provider.client(host).complete("Hi", **options)
        check_request(host, provider.requests[-1].json)
        return provider.requests[-1].json

    return send


def assert_describes(schema, good, bad):
    validator = jsonschema.Draft202012Validator(schema)
    assert [validator.is_valid(value) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize("host", ANSWERS)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (holding(a={**TEXT, "pattern": r"^(?!-)\d+(?<!0)$"}), {"a": "1"}, {"a": 1}),
        (holding(a={**TEXT, "pattern": r"\b(\w)\1"}), {"a": "oo"}, {"a": 1}),
        (holding(a={"type": "array"}), {"a": [1]}, {"a": 1}),
        ({**holding(a={"$ref": "#/$defs/T"}), "$defs": {"T": TEXT}, "nullable": True}, {"a": "A"}, {"a": 1}),
        (
            holding(a=CITY, b={"$ref": "#/properties/a"}),
            {"a": {"city": "A"}, "b": {"city": "B"}},
            {"a": {"city": "A"}, "b": {}},
        ),
        ({**holding(a={"$ref": "#/$defs/C/properties/city"}), "$defs": {"C": CITY}}, {"a": "A"}, {"a": 1}),
        (
            {**holding(a={"$ref": "#/$defs/C", "default": {"city": "A"}}), "$defs": {"C": CITY}},
            {"a": {"city": "A"}},
            {"a": {}},
        ),
        (
            holding(a={**CITY, "anyOf": [ZIP, holding(street=TEXT)]}),
            {"a": {"city": "A", "zip": 1}},
            {"a": {"zip": 1}},
        ),
        (
            {**holding(a={"type": "object", "oneOf": [{"$ref": "#/$defs/C"}, ZIP]}), "$defs": {"C": CITY}},
            {"a": {"zip": 1}},
            {"a": {}},
        ),
        (
            holding(const={"const": 2}, pattern={"const": "x"}),
            {"const": 2, "pattern": "x"},
            {"const": 3, "pattern": "x"},
        ),
    ],
)
def test_an_answers_schema_is_sent_in_the_hosts_dialect(sent, host, schema, good, bad):
    assert_describes(ANSWERS[host](sent(host, schema=schema)), good, bad)


def test_a_refused_pattern_moves_to_the_description_and_is_still_checked(serve):
    schema = holding(a={**TEXT, "pattern": "^(?!x)"}, b={**TEXT, "pattern": r"\(?=\\b"})
    provider = serve(json.dumps({"a": "x", "b": "=\\b"}))
    with pytest.raises(sf.ParseError, match="does not match"):
        provider.client("anthropic").complete("Hi", schema=schema).parse()
    sent = ANSWERS["anthropic"](provider.requests[0].json)["properties"]
    assert sent == {"a": {**TEXT, "description": '{"pattern":"^(?!x)"}'}, "b": schema["properties"]["b"]}


@pytest.mark.parametrize("host", TOOLS)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "object"}, {}, []),
        ({"properties": {"list": {"type": "array"}}}, {"list": [1]}, {"list": 1}),
        ({"anyOf": [CITY, ZIP, {"type": "null"}]}, {"zip": 1}, {"zip": "1"}),
        ({"oneOf": [holding(a={"const": 1}), holding(a={"const": 2}, b=TEXT)]}, {"a": 2, "b": ""}, {"a": 3}),
        ({"allOf": [{"$ref": "#/$defs/C"}, ZIP], "$defs": {"C": CITY}}, {"city": "A", "zip": 1}, {"zip": 1}),
        ({"anyOf": [CITY, holding(to={"$ref": "#/anyOf/0"})]}, {"to": {"city": "A"}}, {"to": {}}),
        ({"$ref": "#/$defs/C", "$defs": {"C": CITY}}, {"city": "A"}, {}),
    ],
)
def test_a_tools_schema_has_one_object_at_its_root(sent, host, schema, good, bad):
    assert_describes(TOOLS[host](sent(host, tools=[{"name": "look", "input_schema": schema}])), good, bad)


@pytest.mark.parametrize(
    ("limit", "make", "said"),
    [
        (20, lambda n: {"tools": [sf.Tool(f"t{k}", strict=True) for k in range(n)]}, "20 strict tools"),
        (
            24,
            lambda n: {
                "schema": holding(inner={"properties": {f"p{k}": TEXT for k in range(n - 1)}}),
                "tools": [sf.Tool("look", "", {"properties": {"one": TEXT}}, strict=True)],
            },
            "24 optional properties",
        ),
        (
            16,
            lambda n: {"schema": holding(**{f"p{k}": {"type": ["string", "null"]} for k in range(n)})},
            "16 prop",
        ),
    ],
)
def test_anthropics_limits_cover_the_whole_request(sent, caplog, limit, make, said):
    fitting = sent("anthropic", **make(limit))
    if "schema" in (over := make(limit + 1)):
        caplog.set_level("DEBUG", "streamfold")
        assert "output_config" in fitting and "output_config" not in sent("anthropic", **over)
        assert re.search(f"{said}.* has {limit + 1}", caplog.text)
    else:
        with pytest.raises(sf.ConfigError, match=f"{said}.* has {limit + 1}"):
            sent("anthropic", **over)
