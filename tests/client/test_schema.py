"""Answers that follow a schema."""

import json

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
    if wire != "gemini":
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
    assert caught.value.body == raw


def test_a_saved_answer_is_parsed_with_its_schema_given_again(serve):
    (response,) = sf.loads(sf.dumps(serve(json.dumps(ANSWER)).client().complete("Read it", schema=Invoice)))
    assert (response.parse(), response.parse(Invoice)) == (ANSWER, Invoice(**ANSWER))


@pytest.mark.parametrize(
    ("host", "schema", "advice"),
    [
        ("openai", {"type": "array", "items": {"type": "string"}}, "object at the root"),
        ("anthropic", {"type": "object", "properties": {"next": {"$ref": "#"}}}, "recursive"),
        ("deepseek", Invoice, "schema"),
    ],
)
def test_a_schema_that_a_host_cannot_take(serve, host, schema, advice):
    with pytest.raises(sf.ConfigError, match=advice):
        serve().client(host).stream("Read it", schema=schema)
