"""Faults ahead of the body: what the caller gets, and how many requests the server saw."""

import json
import math
import socket
import time
from email.utils import formatdate

import pytest
from support import PATIENCE, free_port, host_of, in_thread

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, HttpReply, Pause, Reply, Stall


def outcome(client, **options):
    return sf.fold(client.stream("Hi", **options).events())


def nobody_home(wire, port=None, **options):
    return sf.Client(f"{wire}:m", base_url=f"http://127.0.0.1:{port or free_port()}", api_key="", **options)


def planned_waits(provider, wire, count=1, **options):
    """The first statuses of a call, which is cancelled before the last of their waits."""
    statuses = []

    def note(status):
        statuses.append(status)
        if len(statuses) == count:
            stream.cancel()

    stream = provider.client(wire, on_status=note, **options).stream("Hi")
    list(stream.events())
    return statuses


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503, 529])
@pytest.mark.in_turns("wire")
def test_a_transient_status_is_retried(serve, wire, status):
    provider, statuses = serve(ErrorReply(status), ErrorReply(status), "Whole"), []
    response = provider.client(wire, on_status=statuses.append).complete("Hi")
    assert (response.text, response.attempts, len(provider.requests)) == ("Whole", 3, 3)
    assert [(s.attempt, s.budget, s.lane, s.cause.status_code) for s in statuses] == [
        (n, 10, "transient", status) for n in (1, 2)
    ]
    assert len({request.body for request in provider.requests}) == 1


@pytest.mark.parametrize(
    ("answer", "kind", "requests"),
    [
        (ErrorReply(503), sf.ServerError, 11),
        (ErrorReply(400), sf.BadRequestError, 1),
        (ErrorReply(401), sf.AuthenticationError, 1),
        (HttpReply('{"error": {"code": "insufficient_quota"}}', status=429), sf.QuotaExceededError, 1),
        (ErrorReply(503, headers={"x-should-retry": "false"}), sf.ServerError, 1),
        (ErrorReply(400, headers={"x-should-retry": "true"}), sf.BadRequestError, 11),
        (
            HttpReply(
                '{"error": {"code": "insufficient_quota"}}', status=429, headers={"x-should-retry": "true"}
            ),
            sf.QuotaExceededError,
            11,
        ),
        (ErrorReply(503, headers={"x-should-retry": "False"}), sf.ServerError, 11),
        (ErrorReply(400, headers={"x-should-retry": "1"}), sf.BadRequestError, 1),
        (
            Reply(Cut(clean=True), headers={"x-should-retry": "false", "retry-after": "999"}),
            sf.TruncatedStreamError,
            11,
        ),
        (ErrorReply(429, headers={"retry-after": "121"}), sf.RateLimitError, 1),
        (Cut(), sf.ProviderConnectionError, 11),
        ([b"this is not HTTP\r\n\r\n"], sf.ProviderConnectionError, 11),
    ],
)
@pytest.mark.in_turns("wire")
def test_the_lanes(serve, wire, answer, kind, requests):
    provider = serve(answer)
    with pytest.raises(kind) as caught:
        provider.client(wire).complete("Hi")
    assert len(provider.requests) == caught.value.response.attempts == requests
    assert type(caught.value) is kind and caught.value.host == host_of(wire)


RETRY_DELAY = json.dumps({"error": {"details": [{"retryDelay": "14.5s"}]}})


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "0.25"}, "", 0.25),
        ({"retry-after-ms": "1500", "retry-after": "9"}, "", 1.5),
        ({"retry-after-ms": "soon", "retry-after": "9"}, RETRY_DELAY, 9),
        ({}, RETRY_DELAY, 14.5),
        *[
            ({"retry-after": junk}, "", 0)
            for junk in ("-3", "nan", "inf", "soon", formatdate(0, usegmt=True))
        ],
    ],
)
@pytest.mark.in_turns("wire")
def test_each_form_of_server_wait(serve, wire, headers, body, wait):
    provider = serve(HttpReply(body, status=429, headers=headers))
    assert planned_waits(provider, wire)[0].wait == wait and len(provider.requests) == 1


def test_a_date_as_the_server_wait(serve, wire):
    provider = serve(
        lambda request: ErrorReply(503, headers={"retry-after": formatdate(time.time() + 90, usegmt=True)})
    )
    assert 90 - PATIENCE < planned_waits(provider, wire)[0].wait <= 90


def test_the_server_wait_is_really_waited(serve, wire):
    provider = serve(ErrorReply(429, headers={"retry-after-ms": "200"}), "Whole")
    provider.client(wire).complete("Hi")
    assert provider.requests[1].received_at - provider.requests[0].received_at >= 0.2


def test_too_long_a_wait_is_reported(serve):
    error = outcome(serve(ErrorReply(429, headers={"retry-after": "3600"})).client()).error
    assert error.retry_after == 3600 and "retry after 3600 s" in str(error)


def test_the_backoff_doubles_with_jitter_up_to_its_cap(serve):
    statuses = planned_waits(serve(ErrorReply(503)), "gemini", 5, retry=sf.Retry(delay=0.01, max_delay=0.05))
    for status, base in zip(statuses, (0.01, 0.02, 0.04, 0.05, 0.05), strict=True):
        assert base <= status.wait <= min(base * 1.25, 0.05)


