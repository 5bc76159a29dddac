"""Tool timeouts, parallel calls, `before_turn`, and tools that come from elsewhere."""

import asyncio
import contextvars
import functools
import logging
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from importlib.util import find_spec

import pytest
from support import (
    ON_WINDOWS,
    PATIENCE,
    ROOT,
    eventually,
    in_thread,
    missing,
    of_type,
    our_threads,
    strings_under,
)

import streamfold as sf
from streamfold.testing import CallTool, Reply, Stall

CLIENTS = pytest.mark.parametrize("kind", ["client", "async_client"])


def calls(count, name="work"):
    return Reply(*(CallTool(name, {"number": number}, id=f"call_{number}") for number in range(count)))


def read(run):
    async def read_async():
        return [item async for item in run.events()]

    return list(run.events()) if isinstance(run, sf.Run) else asyncio.run(read_async())


def results(items):
    return [result.text for result in of_type(items, sf.ToolResult)]


@CLIENTS
def test_a_tool_that_times_out_is_reported_and_its_late_result_is_dropped(serve, kind, caplog):
    release = threading.Event()

    def work(number: int) -> str:
        release.wait(PATIENCE)
        return "late"

    provider = serve(calls(1), "Sorry")
    run = getattr(provider, kind)().run("Go", tools=[sf.make_tool(work, timeout=0.05)])
    (result,) = of_type(read(run), sf.ToolResult)
    assert result.is_error and result.text == "The tool timed out after 0.05 s. It may still take effect."
    release.set()
    eventually(lambda: "streamfold-tool" not in our_threads())
    assert run.new_messages[1] == result and run.snapshot().text == "Sorry"
    assert caplog.messages == ["the tool work timed out after 0.05 s"]


def test_an_async_tool_that_times_out_is_cancelled(serve):
    cancelled = asyncio.Event()

    async def work(number: int) -> str:
        try:
            await asyncio.sleep(10 * PATIENCE)
        finally:
            cancelled.set()

    async def main():
        run = serve(calls(1), "Sorry").async_client().run("Go", tools=[sf.make_tool(work, timeout=0.3)])
        await run.result()
        await asyncio.wait_for(cancelled.wait(), PATIENCE)
        return run.new_messages

    assert "timed out" in asyncio.run(main())[1].text


def test_a_tools_own_error_is_no_timeout_and_is_logged_with_its_traceback(serve, caplog):
    def work(number: int) -> str:
        raise TimeoutError("the database is busy")

    run = serve(calls(1), "Sorry").client().run("Go", tools=[sf.make_tool(work, timeout=PATIENCE)])
    assert results(run) == ["TimeoutError: the database is busy"]
    assert [(each.levelno, each.exc_info[0]) for each in caplog.records] == [(logging.ERROR, TimeoutError)]


@CLIENTS
def test_parallel_calls_overlap_up_to_the_limit_and_keep_their_order_and_context(serve, kind):
    user, running, most = contextvars.ContextVar("user"), set(), []
    first_three, last_ended = threading.Barrier(3, timeout=PATIENCE), threading.Event()

    def work(number: int) -> str:
        running.add(number)
        most.append(len(running))
        if number < 3:
            first_three.wait()
        if number == 0:  # a slow call must not hold back the start of the others
            assert last_ended.wait(PATIENCE)
        running.remove(number)
        if number == 6:
            last_ended.set()
        return f"{user.get()} {number}"

    user.set("caller")
    run = getattr(serve(calls(7), "Done"), kind)().run("Go", tools=[work], parallel_tools=3)
    assert results(read(run)) == results(run.new_messages) == [f"caller {number}" for number in range(7)]
    assert max(most) == 3


def assert_can_go_on(serve, wire, run):
    """Each of the six calls has one result, and the three that had not started are said not to have run."""
    provider = serve("Fine")
    assert provider.client(wire).complete(sf.loads(sf.dumps(["Go", *run.new_messages]))).text == "Fine"
    body = provider.requests[0].body
    assert [body.count(text) for text in (b"finished 1", b"was interrupted", b"was not run")] == [1, 2, 3]


def test_cancel_during_parallel_tools(serve, wire):
    started, release = [], threading.Event()

    def work(number: int) -> str:
        started.append(number)
        release.wait(0 if number == 1 else PATIENCE)
        return f"finished {number}"

    run = serve(calls(6)).client(wire).run("Go", tools=[work], parallel_tools=2)
    reader = in_thread(read, run)
    eventually(lambda: len(started) == 3)
    run.cancel()
    assert reader.result(PATIENCE)[-1].reason == "cancelled"
    assert_can_go_on(serve, wire, run)
    release.set()
    eventually(lambda: "streamfold-tool" not in our_threads())
    assert sorted(started) == [0, 1, 2] and results(run.new_messages) == [f"finished {n}" for n in range(3)]


