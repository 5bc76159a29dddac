"""A store that fails in the middle of an answer, and what is stored."""

import json
import sqlite3
import threading
import time
from contextlib import closing, contextmanager

import pytest
from support import DATA, PATIENCE, eventually, in_thread, run_python
from surfaces.answers.locations import alias_of, open_answers
from surfaces.answers.stores import follow, on, query

import streamfold as sf
from streamfold.django import Answers
from streamfold.testing import Reply, Stall

SAMPLES = DATA / "answers"


def ask(provider):
    return provider.client("anthropic").stream("Hi")


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("begin immediate")
        yield


@pytest.mark.parametrize("survives", ["nothing", "the answer's start", "the answer before"])
def test_an_answer_survives_a_restart_of_redis(redis_server, serve, survives):
    second, third, saved = threading.Event(), threading.Event(), []
    provider = serve("Earlier", Reply("One", second.wait, " two", third.wait, " three"))
    here, there = Answers(redis_server.url), Answers(redis_server.url)
    here.record("chat", ask(provider))
    if survives == "the answer before":
        redis_server.client.save()
    here.start("chat", ask(provider), on_finish=saved.append)
    tab = follow(there).read_text("One")
    if survives == "the answer's start":
        redis_server.client.save()
    second.set()
    last_id = tab.read_text("One two").last_id
    reading = in_thread(lambda: tab.outcome)

    redis_server.kill()
    third.set()
    eventually(lambda: saved)
    reconnected = follow(there, last_id=last_id)
    redis_server.start()

    assert reading.result(PATIENCE) == follow(there).outcome == ("One two three", "stop", None)
    assert reconnected.outcome == (" three", "stop", None)
    assert saved == [there.snapshot("chat")] and len(provider.requests) == 2


def test_just_after_redis_restarts_empty_a_live_answer_still_holds_its_key(redis_server, serve):
    provider, saved = serve(Reply("So far", Stall())), []
    here, there = Answers(redis_server.url), Answers(redis_server.url)
    here.start("chat", ask(provider), on_finish=saved.append)
    with here._writer._lock:  # as if its next write were a moment away
        time.sleep(0.1)
        redis_server.kill()
        redis_server.start()
        claim = in_thread(there.reserve, "chat")
        time.sleep(0.2)
    assert isinstance(claim.exception(PATIENCE), sf.AnswerInProgressError)
    with here._writer._lock:
        time.sleep(0.1)
        redis_server.kill()
        redis_server.start()
        stopping = in_thread(there.stop, "chat")
        time.sleep(0.2)
    assert stopping.result(PATIENCE) and [response.text for response in saved] == ["So far"]


@on("postgres")
def test_an_answer_survives_a_restart_of_postgres(location, postgres_server, serve):
    gate, saved, answers = threading.Event(), [], open_answers(location)
    answers.start("chat", ask(serve(Reply("One", gate.wait, " two"))), on_finish=saved.append)
    tab = follow(answers).read_text("One")
    reading = in_thread(lambda: tab.outcome)
    postgres_server.kill()
    gate.set()
    postgres_server.start()
    assert reading.result(PATIENCE) == ("One two", "stop", None) and saved == [answers.snapshot("chat")]


def test_a_producer_that_is_cut_off_from_the_store_waits_to_learn_if_it_may_save(
    redis_server, serve, short_leases
):
    def allow(switch):
        redis_server.client.execute_command("ACL", "SETUSER", "cut", "on", ">word", "~*", switch)

    allow("+@all")
    gate, saved = threading.Event(), []
    provider = serve(Reply("Old", gate.wait), "New")
    here, there = Answers(redis_server.url.replace("//", "//cut:word@")), Answers(redis_server.url)
    recording = in_thread(lambda: here.record("chat", ask(provider), on_finish=saved.append))
    eventually(lambda: provider.requests)
    allow("-@all")
    eventually(lambda: there.snapshot("chat").done)
    there.record("chat", ask(provider), on_finish=saved.append)
    gate.set()
    time.sleep(0.5)
    allow("+@all")
    assert recording.result(PATIENCE).text == "Old" and [response.text for response in saved] == ["New"]


