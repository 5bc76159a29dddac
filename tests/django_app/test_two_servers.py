"""gunicorn and uvicorn on one database, with nothing else in common."""

import os
import signal

import pytest
from support import eventually, in_thread

from streamfold.testing import CallTool, Reply, Stall

ON_POSTGRES = pytest.mark.xdist_group("postgres")


def the_rest(text):
    return lambda request: text.removeprefix(request.json["messages"][-1]["content"])


def process_of(visitor, server):
    return int(visitor.get("/pid/", server).text)


@pytest.mark.parametrize("order", [1, -1], ids=["from gunicorn", "from uvicorn"])
def test_the_other_server_follows_stops_and_continues_an_answer(site, order):
    first, other = (site.gunicorn, site.uvicorn)[::order]
    question, visitor = site.script(Reply("It is", Stall()), the_rest("It is snowing.")), site.visitor().new()
    tab = visitor.send(question, first).follow(other).read_text("It is")
    assert visitor.post("stop/", other).status_code == 204
    assert tab.outcome() == ("It is", "cancelled") and site.asked[question][0].hung_up.wait(20)
    assert visitor.post("proceed/", other).status_code == 202
    assert visitor.follow(first).outcome() == (" snowing.", "stop")
    assert visitor.history() == [question, "It is snowing."]


def at_once(site, post):
    posts = [in_thread(post, server) for server in (site.gunicorn, site.uvicorn) * 3]
    return sorted(each.result().status_code for each in posts)


def test_an_approval_that_is_sent_to_both_at_once_runs_its_tool_once(site):
    for order in range(100, 103):
        question = site.script(Reply(CallTool("refund", {"order": order}, id="c1")), "Refunded.")
        visitor = site.visitor().new().send(question)
        visitor.follow().outcome()
        assert (
            at_once(site, lambda on, visitor=visitor: visitor.post("proceed/", on, approve="c1")) == [202] * 6
        )
        assert visitor.follow().outcome() == ("Refunded.", "stop")
        assert (site.refunds(order), len(site.asked[question])) == (1, 2)


def test_of_messages_that_are_sent_to_both_at_once_one_is_stored(site):
    for token, statuses in (("", [202] + [409] * 5), ("same", [202] * 6)):
        question, visitor = site.script(Reply("Half", Stall())), site.visitor().new()
        form = {"message": question, "token": token}
        assert (
            at_once(site, lambda on, visitor=visitor, form=form: visitor.post("send/", on, **form))
            == statuses
        )
        visitor.follow().read_text("Half").close()
        visitor.post("stop/")
        assert visitor.history() == [question, "Half [cancelled]"]


def test_after_kill_9_the_other_server_has_the_text_and_finishes_it(site):
    question, visitor = site.script(Reply("It is", Stall()), the_rest("It is snowing.")), site.visitor().new()
    doomed = site.start_server("uvicorn")
    tab = visitor.send(question, doomed).follow().read_text("It is")
    visitor.wait_until_stored("It is")
    os.kill(process_of(visitor, doomed), signal.SIGKILL)
    assert tab.outcome() == ("It is", "interrupted")
    assert "It is" in visitor.get().text and visitor.post("proceed/").status_code == 202
    assert visitor.follow().outcome() == (" snowing.", "stop")
    assert visitor.history() == [question, "It is snowing."]


@ON_POSTGRES
def test_a_frozen_worker_that_wakes_stores_nothing_over_a_later_answer(on_postgres):
    site, gate = on_postgres, on_postgres.gate()
    question = site.script(Reply("Half", gate.wait, " stale", Stall()), "Later answer.")
    visitor = site.visitor().new()
    tab = visitor.send(question, site.gunicorn).follow(site.uvicorn).read_text("Half")
    visitor.wait_until_stored("Half")
    os.kill(frozen := process_of(visitor, site.gunicorn), signal.SIGSTOP)
    try:
        gate.set()
        assert tab.outcome() == ("Half", "interrupted")
        assert visitor.send("Again", site.uvicorn).follow(site.uvicorn).outcome() == ("Later answer.", "stop")
    finally:
        os.kill(frozen, signal.SIGCONT)
    assert site.asked[question][0].hung_up.wait(20)
    assert visitor.follow(site.gunicorn).outcome() == ("Later answer.", "stop")
    assert visitor.history() == [question, "Half [interrupted]", "Again", "Later answer."]


@ON_POSTGRES
def test_a_process_that_freezes_inside_a_write_does_not_keep_its_rows_locked(on_postgres):
    code = """
        import threading
        from streamfold.django._database import transact

        conversation, is_inside, thawed = Conversation.objects.create(), threading.Event(), threading.Event()

        def frozen_write():
            conversation.entries.create(number=1, renewed_at=django.utils.timezone.now())
            is_inside.set()
            thawed.wait()

        def write():
            try:
                transact("default", frozen_write, writes=True, patience=0)
            except django.db.Error as error:
                result.append(error)

        result = []
        (thread := threading.Thread(target=write)).start()
        is_inside.wait()
        result.append(client.chat(conversation).complete(question).text)
        thawed.set()
        thread.join()
    """
    answer, _failure = on_postgres.shell(code, question=on_postgres.script("Free"))
    assert answer == "Free"


@ON_POSTGRES
def test_an_answer_that_ends_while_the_database_restarts_loses_nothing(on_postgres, postgres):
    site, gate = on_postgres, on_postgres.gate()
    question, visitor = (
        site.script(Reply("Before", gate.wait, " and during."), "After."),
        site.visitor().new(),
    )
    tab = visitor.send(question, site.gunicorn).follow(site.uvicorn).read_text("Before")
    log = site.folder / "site.log"
    log.write_text("")
    postgres.kill()
    try:
        gate.set()
        eventually(lambda: "trying again" in log.read_text())
    finally:
        postgres.start()
    assert tab.outcome() == ("Before and during.", "stop")
    assert visitor.send("More", site.uvicorn).follow(site.gunicorn).outcome() == ("After.", "stop")
    assert visitor.history() == [question, "Before and during.", "More", "After."]


@ON_POSTGRES
def test_connections_do_not_grow_with_the_live_answers_or_their_followers(on_postgres, postgres):
    site, gate = on_postgres, on_postgres.gate()
    question, email = site.script(Reply("One", gate.wait, " two")), "many@example.com"
    servers = [site.gunicorn] * 12 + [site.uvicorn] * 18
    visitors = [site.visitor(email).new().send(question, server) for server in servers]
    tabs = [
        visitor.follow(server).read_text("One") for visitor, server in zip(visitors, servers, strict=True)
    ]
    count = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{site.database['NAME']}'"
    eventually(lambda: postgres.query(count)[0][0] <= 8)  # two that read and two that write, in each server
    gate.set()
    assert {tab.outcome() for tab in tabs} == {("One two", "stop")}
    eventually(lambda: postgres.query(count) == [(0,)])
