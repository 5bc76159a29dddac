"""`Answers` on every store. Two instances on one store stand for two workers."""

import asyncio
import fcntl
import signal
import sqlite3
import sys
import threading
import time
from contextlib import closing

import pytest
from django.test import AsyncRequestFactory, RequestFactory
from support import PATIENCE, eventually, in_thread, our_threads, run_python
from surfaces.answers.locations import alias_of, open_answers
from surfaces.answers.stores import Tab, follow, on, query, respond

import streamfold as sf
from streamfold.django import Answers, stream_response
from streamfold.testing import CallTool, Cite, Cut, ErrorReply, Reply, Stall, Think


@pytest.fixture
def here(location):
    return open_answers(location)


@pytest.fixture
def there(location):
    return open_answers(location)


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def ask(provider, **options):
    return provider.client("anthropic").stream("Hi", **options)


def stored_batches(location):
    if alias_of(location):
        return query(location, "select count(*) from streamfold_livebatch")[0][0]
    if isinstance(location, str):
        import redis

        with redis.Redis.from_url(location) as client:
            return sum(map(client.xlen, client.keys("streamfold:1:answer:*")))
    with closing(sqlite3.connect(location)) as db:
        return db.execute("select count(*) from streamfold_batches").fetchone()[0]


def test_a_closed_tab_does_not_stop_the_answer_and_a_new_one_sees_all_of_it(here, there, serve, gate):
    provider, saved = serve(Reply("One", gate.wait, " two")), []
    here.start("chat", ask(provider), on_finish=saved.append)
    follow(here).read_text("One").close()
    tab = follow(there).read_text("One")
    assert (there.snapshot("chat").text, there.snapshot("chat").done) == ("One", False)
    gate.set()
    assert tab.outcome == ("One two", "stop", None) and tab.types[0] == "begin"
    assert saved == [there.snapshot("chat")] and saved[0].text == "One two"
    assert follow(there).read_to_end().events == tab.events
    assert len(provider.requests) == 1


@pytest.mark.any_one("location")
def test_a_reader_can_go_on_after_any_event(here, there, serve):
    here.record("chat", ask(serve(Reply(Think("Let me see."), "One two three"))))
    whole = follow(there).read_to_end()
    for count in range(1, len(whole.events)):
        first = follow(here)
        first.read_until(lambda: len(first.events) == count).close()  # noqa: B023
        assert first.events + follow(there, last_id=first.last_id).read_to_end().events == whole.events
    assert respond(there, last_id=whole.last_id).status_code == 204


@pytest.mark.parametrize("last_id", ["streamfold", "7", "f" * 24 + "-end", "0" * 24 + "-" + "9" * 5000])
def test_a_foreign_id_starts_from_the_top(tmp_path, serve, last_id):
    answers = Answers(tmp_path / "answers")
    answers.record("chat", ask(serve("Whole")))
    assert follow(answers, last_id=last_id).outcome == ("Whole", "stop", None)


def test_a_key_with_no_answer_has_nothing_to_follow_show_or_stop(here):
    assert (respond(here).status_code, here.snapshot("chat"), here.stop("chat")) == (204, None, True)


def test_a_finished_answer_is_replaced_and_its_slow_reader_still_gets_its_end(here, there, serve):
    provider = serve("First answer", "Second answer")
    here.record("chat", ask(provider))
    old_id, slow = follow(here).read_to_end().last_id, follow(here)
    there.record("chat", ask(provider))
    assert slow.outcome == ("First answer", "stop", None)
    assert follow(here, last_id=old_id).outcome == ("Second answer", "stop", None)


def test_of_many_starts_at_once_one_is_sent(location, serve, gate):
    provider, barrier = serve(Reply("One", gate.wait)), threading.Barrier(8)

    def start(answers, stream):
        barrier.wait()
        answers.start("chat", stream)

    futures = [in_thread(start, open_answers(location), ask(provider)) for _ in range(8)]
    errors = [type(future.exception(PATIENCE)) for future in futures]
    gate.set()
    assert (errors.count(sf.AnswerInProgressError), errors.count(type(None))) == (7, 1)
    assert follow(open_answers(location)).outcome[0] == "One" and len(provider.requests) == 1