def test_redis_staying_down_ends_the_followers_and_on_finish_still_runs(
    redis_server, serve, short_leases, caplog, monkeypatch
):
    monkeypatch.setattr("streamfold.django._answers.writer._PATIENCE", 0.1)
    gate, saved = threading.Event(), []
    provider, answers = serve(Reply("One", gate.wait, " two")), Answers(redis_server.url)
    answers.start("chat", ask(provider), on_finish=saved.append)
    tab = follow(answers).read_text("One")
    redis_server.kill()
    assert tab.outcome == ("One", "interrupted", "AnswerStoreError") and tab.events[-1]["partial"]
    assert follow(answers).outcome == ("", "interrupted", "AnswerStoreError")
    with pytest.raises(sf.AnswerStoreError, match="Redis"):
        answers.start("other", ask(provider))
    gate.set()
    eventually(lambda: "was not stored" in caplog.text)
    assert [response.text for response in saved] == ["One two"] and len(provider.requests) == 1


def test_a_locked_file_ends_the_followers_and_the_answer_is_stored_afterwards(
    tmp_path, serve, short_leases, monkeypatch
):
    monkeypatch.setattr("streamfold.django._answers.sqlite_store.STORE_TIMEOUT", 1.0)
    gate, saved = threading.Event(), []
    provider, answers = serve(Reply("One", gate.wait, " two")), Answers(tmp_path / "answers")
    answers.start("chat", ask(provider), on_finish=saved.append)
    tab = follow(answers).read_text("One")
    with locked(tmp_path / "answers"):
        gate.set()
        assert tab.outcome[:2] == ("One", "interrupted")
        with pytest.raises(sf.AnswerStoreError, match="locked"):
            answers.start("other", ask(provider))
    eventually(lambda: [answers.snapshot("chat")] == saved)
    assert follow(answers).outcome == ("One two", "stop", None) and len(provider.requests) == 1


def test_a_queue_of_threads_that_is_moving_is_not_a_locked_file(tmp_path, monkeypatch):
    monkeypatch.setattr("streamfold.django._answers.sqlite_store.STORE_TIMEOUT", 1.0)
    store = Answers(tmp_path / "answers")._store

    def write_slowly():
        with store._writing.use():
            time.sleep(0.03)

    store.heads(["chat"])
    futures = [in_thread(write_slowly) for _ in range(50)]
    assert [future.exception(PATIENCE) for future in futures] == [None] * 50


def test_a_child_forked_in_the_middle_of_a_write_can_use_the_file(tmp_path):
    code = """
        import os, sys, threading, time
        from streamfold.django import Answers

        answers, writing = Answers(sys.argv[1]), threading.Event()

        def write_slowly(rows):
            writing.set()
            time.sleep(0.2)

        threading.Thread(target=answers._store._transact, args=[write_slowly]).start()
        writing.wait()
        if os.fork() == 0:
            answers.reserve("chat")
            os._exit(0)
        print(os.wait()[1], answers.snapshot("chat").done)
    """
    assert run_python(code, tmp_path / "answers") == "0 False\n"


def test_a_full_disk_cuts_the_stored_answer_and_on_finish_gets_it_whole(tmp_path, serve, short_leases):
    code = """
        import resource, sys, time, streamfold
        from streamfold.django import _answers as answers
        from streamfold.django._answers import shutdown, sql_store

        answers.LEASE = sql_store.LEASE = shutdown.STOP_WAIT = 1
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        stream = streamfold.stream("anthropic:m", "Hi", base_url=sys.argv[2], api_key="k")
        answers.Answers(sys.argv[1]).start("chat", stream, on_finish=lambda whole: print(len(whole.text)))
        while not stream.snapshot().done:
            time.sleep(0.01)
    """
    text = " ".join(f"{number:x}" * 300 for number in range(600))
    assert run_python(code, tmp_path / "answers", serve(text).url) == f"{len(text)}\n"
    shown, reason, _ = follow(Answers(tmp_path / "answers")).outcome
    assert reason == "interrupted" and text.startswith(shown) and shown != text


