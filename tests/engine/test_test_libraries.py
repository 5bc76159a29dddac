"""The libraries that people test with: responses, requests-mock, vcrpy and freezegun."""

import asyncio

import pytest
import requests
import requests_mock
import responses
from support import PATIENCE, free_port, in_thread, run_python

import streamfold as sf
from streamfold.testing import Reply, Stall

BODY = Reply("Hello there").body("openai-chat")
COOKIE = {"set-cookie": "a=b"}


@pytest.fixture(params=["own", "borrowed"])
def session(request):
    return requests.Session() if request.param == "borrowed" else None


@pytest.fixture
def mocked(session):
    """A client, and the URL that it posts to. Nothing listens there."""
    base_url = f"https://127.0.0.1:{free_port()}/v1"
    client = sf.Client("openai-chat:m", base_url=base_url, session=session, retry=sf.Retry(delay=0))
    return client, f"{base_url}/chat/completions"


@pytest.fixture
def cassette(tmp_path):
    import vcr  # here, so that only the worker that runs these tests imports it

    return lambda name="cassette": vcr.use_cassette(str(tmp_path / name))


@pytest.mark.parametrize("headers", [None, COOKIE])
def test_responses(mocked, session, headers):
    client, url = mocked
    with responses.RequestsMock() as mock:
        mock.post(url, body=requests.ConnectionError("The network is down"))
        mock.post(url, status=503, json={"error": {"message": "Busy"}})
        mock.post(url, body=BODY, headers=headers)
        response = client.complete("Hi")
    assert (response.text, response.attempts) == ("Hello there", 3)
    assert session is None or not session.cookies


@pytest.mark.parametrize("headers", [{}, COOKIE])
def test_requests_mock(mocked, headers):
    client, url = mocked
    with requests_mock.Mocker() as mock:
        failures = [{"exc": requests.ConnectTimeout}, {"status_code": 503, "text": "Busy"}]
        mock.post(url, [*failures, {"content": BODY, "headers": headers}])
        response = client.complete("Hi")
    assert (response.text, response.attempts) == ("Hello there", 3)
    assert mock.last_request.json()["messages"] == [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("tls", [False, True])
def test_one_client_records_and_replays_several_cassettes(serve, session, tls, authority, cassette):
    provider = serve("Before", "One", "Two", "After", tls=authority.server if tls else None)
    client = provider.client(session=session)

    def in_cassette(name):
        with cassette(name):
            return client.complete("Hi").text

    assert client.complete("Hi").text == "Before"
    assert list(map(in_cassette, ["one", "two", "one", "two"])) == ["One", "Two", "One", "Two"]
    assert client.complete("Hi").text == "After" and len(provider.requests) == 4


def test_an_async_stream_is_recorded_and_replayed(serve, cassette):
    provider = serve("Recorded", "Asked anew")
    for _ in range(2):
        with cassette():
            assert asyncio.run(provider.async_client().complete("Hi")).text == "Recorded"
    assert len(provider.requests) == 1


def test_a_stall_is_cut_while_a_cassette_records(serve, cassette):
    client = serve(Stall()).client(timeouts=sf.Timeouts(first_byte=0.5))
    with cassette():
        reading = in_thread(sf.fold, client.stream("Hi", max_retries=0).events())
        assert reading.result(PATIENCE).error.clock == "first_byte"


@pytest.mark.parametrize("first", ["import streamfold.testing", "pass"])
def test_waits_and_clocks_take_real_time_while_time_is_frozen(first):
    """In a process of its own: freezegun reads every loaded module's attributes, and some go online then."""
    code = f"""
        {first}
        import freezegun
        with freezegun.freeze_time("2024-01-01"):
            import streamfold as sf
            from streamfold.testing import *
            busy = ErrorReply(429, headers={{"retry-after-ms": "20"}})
            provider = ScriptedProvider(busy, Reply("One", Pause(0.01), " two"), Reply("Half", Stall()))
            client = provider.client(retry=sf.Retry(delay=0.02))
            print(client.complete("Hi").text)
            for timeouts in (sf.Timeouts(idle=0.1), sf.Timeouts(total=0.2)):
                print(sf.fold(client.stream("Hi", stall_hints=timeouts).events()).error.clock)
    """
    assert run_python(code, fresh=True).splitlines() == ["One two", "idle", "total"]