@pytest.mark.any_one("location")
def test_a_stream_that_was_refused_can_be_started_later_and_a_read_one_takes_no_key(here, serve):
    provider = serve(Reply("One", Stall()), "Two")
    here.start("chat", ask(provider))
    follow(here).read_text("One").close()
    stream = ask(provider)
    with pytest.raises(sf.AnswerInProgressError, match="'chat'"):
        here.start("chat", stream)
    assert here.stop("chat") and here.record("chat", stream).text == "Two"
    with pytest.raises(sf.StreamConsumedError):
        here.start("other", stream)
    assert here.snapshot("other") is None


def test_stop_hangs_up_and_returns_after_on_finish(here, there, serve):
    provider, saved = serve(Reply("So far", Stall())), []
    here.start("chat", ask(provider), on_finish=saved.append)
    tab = follow(there).read_text("So far")
    assert there.stop("chat")
    assert [(response.text, response.finish_reason) for response in saved] == [("So far", "cancelled")]
    assert provider.requests[0].hung_up.wait(PATIENCE)
    assert tab.outcome == ("So far", "cancelled", "StreamCancelledError")


@pytest.mark.any_one("location")
def test_stop_does_not_wait_for_a_tool(here, there, serve, gate):
    running, saved = threading.Event(), []

    def wait() -> None:
        """Wait."""
        running.set()
        gate.wait()

    run = serve(Reply(CallTool("wait"))).client("anthropic").run("Hi", tools=[wait])
    here.start("chat", run, on_finish=lambda response: saved.extend(run.new_messages))
    assert running.wait(PATIENCE) and there.stop("chat")
    assert "interrupted" in saved[-1].text


def test_the_key_is_held_until_on_finish_returns(here, there, serve, gate, monkeypatch):
    monkeypatch.setattr("streamfold.django._answers.STOP_WAIT", 0.1)
    here.start("chat", ask(serve("Whole")), on_finish=lambda response: gate.wait())
    tab = follow(there)
    tab.read_until(lambda: "finish" in tab.types)
    assert not there.snapshot("chat").done and not there.stop("chat")
    gate.set()
    assert tab.outcome == ("Whole", "stop", None)


def test_followers_wait_for_a_reserved_key(here, there, serve):
    provider = serve("From the task")
    here.reserve("chat")
    tab = follow(here)
    assert here.snapshot("chat") == sf.Response()
    for claim in (lambda: there.reserve("chat"), lambda: there.start("chat", ask(provider))):
        with pytest.raises(sf.AnswerInProgressError):
            claim()
    reading = in_thread(lambda: tab.outcome)
    assert there.record("chat", ask(provider)).text == "From the task"
    assert reading.result(PATIENCE) == ("From the task", "stop", None)


def test_a_task_whose_reservation_was_stopped_sends_nothing(here, there, serve):
    provider, saved = serve(), []
    here.reserve("chat")
    assert here.stop("chat")
    assert follow(here).outcome == ("", "cancelled", "StreamCancelledError")
    assert there.record("chat", ask(provider), on_finish=saved.append).finish_reason == "cancelled"
    assert (len(saved), provider.requests) == (1, [])


def test_a_ticket_starts_its_reservation_once(here, there, serve, gate):
    provider, saved = serve(Reply("One", gate.wait, " two")), []
    ticket = here.reserve("chat")
    tab = follow(here)
    for answers in (there, here):
        answers.start("chat", ask(provider), on_finish=saved.append, ticket=ticket)
    here._release("chat", ticket)
    gate.set()
    assert tab.outcome == ("One two", "stop", None)
    again = there.record("chat", ask(provider), on_finish=saved.append, ticket=ticket)
    assert again.finish_reason == "cancelled"
    assert saved == [here.snapshot("chat")] and len(provider.requests) == 1


@pytest.mark.parametrize("ending", ["stopped", "released", "timed out"])
def test_a_late_task_leaves_the_next_reservation_alone(here, there, serve, ending):
    provider, saved = serve("Second"), []
    first = here.reserve("chat", timeout=0.01 if ending == "timed out" else 60)
    tab = follow(here)
    if ending != "timed out":
        here.stop("chat") if ending == "stopped" else here._release("chat", first)
        assert there.record("chat", ask(provider), ticket=first).finish_reason == "cancelled"
    eventually(lambda: here.snapshot("chat").done)
    second = here.reserve("chat")
    assert tab.outcome == ("", "cancelled", "StreamCancelledError")
    late = there.record("chat", ask(provider), on_finish=saved.append, ticket=first)
    there._release("chat", first)
    assert (late.finish_reason, saved, provider.requests) == ("cancelled", [], [])
    assert there.record("chat", ask(provider), ticket=second).text == "Second"


