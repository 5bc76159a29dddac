"""A caller's hooks, `close()` among threads, and releases of urllib3 that rename what we use."""

import sys
import threading
import time

import pytest
import requests
import urllib3
from support import PATIENCE, in_thread

import streamfold as sf
from streamfold.testing import ErrorReply, Reply, Stall


def session_with(hook):
    session = requests.Session()
    session.hooks["response"].append(lambda response, **_: hook(response))
    return session


def raise_with_the_body(response):
    if not response.ok:
        raise RuntimeError(response.text)


@pytest.mark.parametrize("hook", [requests.Response.raise_for_status, raise_with_the_body])
def test_a_hook_that_raises_for_a_status_hides_nothing(serve, hook):
    provider = serve(ErrorReply(503), "Whole", ErrorReply(401, "Wrong key"))
    client = provider.client(session=session_with(hook))
    assert client.complete("Hi").attempts == 2
    with pytest.raises(sf.AuthenticationError, match="Wrong key"):
        client.complete("Hi")
    assert {request.connection for request in provider.requests} == {1}


def test_a_hook_that_fails_on_a_good_response_is_named(serve):
    provider = serve(Reply("One", Stall()))
    with pytest.raises(sf.ConfigError, match="was sent, but a hook of the session raised ZeroDivisionError"):
        provider.client(session=session_with(lambda _: 1 / 0)).complete("Hi")
    assert len(provider.requests) == 1 and provider.requests[0].hung_up.wait(PATIENCE)


def test_a_response_that_a_hook_swaps_in_has_clocks(serve):
    def sign_in_again(response):
        return None if response.ok else response.connection.send(response.request, stream=True)

    client = serve(ErrorReply(401), Reply("Half", Stall())).client(session=session_with(sign_in_again))
    stream = client.stream("Hi", stall_hints=sf.Timeouts(idle=0.2))
    response = in_thread(sf.fold, stream.events()).result(PATIENCE)
    assert (response.text, response.error.clock) == ("Half", "idle")


def test_a_close_that_lands_while_a_call_starts_does_not_fail_it(serve):
    client = serve("Whole").client()

    def close(frame, event, argument):
        """Once a call, on entering a function of the pools that has not had its turn."""
        code = frame.f_code
        if "connectionpool" in code.co_filename and not closed_in[-1] and code.co_name not in closed_in:
            closed_in[-1] = code.co_name
            client.close()

    closed_in = []
    threading.setprofile(close)  # for every new thread, since on Windows a helper sends
    try:
        while not closed_in or closed_in[-1]:
            closed_in.append(None)
            assert in_thread(lambda: client.complete("Hi", max_retries=0)).result(PATIENCE).text == "Whole"
    finally:
        threading.setprofile(None)
    assert "urlopen" in closed_in


@pytest.fixture(params=["_original_response", "_sock_shutdown", "_fp", "_content"])
def renamed(request, monkeypatch):
    """As if a release had renamed the attribute: only the libraries' own code still finds it."""

    def get_attribute(self, name):
        if name == request.param and sys._getframe(1).f_globals["__name__"].startswith("streamfold"):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    for owner in (urllib3.HTTPResponse, requests.Response):
        monkeypatch.setattr(owner, "__getattribute__", get_attribute, raising=False)


@pytest.mark.parametrize("framing", ["chunked", "close"])
def test_without_a_private_attribute_streams_are_live_and_can_be_cut(serve, renamed, framing):
    provider = serve(Reply("Whole", framing=framing), Reply("Half", Stall(), framing=framing))
    for_logging = session_with(lambda response: response.text and None)
    assert provider.client(session=for_logging).complete("Hi").text == "Whole"
    for session in (None, requests.Session()):
        stream = provider.client(session=session, timeouts=sf.Timeouts(idle=0.1)).stream("Hi")
        response = in_thread(sf.fold, stream.events()).result(PATIENCE)
        assert (response.text, response.error.clock) == ("Half", "idle")
        assert provider.requests[-1].hung_up.wait(PATIENCE)


def test_a_sessions_timeout_is_named_rightly_on_a_coarse_clock(serve, monkeypatch):
    readings = iter([0, 0.2 - time.get_clock_info("monotonic").resolution / 2])
    monkeypatch.setattr("streamfold._engine.transport.exchange.monotonic", lambda: next(readings))
    monkeypatch.setattr("streamfold._engine.clocks.WATCHDOG.watch", lambda *_: None)  # so the socket is first
    client = serve(Stall()).client(session=requests.Session(), timeouts=sf.Timeouts(first_byte=0.2))
    assert sf.fold(client.stream("Hi", max_retries=0).events()).error.clock == "first_byte"
