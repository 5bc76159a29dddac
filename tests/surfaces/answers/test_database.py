"""What only `Answers(database=)` has to get right."""

import json
import re
import threading
from types import SimpleNamespace

import pytest
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from django.test import RequestFactory
from support import ROOT, eventually, our_threads, run_python
from surfaces.answers.locations import alias_of, open_answers
from surfaces.answers.stores import Tab, follow, on

import streamfold as sf
from streamfold.django._answers.store import LEASE, Update, new_answer_id
from streamfold.testing import Reply


def test_it_can_be_created_before_django_is_set_up_and_asks_for_the_app_when_used():
    code = """
        import sys, django, streamfold
        from streamfold.django import Answers

        answers = Answers(database="default")
        print([name for name in sys.modules if name.endswith((".tables", "streamfold.django.models"))])
        django.conf.settings.configure()
        django.setup()
        try:
            answers.snapshot("chat")
        except streamfold.ConfigError as error:
            print(error)
    """
    assert run_python(code).startswith('[]\nAnswers(database=) needs "streamfold.django" in INSTALLED_APPS')


@pytest.mark.parametrize("method", ["reserve", "snapshot"])
def test_missing_tables_ask_for_migrate(postgres_server, tmp_path, method):
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    for database in (postgres_server.new_database(), sqlite):
        with pytest.raises(sf.AnswerStoreError, match=r"manage\.py migrate"):
            getattr(open_answers(json.dumps(database)), method)("chat")


@on("postgres")
def test_an_answer_does_not_depend_on_the_views_transaction(location, serve):
    answers, alias = open_answers(location), alias_of(location)
    with transaction.atomic(alias):
        answers.start("chat", serve("Whole").client().stream("Hi"))
        assert follow(answers).outcome[0] == "Whole"
        transaction.set_rollback(True, alias)
    connections[alias].close()
    assert answers.snapshot("chat").text == "Whole"


@on("postgres")
def test_many_answers_share_a_few_connections(location, postgres_server, serve):
    answers, gate, keys = open_answers(location), threading.Event(), list(map(str, range(30)))
    client = serve(Reply("One", gate.wait, " two")).client()
    for key in keys:
        answers.start(key, client.stream("Hi"))
    tabs = [follow(answers, key).read_text("One") for key in keys]
    count = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{alias_of(location)}'"
    [[connection_count]] = postgres_server.query(count)
    gate.set()
    assert {tab.outcome for tab in tabs} == {("One two", "stop", None)} and connection_count <= 4


@on("postgres", "django_sqlite")
def test_a_round_takes_as_many_statements_for_many_answers_as_for_one(location):
    store, statements = open_answers(location)._store, []

    def note(execute, statement, *rest):
        statements.append(statement)
        return execute(statement, *rest)

    def spy(connection, **_):
        connection.execute_wrappers.append(note)

    def count_a_round(count):
        ids = {f"{count}-{number}": new_answer_id() for number in range(count)}
        for key, answer_id in ids.items():
            store.claim(key, answer_id, "live", LEASE, adopt=False)
        statements.clear()
        store.write([Update(key, answer_id, 0, 1, "one", False) for key, answer_id in ids.items()])
        assert all(head.length for head in store.heads(list(ids)))
        assert all(store.read([(answer_id, 0) for answer_id in ids.values()]))
        return len(statements)

    eventually(lambda: not our_threads())
    connection_created.connect(spy)
    try:
        assert 0 < count_a_round(20) == count_a_round(1)
    finally:
        connection_created.disconnect(spy)


@on("django_sqlite")
def test_the_manuals_example(location, serve, monkeypatch):
    gate, page = threading.Event(), {}
    provider = serve(Reply("One", gate.wait, " two"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/answers.md").read_text("utf-8"), re.DOTALL)
    exec(code.replace('"default"', repr(alias_of(location))), page)
    page["client"] = provider.client()

    def call(view, user):
        request = RequestFactory().post("/")
        request.user = SimpleNamespace(pk=user, is_authenticated=True)
        return page[view](request, "sales")

    assert [call("write_report", 1).status_code for _ in range(2)] == [202, 202]
    gate.set()
    response = call("follow_report", 1)
    assert Tab(response, response.close).outcome == ("One two", "stop", None)
    assert call("follow_report", 2).status_code == 204 and len(provider.requests) == 1
