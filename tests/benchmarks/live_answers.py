"""Many live answers with a follower each. Producers and followers have a process each, as workers would."""

import asyncio
import re
import resource
import shutil
import socket
import sqlite3
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from server import Load

KEEP = 2
WAVES = 3
_CLOCK = re.compile(rb'"text_delta","index":\d+,"text":" ?([\d.]+)"')


def set_up_django(**options):
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(**options)
        django.setup()
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def open_answers(location):
    """A location that is a dict is an entry for `DATABASES`."""
    from streamfold.django import Answers

    if not isinstance(location, dict):
        set_up_django()
        return Answers(location, keep=KEEP)
    apps = ["django.contrib.auth", "django.contrib.contenttypes", "streamfold.django"]
    set_up_django(INSTALLED_APPS=apps, DATABASES={"default": location}, USE_TZ=True)
    return Answers(database="default", keep=KEEP)


def prepare(location):
    from django.core.management import call_command
    from django.db import connections

    open_answers(location)
    if isinstance(location, dict):
        call_command("migrate", verbosity=0)
        connections.close_all()


def microseconds_since(process_time):
    return (time.process_time() - process_time) * 1e6


def new_client(load, origin):
    import streamfold

    return streamfold.Client(f"{load.wire}:m", base_url=load.url(origin), api_key="")


def produce(location, keys, load, origin):
    """Records the reserved answers, begun over one second. Returns the writes a second and CPU a delta."""
    answers, client, writes = open_answers(location), new_client(load, origin), []
    write = answers._store.write

    def counted_write(updates):
        writes.append(len(updates))
        return write(updates)

    answers._store.write = counted_write
    began, cpu = time.monotonic(), time.process_time()
    threads = [threading.Thread(target=answers.record, args=(key, client.stream("Hi"))) for key in keys]
    for thread in threads:
        thread.start()
        time.sleep(1 / len(keys))
    for thread in threads:
        thread.join()
    return len(writes) / (time.monotonic() - began), microseconds_since(cpu) / len(keys) / load.size


def delays_of(sources, deltas):
    """The median and 99th ms from the provider's send to the response's bytes, and CPU a delta."""
    from django.test import AsyncRequestFactory

    from streamfold.django import stream_response

    delays = []

    async def read(source, start_after):
        await asyncio.sleep(start_after)
        async for piece in stream_response(AsyncRequestFactory().get("/"), source):
            delays.extend(time.time() - float(sent_at) for sent_at in _CLOCK.findall(piece))
        assert b'"partial":false' in piece, piece[-200:]

    async def main():
        await asyncio.gather(*(read(*source) for source in sources))

    began = time.process_time()
    asyncio.run(main())
    assert len(delays) == len(sources) * deltas
    percentiles = statistics.quantiles(delays, n=100)
    return percentiles[49] * 1000, percentiles[98] * 1000, microseconds_since(began) / len(delays)


def read_directly(count, load, origin):
    set_up_django()
    client = new_client(load, origin)
    return delays_of([(client.stream("Hi"), number / count) for number in range(count)], load.size)


def reserve(location, keys):
    answers = open_answers(location)
    for key in keys:
        answers.reserve(key)


def follow(location, keys, deltas):
    answers = open_answers(location)
    return delays_of([(answers.follow(key), 0) for key in keys], deltas)


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).iterdir())


@contextmanager
def sqlite_store():
    """Its location, a function that gives its size in bytes, and for a server one that counts connections."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"{folder}/answers", lambda: size_of(folder), None


@contextmanager
def django_sqlite_store():
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(f"{folder}/site")) as db:
            db.execute("PRAGMA journal_mode = WAL")  # as the manual advises
        yield (
            {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/site"},
            lambda: size_of(folder),
            None,
        )


@contextmanager
def postgres_store():
    from postgres import PostgresServer

    with PostgresServer() as server:
        database = server.new_database()
        name = database["NAME"]
        size = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
        clients = f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}' AND client_port > 0"
        yield (
            database,
            lambda: server.query(size, name)[0][0],
            lambda: server.query(clients)[0][0],
        )


@contextmanager
def redis_store():
    import redis

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Ready to accept" in line)
            info = redis.Redis("127.0.0.1", port).info
            yield (
                f"redis://127.0.0.1:{port}",
                lambda: info()["used_memory"],
                lambda: info()["connected_clients"] - 1,
            )
        finally:
            server.kill()


def measure_store(bench, new_process, store, count, load):
    with ExitStack() as stack:
        location, size, count_connections = stack.enter_context(store())
        producer, follower = (stack.enter_context(new_process()) for _ in range(2))
        producer.submit(prepare, location).result()
        results, sizes, connections = [], [], []
        for wave in range(min(WAVES, bench.rounds)):
            keys = [f"{wave}-{number}" for number in range(count)]
            follower.submit(reserve, location, keys).result()
            delays = follower.submit(follow, location, keys, load.size)
            rates = producer.submit(produce, location, keys, load, bench.origin)
            while count_connections and wait([delays, rates], timeout=0.25).not_done:
                connections.append(count_connections())
            results.append((*delays.result(), *rates.result()))
            sizes.append(f"{size() / 1e6:.1f}")
            time.sleep(KEEP)
    return [
        *map(statistics.median, zip(*results, strict=True)),
        str(max(connections, default="")),
        ", ".join(sizes),
    ]


def rows(bench, new_process, count):
    stores = {"SQLite": sqlite_store, **({"Redis": redis_store} if shutil.which("redis-server") else {})}
    stores["Django's SQLite"] = django_sqlite_store
    if find_spec("psycopg") and find_spec("pytest"):  # the tests' helper starts the server
        stores["Postgres"] = postgres_store
    yield [
        *("Deltas a second", "Store", "Median delay ms", "99th delay ms"),
        *(
            "Follower µs a delta",
            "Writes a second",
            "Producer µs a delta",
            "Peak connections",
            "MB after each wave",
        ),
    ]
    for pace in (0.1, 0.04):
        load = Load("openai-chat", "clock", int(6 / pace) // bench.shrink, pace)
        label = f"{1 / pace:g} an answer"
        with new_process() as process:
            yield [
                label,
                "none",
                *process.submit(read_directly, count, load, bench.origin).result(),
                *[""] * 4,
            ]
        for name, store in stores.items():
            yield [label, name, *measure_store(bench, new_process, store, count, load)]
