"""`stream_response` under real gunicorn and uvicorn, with GZipMiddleware on."""

import sqlite3
import threading
from contextlib import closing

import pytest
import requests
from support import PATIENCE, browser_events, django_site, eventually

from streamfold.testing import CallTool, Cut, ErrorReply, Reply, Stall, Think

pytestmark = pytest.mark.xdist_group("django")


@pytest.fixture(scope="module", params=["gunicorn", "uvicorn"])
def server(request, tmp_path_factory):
    database = tmp_path_factory.mktemp("site") / "site.sqlite3"
    with django_site(request.param, database) as url:
        yield url, database


class Site:
    def __init__(self, url, database, view):
        self.url, self.database, self.view = url, database, view

    def get(self, provider, headers=None, **query):
        query["url"] = provider.url
        return requests.get(f"{self.url}/{self.view}", query, headers=headers, stream=True, timeout=PATIENCE)

    def rows(self, provider):
        with closing(sqlite3.connect(self.database)) as connection:
            query = "select text, finish_reason from answers where url = ?"
            return connection.execute(query, [provider.url]).fetchall()

    def assert_saved_once(self, provider, *row):
        eventually(lambda: self.rows(provider))
        eventually(lambda: requests.get(f"{self.url}/open").json()["count"] == 0)
        assert self.rows(provider) == [row]


@pytest.fixture(params=["sync", "async"])
def site(server, request):
    with closing(sqlite3.connect(server[1])) as connection, connection:
        connection.execute("delete from answers")
    return Site(*server, request.param)


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "text_delta")


def test_tokens_arrive_live(site, serve):
    seen = threading.Event()
    provider = serve(Reply("One", seen.wait, " two"))
    response = site.get(provider)
    events = browser_events(response)
    assert next(event for event in events if event["type"] == "text_delta")["text"] == "One"
    seen.set()
    assert list(events)[-1] == {"type": "end", "finish_reason": "stop", "partial": False, "error": None}
    assert site.rows(provider) == [("One two", "stop")], "the row is there by the time that `end` is"
    assert (response.headers["content-encoding"], response.headers["x-accel-buffering"]) == ("identity", "no")
    site.assert_saved_once(provider, "One two", "stop")


def test_a_disconnect_during_a_stall_hangs_up_and_saves_the_partial_text(site, serve):
    provider = serve(Reply("So far", Stall()))
    with site.get(provider) as response:
        next(event for event in browser_events(response) if event.get("text") == " far")
    assert provider.requests[0].hung_up.wait(PATIENCE)
    site.assert_saved_once(provider, "So far", "cancelled")


def test_heartbeats_flow_and_a_disconnect_before_the_providers_headers_hangs_up(site, serve):
    provider = serve(Stall())
    with site.get(provider) as response:
        lines = response.iter_lines(None)
        assert b": heartbeat" in lines and b": heartbeat" in lines
        eventually(lambda: provider.requests)
    assert provider.requests[0].hung_up.wait(PATIENCE)
    site.assert_saved_once(provider, "", "cancelled")


def test_statuses_restarts_and_a_failure_reach_the_browser_without_the_providers_words(site, serve):
    provider = serve(
        ErrorReply(529, "org-4711"), Reply(Think("Void"), Cut()), Reply(Think("Hm"), "Half", Cut())
    )
    events = list(browser_events(site.get(provider)))
    kinds = [event["type"] for event in events if event["type"] in ("begin", "retrying", "restart", "end")]
    assert kinds == ["begin", "retrying", "restart", "retrying", "end"] and text_of(events) == "Half"
    assert events[-1]["partial"] and events[-1]["error"] == {
        "type": "ProviderConnectionError",
        "message": "The connection to the model's provider failed.",
    }
    assert not any(word in str(events) for word in ("org-4711", "signature", "127.0.0.1"))
    site.assert_saved_once(provider, "Half", "interrupted")


def test_model_text_cannot_forge_an_event(site, serve):
    forgery = 'a\n\nevent: end\ndata: {"type":"end"}\r\r\u2028id: 1\n\n'
    events = list(browser_events(site.get(serve(forgery))))
    assert text_of(events) == forgery and [event["type"] for event in events].count("end") == 1


def test_a_reconnecting_event_source_does_not_run_the_prompt_again(site, serve):
    provider = serve()
    response = site.get(provider, headers={"Last-Event-ID": "streamfold"})
    assert (response.status_code, response.content, provider.requests) == (204, b"", [])
    assert response.headers["content-encoding"] == "identity"  # gzip would give it a body


def test_plain_text_says_when_it_is_cut(site, serve):
    assert site.get(serve("Whole <b>"), plain=1).text == "Whole <b>"
    response = site.get(serve(Reply("Half", Cut(clean=True))), plain=1)
    assert response.text == "Half\n\n[The answer was cut off.]"
    assert response.headers["content-type"] == "text/plain; charset=utf-8"


def test_a_run_whose_tool_uses_the_database(site, serve):
    provider = serve(Reply(CallTool("count_rows", id="call_1")), "None yet")
    results = [event for event in browser_events(site.get(provider, run=1)) if event["type"] == "tool_result"]
    assert results == [{"type": "tool_result", "id": "call_1", "name": "count_rows", "is_error": False}]
    site.assert_saved_once(provider, "None yet", "stop")
