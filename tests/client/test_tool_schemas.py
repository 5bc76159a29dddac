"""Typed functions become schemas, and arguments come back as those types."""

import dataclasses
import datetime
import enum
import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Optional, TypedDict

import attrs
import jsonschema
import pydantic
import pytest

import streamfold as sf
from streamfold.testing import CallTool, Reply


class Seat(enum.Enum):
    WINDOW = "window"
    AISLE = "aisle"


@dataclasses.dataclass
class Traveller:
    name: str
    seat: Seat = Seat.AISLE
    bags: list[float] = dataclasses.field(default_factory=list)


@attrs.frozen
class Card:
    _number: str
    expires: datetime.date


class Extras(TypedDict, total=False):
    meal: str


class Address(pydantic.BaseModel):
    city: str
    seat: Seat | None = None


@dataclasses.dataclass
class Node:
    children: list["Node"]


def weather(city: str, unit: Literal["C", "F"] = "C", days: Optional[int] = None) -> str:  # noqa: UP045
    """Look up the forecast.

    Args:
        city: The city's name,
            in English.
        days (int): How far ahead.

    Returns:
        A sentence.
    """


def test_a_function_as_a_schema():
    tool = sf.make_tool(weather)
    assert (tool.name, tool.description) == ("weather", "Look up the forecast.")
    assert tool.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "The city's name, in English."},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
            "days": {
                "anyOf": [{"type": "integer"}, {"type": "null"}],
                "description": "How far ahead.",
                "default": None,
            },
        },
        "required": ["city"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\n:param city: The place.\n:returns: Text.",
        "Find it.\n\nParameters\n----------\ncity : str\n    The place.\n\nReturns\n-------\nstr",
        "Find it.\n\nArgs:\n\tcity: The place.\n",
    ],
)
def test_the_usual_docstring_styles(docstring):
    def find(city: str): ...

    find.__doc__ = docstring
    tool = sf.make_tool(find)
    assert (tool.description, tool.parameters["properties"]["city"]["description"]) == (
        "Find it.",
        "The place.",
    )


def test_arguments_arrive_as_their_types(serve, wire):
    received = []

    def book(
        who: list[Traveller],
        card: Card,
        to: Address,
        extras: Extras,
        span: tuple[int, int],
        tip: Annotated[float, "In euros"] = 0,
        prices: dict[str, Seat] | None = None,
    ):
        received.append((who, card, to, extras, span, tip, prices))

    arguments = {
        "who": [{"name": "A", "seat": "window", "bags": [20]}, {"name": "B"}],
        "card": {"number": "4242", "expires": "2030-01-31"},
        "to": {"city": "Oslo", "seat": "aisle"},
        "extras": {},
        "span": [1, 2],
        "prices": {"low": "aisle"},
    }
    jsonschema.validate(arguments, sf.make_tool(book).parameters)
    serve(Reply(CallTool("book", arguments)), "Booked").client(wire).run("Book", tools=[book]).result()
    who = [Traveller("A", Seat.WINDOW, [20.0]), Traveller("B")]
    card, to = Card("4242", datetime.date(2030, 1, 31)), Address(city="Oslo", seat=Seat.AISLE)
    assert received == [(who, card, to, {}, (1, 2), 0, {"low": Seat.AISLE})]


def test_methods_and_partials():
    class Shop:
        def price(self, user: object, item: str): ...

    tool = sf.make_tool(functools.partial(Shop().price, user=object()))
    assert (tool.name, list(tool.parameters["properties"])) == ("price", ["item"])


@pytest.mark.parametrize("hint", [bytes, object, Callable, Node, dict[int, str], list[complex], "Missing"])
def test_a_type_that_cannot_be_described(hint):
    def tool(value): ...

    tool.__annotations__ = {"value": hint}
    with pytest.raises(sf.ConfigError, match="cannot describe tool"):
        sf.make_tool(tool)