@pytest.mark.parametrize(
    ("given", "environment", "cap", "budget"),
    [
        (500, "3", None, 500), (None, "3", None, 3), (None, " 3\n", None, 3), (None, "500", None, 100),
        *[(None, junk, None, 10) for junk in ("", "-1", "many", "nan")],
        *[(unset, "", unset, 10) for unset in (math.nan, math.inf, -1)],
        (5, "", 2, 2), (5, "", 9, 5), (0, "3", None, 0), (None, "0", None, 0), (5, "", 0, 0),
    ],
)  # fmt: skip
def test_the_budget(serve, monkeypatch, given, environment, cap, budget):
    monkeypatch.setenv("STREAMFOLD_MAX_RETRIES", environment)
    provider, statuses = serve(ErrorReply(503), "Whole"), []
    outcome(provider.client(retry=sf.Retry(given, delay=0), on_status=statuses.append), max_retries=cap)
    assert [status.budget for status in statuses] == ([budget] if budget else [])


def test_one_budget_covers_every_lane_and_restart(serve, wire):
    provider = serve(
        ErrorReply(400, headers={"x-should-retry": "true"}), Reply(Cut()), ErrorReply(503), "Too late"
    )
    assert outcome(provider.client(wire), max_retries=2).partial and len(provider.requests) == 3


def test_a_refused_port_gets_only_the_connect_retries(wire):
    statuses = []
    response = outcome(nobody_home(wire, retry=sf.Retry(10, delay=0.01), on_status=statuses.append))
    assert isinstance(response.error, sf.ProviderConnectionError) and "refused" in str(response.error)
    assert isinstance(response.error.__cause__, ConnectionRefusedError)
    assert [(status.lane, status.wait) for status in statuses] == [("connect", 0.01)] * 2


def test_the_connect_lane_is_off_at_the_budget(wire):
    statuses = []
    outcome(nobody_home(wire, retry=sf.Retry(3, delay=0, connect_retries=3), on_status=statuses.append))
    assert [status.lane for status in statuses] == ["transient"] * 3


def test_a_peer_that_comes_back(serve, wire):
    port = free_port()
    client = nobody_home(
        wire, port, retry=sf.Retry(delay=0), on_status=lambda status: serve("Back", port=port)
    )
    assert client.complete("Hi").text == "Back"


@pytest.mark.parametrize(("code", "attempts"), [(socket.EAI_NONAME, 3), (socket.EAI_AGAIN, 11)])
@pytest.mark.in_turns("wire")
def test_a_name_with_no_address(monkeypatch, wire, code, attempts):
    def resolver(*arguments):
        raise socket.gaierror(code, "No such name")

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    response = outcome(
        sf.Client(f"{wire}:m", base_url="http://provider.invalid", api_key="", retry=sf.Retry(delay=0))
    )
    assert response.attempts == attempts and "provider.invalid failed: No such name" in str(response.error)


DRIP = [b"HTTP/1.1 200 OK\r\n", *[Pause(0.03), b"x-drip: 1\r\n"] * 1000]


@pytest.mark.parametrize("answer", [Stall(), DRIP], ids=["no headers", "dripping headers"])
@pytest.mark.in_turns("wire")
def test_headers_that_never_end(serve, wire, answer):
    provider = serve(answer)
    error = outcome(provider.client(wire, timeouts=sf.Timeouts(first_byte=0.3))).error
    assert (type(error), error.clock, len(provider.requests)) == (sf.StreamTimeoutError, "first_byte", 3)
    assert all(request.hung_up.wait(PATIENCE) for request in provider.requests)


def test_a_peer_that_never_finishes_the_handshake():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        client = sf.Client(
            "openai-chat:m", base_url=url, timeouts=sf.Timeouts(connect=0.2), retry=sf.Retry(delay=0)
        )
        response = outcome(client)
    assert (response.error.clock, response.attempts) == ("connect", 3)


@pytest.mark.parametrize(
    "body",
    [[b'{"error": {"message": "Bad key"}}', Stall()], iter(lambda: b"x" * 65536, None)],
    ids=["stalls", "endless"],
)
def test_an_error_body_that_never_ends(serve, body):
    client = serve(HttpReply(body, status=401)).client(timeouts=sf.Timeouts(read=0.3))
    assert isinstance(in_thread(outcome, client).result(PATIENCE).error, sf.AuthenticationError)


@pytest.mark.parametrize("status", [301, 307])
@pytest.mark.in_turns("wire")
def test_a_redirect_is_named_and_never_followed(serve, wire, status):
    elsewhere = serve()
    provider = serve(HttpReply([b"moved", Stall()], status=status, headers={"location": elsewhere.url}))
    error = outcome(provider.client(wire)).error
    assert isinstance(error, sf.ProtocolError) and elsewhere.url in str(error)
    assert (len(provider.requests), elsewhere.requests) == (1, [])


def test_a_stale_pooled_connection(serve, wire):
    provider = serve("One", "Two", Cut(), "Three")
    client = provider.client(wire)
    client.complete("Hi")
    provider.drop_connections()
    assert [client.complete("Hi").text for _ in range(2)] == ["Two", "Three"]
    assert [request.connection for request in provider.requests] == [1, 2, 2, 3]


def test_total_covers_the_waits(serve, wire):
    provider = serve(ErrorReply(503, "Busy", headers={"retry-after": "100"}))
    error = outcome(provider.client(wire, timeouts=sf.Timeouts(total=50))).error
    assert (error.clock, type(error.__cause__), len(provider.requests)) == ("total", sf.ServerError, 1)
    assert "Busy" in str(error)