def test_a_deleted_key_loses_all_its_answers_and_a_live_one_is_not_written_back(here, there, location, serve):
    provider = serve("Earlier", Reply("So far", Stall()), "Kept")
    here.record("chat", ask(provider))
    here.start("chat", ask(provider))
    tab = follow(there).read_text("So far")
    there.reserve("chat 2")
    there._delete("chat")
    assert tab.read_to_end().events[-1]["partial"] and provider.requests[1].hung_up.wait(PATIENCE)
    eventually(lambda: not our_threads())
    assert (here.snapshot("chat"), respond(here).status_code, stored_batches(location)) == (None, 204, 0)
    assert here.snapshot("chat 2") == sf.Response()
    assert here.record("chat", ask(provider)).text == there.snapshot("chat").text == "Kept"


def test_a_stopped_chat_is_stored_and_free_before_on_finish(tmp_path, serve):
    answers, path, stored = Answers(tmp_path / "answers"), tmp_path / "chat.jsonl", []
    chat = serve(Reply("So far", Stall())).client("anthropic").chat(path)
    late = answers.record("chat", chat.stream("Late"), ticket="0" * 24)
    assert late.finish_reason == "cancelled" and not chat.messages
    answers.start("chat", chat.stream("Hi"), on_finish=lambda _: stored.append(path.read_text()))
    follow(answers).read_text("So far").close()
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # a slow store
        stopping = in_thread(answers.stop, "chat")
        time.sleep(0.3)
    assert stopping.result(PATIENCE) and '"cancelled"' in stored[0]


def test_a_task_that_never_comes_frees_the_key(here, short_leases):
    here.reserve("chat", timeout=0.1)
    assert follow(here).outcome == ("", "interrupted", "TruncatedStreamError")
    here.reserve("chat")


@pytest.mark.any_one("location")
def test_a_snapshot_of_a_live_run_is_its_latest_turn(here, there, serve, gate):
    def lookup() -> str:
        """Look up."""
        return "row 4711"

    last = Reply(Think("Sure."), "It is", gate.wait)
    provider = serve(Reply("Wait.", CallTool("lookup")), Reply(Think("Void"), Cut()), last)
    run = provider.client("anthropic").run("Hi", tools=[lookup])
    here.start("chat", run)
    tab = follow(there).read_text("It is")
    snapshot = there.snapshot("chat")
    assert snapshot == run.snapshot() and snapshot.reasoning == "Sure." and snapshot.blocks[0].replay
    gate.set()
    assert "restart" in tab.read_to_end().types
    assert "4711" not in str(tab.events) and "signature" not in str(tab.events)
    assert "4711" in str(follow(there, tool_results=True).read_to_end().events)


@pytest.mark.any_one("location")
def test_a_continued_answer_is_whole_in_a_snapshot_and_new_for_a_follower(here, there, serve, gate):
    provider = serve(Reply("One two", Cut()), Reply(" three", gate.wait, " four"))
    here.record("chat", ask(provider))
    here.start("chat", ask(provider, continue_from=there.snapshot("chat")))
    tab = follow(there).read_text("three")
    assert there.snapshot("chat").text == "One two three"
    rest = follow(there, last_id=tab.last_id)
    gate.set()
    assert (tab.outcome[0], rest.outcome[0]) == (" three four", " four")
    assert there.snapshot("chat").text == "One two three four"


@pytest.mark.any_one("location")
def test_a_live_snapshot_has_citations_and_no_dropped_call(here, serve, gate):
    cited = Cite("It snows.", url="https://example.com/oslo")
    provider = serve(Reply(cited, CallTool("lookup", '{"ci', closed=False), Cut()), Reply(" More", gate.wait))
    stream = ask(provider, resume=True)
    here.start("chat", stream)
    tab = follow(here).read_text("More")
    snapshot = here.snapshot("chat")
    assert "block_dropped" in tab.types and snapshot.citations
    assert (snapshot.blocks, snapshot.citations) == (stream.snapshot().blocks, stream.snapshot().citations)
    gate.set()
    tab.read_to_end()


@pytest.mark.any_one("location")
def test_a_failure_reaches_followers_without_the_providers_words(here, serve):
    response = here.record("chat", ask(serve(ErrorReply(401, "org-4711"))))
    assert "org-4711" in str(response.error) and here.snapshot("chat") == response
    tab = follow(here)
    assert tab.outcome == ("", "error", "AuthenticationError") and "4711" not in str(tab.events)