@pytest.mark.parametrize("function", [lambda value: 0, lambda *values: 0, lambda: 0])
def test_a_function_that_cannot_be_described(serve, function):
    with pytest.raises(sf.ConfigError):
        serve().client().stream("Hi", tools=[function])


def results_of(serve, function, *calls):
    provider = serve(Reply(*(CallTool(function.__name__, arguments) for arguments in calls)), "Done")
    run = provider.client().run("Hi", tools=[function])
    return [None if item.is_error else item.text for item in run if isinstance(item, sf.ToolResult)]


def test_pydantic_fields_on_parameters(serve):
    def find(
        city: str = pydantic.Field(description="Where"),
        days: int = pydantic.Field(5, le=10),
        tags: Annotated[list[str] | None, pydantic.Field(max_length=1)] = None,
    ):
        return f"{city} {days}"

    schema = sf.make_tool(find).parameters
    assert schema["required"] == ["city"] and schema["properties"]["city"]["description"] == "Where"
    calls = {"city": "Oslo"}, {}, {"city": "Oslo", "days": 11}, {"city": "Oslo", "tags": ["a", "b"]}
    assert results_of(serve, find, *calls) == ["Oslo 5", None, None, None]


def test_a_union_takes_the_first_member_that_can_be_built(serve):
    def plan(day: datetime.date | str = "", until: datetime.date | None = None):
        return type(day).__name__

    calls = {"day": "2030-01-31"}, {"day": "tomorrow"}, {"until": "tomorrow"}
    assert results_of(serve, plan, *calls) == ["date", "str", None]


def test_two_nested_models_with_one_name(serve):
    home, work = (
        pydantic.create_model("Owner", place=(pydantic.create_model("Place", **{name: (str, ...)}), ...))
        for name in ("street", "email")
    )

    def join(a: home, b: work):
        return a.place.street + b.place.email

    assert results_of(serve, join, {"a": {"place": {"street": "s"}}, "b": {"place": {"email": "e"}}}) == [
        "se"
    ]


@pytest.mark.parametrize("after", ["Examples:\n    q: not this", "Returns: rows", "A closing paragraph."])
def test_what_follows_the_parameters_in_a_docstring(after):
    def search(q: str): ...

    search.__doc__ = f"Search.\n\nArgs:\n    q: The query,\n        in words.\n\n{after}"
    assert sf.make_tool(search).parameters["properties"]["q"]["description"] == "The query, in words."


def test_a_result_is_sent_whole_or_refused():
    assert json.loads(sf.ToolResult("1", ({"id": n} for n in range(50))).text)[49] == {"id": 49}
    for value in (object(), b"bytes"):
        with pytest.raises(sf.ConfigError, match="cannot be written as JSON"):
            sf.ToolResult("1", value)


def test_a_path_parameter_is_a_string_that_arrives_as_a_path():
    def locate(path: Path):
        return path

    tool = sf.make_tool(locate)
    assert tool.parameters["properties"] == {"path": {"type": "string"}}
    assert tool.function(path="notes/a.txt") == Path("notes/a.txt")


class Forecast(pydantic.BaseModel):
    """Look up the weather."""

    city: str = pydantic.Field(alias="cityName", description="In English", max_length=9)


def test_a_pydantic_class_as_a_tool_keeps_its_own_schema(serve):
    assert sf.make_tool(Forecast).parameters == Forecast.model_json_schema()
    run = (
        serve(Reply(CallTool("Forecast", {"cityName": "Oslo"})), "Done").client().run("Hi", tools=[Forecast])
    )
    [result] = [each for each in run if isinstance(each, sf.ToolResult)]
    assert not result.is_error and "Oslo" in result.text


@pytest.mark.xdist_group("sdks")
def test_an_sdks_decorated_tool_is_its_function():
    def weather(city: str) -> str:
        return city

    tool = sf.make_tool(pytest.importorskip("anthropic").beta_tool(weather, name="forecast"))
    assert (tool.name, tool.parameters["required"], tool.function(city="Oslo")) == (
        "forecast",
        ["city"],
        "Oslo",
    )