def test_cancel_during_parallel_async_tools(serve, wire):
    started, ended = [], []

    async def work(number: int) -> str:
        started.append(number)
        try:
            await asyncio.sleep(0 if number == 1 else 10 * PATIENCE)
        finally:
            ended.append(number)
        return f"finished {number}"

    run = serve(calls(6)).async_client(wire).run("Go", tools=[work], parallel_tools=2)

    async def main():
        task = asyncio.create_task(run.result())
        await asyncio.to_thread(eventually, lambda: len(started) == 3)
        task.cancel()
        await asyncio.to_thread(
            eventually, lambda: len(ended) == 3 and "streamfold-tool" not in our_threads()
        )

    asyncio.run(main())
    assert sorted(started) == [0, 1, 2]
    assert_can_go_on(serve, wire, run)


@pytest.mark.filterwarnings("error")
def test_an_async_tool_that_is_queued_on_the_event_loop_does_not_start_after_a_cancel(serve):
    started, queued = [], threading.Semaphore(0)

    async def start(number):
        started.append(number)

    def work(number: int):
        queued.release()
        return start(number)

    async def main():
        run = serve(calls(3)).async_client().run("Go", tools=[work], parallel_tools=3)
        async for item in run.events():
            if isinstance(item, sf.Finish) and item.reason == "tool_calls":
                asyncio.get_running_loop().call_soon(block_the_loop_and_cancel, run)
        await asyncio.to_thread(eventually, lambda: "streamfold-tool" not in our_threads())

    def block_the_loop_and_cancel(run):
        if all(queued.acquire(timeout=PATIENCE) for _ in range(3)):
            run.cancel()

    asyncio.run(main())
    assert started == []


@CLIENTS
def test_no_parallel_tool_starts_while_the_reader_holds_a_result(serve, kind):
    started, release = [], threading.Event()

    def work(number: int) -> str:
        started.append(number)
        return release.wait(PATIENCE if number else 0)

    def stop_at_a_result(item):
        if isinstance(item, sf.ToolResult):
            release.set()
            eventually(lambda: "streamfold-tool" not in our_threads())
            run.cancel()

    async def read_async():
        async for item in run.events():
            stop_at_a_result(item)

    run = getattr(serve(calls(6)), kind)().run("Go", tools=[work], parallel_tools=2)
    list(map(stop_at_a_result, run.events())) if kind == "client" else asyncio.run(read_async())
    eventually(lambda: not our_threads())
    assert set(started) <= {0, 1, 2}


def test_an_exit_in_a_parallel_tool_reaches_the_reader(serve):
    def work(number: int) -> str:
        sys.exit(3)

    with pytest.raises(SystemExit):
        serve(calls(2)).client().run("Go", tools=[work], parallel_tools=2).result()


def echo(number: int) -> str:
    return f"echo {number}"


@CLIENTS
def test_before_turn_trims_what_is_sent_and_not_the_history(serve, kind):
    seen = []

    def trim(messages):
        seen.append(len(messages))
        del messages[:-3]  # in the third turn this cuts a result from its call
        return ["Summary", *messages]

    async def trim_async(messages):
        return trim(messages)

    provider = serve(*(Reply(CallTool("echo", {"number": n})) for n in (1, 2)), "Done")
    before_turn = trim if kind == "client" else trim_async
    run = getattr(provider, kind)().run("Go", system="Be brief", tools=[echo], before_turn=before_turn)
    read(run)
    assert (seen, len(run.new_messages)) == ([1, 3, 5], 5)
    assert [list(strings_under(request.json["messages"], {"content"})) for request in provider.requests] == [
        ["Be brief", "Summary", "Go"],
        ["Be brief", "Summary", "Go", "echo 1"],
        ["Be brief", "Summary", "echo 2"],
    ]


@pytest.mark.parametrize(
    ("outcome", "problem"), [(lambda: 1 / 0, "ZeroDivision"), (lambda: None, "returned None")]
)
def test_a_broken_before_turn_ends_the_run_and_keeps_its_history(serve, outcome, problem):
    def trim(messages):
        return messages if len(messages) == 1 else outcome()

    run = serve(calls(1, "echo")).client().run("Go", tools=[echo], before_turn=trim)
    with pytest.raises(sf.ConfigError, match=f"before_turn.*{problem}") as caught:
        run.result()
    assert results(run.new_messages) == ["echo 0"] and not caught.value.response.tool_calls


def test_wrong_settings_are_refused_at_once(serve):
    async def later(_): ...

    client = serve().client()
    for options in (
        {"parallel_tools": 0},
        {"parallel_tools": True},
        {"before_turn": 3},
        {"before_turn": later},
    ):
        with pytest.raises(sf.ConfigError, match=next(iter(options))):
            client.run("Go", tools=[echo], **options)
    for options in ({"timeout": 0}, {"timeout": "5"}, {"approval": "no"}, {"approval": later}):
        with pytest.raises(sf.ConfigError, match=next(iter(options))):
            sf.make_tool(echo, **options)
        with pytest.raises(sf.ConfigError, match=next(iter(options))):
            client.run("Go", tools=[sf.Tool("echo", function=echo, **options)])


@dataclass
class Point:
    x: int


