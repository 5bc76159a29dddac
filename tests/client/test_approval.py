"""Calls that wait for a decision."""

import asyncio
import json

import attrs
import pytest
from support import of_type, start_python

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, Reply, Think


def pays(*bills):
    return [CallTool("pay", {"bill": bill}, id=f"call_{bill}") for bill in bills]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def pay(bill: int) -> str:
        ran.append(bill)
        return f"paid bill {bill}"

    def look() -> str:
        ran.append("look")
        return "looked"

    return [sf.make_tool(pay, approval=True), look]


@pytest.fixture(params=["sync", "async"])
def go(request, tools):
    """Reads a run to its end and extends the history, through the saved form. Gives the run and its items."""

    def go(provider, history, wire="openai-chat", **options):
        async def read(run):
            return [item async for item in run.events()]

        client = provider.client(wire) if request.param == "sync" else provider.async_client(wire)
        run = client.run(history, **{"tools": tools, **options})
        items = list(run.events()) if request.param == "sync" else asyncio.run(read(run))
        history[:] = sf.loads(sf.dumps(history + run.new_messages))
        return run, items

    return go


def test_a_run_stops_before_any_tool_of_the_turn_and_goes_on_with_decisions(serve, wire, go, ran):
    provider, history = serve(Reply(Think("Hm"), CallTool("look"), *pays(1, 2, 3)), "Done"), ["Pay"]
    run, items = go(provider, history, wire, max_turns=1)
    assert [call.parse_arguments() for call in run.pending] == [{"bill": 1}, {"bill": 2}, {"bill": 3}]
    assert (ran, run.snapshot().finish_reason, run.snapshot().error) == ([], "tool_calls", None)
    assert of_type(items, sf.Finish) == [items[-1]]
    assert [call.id for call in items[-1].pending] == [call.id for call in run.pending]
    assert [call["name"] for call in items[-1].to_dict()["pending"]] == ["pay"] * 3
    assert "replay" not in json.dumps(items[-1].to_dict())

    decisions = dict(zip([call.id for call in run.pending], [True, False, "Too dear"], strict=True))
    run, items = go(provider, history, wire, decisions=decisions)
    assert (ran, run.pending, run.snapshot().text) == (["look", 1], [], "Done")
    assert items[:4] == history[2:6] and "pending" not in items[-1].to_dict()
    assert [(each.is_error, each.refused) for each in history[2:6]] == [(False, False)] * 2 + [
        (True, True)
    ] * 2
    assert all(text in provider.requests[1].body for text in (b"paid bill 1", b"refused", b"Too dear"))


def test_a_call_with_no_decision_goes_on_waiting_and_nothing_is_sent(serve, go, ran):
    provider, history = serve(Reply("Paying", CallTool("look"), *pays(1, 2)), "Done"), ["Pay"]
    go(provider, history)
    for decisions, waiting in ((None, [1, 2]), ({}, [1, 2]), ({"call_2": True}, [1])):
        run, _ = go(provider, history, decisions=decisions)
        assert [call.id for call in run.pending] == [f"call_{bill}" for bill in waiting]
        assert run.snapshot() == history[1]
    assert (ran, len(provider.requests)) == ([2], 1)
    run, _ = go(provider, history, decisions={"call_1": True, "call_2": True})
    assert (ran, run.snapshot().text) == ([2, "look", 1], "Done")


def test_a_decision_sent_again_after_the_answer_sends_nothing(serve, go, ran):
    provider, history = serve(Reply(*pays(1)), "Done"), ["Pay"]
    go(provider, history)
    go(provider, history, decisions={"call_1": True})
    run, items = go(provider, history, decisions={"call_1": True})
    assert (ran, len(provider.requests), run.new_messages) == ([1], 2, [])
    assert run.snapshot() == history[-1] and [item.reason for item in items] == ["stop"]


@pytest.mark.parametrize("failure", [ErrorReply(400), Reply("It is", Cut())])
def test_a_decision_sent_again_after_a_failure_gets_the_answer(serve, go, ran, failure):
    provider, history = serve(Reply(*pays(1)), failure, "Done"), ["Pay"]
    go(provider, history)
    assert go(provider, history, decisions={"call_1": True})[0].snapshot().error
    assert go(provider, history, decisions={"call_1": True})[0].snapshot().text == "Done"
    assert ran == [1]


def test_a_decision_never_fits_a_later_call_that_the_host_gives_the_same_id(serve, wire, go, ran):
    turns = [Reply(CallTool("pay", {"bill": bill}, id="call_0")) for bill in (1, 2)]
    provider, history = serve(*turns, "Done"), ["Pay"]
    decisions = {go(provider, history, wire)[0].pending[0].id: True}
    _, items = go(provider, history, wire, decisions=decisions)
    (second,) = go(provider, history, wire, decisions=decisions)[0].pending
    assert ran == [1] and {delta.id for delta in of_type(items, sf.ToolCallDelta) if delta.id} == {second.id}
    assert go(provider, history, wire, decisions={second.id: True})[0].snapshot().text == "Done"
    assert ran == [1, 2]


