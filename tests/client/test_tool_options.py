"""Quoted arguments, the decorator, `ends_run` and `on_tool_error`."""

import asyncio
import pickle
from dataclasses import dataclass
from typing import Literal

import pytest
from chats import sent
from support import of_type

import streamfold as sf
from streamfold.testing import CallTool, Reply


@dataclass
class Leg:
    miles: float
    stops: list[int]


def route(
    ports: list[str] | None = None,
    days: int = 0,
    leg: Leg | None = None,
    name: int | str = 0,
    crew: Literal[1, 2] = 1,
    fast: bool = False,
) -> str:
    """Plan a route."""
    return repr((ports, days, leg, name, crew, fast))


@sf.make_tool(ends_run=True)
def hand_off(team: str) -> str:
    """Pass the customer on."""
    if team != "billing":
        raise LookupError("no such team")
    return "Over to billing"


def connect() -> str:
    """Open the database."""
    raise OSError("password=hunter2")


TO_BILLING = CallTool("hand_off", {"team": "billing"}, id="call_1")


def result_of(serve, arguments, tool=route):
    run = serve(Reply(CallTool("route", arguments)), "Done").client().run("Go", tools=[tool])
    return of_type(run, sf.ToolResult)[0]


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        ({"ports": '["Brest", "3"]', "days": "3"}, {"ports": ["Brest", "3"], "days": 3}),
        ({"leg": '{"miles": "1.5", "stops": "[\\"2\\"]"}'}, {"leg": Leg(1.5, [2])}),
        ({"name": "7", "crew": "2", "fast": "true"}, {"name": "7", "crew": 2, "fast": True}),
        ('"{\\"days\\": 3}"', {"days": 3}),
    ],
)
def test_an_argument_as_json_text_is_read_unless_text_fits(serve, arguments, meant):
    assert result_of(serve, arguments).text == route(**meant)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"days": "three"}, "not 'three'"),
        ({"days": "3.5"}, "not '3.5'"),
        ({"ports": "Brest"}, "should be array"),
        ({"ports": "[1]"}, "ports[0] should be string"),
    ],
)
def test_other_text_is_still_wrong(serve, arguments, said):
    result = result_of(serve, arguments)
    assert result.is_error and said in result.text


def test_approval_judges_the_arguments_that_the_tool_would_get(serve):
    tool = sf.make_tool(route, approval=lambda call: any(map("Cork".__eq__, call.parse_arguments()["ports"])))
    run = serve(Reply(CallTool("route", {"ports": '["Cork"]'})), "Done").client().run("Go", tools=[tool])
    assert not of_type(run, sf.ToolResult) and len(run.pending) == 1


def test_a_decorated_tool_has_its_options_and_pickles():
    assert (hand_off.name, hand_off.description, hand_off.ends_run) == (
        "hand_off",
        "Pass the customer on.",
        True,
    )
    assert pickle.loads(pickle.dumps(hand_off)).function(team="billing") == "Over to billing"
    with pytest.raises(sf.ConfigError, match="ends_run"):
        sf.make_tool(ends_run="yes")(route)
    with pytest.raises(sf.ConfigError, match="needs a function"):
        sf.make_tool("name")


@pytest.mark.parametrize("max_turns", [1, 10])
def test_a_run_ends_with_the_result_once_the_turns_calls_have_run(serve, max_turns):
    provider = serve(Reply(TO_BILLING, CallTool("route")), "Never")
    run = provider.client().run("Help", tools=[hand_off, route], max_turns=max_turns)
    *_, first, second, finish = items = list(run)
    assert (first.text, second.text) == ("Over to billing", route())
    assert of_type(items, sf.Finish) == [finish] == [sf.Finish("tool_calls", "tool_calls")]
    assert run.new_messages == [run.result(), first, second] and len(provider.requests) == 1
    assert provider.client().run(["Help", *run.new_messages], tools=[hand_off]).result().text == "Never"


def test_an_error_does_not_end_the_run(serve):
    async def read(run):
        return [type(item) async for item in run if isinstance(item, sf.Finish | sf.ToolResult)]

    provider = serve(Reply(CallTool("hand_off", {"team": "x"})), Reply(TO_BILLING), "Never")
    run = provider.async_client().run("Help", tools=[hand_off])
    assert asyncio.run(read(run)) == [sf.ToolResult, sf.Finish] * 2
    assert run.new_messages[-1].text == "Over to billing" and len(provider.requests) == 2


def test_an_approved_call_ends_the_run_however_often_it_is_approved(serve):
    provider, messages = serve(Reply(TO_BILLING), "Never"), ["Help"]
    tools = [sf.Tool("hand_off", function=lambda team: "Over", approval=True, ends_run=True)]
    for decisions in (None, {"call_1": True}, {"call_1": True}):
        run = provider.client().run(messages, tools=tools, decisions=decisions)
        assert run.result().finish_reason == "tool_calls"
        messages += run.new_messages
    assert (len(messages), messages[-1].text, len(provider.requests)) == (3, "Over", 1)


def test_ends_run_is_no_part_of_a_checkpoints_key(serve, tmp_path):
    provider = serve()
    for ends_run in (False, True):
        provider.client().map(
            ["Hi"], tools=[sf.make_tool(route, ends_run=ends_run)], checkpoint=tmp_path / "a"
        )
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("handler", "told"),
    [
        (lambda call, error: f"{call.name}: {type(error).__name__}", "Error: connect: OSError"),
        (lambda call, error: sf.ToolResult("", "No rows"), "No rows"),
        (lambda call, error: None, "Error: The tool failed."),
        (lambda call, error: int(str(error)), "Error: The tool failed."),
    ],
)
def test_on_tool_error_says_what_the_model_is_told(serve, handler, told):
    provider = serve(Reply(CallTool("connect")), "Sorry")
    chat = provider.client().chat(tools=[connect], on_tool_error=handler)
    assert chat.complete("Go").text == "Sorry"
    assert sent(provider.requests[1])[-1] == told and "hunter2" not in sf.dumps(chat.messages)


def test_an_async_on_tool_error_needs_the_async_client(serve):
    async def handler(call, error):
        return "Later"

    provider = serve(Reply(CallTool("connect")), "Sorry")
    asyncio.run(provider.async_client().run("Go", tools=[connect], on_tool_error=handler).result())
    assert sent(provider.requests[1])[-1] == "Error: Later"
    for wrong in (handler, "text"):
        with pytest.raises(sf.ConfigError, match="on_tool_error"):
            provider.client().run("Go", tools=[connect], on_tool_error=wrong)