def shift(point: Point, by: int) -> int:
    return point.x + by


async def shift_later(point: Point) -> int:
    return point.x + 1


def is_never_needed(call):
    return False


@pytest.mark.parametrize("function", [functools.partial(shift, by=1), shift_later], ids=["plain", "async"])
def test_a_tool_pickles(serve, function):
    made = sf.make_tool(function, name="move", approval=is_never_needed, timeout=PATIENCE)
    tool = pickle.loads(pickle.dumps(made))
    assert (tool.parameters, tool.approval, tool.timeout) == (made.parameters, is_never_needed, PATIENCE)
    client = serve(Reply(CallTool("move", {"point": {"x": 2}})), "Done").async_client()
    assert results(read(client.run("Go", tools=[tool]))) == ["3"]


def test_hints_that_the_model_never_sees_need_not_resolve():
    def orders(database: "Connection", point: "Point") -> "QuerySet": ...  # noqa: F821

    assert list(sf.make_tool(functools.partial(orders, database=None)).parameters["properties"]) == ["point"]
    with pytest.raises(sf.ConfigError, match="Connection"):
        sf.make_tool(orders)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the mcp package needs Python 3.11")
@pytest.mark.skipif(ON_WINDOWS, reason="the mcp package needs a pydantic whose wheel Wine cannot load")
def test_the_mcp_example_against_a_real_server():
    if not find_spec("mcp"):
        missing("the mcp package is not installed")
    command = [sys.executable, ROOT / "examples" / "mcp_tools" / "agent.py"]
    done = subprocess.run(command, input="y\ny\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = ["[read_list: milk, salt]", "Removed milk]", "failed:", "eggs is not on", "[read_list: salt]"]
    assert all(text in done.stdout for text in expected) and done.stdout.count("Allow remove_item") == 2


def test_a_before_turn_that_keeps_only_results_is_named(serve):
    run = serve(calls(1, "echo")).client().run("Go", tools=[echo], before_turn=lambda kept: kept[-1:])
    with pytest.raises(sf.ConfigError, match=r"before_turn.*only results"):
        run.result()


def test_leaving_the_event_loop_during_an_async_tool_logs_nothing(serve, caplog):
    started = asyncio.Event()

    async def hang(number: int):
        started.set()
        await asyncio.Event().wait()

    run = serve(calls(1, "hang")).async_client().run("Go", tools=[hang])

    async def main():
        reader = asyncio.ensure_future(run.result())
        await started.wait()
        return reader

    assert asyncio.run(main()).cancelled()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []
    assert "interrupted" in run.new_messages[-1].content


def ask_in(way, provider):
    """Ways for a tool to make a call of its own."""
    client = provider.client()
    if way == "complete":
        return client.complete("Dig")
    if way == "run":
        return client.run("Dig").result()
    if way == "map":
        return client.map(["Dig", "Deeper"], concurrency=1)
    return asyncio.run(provider.async_client().complete("Dig"))


@CLIENTS
@pytest.mark.parametrize("timeout", [None, PATIENCE * 2], ids=["on the reader's thread", "on its own"])
@pytest.mark.parametrize("way", ["complete", "run", "map", "async"])
def test_a_cancel_reaches_the_calls_that_a_tool_makes(serve, kind, timeout, way, caplog):
    inner, raised = serve(Reply("Digging", Stall())), []

    def work(number: int) -> str:
        for _ in range(2):  # the second is made after the cancel
            with pytest.raises(sf.StreamCancelledError) as caught:
                ask_in(way, inner)
            raised.append(caught.value)
        raise raised[0]

    run = getattr(serve(calls(1)), kind)().run("Hi", tools=[sf.make_tool(work, timeout=timeout)])
    reading = in_thread(read, run)
    eventually(lambda: inner.requests)
    run.cancel()
    assert reading.result(PATIENCE)[-1].reason == "cancelled" and inner.requests[0].hung_up.wait(PATIENCE)
    eventually(lambda: len(raised) == 2 and not our_threads())
    assert len(inner.requests) == 1 and "raised" not in caplog.text
    assert "interrupted" in run.new_messages[-1].text


def test_a_cancel_reaches_a_call_that_before_turn_makes(serve):
    inner = serve(Reply("Summing up", Stall()))
    run = serve().client().run("Hi", before_turn=lambda messages: [inner.client().complete(messages).text])
    reading = in_thread(read, run)
    eventually(lambda: inner.requests)
    run.cancel()
    assert reading.result(PATIENCE)[-1].reason == "cancelled" and inner.requests[0].hung_up.wait(PATIENCE)


def test_a_stream_that_a_finished_tool_left_behind_outlives_the_run(serve):
    inner, streams = serve("Later"), []

    def work(number: int) -> str:
        streams.append(inner.client().stream("Dig"))
        return "started"

    with serve(calls(1), Reply("One", Stall())).client().run("Hi", tools=[work]) as run:
        next(texts := run.iter_text())
    assert list(texts) == [] and streams[0].result().text == "Later"
