import json
import os

import pytest
from django.core.management import call_command
from django.db import connections
from postgres import PostgresServer
from support import ROOT, eventually, our_threads
from surfaces.answers.locations import alias_of, set_up_django
from surfaces.answers.stores import RedisServer, query


@pytest.fixture(scope="session", autouse=True)
def django_project():
    set_up_django()


@pytest.fixture(autouse=True)
def programs_can_import_the_helpers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def leaves_no_thread():
    yield
    eventually(lambda: not any("answer" in name for name in our_threads()))


@pytest.fixture
def redis_server(tmp_path):
    """The test's own, to kill."""
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


def migrated(database):
    alias = alias_of(location := json.dumps(database))
    call_command("migrate", "streamfold", database=alias, verbosity=0)
    connections[alias].close()
    return location


@pytest.fixture(scope="session")
def postgres(postgres_server):
    return migrated(postgres_server.new_database())


@pytest.fixture(scope="session")
def django_sqlite(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "db.sqlite3"
    return migrated({"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)})


@pytest.fixture(params=["sqlite", "redis", "postgres", "django_sqlite"])
def location(request, tmp_path):
    """An empty store, for `open_answers`."""
    if request.param == "sqlite":
        return tmp_path / "answers.sqlite3"
    if request.param == "redis":
        server = request.getfixturevalue("shared_redis")
        server.client.flushall()
        return server.url
    location = request.getfixturevalue(request.param)
    query(location, "DELETE FROM streamfold_livebatch", "DELETE FROM streamfold_liveanswer")
    return location


@pytest.fixture
def short_leases(monkeypatch):
    """For tests that wait until a lease runs out."""
    for module in ("", ".follower", ".redis_store", ".sql_store", ".writer"):
        monkeypatch.setattr(f"streamfold.django._answers{module}.LEASE", 1.0)
    monkeypatch.setattr("streamfold.django._answers.follower._RENEWAL_GRACE", 0.1)
