"""`EventStream` in FastAPI under uvicorn, in Flask under gunicorn, and by itself."""

import asyncio
import json
import os
import threading

import pytest
import requests
from support import PATIENCE, ROOT, browser_events, eventually, free_port, run_python, server_process

import streamfold as sf
from streamfold.testing import ErrorReply, Reply, Stall
from streamfold.web import EventStream

pytestmark = pytest.mark.xdist_group("event-stream")


@pytest.fixture(scope="module", params=["fastapi", "flask"])
def server(request, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    (folder / "finished").touch()
    command = {
        "fastapi": ["uvicorn", "--factory", "web_site:fastapi_app", "--port", port],
        "flask": ["gunicorn", "web_site:flask_app()", "--threads", 4, "--bind", f"127.0.0.1:{port}"],
    }[request.param]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests" / "surfaces")])}
    with server_process(port, "-m", *command, cwd=folder, env=environment) as url:
        yield url, folder


class Site:
    def __init__(self, url, folder, kind):
        self.url, self.folder, self.kind = url, folder, kind

    def get(self, provider, headers=None, **query):
        query.update(url=provider.url, kind=self.kind)
        return requests.get(self.url, query, headers=headers, stream=True, timeout=PATIENCE)

    def finished(self, provider):
        lines = (line.partition(" ") for line in (self.folder / "finished").read_text().splitlines())
        return [rest for url, _, rest in lines if url == provider.url]


@pytest.fixture(params=["sync", "async"])
def site(server, request):
    (server[1] / "finished").write_text("")
    (server[1] / "gate").unlink(missing_ok=True)
    return Site(*server, request.param)


def test_text_arrives_live_and_on_finish_runs_once_before_the_end(site, serve):
    seen = threading.Event()
    provider = serve(Reply("One", seen.wait, " two"))
    response = site.get(provider)
    events = browser_events(response)
    assert next(event for event in events if event["type"] == "text_delta")["text"] == "One"
    seen.set()
    assert list(events)[-1]["finish_reason"] == "stop" and site.finished(provider) == ["stop One two"]
    assert response.headers["content-type"] == "text/event-stream; charset=utf-8"


@pytest.mark.parametrize("protocol", ["events", "html"])
def test_a_disconnect_hangs_up_and_on_finish_runs_once(site, serve, protocol):
    provider = serve(Reply("Half", Stall()))
    with site.get(provider, protocol=protocol) as response:
        next(line for line in response.iter_lines(None) if b"Half" in line)
    assert provider.requests[0].hung_up.wait(PATIENCE)
    assert eventually(lambda: site.finished(provider)) == ["cancelled Half"]


def test_the_providers_error_body_stays_on_the_server(site, serve):
    provider = serve(ErrorReply(429, "org-4711"))
    for protocol in ("events", "html", "ai-sdk"):
        body = site.get(provider, protocol=protocol).text
        assert sf.RateLimitError.summary in body and "org-4711" not in body
    assert site.finished(provider) == ["error "] * 3


@pytest.mark.parametrize("protocol", ["events", "html"])
def test_a_reconnect_does_not_run_the_prompt_again(site, serve, protocol):
    provider = serve("Once")
    first, *_ = sf.parse_event_stream([site.get(provider, protocol=protocol).content])
    response = site.get(provider, {"Last-Event-ID": first.id}, protocol=protocol)
    assert (response.status_code, response.content, len(provider.requests)) == (204, b"", 1)


def test_a_silent_provider_and_a_blocked_on_finish_hold_up_no_other_request(site, serve):
    silent, blocked = serve(Stall()), serve("Done")
    with site.get(silent), site.get(blocked, gate=1) as response:
        events = browser_events(response)
        next(event for event in events if event["type"] == "finish")
        assert "Other" in site.get(serve("Other")).text and site.finished(blocked) == []
        (site.folder / "gate").touch()
        assert [event["type"] for event in events] == ["end"] and site.finished(blocked) == ["stop Done"]
    eventually(lambda: site.finished(silent))


@pytest.mark.parametrize("how", ["closed", "dropped", "closed on a loop that then ends"])
def test_an_unread_body_sends_nothing_and_still_finishes(serve, how):
    provider, finished = serve(), []

    async def save(response):
        finished.append(response.finish_reason)

    async def close():
        events.close()

    events = EventStream(provider.client().stream("Hi"), on_finish=save)
    if how == "closed":
        events.close()
    elif how != "dropped":
        asyncio.run(close())
    events = None
    assert eventually(lambda: finished) == ["cancelled"] and provider.requests == []


def test_it_can_be_read_once(serve):
    provider = serve("Once")
    events = EventStream(provider.client().stream("Hi"), plain_text=True)
    assert b"".join(events) == b"Once"
    with pytest.raises(sf.StreamConsumedError):
        list(events)


def test_approvals_need_no_django():
    code = """
        import sys, streamfold.web
        from streamfold.testing import CallTool, Reply, ScriptedProvider

        def pay():
            pass

        with ScriptedProvider(Reply(CallTool("pay", {}, id="c1"))) as provider:
            run = provider.client().run("Hi", tools=[streamfold.make_tool(pay, approval=True)])
            print(b"".join(streamfold.web.EventStream(run, protocol="ai-sdk")).decode())
        assert not {"django", "asgiref"} & sys.modules.keys()
    """
    [line] = [line for line in run_python(code, fresh=True).splitlines() if "approvalId" in line]
    assert json.loads(line.removeprefix("data: "))["approvalId"] == "c1"
