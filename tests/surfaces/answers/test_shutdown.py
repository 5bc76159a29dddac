"""A process that ends while it produces an answer. `test_deployed.py` has one with open followers."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import celery
import pytest
import requests
from support import PATIENCE, eventually, free_port, is_listening, start_python
from surfaces.answers.locations import open_answers
from surfaces.answers.stores import follow, on

from streamfold.django import Answers
from streamfold.testing import Reply, Stall

GUNICORN = "-m gunicorn -b 127.0.0.1:{port} shutdown_site:wsgi"
UVICORN = "-m uvicorn --port {port} shutdown_site:asgi"
UVICORN_IN_GUNICORN = "-m gunicorn -b 127.0.0.1:{port} -k uvicorn.workers.UvicornWorker shutdown_site:asgi"


class Producer:
    """A server of `shutdown_site`, whose answer has sent "One" and waits for `gate`."""

    def __init__(self, folder, serve):
        self.gate, self._port, self._folder = threading.Event(), free_port(), folder
        self._provider = serve(Reply("One", self.gate.wait, " two"))

    def launch(self, command, **variables):
        variables |= {"SITE_PROVIDER": self._provider.url}
        variables["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
        command = [sys.executable, *command.format(port=self._port).split()]
        self.process = subprocess.Popen(
            command, cwd=self._folder, env=os.environ | variables, start_new_session=True
        )

    def ask(self, command):
        self.launch(command)
        eventually(lambda: is_listening(self._port), patience=90)
        self.get("ask")
        self.wait_for_text()

    def get(self, path):
        return requests.get(f"http://127.0.0.1:{self._port}/{path}", timeout=90).status_code

    def wait_for_text(self):
        answers = Answers(self._folder / "answers.sqlite3")
        eventually(lambda: (live := answers.snapshot("chat")) and live.text, patience=90)

    def saved(self):
        path = self._folder / "saved"
        return eventually(lambda: path.exists() and path.read_text())

    def close(self):
        self.gate.set()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def producer(tmp_path, serve):
    with closing(Producer(tmp_path, serve)) as producer:
        yield producer


@pytest.mark.parametrize(
    "command",
    [f"{GUNICORN} --threads 2", f"{GUNICORN} -k gevent", UVICORN, UVICORN_IN_GUNICORN],
    ids=["gunicorn", "gevent", "uvicorn", "uvicorn in gunicorn"],
)
def test_sigterm_lets_a_servers_answers_finish(producer, command):
    producer.ask(command)
    producer.process.terminate()
    time.sleep(1.5)  # for the worker to run out of requests to wait for
    producer.gate.set()
    producer.process.wait(PATIENCE)
    assert producer.saved() == "stop One two"


@pytest.mark.parametrize(
    ("command", "seconds"),
    # gunicorn's answer outlasts the timeout, after which a silent worker is killed.
    [(f"{GUNICORN} --max-requests 2 --timeout 4", 5.5), (f"{UVICORN} --limit-max-requests 2", 1)],
    ids=["gunicorn", "uvicorn"],
)
def test_a_worker_that_has_served_its_requests_lets_its_answers_finish(producer, command, seconds):
    producer.ask(command)
    producer.get("last")
    time.sleep(seconds)
    producer.gate.set()
    assert producer.saved() == "stop One two"


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (f"{GUNICORN} --graceful-timeout 6", signal.SIGTERM),
        (f"{UVICORN} --timeout-graceful-shutdown 1", signal.SIGTERM),
        (f"{GUNICORN} --graceful-timeout 600", signal.SIGINT),
    ],
    ids=["gunicorn", "uvicorn", "gunicorn's quick shutdown"],
)
def test_an_answer_that_has_no_time_left_is_stopped_and_saved(producer, command, ending):
    producer.ask(command)
    producer.process.send_signal(ending)
    producer.process.wait(PATIENCE)
    assert producer.saved() == "cancelled One"


def test_sigterm_stops_an_answer_of_a_server_that_runs_no_view_on_the_main_thread(producer):
    producer.ask("-m shutdown_site {port}")
    eventually(lambda: producer.get("ping") == 200)
    producer.process.terminate()
    assert producer.process.wait(PATIENCE) == -signal.SIGTERM and producer.saved() == "cancelled One"


@pytest.mark.parametrize("pool", ["solo", "gevent", "threads", "prefork"])
def test_celerys_warm_shutdown_lets_an_answer_finish(redis_server, producer, pool):
    options = f"--pool {pool} --concurrency 1 --without-mingle --without-gossip --without-heartbeat"
    producer.launch(f"-m celery --app shutdown_site:tasks worker {options}", SITE_BROKER=redis_server.url)
    with celery.Celery(broker=redis_server.url, set_as_current=False) as tasks:
        tasks.send_task("answer")
    producer.wait_for_text()
    producer.process.terminate()
    time.sleep(0.5)
    producer.gate.set()
    assert producer.saved() == "stop One two"


PROGRAM = """
    import os, sys, time, streamfold
    from surfaces.answers.locations import open_answers

    async def save(response):
        print(response.finish_reason, response.text)

    client = streamfold.Client("anthropic:m", base_url=sys.argv[2], api_key="k")
    open_answers(sys.argv[1]).start("chat", client.stream("Hi"), on_finish=save)
    while not os.path.exists(sys.argv[3]):
        time.sleep(0.01)
"""


@on("sqlite", "redis", "postgres")
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGINT], ids=["exit", "SIGTERM", "SIGINT"])
@pytest.mark.in_turns("location")
def test_a_program_that_ends_stops_its_answers(location, serve, tmp_path, ending):
    provider, here = serve(Reply("So far", Stall())), open_answers(location)
    with start_python(PROGRAM, location, provider.url, tmp_path / "exit") as process:
        eventually(lambda: here.snapshot("chat"))
        tab = follow(here).read_text("So far")
        process.send_signal(ending) if ending else (tmp_path / "exit").touch()
        assert process.wait(PATIENCE) == -(ending or 0)
        assert process.stdout.read() == "cancelled So far\n"
    assert tab.outcome == ("So far", "cancelled", "StreamCancelledError")


@pytest.mark.parametrize("in_a_pool", [False, True], ids=["a program", "a pool's process"])
def test_sigterm_waits_until_the_background_job_is_cancelled(
    serve, tmp_path, authority, monkeypatch, in_a_pool
):
    code = """
        import os, signal, sys, streamfold
        from streamfold.django import Answers

        if sys.argv[3] == "True":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        client = streamfold.Client("openai:m", base_url=sys.argv[2], api_key="k", resume=True)
        try:
            Answers(sys.argv[1]).record("chat", client.stream("Hi"))
        finally:
            os._exit(0)
    """
    monkeypatch.setattr(authority.server, "sni_callback", lambda *_: time.sleep(0.5))  # a distant host
    provider, answers = serve(Reply("So far", Stall()), tls=authority.server), Answers(tmp_path / "answers")
    with start_python(code, tmp_path / "answers", provider.url, in_a_pool) as process:
        eventually(lambda: (live := answers.snapshot("chat")) and live.text)
        process.terminate()
        process.wait(PATIENCE)
    assert provider.requests[-1].path.endswith("/cancel")