def test_an_approval_function_picks_the_calls_and_a_broken_one_waits(serve, go, tools, ran, caplog):
    tool = attrs.evolve(tools[0], approval=lambda call: 9 / call.parse_arguments()["bill"] < 1)
    turns = Reply(*pays(1, "wrong")), Reply(*pays(0, 2, 50))
    run, items = go(serve(*turns), ["Pay"], tools=[tool])
    assert (ran, [call.id for call in run.pending]) == ([1], ["call_0", "call_50"])
    assert (
        "arguments are wrong" in of_type(items, sf.ToolResult)[1].text and "ZeroDivisionError" in caplog.text
    )


def test_a_forced_call_applies_to_a_new_question_and_not_after_a_decision(serve, go):
    provider, history = serve(Reply(*pays(1)), "Done"), ["Pay"]
    go(provider, history, tool_choice="required")
    go(provider, history, tool_choice="required", decisions={"call_1": True})
    go(provider, [*history, "Another"], tool_choice="required", decisions={"call_1": True})
    assert ["tool_choice" in request.json for request in provider.requests] == [True, False, True]


def test_a_call_after_a_resumed_cut_waits_too(serve, go, ran):
    half = CallTool("pay", '{"bill": 1', id="call_1", closed=False)
    provider, history = serve(Reply("I will pay", half, Cut()), Reply(" now", *pays(1)), "Done"), ["Pay"]
    (call,) = go(provider, history, resume=True)[0].pending
    assert go(provider, history, resume=True, decisions={call.id: True})[0].snapshot().text == "Done"
    assert (ran, history[1].text) == ([1], "I will pay now")


def test_a_history_of_dicts_can_be_decided(serve, go, ran):
    call = {"id": "a", "type": "function", "function": {"name": "pay", "arguments": '{"bill": 7}'}}
    history = [{"role": "user", "content": "Pay"}, {"role": "assistant", "tool_calls": [call]}]
    assert [call.id for call in go(serve(), history)[0].pending] == ["a"]
    assert go(serve("Done"), history, decisions={"a": True})[0].snapshot().text == "Done" and ran == [7]


def test_a_new_message_or_a_broken_turn_ends_the_wait(serve, go, ran):
    moved_on, broken = ["Pay"], ["Pay"]
    go(serve(Reply(*pays(1))), moved_on)
    moved_on.append("Never mind")
    assert go(serve(Reply(*pays(1), "And", Cut())), broken, "anthropic")[0].pending == []
    for history in (moved_on, broken):
        provider = serve("Fine")
        with pytest.raises(sf.ConfigError, match="no call with the id 'call_1' waits"):
            go(provider, history, decisions={"call_1": True})
        go(provider, history)
        assert b"The tool was not run" in provider.requests[0].body and ran == []


@pytest.mark.parametrize("decisions", [["call_1"], {"call_1": 1}, {"call_1": None}, {"call_9": True}])
def test_a_wrong_decision_is_refused(serve, go, ran, decisions):
    provider, history = serve(Reply(*pays(1))), ["Pay"]
    go(provider, history)
    with pytest.raises(sf.ConfigError, match="decision"):
        go(provider, history, decisions=decisions)
    assert ran == []


def test_a_run_that_is_cancelled_unread_runs_no_approved_tool(serve, tools, ran):
    client = serve(Reply(*pays(1))).client()
    run = client.run(["Pay", client.complete("Pay")], tools=tools, decisions={"call_1": True})
    run.cancel()
    assert (sf.fold(run.events()).finish_reason, ran, run.new_messages) == ("cancelled", [], [])


WORKER = """
    import json, pathlib, sys, streamfold as sf
    url, folder, decisions = sys.argv[1], pathlib.Path(sys.argv[2]), json.loads(sys.argv[3])

    def pay(bill: int) -> str:
        with open(folder / "ledger", "a") as ledger:
            print(bill, file=ledger)
        return "paid"

    history = sf.loads((folder / "history").read_text())
    client = sf.Client("anthropic:m", base_url=url)
    run = client.run(history, tools=[sf.make_tool(pay, approval=True)], decisions=decisions)
    print(json.dumps([run.result().text, [call.id for call in run.pending]]))
    (folder / "history").write_text(sf.dumps(history + run.new_messages))
"""


def test_approval_in_another_process_and_the_same_decision_twice(serve, tmp_path):
    provider = serve(Reply(Think("Hm"), *pays(1)), "Done")
    (tmp_path / "history").write_text(sf.dumps(["Pay"]))

    def in_new_process(decisions):
        out, err = start_python(WORKER, provider.url, tmp_path, json.dumps(decisions)).communicate()
        assert err == ""
        return json.loads(out)

    assert in_new_process(None) == ["", ["call_1"]] and not (tmp_path / "ledger").exists()
    assert in_new_process({"call_1": True}) == in_new_process({"call_1": True}) == ["Done", []]
    assert (tmp_path / "ledger").read_text() == "1\n" and len(provider.requests) == 2
