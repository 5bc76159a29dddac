"""Answers that follow a schema."""

import json
import pickle
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import jsonschema
import pydantic
import pytest

import streamfold as sf
from streamfold.testing import Cut, End, Refuse, Reply


class Line(pydantic.BaseModel):
    item: str
    count: int = pydantic.Field(1, ge=1)


class Invoice(pydantic.BaseModel):
    lines: list[Line]
    first: Line = pydantic.Field(description="The dearest")
    note: str | None = None


ANSWER = {"lines": [{"item": "tea", "count": 2}], "first": {"item": "pot", "count": 1}, "note": None}
PLACES = {
    "openai-chat": lambda body: body["response_format"]["json_schema"]["schema"],
    "openai-responses": lambda body: body["text"]["format"]["schema"],
    "anthropic": lambda body: body["output_config"]["format"]["schema"],
    "gemini": lambda body: body["generationConfig"]["responseJsonSchema"],
    "gemini-interactions": lambda body: body["response_format"]["schema"],
    "bedrock-converse": lambda body: json.loads(
        body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
    ),
}


def nodes(value):
    if isinstance(value, dict):
        yield value
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(member)


@pytest.mark.parametrize("schema", [Invoice, Invoice.model_json_schema()], ids=["model", "dict"])
def test_a_schema_goes_out_in_each_formats_dialect(serve, wire, schema):
    provider = serve(json.dumps(ANSWER))
    value = provider.client(wire).complete("Read it", schema=schema).parse()
    assert value == (Invoice(**ANSWER) if schema is Invoice else ANSWER)
    sent = PLACES[wire](provider.requests[0].json)
    jsonschema.validate(ANSWER, sent)
    objects = [node for node in nodes(sent) if node.get("type") == "object"]
    assert len(objects) == 2
    if not wire.startswith("gemini"):
        assert all(node["additionalProperties"] is False for node in objects)
    if wire.startswith("openai"):
        assert all(node["required"] == list(node["properties"]) for node in objects)
        assert all(len(node) == 1 for node in nodes(sent) if "$ref" in node)
    if wire == "anthropic":
        assert not any("minimum" in node for node in nodes(sent))


def test_a_null_that_strict_mode_forces_means_the_default(serve):
    answer = {"lines": [], "first": {"item": "pot", "count": None}, "note": None}
    assert serve(json.dumps(answer)).client().complete("Read it", schema=Invoice).parse().first.count == 1


@pytest.mark.parametrize(
    ("reply", "problem", "raw"),
    [
        (Reply("Sure! Here it is"), "not JSON", "Sure! Here it is"),
        (Reply('{"lines": 3}'), "does not fit", '{"lines": 3}'),
        (Reply(json.dumps(ANSWER), End("length")), "'length'", json.dumps(ANSWER)),
        (Reply(json.dumps(ANSWER), Cut()), "'interrupted'", json.dumps(ANSWER)),
        (Reply(Refuse("No.")), "'refusal'", "No."),
    ],
)
@pytest.mark.parametrize("schema", [Invoice, Invoice.model_json_schema()], ids=["model", "dict"])
def test_parse_fails_clearly_with_the_raw_text(serve, schema, reply, problem, raw):
    stream = serve(reply).client().stream("Read it", schema=schema)
    list(stream.events())
    with pytest.raises(sf.ParseError, match=problem) as caught:
        stream.snapshot().parse()
    assert caught.value.body == raw and str(stream.snapshot().parse_error) == str(caught.value)


@dataclass
class Visit:
    day: date
    guests: int = 1

    def __post_init__(self):
        assert self.guests > 0, "nobody came"


class Row(TypedDict):
    name: str


@pytest.mark.parametrize(
    ("schema", "answer", "value"),
    [
        (Visit, {"day": "2026-01-02", "guests": 2}, Visit(date(2026, 1, 2), 2)),
        (Row, {"name": "a"}, {"name": "a"}),
        (list[Row], {"value": [{"name": "a"}]}, [{"name": "a"}]),
        (list[Invoice], {"value": [ANSWER]}, [Invoice(**ANSWER)]),
        (Literal["yes", "no"], {"value": "no"}, "no"),
        (Row | None, {"value": None}, None),
    ],
)
@pytest.mark.in_turns("wire")
def test_a_schema_may_be_any_type_that_a_tool_takes(serve, wire, schema, answer, value):
    provider = serve(json.dumps(answer))
    response = provider.client(wire).complete("Read it", schema=schema)
    assert (response.parse(), response.parse_error) == (value, None)
    assert pickle.loads(pickle.dumps(response)).parse() == value
    jsonschema.validate(answer, PLACES[wire](provider.requests[0].json))


@pytest.mark.parametrize(
    ("schema", "answer", "problem"),
    [
        (list[Row], '[{"name": "a"}, {}]', r"$[1] lacks 'name'"),
        (Visit, '{"day": "soon"}', "isoformat"),
        (Visit, '{"day": "2026-01-02", "guests": 0}', "nobody came"),
    ],
)
def test_parse_error_says_why_an_answer_does_not_fit(serve, schema, answer, problem):
    client = serve(answer).client()
    assert problem in str(client.complete("Read it", schema=schema).parse_error)
    assert client.complete("Read it").parse_error is None


def test_a_saved_answer_is_parsed_with_its_schema_given_again(serve):
    (response,) = sf.loads(sf.dumps(serve(json.dumps(ANSWER)).client().complete("Read it", schema=Invoice)))
    assert (response.parse(), response.parse(Invoice)) == (ANSWER, Invoice(**ANSWER))


@pytest.mark.parametrize(
    ("host", "schema", "advice"),
    [
        ("openai", Visit(date.min), "a JSON Schema dict or a type"),
        ("openai", list[bytes], "bytes has no JSON form"),
    ],
)
def test_what_is_no_schema(serve, host, schema, advice):
    with pytest.raises(sf.ConfigError, match=advice):
        serve().client(host).stream("Read it", schema=schema)


COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    "wrapped",
    [
        {"type": "json_schema", "json_schema": {"name": "Count", "strict": True, "schema": COUNT}},
        {"name": "Count", "schema": COUNT},
        {"format": {"type": "json_schema", "schema": COUNT}},
    ],
)
def test_a_schema_in_an_sdks_wrapper_is_that_schema(serve, wrapped):
    provider = serve('{"wrong": 1}', '{"n": 1}')
    client = provider.client()
    assert "'n'" in str(client.complete("Hi", schema=wrapped).parse_error)
    assert client.complete("Hi", schema=COUNT).parse(wrapped) == {"n": 1}
    assert provider.requests[0].json == provider.requests[1].json


def test_json_mode_is_any_object(serve):
    assert serve('{"any": 1}').client().complete("Hi", schema={"type": "json_object"}).parse() == {"any": 1}