def test_a_producer_that_lost_its_key_stops_and_leaves_the_later_answer_alone(location, serve, short_leases):
    provider, saved = serve(Reply("Old", Stall()), "New"), []
    here, there = open_answers(location), open_answers(location)
    recording = in_thread(lambda: here.record("chat", ask(provider), on_finish=saved.append))
    eventually(lambda: provider.requests)
    tab = follow(there).read_text("Old")
    with here._writer._lock:  # as if its process were suspended
        eventually(lambda: there.snapshot("chat").done)
        there.record("chat", ask(provider))
    assert (recording.result(PATIENCE).text, saved) == ("Old", [])
    assert tab.outcome == ("Old", "interrupted", "TruncatedStreamError")
    assert follow(there).outcome == ("New", "stop", None)


def test_stop_waits_for_a_producer_whose_lease_ran_out_in_an_outage(
    tmp_path, serve, short_leases, monkeypatch
):
    monkeypatch.setattr("streamfold.django._answers._TIME_TO_RENEW", 1.5)
    here, there, saved = Answers(tmp_path / "answers"), Answers(tmp_path / "answers"), []
    here.start("chat", ask(serve(Reply("So far", Stall()))), on_finish=saved.append)
    with here._writer._lock:
        eventually(lambda: there.snapshot("chat").done)
        stopping = in_thread(lambda: there.stop("chat") and len(saved))
        time.sleep(0.1)
    assert stopping.result(PATIENCE) == 1


@pytest.mark.parametrize(
    ("name", "problem"), [("absent/answers", "No such file"), ("notes.txt", "not a database"), ("", "open")]
)
def test_a_path_that_cannot_be_used_is_named(tmp_path, name, problem):
    (tmp_path / "notes.txt").write_text("Not to be overwritten. " * 10)
    with pytest.raises(sf.AnswerStoreError, match=problem) as caught:
        Answers(tmp_path / name).reserve("chat")
    assert str(tmp_path) in str(caught.value)
    assert (tmp_path / "notes.txt").read_text().startswith("Not to be overwritten.")


def load_sqlite_sample(path, *edits):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(";".join([(SAMPLES / "version-1.sql").read_text(), *edits]))


def test_a_store_of_version_1_opens(location, request, short_leases):
    if alias_of(location):
        query(location, *(SAMPLES / "version-1.database.sql").read_text().splitlines())
    elif isinstance(location, str):
        for command in (SAMPLES / "version-1.redis.jsonl").read_text().splitlines():
            request.getfixturevalue("shared_redis").client.execute_command(*json.loads(command))
    else:
        load_sqlite_sample(location)
    answers = open_answers(location)
    tab = follow(answers, "whole", tool_results=True)
    assert tab.outcome == ("Let me look.It is snowing.", "stop", None) and "-3 C" in str(tab.events)
    assert (answers.snapshot("whole").text, answers.snapshot("whole").partial) == ("It is snowing.", False)
    assert follow(answers, "abandoned").outcome == ("So far", "interrupted", "TruncatedStreamError")
    cut = answers.snapshot("abandoned")
    assert (cut.reasoning, cut.text, cut.finish_reason) == ("Hmm.", "So far", "interrupted")
    assert cut.blocks[0].replay.data["signature"]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ("""replace(data, '"version":1', '"version":2')""", "upgrade streamfold"),
        ("substr(data, 1, 60)", "not JSON"),
        ("""replace(data, '"event"', '"other"')""", "'event' is missing"),
    ],
)
def test_a_newer_or_damaged_answer_is_an_error(tmp_path, data, problem):
    load_sqlite_sample(tmp_path / "answers", f"update streamfold_batches set data = {data}")
    answers = Answers(tmp_path / "answers")
    with pytest.raises(sf.SavedDataError, match=problem):
        answers.snapshot("whole")
    assert follow(answers, "whole").outcome == ("", "interrupted", "SavedDataError")


def test_a_newer_file_is_an_error(tmp_path):
    load_sqlite_sample(tmp_path / "answers", "pragma user_version = 2")
    with pytest.raises(sf.AnswerStoreError, match="version 2"):
        Answers(tmp_path / "answers").snapshot("whole")