def test_any_text_and_key_come_back_unchanged(here, serve):
    text, key = 'a\n\nevent: end\ndata: {}\r\u2028\x00 \\u0041 / 😀 "', 'é 😀 "*{a}:'
    here.record(key, ask(serve(text)))
    assert follow(here, key).outcome[0] == here.snapshot(key).text == text


@pytest.mark.any_one("location")
def test_plain_text_always_starts_at_the_top(here, serve):
    here.record("chat", ask(serve("One two")))
    tab = follow(here).read_text("One")
    tab.close()
    assert b"".join(respond(here, last_id=tab.last_id, plain_text=True)) == b"One two"


@pytest.mark.any_one("location")
def test_a_long_answer_is_written_in_few_batches(here, location, serve):
    text = " ".join(map(str, range(3000)))
    here.record("chat", ask(serve(text)))
    assert follow(here).outcome[0] == text
    assert stored_batches(location) < 600


@on("sqlite", "redis")
def test_an_answer_with_more_batches_than_one_read_returns_is_read_whole(here, serve, gate, monkeypatch):
    monkeypatch.setattr("streamfold.django._answers.writer.MAX_BATCH_RECORDS", 1)
    here._store.interval = 0
    text = " ".join(map(str, range(250)))
    here.start("chat", ask(serve(Reply(text, gate.wait))))
    eventually(lambda: here.snapshot("chat").text == text)
    gate.set()
    assert follow(here).outcome[0] == text


def test_answers_expire_and_leave_nothing(location, serve):
    answers, provider = open_answers(location, keep=0.2), serve("Whole")
    for key in ("chat", "chat", "other"):
        answers.record(key, ask(provider))
    eventually(lambda: answers.snapshot("other") is None)
    assert respond(answers).status_code == 204
    answers.reserve("next")  # tables are purged when a key is claimed
    eventually(lambda: stored_batches(location) == 0)


def test_async_followers_share_one_thread(here, there, serve, gate):
    here.start("chat", serve(Reply("One", gate.wait, " two")).async_client("anthropic").stream("Hi"))
    follow(here).read_text("One").close()

    async def read(arrived):
        body = b""
        async for piece in respond(there, factory=AsyncRequestFactory):
            body += piece
            if b"One" in body:
                arrived.set()
        return Tab([body], list).outcome

    async def main():
        before, arrivals = set(threading.enumerate()), [asyncio.Event() for _ in range(50)]
        readers = asyncio.gather(*map(read, arrivals))
        await asyncio.gather(*(arrived.wait() for arrived in arrivals))
        added = [thread.name for thread in set(threading.enumerate()) - before]
        gate.set()
        return added, await readers

    added, outcomes = asyncio.run(main())
    assert [name for name in added if name != "streamfold-database"] == ["streamfold-answers-reader"]
    assert outcomes == [("One two", "stop", None)] * 50


@pytest.mark.any_one("location")
def test_a_dropped_response_stops_reading(here):
    here.reserve("chat")
    pieces = iter(response := respond(here, heartbeat=0.01))
    assert b"event: begin" in next(pieces) and next(pieces) == b": heartbeat\n\n"
    del response, pieces
    eventually(lambda: "streamfold-answers-reader" not in our_threads())


@pytest.mark.any_one("location")
def test_on_finish_may_be_async_or_raise(here, serve, caplog):
    saved = []

    async def save(response):
        saved.append(response.text)
        raise KeyError("row")

    here.start("chat", ask(serve("Whole")), on_finish=save)
    assert follow(here).outcome == ("Whole", "stop", None)
    assert saved == ["Whole"] and "on_finish raised" in caplog.text


@pytest.mark.any_one("location")
def test_an_exception_on_the_recording_thread_ends_the_answer(here, serve):
    """That is how Celery's soft time limit arrives."""
    provider, saved = serve(Reply("So far", Stall())), []

    def time_is_up(*_):
        raise TimeoutError

    def interrupt():
        follow(here).read_text("So far").close()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    here.reserve("chat")
    previous = signal.signal(signal.SIGUSR1, time_is_up)
    try:
        with pytest.raises(TimeoutError):
            in_thread(interrupt)
            here.record("chat", ask(provider), on_finish=saved.append)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert [(response.text, response.partial) for response in saved] == [("So far", True)]
    assert follow(here).outcome[:2] == ("So far", "interrupted")
    assert provider.requests[0].hung_up.wait(PATIENCE)


