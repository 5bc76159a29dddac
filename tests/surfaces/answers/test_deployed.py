"""`Answers` under gunicorn and uvicorn with two workers each, and with a Celery worker as the producer."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest
import requests
from support import PATIENCE, ROOT, eventually, free_port, server_process
from surfaces.answers.locations import open_answers
from surfaces.answers.stores import RedisServer, Tab

from streamfold.testing import Reply, Stall

pytestmark = pytest.mark.xdist_group("answers")
STORES = ("sqlite", "redis", "postgres")
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def environment(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("answers")
    (folder / "saved").touch()
    with RedisServer(folder) as redis_server:
        yield {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(HERE)]),
            "SITE_SQLITE": str(folder / "answers.sqlite3"),
            "SITE_REDIS": redis_server.url,
            "SITE_POSTGRES": postgres,
            "SITE_SAVED": str(folder / "saved"),
        }


class Site(NamedTuple):
    url: str
    environment: dict

    def request(self, view, key, last_id=None, **query):
        """Tries until it reaches a worker other than `not_on`, which may still be starting."""

        def attempt():
            headers = {"Last-Event-ID": last_id, "Connection": "close"}
            method = requests.get if view == "follow" else requests.post
            url = f"{self.url}/{view}/{key}"
            response = method(url, params=query, headers=headers, stream=True, timeout=90)
            return response.close() if response.status_code == 421 else [response]

        return eventually(attempt, patience=90)[0]

    def open(self, view, key, last_id=None, **query):
        response = self.request(view, key, last_id, **query)
        assert response.status_code == 200
        tab = Tab(response.raw, response.close)
        tab.worker = int(response.headers["Worker"])
        return tab

    def saved(self, key):
        rows = map(json.loads, Path(self.environment["SITE_SAVED"]).read_text().splitlines())
        return [tuple(row[1:]) for row in rows if row[0] == key]

    def task_pid(self, key):
        return int(Path(self.environment["SITE_SAVED"]).with_name(key).read_text())

    def answers(self, key):
        return open_answers(self.environment[f"SITE_{key.partition('-')[0].upper()}"])


@pytest.fixture(scope="module", params=["gunicorn", "uvicorn"])
def site(request, environment):
    port = free_port()
    command = {
        "gunicorn": [
            "answers_site:wsgi",
            "--preload",
            "--threads=8",
            "--graceful-timeout=8",
            f"-b127.0.0.1:{port}",
        ],
        "uvicorn": ["answers_site:asgi", "--port", port, "--no-access-log", "--timeout-graceful-shutdown=8"],
    }[request.param]
    with server_process(port, "-m", request.param, *command, "--workers", 2, env=environment) as url:
        yield Site(url, environment)


@pytest.fixture(scope="module")
def celery_worker(environment):
    options = ["--concurrency", "2", "--without-mingle", "--without-gossip"]
    command = [sys.executable, "-m", "celery", "--app", "answers_site:tasks", "worker"]
    with subprocess.Popen([*command, *options], env=environment, start_new_session=True) as process:
        yield process
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def new_key(store):
    return f"{store}-{uuid.uuid4().hex}"


@pytest.fixture(params=STORES)
def key(request):
    return new_key(request.param)


@pytest.fixture(params=["view", "task"])
def producer(request):
    """The query that chooses who produces the answer."""
    if request.param == "view":
        return {}
    request.getfixturevalue("celery_worker")
    return {"task": 1}


@pytest.mark.in_turns("key")
def test_a_reload_and_a_second_tab_follow_from_another_worker(site, key, producer, serve):
    gate = threading.Event()
    provider = serve(Reply("One", gate.wait, " two"))
    first = site.open("ask", key, url=provider.url, **producer).read_text("One")
    first.close()
    reloaded = site.open("follow", key, not_on=first.worker).read_text("One")
    reconnected = site.open("follow", key, first.last_id, not_on=reloaded.worker)
    gate.set()
    assert reloaded.outcome == ("One two", "stop", None)
    assert site.saved(key) == [("One two", "stop")] and len(provider.requests) == 1
    assert first.events + reconnected.read_to_end().events == reloaded.events
    assert site.request("follow", key, reloaded.last_id).status_code == 204


@pytest.mark.in_turns("key")
def test_a_doubled_post_asks_once_and_another_worker_can_stop_it(site, key, producer, serve):
    provider = serve(Reply("So far", Stall()), "Next")
    tab = site.open("ask", key, url=provider.url, **producer)
    assert site.request("ask", key, url=provider.url, not_on=tab.worker, **producer).status_code == 409
    tab.read_text("So far")
    assert site.request("stop", key, not_on=tab.worker).json() == {"stopped": True}
    assert site.saved(key) == [("So far", "cancelled")]
    assert site.open("ask", key, url=provider.url, **producer).outcome == ("Next", "stop", None)
    assert tab.outcome == ("So far", "cancelled", "StreamCancelledError")
    assert provider.requests[0].hung_up.wait(PATIENCE) and len(provider.requests) == 2


@pytest.mark.parametrize("site", ["uvicorn"], indirect=True)
def test_an_asgi_follower_holds_no_thread(site, serve):
    key, gate = new_key("sqlite"), threading.Event()
    first = site.open("ask", key, url=serve(Reply("One", gate.wait)).url)

    def count_threads():
        return site.request("threads", key, not_on=first.worker).json()["count"]

    before = count_threads()
    tabs = [site.open("follow", key, not_on=first.worker).read_text("One") for _ in range(20)]
    eventually(lambda: count_threads() < before + 5)
    gate.set()
    assert [tab.outcome for tab in (first, *tabs)] == [("One", "stop", None)] * 21


def start_on_one_worker(site, provider):
    """An answer in each store, and for each a tab on the producing worker and one on the other."""
    keys = [new_key(store) for store in STORES]
    other = site.request("follow", keys[0]).headers["Worker"]
    own = [site.open("ask", key, url=provider.url, not_on=other).read_text("So far") for key in keys]
    assert len({tab.worker for tab in own}) == 1
    others = [site.open("follow", key, not_on=own[0].worker).read_text("So far") for key in keys]
    return keys, own, others


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_sigterm_stops_answers_that_outlast_the_grace_and_their_followers_get_an_end(site, serve):
    keys, own, others = start_on_one_worker(site, serve(Reply("So far", Stall())))
    os.kill(own[0].worker, signal.SIGTERM)
    for tab in others + own:
        assert tab.outcome == ("So far", "cancelled", "StreamCancelledError")
    assert [site.saved(key) for key in keys] == [[("So far", "cancelled")]] * len(STORES)
    eventually(lambda: is_gone(own[0].worker))


def test_sigkill_ends_the_followers_and_frees_the_key(site, celery_worker, serve):
    provider = serve(Reply("So far", Stall()))
    keys, own, others = start_on_one_worker(site, provider)
    keys.append(new_key("redis"))
    others.append(site.open("ask", keys[-1], url=provider.url, task=1, not_on=own[0].worker))
    others[-1].read_text("So far")
    os.kill(site.task_pid(keys[-1]), signal.SIGKILL)
    os.kill(own[0].worker, signal.SIGKILL)
    for tab in own:
        tab.close()
    for key, tab in zip(keys, others, strict=True):
        assert tab.outcome == ("So far", "interrupted", "TruncatedStreamError") and tab.events[-1]["partial"]
        snapshot = site.answers(key).snapshot(key)
        assert (snapshot.text, snapshot.finish_reason, site.saved(key)) == ("So far", "interrupted", [])
        whole = serve(" so good").client("anthropic").complete("Hi", continue_from=snapshot)
        assert whole.text == "So far so good"
        assert site.open("ask", key, url=serve("Again").url).outcome == ("Again", "stop", None)
    assert len(provider.requests) == len(keys)


@pytest.mark.in_turns("key")
def test_sigterm_of_a_celery_process_stops_its_answer(site, key, celery_worker, serve):
    tab = site.open("ask", key, url=serve(Reply("So far", Stall())).url, task=1).read_text("So far")
    os.kill(site.task_pid(key), signal.SIGTERM)
    assert tab.outcome == ("So far", "cancelled", "StreamCancelledError")
    assert site.saved(key) == [("So far", "cancelled")]
