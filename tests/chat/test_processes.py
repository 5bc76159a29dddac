"""Real processes on one file: killed, frozen and racing."""

import json
import os
import random
import signal
import sys
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from chats import ANSWER, WatchedStore, check_for_every_format, make_refund, refunder, refunds, steps, told
from support import PATIENCE, ROOT, eventually, of_type, python_process

import streamfold as sf
from streamfold._client.chat import log
from streamfold._client.chat.store import FileStore
from streamfold._client.jsonl import JsonLines
from streamfold._vocabulary.messages import INTERRUPTED
from streamfold.testing import Cut, Reply, Stall

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it kills and stops forks")

SHORT_LEASE = 0.8


@pytest.fixture
def start(path, ledger):
    children = []

    def start_child(provider, action, **options):
        arguments = provider.url, path, ledger, action, json.dumps(options)
        children.append(python_process(ROOT / "tests/chats.py", *arguments))
        return children[-1]

    yield start_child
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(log, "LEASE", SHORT_LEASE)


def said(child):
    return child.communicate(timeout=PATIENCE)[0].strip()


def is_refused(run):
    return isinstance(list(run.events())[-1].error, sf.AnswerInProgressError)


def begin_on_another_machine(path):
    """On a file that holds only its seed."""
    row = {"type": "chat_row", "version": 1, "n": 2, "step": "begin"}
    row |= {"run": "r", "machine": "m", "process": 1}
    path.write_text(f"{path.read_text()}{json.dumps(row)}\n")


def check_recovery(provider, checker, path, ledger, approval=False):
    """Returns how many tools read as interrupted."""
    stored = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
    chat = provider.client("llama.cpp").chat(path, tools=[make_refund(ledger, approval)])
    before, marks, ran = chat.messages, stored.count(b'"step":"started"'), refunds(ledger)
    assert len(ran) <= marks == len(of_type(before, sf.ToolResult))
    assert all(each.done for each in of_type(before, sf.Response))
    check_for_every_format(before, checker)
    (chat.proceed() if before else chat.stream("Refund both")).result()
    if chat.pending:
        chat.proceed({call.id: True for call in chat.pending}).result()
    after = chat.messages
    assert after[-1].text.endswith(ANSWER) and after[-1].finish_reason == "stop"
    whole = before[:-1] if before and getattr(before[-1], "partial", False) else before
    assert path.read_bytes().startswith(stored) and after[: len(whole)] == whole
    assert refunds(ledger) == [*ran, *["1", "2"][marks:]] and len(set(ran)) == len(ran)
    check_for_every_format(after, checker)
    return told(after).count(INTERRUPTED)


@pytest.mark.parametrize("action", ["ask", "approve"])
def test_a_kill_at_every_step(serve, start, path, ledger, action, request):
    provider, checker, interrupted = serve(refunder), serve(), []
    approval = action == "approve"
    for moment in range(1, 100):
        path.unlink(missing_ok=True)
        ledger.unlink(missing_ok=True)
        if approval:
            provider.client().chat(path, tools=[make_refund(ledger, True)]).complete("Refund both")
        child = start(provider, action, stop_at=moment, signal="SIGKILL", approval=approval)
        if said(child) == ANSWER:
            break
        assert child.returncode == -signal.SIGKILL
        interrupted.append(check_recovery(provider, checker, path, ledger, approval))
        if approval and any(interrupted) and not request.config.getoption("--soak"):
            return  # from its first mark on, it takes the same steps as "ask"
    # For each tool: after its mark, inside it, and before its result is stored.
    assert sum(interrupted) == 6 and len(interrupted) >= 14


def test_kills_at_random_moments(serve, start, path, ledger, request):
    provider, checker, moments = serve(partial(refunder, pace=0.01)), serve(), random.Random(22)
    for _ in range(200 if request.config.getoption("--soak") else 2):
        path.unlink(missing_ok=True)
        ledger.unlink(missing_ok=True)
        child = start(provider, "ask", waits=True, tool_seconds=0.03)
        child.stdout.readline()
        print(file=child.stdin, flush=True)
        time.sleep(moments.uniform(0, 0.35))
        child.kill()
        child.wait()
        assert check_recovery(provider, checker, path, ledger) <= 1


def test_after_a_kill_the_text_so_far_is_an_interrupted_answer(serve, start, path):
    provider = serve(Reply("The sky", Stall()), " is blue.")
    chat, child = provider.client("llama.cpp").chat(path), start(provider, "ask")
    eventually(lambda: told(chat.messages)[1:] == ["The sky [None]"])
    assert is_refused(chat.proceed())
    child.kill()
    child.wait()
    assert told(chat.messages)[1:] == ["The sky [interrupted]"]
    assert "".join(chat.proceed().iter_text()) == " is blue."
    assert told(chat.messages)[1:] == ["The sky is blue."]


