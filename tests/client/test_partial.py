"""The growing value of a JSON answer, and of a call's arguments."""

import asyncio
import json
import sys
from itertools import pairwise

import pydantic
import pytest
from support import FORMATS, ON_WINDOWS, PATIENCE

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, Reply, Stall, Think

if ON_WINDOWS:
    pytest.importorskip("jiter", reason="Wine cannot load jiter's wheel", exc_type=ImportError)

OBJECT = {"type": "object"}
VALUE = {"name": 'Tromsø "2" 😀', "rows": [{"n": 1200, "x": -1.5e-7}, {"ok": True, "no": None}], "none": {}}


@pytest.fixture(params=["sync", "async"])
def read(request):
    """Reads `iter_partial()` into `values`, which stay there if it raises."""

    def read(provider, values, host="openai-chat", method="stream", client=None, **options):
        make = provider.client if request.param == "sync" else provider.async_client
        stream = getattr(make(host, **client or {}), method)("Hi", **{"schema": OBJECT, **options})

        async def read_async():
            async for value in stream.iter_partial():
                values.append(value)

        if request.param == "sync":
            values.extend(stream.iter_partial())
        else:
            asyncio.run(read_async())
        return values

    return read


def grows(earlier, later):
    if isinstance(earlier, dict):
        return all(key in later and grows(member, later[key]) for key, member in earlier.items())
    if isinstance(earlier, list):
        return len(earlier) <= len(later) and all(map(grows, earlier, later))
    return later.startswith(earlier) if isinstance(earlier, str) else earlier == later


@pytest.mark.parametrize("host", FORMATS)
def test_each_value_extends_the_one_before(serve, read, host):
    values = read(serve(Reply(Think("Hm"), *f" {json.dumps(VALUE)}\n")), [], host, schema=None)
    assert values[0] == {} and {"name": "Tro"} in values and values[-1] == VALUE
    assert all(grows(earlier, later) and earlier != later for earlier, later in pairwise(values))


@pytest.mark.parametrize("text", ["12", "0", "[]", "null", '"a1"'])
def test_any_json_value_comes_whole(serve, read, text):
    assert read(serve(Reply(*text)), [], schema=None)[-1] == json.loads(text)


def test_a_model_class_gives_plain_values(serve, read):
    class Place(pydantic.BaseModel):
        city: str

    assert read(serve('{"city": "Oslo"}'), [], schema=Place)[-1] == {"city": "Oslo"}


@pytest.mark.parametrize(
    ("ending", "error"), [(Cut(), sf.PartialResponseError), (End("length"), sf.ParseError)]
)
def test_half_a_value_raises_after_all_that_arrived(serve, read, ending, error):
    values = []
    with pytest.raises(error):
        read(serve(Reply('{"a": "' + "x" * 1000, "y", ending)), values)
    assert values[-1] == {"a": "x" * 1000 + "y"}


def test_a_resumed_answer_goes_on_growing(serve, read):
    values = read(serve(Reply('{"a": "one', Cut(clean=True)), ' two"}'), [], client={"resume": True})
    assert values[-1] == {"a": "one two"} and all(map(grows, values, values[1:]))


def test_allow_partial_warns_instead(serve, read):
    with pytest.warns(sf.PartialResponseWarning):
        assert read(serve(Reply('{"a": "x', Cut())), [], client={"allow_partial": True})[-1] == {"a": "x"}


@pytest.mark.parametrize("text", ["No.", '{"a": 1} and more', "[1]", '{"a": NaN}'])
def test_an_answer_that_does_not_fit_raises(serve, read, text):
    with pytest.raises(sf.ParseError):
        read(serve(text), [])


def test_a_run_gives_the_value_of_its_last_turn(serve, read):
    def look():
        return "seen"

    provider = serve(Reply("I will look. " * 100, CallTool("look", {})), Reply(*'{"a": "bc"}'))
    assert read(provider, [], method="run", tools=[look]) == [{}, {"a": ""}, {"a": "b"}, {"a": "bc"}]


def test_ten_times_the_rows_are_parsed_about_ten_times_as_much(serve):
    def rows_parsed(count):
        provider = serve(json.dumps({"rows": [{"n": n} for n in range(count)]}))
        return sum(len(value.get("rows", ())) for value in provider.client().stream("Hi").iter_partial())

    assert rows_parsed(4000) < 12 * rows_parsed(400)


def test_leaving_the_loop_hangs_up(serve):
    provider = serve(Reply('{"a": "b', Stall()))

    async def leave():
        values = provider.async_client().stream("Hi").iter_partial()
        await anext(values)
        await values.aclose()

    next(provider.client().stream("Hi").iter_partial())
    asyncio.run(leave())
    assert [request.hung_up.wait(PATIENCE) for request in provider.requests] == [True, True]


def test_without_jiter_the_extra_is_named_and_the_stream_is_left_unread(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "jiter", None)
    stream = serve("{}").client().stream("Hi")
    with pytest.raises(sf.ConfigError, match=r"streamfold\[partial\]"):
        stream.iter_partial()
    assert stream.result().text == "{}"


def test_the_arguments_of_a_growing_call():
    text = json.dumps(VALUE)
    calls = [sf.ToolCall("1", "f", text[:end], complete=False) for end in range(len(text) + 1)]
    values = [call.parse_arguments(partial=True) for call in calls]
    assert values[0] == {} and values[-1] == VALUE and all(map(grows, values, values[1:]))
    with pytest.raises(sf.ParseError):
        calls[5].parse_arguments()
    with pytest.raises(sf.ParseError):
        sf.ToolCall("1", "f", "oops").parse_arguments(partial=True)
