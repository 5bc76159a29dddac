"""Many live answers of `ChatViews` on one database. One process answers, and another follows each answer."""

import resource
import tempfile
import time
from concurrent.futures import wait
from contextlib import ExitStack

from live_answers import delays_of, new_client
from server import Load

SECONDS = 10
urlpatterns, posted = [], []


def set_up_site(database):
    import django
    from django.conf import settings

    contrib = [f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")]
    settings.configure(
        SECRET_KEY="for the benchmark",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[*contrib, "streamfold.django"],
        MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
        DATABASES={"default": database},
    )
    django.setup()
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def post_messages(count, load, origin):
    """Their answers wait, so that each has its follower from the start. Returns the conversations' ids."""
    from django.core.management import call_command
    from django.db import connection
    from django.test import Client
    from django.urls import include, path

    from streamfold.django.views import ChatViews

    client = new_client(load, origin)

    class Views(ChatViews):
        allow_anonymous = True

        def get_chat(self, conversation):
            return client.chat(conversation)

        def start_answer(self, *arguments):
            posted.append((super().start_answer, arguments))

    call_command("migrate", verbosity=0)
    if connection.vendor == "sqlite":
        connection.cursor().execute("PRAGMA journal_mode = WAL")
    urlpatterns.append(path("", include(Views.urls())))
    visitor = Client()
    for _ in range(count):
        assert visitor.post(visitor.post("/new/").url + "send/", {"message": "Hi"}).status_code == 202
    return [conversation_id for _, (conversation_id, _) in posted]


def answer():
    """Begins them over two seconds. Returns the share of a core that it took until all had ended."""
    from streamfold.django.models import Entry

    began, cpu = time.monotonic(), time.process_time()
    for number, (start_answer, arguments) in enumerate(posted):
        time.sleep(max(0, began + 2 * number / len(posted) - time.monotonic()))
        start_answer(*arguments)
    while Entry.objects.filter(step="end").count() < len(posted):
        time.sleep(0.25)
    return (time.process_time() - cpu) / (time.monotonic() - began)


def follow(ids, deltas):
    from streamfold.django.views import ChatViews, _key

    return delays_of([(ChatViews.answers.follow(_key(each)), 0) for each in ids], deltas)[:2]


def measure(bench, new_process, postgres, count, load):
    with ExitStack() as stack:
        file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/site"
        database = (
            postgres.new_database() if postgres else {"ENGINE": "django.db.backends.sqlite3", "NAME": file}
        )
        producer, follower = (stack.enter_context(new_process()) for _ in range(2))
        for process in (producer, follower):
            process.submit(set_up_site, database).result()
        ids = producer.submit(post_messages, count, load, bench.origin).result()

        def sample():
            """The connections, and a count that grows with each transaction that writes."""
            connections = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{database['NAME']}'"
            query = f"SELECT ({connections}), txid_snapshot_xmax(txid_current_snapshot())"
            return postgres.query(query)[0] if postgres else (0, 0)

        delays, samples = follower.submit(follow, ids, load.size), [sample()]
        time.sleep(1)
        began, share = time.monotonic(), producer.submit(answer)
        while wait([delays, share], 0.5).not_done:
            samples.append(sample())
        seconds, writes = time.monotonic() - began, sample()[1] - samples[0][1]
        on_postgres = [writes / seconds, str(max(each for each, _ in samples))] if postgres else ["", ""]
        return [*delays.result(), f"{share.result():.0%}", *on_postgres]


def rows(bench, new_process, count):
    from postgres import PostgresServer

    yield [
        *("Deltas a second", "Database", "Median delay ms", "99th delay ms"),
        *("Producer's share of a core", "Write transactions a second", "Most connections"),
    ]
    with PostgresServer() as server:
        for pace in (0.1, 0.04):
            load = Load("openai-chat", "clock", int(SECONDS / pace) // bench.shrink, pace)
            for name, postgres in (("Postgres", server), ("SQLite", None)):
                yield [f"{1 / pace:g} an answer", name, *measure(bench, new_process, postgres, count, load)]
