import pytest
from django_app.sites import running_site
from postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def on_postgres(postgres, tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site"), postgres.new_database()) as site:
        yield site


@pytest.fixture(scope="session")
def on_sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(folder / "site.sqlite3")}
    with running_site(folder, database) as site:
        yield site


@pytest.fixture(
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("postgres", "sqlite")]
)
def site(request):
    site = request.getfixturevalue(f"on_{request.param}")
    yield site
    site.open_gates()