@on("sqlite", "redis", "postgres")
def test_a_forked_child_has_its_own_threads_and_leaves_the_parents_answers_alone(location, serve):
    code = """
        import os, sys, time, streamfold
        from surfaces.answers.locations import open_answers

        answers = open_answers(sys.argv[1])
        ask = lambda url: streamfold.stream("anthropic:m", "Hi", base_url=url, api_key="k")
        answers.start("parent", ask(sys.argv[2]))
        while not answers.snapshot("parent").text:
            time.sleep(0.01)
        if os.fork() == 0:
            answers.record("child", ask(sys.argv[3]))
            sys.exit()
        os.wait()
        print(answers.snapshot("child").text, answers.snapshot("parent").done)
    """
    assert run_python(code, location, serve(Reply("One", Stall())).url, serve("Two").url) == "Two False\n"


@on("sqlite", "redis")  # Django's own connections do not survive this order
def test_gevent_may_patch_after_the_import(location, serve):
    """As `gunicorn -k gevent --preload` does."""
    code = """
        import sys, streamfold
        from surfaces.answers.locations import open_answers
        from django.conf import settings
        from gevent import monkey

        answers = open_answers(sys.argv[1])
        settings.configure()
        monkey.patch_all()
        answers.record("chat", streamfold.stream("anthropic:m", "Hi", base_url=sys.argv[2], api_key="k"))
        print(answers.snapshot("chat").text)
    """
    assert run_python(code, location, serve("Whole").url) == "Whole\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda answers: Answers("postgres://me:secret@db/site"), "URL: 'postgres://'. .*database="),
        (lambda answers: Answers(database="postgres://me:secret@db/site"), "alias in DATABASES"),
        (lambda answers: Answers(database="absent").snapshot("chat"), "one of DATABASES .*'absent'"),
        (lambda answers: Answers("file", database="default"), "either"),
        (lambda answers: Answers("redis://me:secret/word@127.0.0.1"), "not valid"),
        (lambda answers: Answers(":memory:"), "file's path"),
        (lambda answers: Answers(None), "file's path"),
        (lambda answers: Answers("file", keep=0), "keep must be"),
        (lambda answers: Answers("file", keep=float("nan")), "keep must be"),
        (lambda answers: answers.reserve("chat", timeout="60"), "timeout must be"),
        (lambda answers: answers._release("chat", "7"), "what reserve"),
        (lambda answers: answers.follow(7), "key must be a str"),
        (lambda answers: answers.stop("k" * 501), "500"),
        (lambda answers: answers.snapshot("a\x00b"), "printable"),
        (lambda answers: answers.start("chat", "Hi"), "client.stream"),
        (lambda answers: respond(answers, on_finish=print), "answers.start"),
        (lambda answers: stream_response(RequestFactory().get("/"), answers), "answers.follow"),
    ],
)
def test_a_wrong_argument_is_named(tmp_path, call, message):
    with pytest.raises(sf.ConfigError, match=message) as caught:
        call(Answers(tmp_path / "answers"))
    assert "secret" not in str(caught.value)


@on("sqlite", "redis")
def test_a_location_may_end_in_a_line_break(location, serve):
    Answers(f"{location}\r\n").record("chat", ask(serve("Whole")))
    assert open_answers(location).snapshot("chat").text == "Whole"


def test_redis_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(sf.ConfigError, match=r"streamfold\[redis\]"):
        Answers("redis://127.0.0.1")


def test_only_the_owner_can_read_the_sqlite_files(tmp_path):
    answers = Answers(tmp_path / "answers")
    assert list(tmp_path.iterdir()) == []
    answers.reserve("chat")
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"answers": 0o600, "answers-shm": 0o600, "answers-wal": 0o600}


@pytest.mark.parametrize("cause", ["stopped", "before_turn"])
def test_a_continued_run_that_ends_before_its_request_keeps_the_earlier_text(serve, tmp_path, cause):
    provider = serve("never sent")
    cut = sf.Response([sf.Text("Half of")], finish_reason="length")
    run = provider.client("anthropic").run("Hi", continue_from=cut, before_turn=lambda messages: 1 / 0)
    if cause == "stopped":
        run.cancel()
    Answers(tmp_path / "answers").record("key", run)
    assert [(each.text, each.partial) for each in run.new_messages] == [("Half of", True)]
    assert not provider.requests
