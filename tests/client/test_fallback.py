"""The next client takes over only while sending again is harmless."""

import pytest
import requests
from support import FORMATS, host_of, of_type

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, Reply, Stall, Think


@pytest.mark.parametrize("other", FORMATS)
def test_across_formats_after_a_budget_of_two(serve, wire, other):
    down, up, statuses = serve(Reply(Think("Void"), Cut())), serve("Whole"), []
    client = down.client(wire, fallbacks=[up.client(other)], on_status=statuses.append)
    stream = client.stream("Hi", system="Be brief")
    chunks, response = list(stream), stream.result()
    assert (response.text, response.reasoning, response.attempts) == ("Whole", "", 4)
    assert list(map(type, statuses)) == [sf.Retrying, sf.Retrying, sf.FallingBack]
    assert response.host == statuses[-1].host == host_of(other)
    assert len(of_type(chunks, sf.Restart)) == len(down.requests) == 3 and sf.fold(chunks) == response
    assert [request.format for request in up.requests] == [other] and b"Be brief" in up.requests[0].body


@pytest.mark.parametrize(
    "arrived", [["Text"], [CallTool("pay", {"sum": 1}), CallTool("pay", "{", closed=False)]]
)
def test_never_after_text_or_a_complete_call(serve, wire, arrived):
    spare = serve()
    with pytest.raises(sf.PartialResponseError):
        serve(Reply(*arrived, Cut())).client(wire, fallbacks=[spare.client()]).complete("Hi")
    assert spare.requests == []


@pytest.mark.parametrize("failure", [ErrorReply(401), ErrorReply(503, headers={"x-should-retry": "false"})])
def test_a_terminal_failure_moves_on_at_once(serve, failure):
    down = serve(failure)
    assert down.client(fallbacks=[serve("Whole").client("gemini")]).complete("Hi").text == "Whole"
    assert len(down.requests) == 1


def test_a_budget_that_was_set_stands_and_the_last_client_has_the_full_one(serve):
    first, second, last = serve(ErrorReply(503)), serve(ErrorReply(503)), serve(ErrorReply(500, "Last"))
    chain = [second.client(fallbacks=[last.client("gemini")])]
    with pytest.raises(sf.ServerError, match="gemini: Last"):
        first.client(retry=sf.Retry(4, delay=0), fallbacks=chain).complete("Hi")
    assert [len(provider.requests) for provider in (first, second, last)] == [5, 3, 11]


def test_total_spans_the_chain(serve):
    client = serve(ErrorReply(401)).client(
        timeouts=sf.Timeouts(total=0.5), fallbacks=[serve(Stall()).client()]
    )
    with pytest.raises(sf.StreamTimeoutError, match="total"):
        client.complete("Hi")


def test_passthrough_and_credentials_stay_with_the_first_host(serve):
    spare = serve()
    client = serve(ErrorReply(401)).client("anthropic", fallbacks=[spare.client("gemini")])
    client.complete("Hi", extra_body={"top_k": 5}, extra_headers={"x-api-key": "secret", "x-trace": "1"})
    request = spare.requests[0]
    assert "top_k" not in request.json and "x-api-key" not in request.headers and request.headers["x-trace"]


def test_a_model_string_takes_the_clients_settings(serve, monkeypatch):
    spare, session = serve(ErrorReply(503)), requests.Session()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", spare.url)
    session.headers["X-Team"] = "search"
    client = serve(ErrorReply(401)).client(fallbacks=["anthropic:m"], session=session)
    with pytest.raises(sf.ServerError) as caught:
        client.with_options(retry=sf.Retry(1, delay=0)).complete("Hi")
    assert [request.headers["x-team"] for request in spare.requests] == ["search"] * 2
    assert isinstance(caught.value.__context__, sf.AuthenticationError)
    session.auth = ("user", "password")
    with pytest.raises(sf.ConfigError, match="credentials must not reach a fallback"):
        client.with_options(session=session)
