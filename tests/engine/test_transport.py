"""Liveness, connections, sessions, forks and keys."""

import io
import logging
import multiprocessing
import pickle
import threading
import traceback
from urllib.parse import quote

import pytest
import requests
from support import PATIENCE, eventually, in_thread, windows_lacks

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, Fail, HttpReply, Pause, Reply, Stall

KEY = "sk-very-secret-0123456789"


@pytest.mark.parametrize(
    "route", ["chunked", "close", "gzip", "tls", "proxy", "tls proxy", "session", "tls session"]
)
@pytest.mark.in_turns("wire")
def test_each_delta_is_live_and_a_cancel_hangs_up(serve, wire, route, authority, start_proxy):
    proxy = start_proxy() if "proxy" in route else None
    seen, in_time = threading.Event(), []
    framing = route if route in ("close", "gzip") else "chunked"
    reply = Reply("One", lambda: in_time.append(seen.wait(PATIENCE)), " two", Stall(), framing=framing)
    provider = serve(reply, tls=authority.server if "tls" in route else None)
    stream = provider.client(wire, session=requests.Session() if "session" in route else None).stream("Hi")
    texts = stream.iter_text()
    assert next(texts) == "One"
    seen.set()
    assert next(texts) == " two" and in_time == [True]
    threading.Timer(0.05, stream.cancel).start()
    assert list(texts) == [] and provider.requests[0].hung_up.wait(PATIENCE)
    assert proxy is None or proxy.seen == ["CONNECT" if "tls" in route else "POST"]


def test_connections_are_reused_also_after_errors_and_by_derived_clients(serve, wire):
    provider = serve("One", ErrorReply(503), "Two")
    client = provider.client(wire)
    for each in (client, client, client.with_options(allow_partial=True)):
        each.complete("Hi")
    client.close()
    client.complete("Hi")
    assert [request.connection for request in provider.requests] == [1, 1, 1, 1, 2]


def test_the_module_functions_reuse_connections_too(serve):
    provider = serve("Whole")
    assert sf.complete("ollama:m", "Hi", base_url=provider.url, max_tokens=5).text == "Whole"
    assert list(sf.stream("vllm:m", "Hi", base_url=provider.url).iter_text()) == ["Whole"]
    assert [request.connection for request in provider.requests] == [1, 1]


@pytest.mark.parametrize("read_all", [False, True])
def test_cancelling_a_finished_stream_never_harms_the_next_user(serve, wire, read_all):
    provider = serve("Old", Reply("One", Pause(0.2), " two"))
    client = provider.client(wire)
    old = client.stream("Hi")
    chunks = old.events()
    next(chunk for chunk in chunks if isinstance(chunk, sf.Finish))
    if read_all:
        list(chunks)
    texts = client.stream("Hi").iter_text()
    assert next(texts) == "One"
    old.cancel()
    chunks.close()
    assert list(texts) == [" two"] and old.result().text == "Old"
    assert [request.connection for request in provider.requests] == [1, 1]


def test_a_callers_session_is_used_and_never_changed(serve):
    provider = serve(Reply("One", Pause(0.6), " two", headers={"set-cookie": "a=b"}))
    session, hooked = requests.Session(), []
    session.auth, session.headers["x-mine"] = ("user", "password"), "yes"

    def state():
        return {**vars(session), "cookies": dict(session.cookies), "headers": dict(session.headers)}, {
            **session.adapters
        }

    before = state()
    session.hooks["response"].append(lambda response, **_: hooked.append(response.status_code))
    with provider.client(session=session, timeouts=sf.Timeouts(first_byte=0.4)) as client:
        assert client.complete("Hi").text == "One two"
    session.hooks["response"].clear()
    headers = provider.requests[0].headers
    assert (hooked, headers["x-mine"], headers["authorization"][:6]) == ([200], "yes", "Basic ")
    assert state() == before


def test_a_callers_session_is_bounded_before_the_headers(serve):
    client = serve(Stall()).client(session=requests.Session(), timeouts=sf.Timeouts(first_byte=0.2))
    assert sf.fold(client.stream("Hi").events()).error.clock == "first_byte"


def test_a_mock_adapter(wire):
    class Mock(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response.raw = 200, io.BytesIO(Reply("Mocked").body(wire))
            return response

    session = requests.Session()
    session.mount("http://", Mock())
    client = sf.Client(f"{wire}:m", base_url="http://mock.invalid", api_key="", session=session)
    assert client.complete("Hi").text == "Mocked"


def test_netrc_does_not_replace_the_key(serve, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login user password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    provider = serve()
    provider.client().complete("Hi")
    assert provider.requests[0].headers["authorization"] == "Bearer scripted-key"


@windows_lacks("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_its_own_connections_and_clocks(serve):
    release = threading.Event()
    provider = serve(Reply("One", release.wait, " two"), "Pooled", Reply("Child", Stall()))
    client = provider.client(timeouts=sf.Timeouts(first_byte=PATIENCE))
    inherited = client.stream("Hi")
    reading = in_thread(inherited.result)
    eventually(lambda: inherited.snapshot().text)
    client.complete("Hi")

    def child():
        inherited.cancel()
        response = sf.fold(client.stream("Hi", stall_hints=sf.Timeouts(idle=0.2)).events())
        assert (response.text, response.error.clock) == ("Child", "idle")

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(PATIENCE)
    release.set()
    assert process.exitcode == 0 and reading.result(PATIENCE).text == "One two"
    assert [request.connection for request in provider.requests] == [1, 2, 3]


@pytest.mark.parametrize(
    "answer",
    [
        ErrorReply(401, f"Incorrect key {KEY}"),
        ErrorReply(503, f"Echo: {KEY}"),
        Reply("Text", Fail(f"Echo: {KEY}")),
        HttpReply(status=302, headers={"location": f"http://127.0.0.1/?key={KEY}"}),
        HttpReply(f"<title>{KEY}</title>"),
        [f"{KEY}\r\n\r\n".encode()],
        Cut(),
    ],
)
@pytest.mark.parametrize("as_header", [False, True])
@pytest.mark.in_turns("as_header")
def test_keys_appear_nowhere(serve, wire, answer, as_header, caplog):
    statuses, secret = [], {"headers": {"X-Gateway-Token": KEY}} if as_header else {"api_key": KEY}
    client = serve(answer).client(wire, on_status=statuses.append, **secret)
    stream = client.stream("Hi", max_retries=1)
    with caplog.at_level(logging.DEBUG, "streamfold"), pytest.raises(sf.StreamfoldError) as caught:
        stream.result()
    error = caught.value
    shown = [
        client,
        stream,
        error,
        error.args,
        vars(error),
        statuses,
        caplog.text,
        traceback.format_exception(error),
    ]
    assert KEY not in repr(shown) + sf.dumps([error.response]) and KEY.encode() not in pickle.dumps(error)


def test_a_key_that_is_quoted_in_a_url_or_cut_by_an_excerpt(serve):
    key = "sk-a+b/0123456789secret0123456789=="
    redirect = HttpReply(status=302, headers={"location": f"/login?key={quote(key, safe='')}"})
    client = serve(redirect, HttpReply("x" * 170 + key)).client(api_key=key)
    for _ in range(2):
        message = str(sf.fold(client.stream("Hi").events()).error)
        assert "[redacted]" in message and "secret" not in message
