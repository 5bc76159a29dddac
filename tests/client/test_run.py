"""The tool loop, with faults at every point."""

import re

import pytest
from support import of_type, sse, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, HttpReply, Reply, Think

TURNS = [
    Reply(Think("Two to pay"), *(CallTool("pay", {"bill": n}, id=f"call_{n}") for n in (1, 2))),
    Reply("One more", CallTool("pay", {"bill": 3}, id="call_3")),
    Reply("All paid"),
]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(bill: int) -> str:
        paid.append(bill)
        return f"paid bill {bill}"

    return pay


def test_a_loop(serve, wire, pay, paid):
    provider = serve(*TURNS)
    run = provider.client(wire).run("Pay", tools=[pay], tool_choice="required")
    items = list(run)
    assert [finish.reason for finish in of_type(items, sf.Finish)] == ["tool_calls", "tool_calls", "stop"]
    assert [result.text for result in of_type(items, sf.ToolResult)] == [f"paid bill {n}" for n in (1, 2, 3)]
    assert (paid, run.result().text, run.new_messages[-1]) == ([1, 2, 3], "All paid", run.result())
    turns = of_type(run.new_messages, sf.Response)
    assert run.usage.total_tokens == sum(turn.usage.total_tokens for turn in turns) and len(turns) == 3
    forced = [
        bool(re.search(b"tool_choice|toolChoice|functionCallingConfig", request.body))
        for request in provider.requests
    ]
    assert forced == [True, False, False] and b"paid bill 3" in provider.requests[-1].body


def model_that_pays(wire, faulty_request, fault):
    """Asks for the bills that the history does not show as paid. One of its answers breaks."""
    count = iter(range(99))

    def answer(request):
        unpaid = [n for n in (1, 2, 3) if f"paid bill {n}".encode() not in request.body]
        number = next(count)
        calls = [CallTool("pay", {"bill": n}, id=f"call_{number}_{n}") for n in unpaid[:2]]
        reply = Reply(Think("Let me see"), *(calls or ["All paid"]))
        return fault(reply.body(wire)) if number == faulty_request else reply

    return answer


@pytest.mark.parametrize("faulty_request", [0, 1, 2])
@pytest.mark.in_turns("wire")
def test_whatever_breaks_each_tool_runs_once_and_the_loop_can_go_on(serve, wire, faulty_request, pay, paid):
    faults = [lambda body: ErrorReply(503), lambda body: ErrorReply(400), lambda body: Cut()]
    faults += [lambda body, n=n: HttpReply(body[: len(body) * n // 40]) for n in range(40)]
    model, failures = [], 0
    client = serve(lambda request: model[-1](request)).client(wire)
    for fault in faults:
        model.append(model_that_pays(wire, faulty_request, fault))
        paid.clear()
        run = client.run("Pay", tools=[pay])
        if sf.fold(run.events()).error:
            failures += 1
            assert len(of_type(run.new_messages, sf.ToolResult)) == len(paid)
            run = client.run(sf.loads(sf.dumps(["Pay", *run.new_messages])), tools=[pay])
        assert (run.result().text, paid) == ("All paid", [1, 2, 3])
    assert 0 < failures < len(faults)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(CallTool("pay", {"bill": 1}), CallTool("pay", '{"bill": 2', closed=False), End("length")),
        Reply(CallTool("pay", {"bill": 1}), "And", Cut()),
    ],
)
def test_no_tool_runs_from_a_turn_that_did_not_finish_with_tool_calls(serve, wire, reply, pay, paid):
    response = sf.fold(serve(reply).client(wire).run("Pay", tools=[pay]).events())
    assert response.finish_reason in ("length", "interrupted") and paid == []


def test_stopping_at_any_item_runs_no_further_tool(serve, pay, paid):
    for position in range(len(list(serve(*TURNS).client().run("Pay", tools=[pay]))) - 1):
        paid.clear()
        run, seen = serve(*TURNS).client().run("Pay", tools=[pay]), []
        for item in run:
            seen.append(item)
            if len(seen) > position:
                break
        assert of_type(run.new_messages, sf.ToolResult) == of_type(seen, sf.ToolResult)
        assert len(paid) == len(of_type(seen, sf.ToolResult)) and run.snapshot().finish_reason == "cancelled"


def test_the_model_is_told_what_went_wrong(serve):
    def divide(by: int) -> float:
        return 1 / by

    calls = [CallTool("divide", arguments) for arguments in ({"by": 0}, {"by": "x"}, {}, {"by": 2})]
    run = serve(Reply(*calls, CallTool("add")), "Sorry").client().run("Go", tools=[divide])
    assert [(result.is_error, result.text) for result in of_type(run, sf.ToolResult)] == [
        (True, "ZeroDivisionError: division by zero"),
        (True, "The arguments are wrong: arguments.by should be integer, not 'x'"),
        (True, "The arguments are wrong: arguments lacks 'by'"),
        (False, "0.5"),
        (True, "There is no tool 'add'. Use: divide."),
    ]


def test_ctrl_c_in_a_tool_leaves_an_honest_history(serve):
    def pay():
        raise KeyboardInterrupt

    run = serve(Reply(CallTool("pay"))).client().run("Pay", tools=[pay])
    with pytest.raises(KeyboardInterrupt):
        run.result()
    assert "may have had some effect" in run.new_messages[-1].text


def test_running_out_of_turns_raises(serve, pay, paid):
    provider = serve(*TURNS)
    run = provider.client(allow_partial=True).run("Pay", tools=[pay], max_turns=2)
    with pytest.raises(sf.TurnLimitError, match=r"max_turns=2.*\[prompt, \*run.new_messages\]"):
        run.result()
    assert provider.client().run(["Pay", *run.new_messages], tools=[pay]).result().text == "All paid"
    assert paid == [1, 2, 3]


def test_a_pause_continues_on_anthropic(serve):
    provider = serve(Reply("Searching", End("pause")), " and found")
    assert "".join(provider.client("anthropic").run("Search").iter_text()) == "Searching and found"
    last = provider.requests[1].json["messages"][-1]
    assert (last["role"], list(strings_under(last, {"text", "content"}))) == ("assistant", ["Searching"])


def test_a_pause_continues_on_gemini(serve):
    candidate = {"content": {"parts": [{"text": "So far"}]}, "finishReason": "CONTINUATION"}
    provider = serve(HttpReply(sse({"candidates": [{**candidate, "continuationToken": "tok"}]})), " so good")
    assert "".join(provider.client("gemini").run("Write").iter_text()) == "So far so good"
    assert list(strings_under(provider.requests[1].json, {"continuationToken"})) == ["tok"]


def test_tools_that_run_cannot_call(serve):
    async def fetch(): ...

    for tool, advice in ((fetch, "AsyncClient"), (sf.Tool("bare"), "function=")):
        with pytest.raises(sf.ConfigError, match=advice):
            serve().client().run("Go", tools=[tool])