def test_a_run_that_outlasts_the_lease_keeps_the_chat(serve, start, path, ledger, monkeypatch):
    monkeypatch.setattr(log, "LEASE", 1.5)
    provider = serve(refunder)
    start(provider, "ask", lease=0.2, tool_seconds=PATIENCE)
    eventually(lambda: refunds(ledger))
    began = path.stat().st_mtime
    eventually(lambda: path.stat().st_mtime > began + 1.6)
    assert is_refused(provider.client().chat(path).stream("Mine"))
    assert steps(path)[-1] == "started"


@pytest.mark.parametrize(
    ("moment", "ran"),
    [
        ("after question", "12"),
        ("before started", "12"),
        ("after started", "2"),
        ("tool 1", "12"),
        ("before end", "12"),
    ],
)
def test_a_frozen_writer_loses_the_chat_and_does_nothing_more(
    serve, start, path, ledger, short_lease, moment, ran
):
    provider, childs_provider = serve(refunder), serve(refunder)
    child = start(childs_provider, "ask", stop_at=moment, signal="SIGSTOP", lease=SHORT_LEASE)
    assert child.stopped.wait(PATIENCE)
    chat = provider.client("llama.cpp").chat(path, tools=[make_refund(ledger)])
    eventually(lambda: not is_refused(chat.proceed()))
    stored, requests = path.read_bytes(), len(childs_provider.requests)
    child.send_signal(signal.SIGCONT)
    assert said(child) == "SavedDataError"
    assert (path.read_bytes(), len(childs_provider.requests)) == (stored, requests)
    assert ("".join(refunds(ledger)), chat.messages[-1].text) == (ran, ANSWER)


@pytest.mark.parametrize("ending", [Stall(), Cut()], ids=["hangs up", "does not resume"])
def test_a_writer_that_was_frozen_in_an_answer_gives_it_up(serve, start, path, short_lease, ending):
    is_frozen = threading.Event()
    childs_provider = serve(Reply("The sky", is_frozen.wait, ending))
    chat = serve(" is blue.").client("llama.cpp").chat(path)
    child = start(childs_provider, "ask", lease=SHORT_LEASE, resume=True)
    eventually(lambda: told(chat.messages)[1:] == ["The sky [None]"])
    with closing(JsonLines(path, "chat", "")) as file:
        eventually(file.lock)  # so that the child is not frozen inside a write
        child.send_signal(signal.SIGSTOP)
        assert child.stopped.wait(PATIENCE)
    is_frozen.set()
    eventually(lambda: not is_refused(chat.proceed()))
    child.send_signal(signal.SIGCONT)
    assert (said(child), len(childs_provider.requests)) == ("SavedDataError", 1)
    assert told(chat.messages)[1:] == ["The sky is blue."]


@pytest.mark.parametrize(("age", "is_free"), [(0, False), (9.5, True), (-3600, True)])
def test_a_run_on_another_machine_is_dead_once_its_last_append_is_old_or_in_the_future(
    serve, path, age, is_free
):
    chat = serve().client().chat(path, messages=["Hi"])
    begin_on_another_machine(path)
    os.utime(path, (time.time() - age,) * 2)
    assert is_refused(chat.proceed()) is not is_free


def test_a_killed_process_frees_the_chat_before_its_parent_has_waited_for_it(serve, path, ledger):
    provider = serve(Stall(), "Answer")
    with python_process(
        ROOT / "tests/chats.py", provider.url, path, ledger, "ask", "{}", fresh=True
    ) as child:
        eventually(lambda: provider.requests)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        assert provider.client().chat(path).proceed().result().text == "Answer"


def test_a_run_that_begins_while_an_idle_chat_is_read_is_not_taken_for_dead(serve, path):
    client = serve().client()
    client.chat(path, messages=["Hi"])
    os.utime(path, (1e9, 1e9))

    class BeginsDuringTheReading(WatchedStore):
        def read(self, after):
            if after is not None:
                return super().read(after)
            idle_for = super().read(after).age
            begin_on_another_machine(path)
            return super().read(after)._replace(age=idle_for)

    assert is_refused(client.chat(BeginsDuringTheReading(FileStore(path))).proceed())


def test_eight_processes_race_on_one_approval(serve, start, path, ledger, request):
    for _ in range(20 if request.config.getoption("--soak") else 1):
        path.unlink(missing_ok=True)
        ledger.unlink(missing_ok=True)
        provider = serve(refunder)
        chat = provider.client().chat(path, tools=[make_refund(ledger, approval=True)])
        chat.complete("Refund both")
        os.utime(path, (1e9, 1e9))  # an approval comes long after the last write
        children = [start(provider, "approve", approval=True, waits=True) for _ in range(8)]
        assert [child.stdout.readline() for child in children] == ["ready\n"] * 8
        for child in children:
            print(file=child.stdin, flush=True)
        assert {ANSWER} <= set(map(said, children)) <= {ANSWER, "AnswerInProgressError"}
        assert (refunds(ledger), len(provider.requests)) == (["1", "2"], 2)
        assert told(chat.messages)[2:] == ["Refunded 1", "Refunded 2", ANSWER]
        check_for_every_format(chat.messages, serve())
