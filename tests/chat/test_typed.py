"""`schema_retries` and `ends_run` in a chat."""

import json
import os
import threading

import pytest
from chats import sent, told
from support import PATIENCE, eventually, in_thread

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, Reply

GOOD, BAD = '{"time": "06:40"}', '{"time": 640}'
TYPED = {"schema": {"type": "object", "properties": {"time": {"type": "string"}}}, "schema_retries": 1}
HAND_OFF = sf.Tool("hand_off", function=lambda: "Over", ends_run=True)


def after_a_kill(data, path):
    """The file as a process left it that wrote `data` on another machine and died long ago."""
    rows = [json.loads(line) for line in data.split(b"\n")[:-1]]
    path.write_text("".join(json.dumps(row | {"machine": "gone"}) + "\n" for row in rows))
    os.utime(path, (0, 0))
    return path


def test_the_history_holds_the_accepted_answer_and_the_bill_all_tries(serve, store):
    provider = serve(Reply(BAD, End(cost=1)), Reply(GOOD, End(cost=2)))
    chat = provider.client().chat(store, **TYPED)
    run = chat.stream("When?")
    assert list(run.iter_text()) == [GOOD] and told(chat.messages) == ["When?", GOOD]
    assert chat.estimate_cost() == run.billed_usage.cost == 3
    chat.complete("And then?")
    assert sent(provider.requests[-1]) == ["When?", GOOD, "And then?"]


def test_a_kill_between_two_tries_keeps_the_bill_and_not_the_text(serve, path, tmp_path, quick_writer):
    left = []

    def second_try(request):
        left.append(path.read_bytes())
        return GOOD

    stored = threading.Event()
    provider = serve(
        Reply(BAD, lambda: stored.wait(PATIENCE), End(cost=1)), second_try, Reply(GOOD, End(cost=2))
    )
    in_thread(lambda: (eventually(lambda: path.exists() and b"640}" in path.read_bytes()), stored.set()))
    provider.client().chat(path, **TYPED).complete("When?")

    chat = provider.client().chat(after_a_kill(left[0], tmp_path / "killed.jsonl"), **TYPED)
    assert (told(chat.messages), chat.estimate_cost()) == (["When?"], 1)
    assert chat.proceed().result().text == GOOD
    assert (told(chat.messages), chat.estimate_cost()) == (["When?", GOOD], 3)


def test_a_cut_answer_that_is_finished_and_does_not_fit_is_replaced(serve, store):
    provider = serve(Reply('{"time":', Cut()), Reply(" 640}", End(cost=1)), Reply(GOOD, End(cost=2)))
    chat = provider.client("llama.cpp").chat(store, **TYPED)
    with pytest.raises(sf.PartialResponseError):
        chat.complete("When?")
    assert list(chat.proceed().iter_text()) == [GOOD]
    assert (told(chat.messages), chat.estimate_cost()) == (["When?", GOOD], 3)
    assert sent(provider.requests[-1])[:2] == ["When?", BAD]


def test_after_ends_run_there_is_nothing_to_go_on_with(serve, store):
    provider = serve(Reply(CallTool("hand_off")), "Hello again")
    client = provider.client()
    chat = client.chat(store, tools=[HAND_OFF])
    turn = chat.complete("Help")
    for each in (chat, chat.fork(), client.chat(messages=chat.messages, tools=[HAND_OFF])):
        assert each.proceed().result() == each.proceed(tools=[]).result() == turn
    assert len(provider.requests) == 1
    assert chat.complete("Hi").text == "Hello again"
    chat.undo()
    assert chat.proceed().result() == turn


def test_a_call_that_a_kill_left_open_still_runs_and_then_the_run_ends(serve, path, tmp_path):
    tools = [HAND_OFF, sf.Tool("note", function=lambda: "Noted")]
    provider = serve(Reply(CallTool("hand_off"), CallTool("note")), "Never")
    with provider.client().chat(path, tools=tools).stream("Help") as run:
        left = next(path.read_bytes() for item in run if isinstance(item, sf.ToolResult))
    chat = provider.client().chat(after_a_kill(left, tmp_path / "killed.jsonl"), tools=tools)
    chat.proceed().result()
    assert (told(chat.messages)[2:], len(provider.requests)) == (["Over", "Noted"], 1)
