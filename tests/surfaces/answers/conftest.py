import django
import pytest
from django.conf import settings
from support import eventually, our_threads
from surfaces.answers.stores import RedisServer


@pytest.fixture(scope="session", autouse=True)
def django_project():
    if not settings.configured:
        settings.configure(USE_TZ=True)
        django.setup()
    settings.SECRET_KEY = "for tests"  # Django 4.2 reads it whenever an error is logged


@pytest.fixture(autouse=True)
def leaves_no_thread():
    yield
    eventually(lambda: not any("answer" in name for name in our_threads()))


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return tmp_path / "answers.sqlite3"
    return request.getfixturevalue("redis_server").url


@pytest.fixture
def short_leases(monkeypatch):
    """For tests that wait until a lease runs out."""
    for module in ("", ".follower", ".redis_store", ".sql_store"):
        monkeypatch.setattr(f"streamfold.django._answers{module}.LEASE", 1.0)
    monkeypatch.setattr("streamfold.django._answers.follower._RENEWAL_GRACE", 0.1)
