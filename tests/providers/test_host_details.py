"""Logprobs, cost, headers, extra fields and raw events."""

import asyncio
import json
import math
import pickle
import sys
from collections import defaultdict
from decimal import Decimal

import attrs
import pytest
from support import DATA, SSE_ONLY, chat, read_json, recordings, sse

import streamfold as sf
from streamfold.testing import Cut, End, ErrorReply, Fail, Reply, Think

TOKENS = (
    sf.TokenLogprob("Ja", -0.25, (sf.TokenLogprob("Ja", -0.25), sf.TokenLogprob("Nein", -2.0))),
    sf.TokenLogprob("!", 0.0),
)


def reopened(response):
    return [sf.loads(sf.dumps([response]))[0], pickle.loads(pickle.dumps(response))]


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "gemini"])
def test_logprobs_arrive_with_their_text(format, serve):
    stream = serve(Reply(*TOKENS)).client(format).stream("Hi", logprobs=2)
    deltas = [(chunk.text, chunk.logprobs) for chunk in stream if isinstance(chunk, sf.TextDelta)]
    assert deltas == [("Ja", TOKENS[:1]), ("!", TOKENS[1:])]
    assert [each.logprobs for each in (stream.result(), *reopened(stream.result()))] == [TOKENS] * 3


def test_the_committed_sample_opens_whole():
    sample = DATA / "saved" / "version-1-sources.json"
    (response,) = sf.loads(sample.read_bytes())
    (citation,) = response.citations
    assert (citation.title, response.text[citation.start : citation.end]) == ("Otters", "sie schwimmen")
    assert (response.logprobs[0].top[0].token, response.usage.cost) == ("Nein", Decimal("0.00123"))
    assert json.loads(sf.dumps([response])) == read_json(sample)


def test_what_an_earlier_release_saved_has_no_host_details():
    response = sf.loads((DATA / "saved" / "version-1.json").read_bytes())[2]
    assert not any(
        [response.citations, response.logprobs, response.extra, response.headers, response.usage.raw]
    )


def test_a_probability_of_zero_is_saved_as_json():
    choice = {
        "delta": {},
        "finish_reason": "stop",
        "logprobs": {"content": [{"token": "a", "logprob": None}]},
    }
    response = sf.fold(sf.parse_stream("openai-chat", sse({"choices": [choice]})))
    saved = json.loads(json.dumps(response.to_dict(), allow_nan=False))
    assert sf.Response.from_dict(saved).logprobs == (sf.TokenLogprob("a", -math.inf),)


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.00123}, Decimal("0.00123")),
        ({"cost": 0}, Decimal(0)),
        ({"cost": {"request_cost": 0.005, "total_cost": 0.006}}, Decimal("0.006")),
        ({"cost_in_usd_ticks": 1_230_000}, Decimal("0.000123")),
        ({"cost": "free"}, None),
        ({}, None),
    ],
)
def test_the_reported_cost(reported, cost):
    usage = {"prompt_tokens": 3, "completion_tokens": 4, "audio": None, **reported}
    response = sf.fold(sf.parse_stream("openai-chat", sse(chat(finish="stop", usage=usage))))
    for each in (response, *reopened(response)):
        assert (each.usage, each.usage.cost, each.usage.raw) == (sf.Usage(3, 4), cost, usage)


def test_a_sum_has_a_cost_only_if_every_part_does():
    paid = sf.Usage(1, 1, cost=Decimal("0.1"))
    assert (sf.Usage() + paid + paid).cost == Decimal("0.2")
    assert (paid + sf.Usage(1, 1)).cost is None


def test_cost_and_extra_fields_in_every_format(serve, wire, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)  # a reported cost needs no prices
    response = serve(Reply("Hi", End(cost=0.5, extra={"service_tier": "flex"}))).client(wire).complete("Hi")
    for each in (response, *reopened(response)):
        assert (each.estimate_cost(), each.extra["service_tier"]) == (Decimal("0.5"), "flex")
    with pytest.raises(sf.ConfigError, match=r"streamfold\[cost\]"):
        attrs.evolve(response, usage=sf.Usage(1, 1)).estimate_cost()


def test_the_estimate_prices_all_that_was_billed():
    response = sf.Response(usage=sf.Usage(1_000_000, 100_000), host="openai", model="gpt-4o-2024-08-06")
    assert response.estimate_cost() == Decimal("3.5")
    assert attrs.evolve(response, billed_usage=response.usage + response.usage).estimate_cost() == 7
    assert attrs.evolve(response, usage=sf.Usage(1_000_000, 0, 1_000_000)).estimate_cost() == Decimal("1.25")
    assert attrs.evolve(response, host="my-gateway").estimate_cost() == Decimal("3.5")
    for unknown in ({"model": "no-such-model"}, {"model": None}, {"host": "ollama"}, {"usage": None}):
        assert attrs.evolve(response, **unknown).estimate_cost() is None


def test_headers_are_the_last_attempts_without_cookies_and_are_not_saved(serve, wire):
    headers = {"X-RateLimit-Remaining-Tokens": "990", "Set-Cookie": "session=secret"}
    provider = serve(Reply(Think("Hm"), Cut(), headers={"x-first": "1"}), Reply("Hi", headers=headers))
    response = provider.client(wire).complete("Hi")
    assert (
        response.headers["x-ratelimit-remaining-tokens"] == response.headers["X-RATELIMIT-REMAINING-TOKENS"]
    )
    assert "set-cookie" not in response.headers and "x-first" not in response.headers
    assert "remaining-tokens" not in sf.dumps([response]).lower()


def test_a_rejected_request_keeps_its_response_headers(serve):
    provider = serve(ErrorReply(429, headers={"x-ratelimit-reset-tokens": "6m0s"}))
    with pytest.raises(sf.RateLimitError) as raised:
        provider.client().complete("Hi", max_retries=0)
    assert raised.value.response.headers["x-ratelimit-reset-tokens"] == "6m0s"


@SSE_ONLY
def test_on_event_gets_every_event_of_every_attempt(serve, wire):
    replies = [Reply(Fail()), Reply("Hi there", b"event: new\nid: 7\ndata: {}\n\n")]
    seen, seen_async = [], []
    serve(*replies).client(wire).complete("Hi", on_event=seen.append)
    asyncio.run(serve(*replies).async_client(wire).complete("Hi", on_event=seen_async.append))
    sent = [event for reply in replies for event in sf.parse_event_stream(reply.body(wire))]
    assert [(event.event, event.id) for event in seen] == [(event.event, event.id) for event in sent]
    assert sf.ServerSentEvent("new", "{}", "7") in seen and seen_async == seen


def test_a_failing_on_event_is_logged_and_a_wrong_one_refused(serve, caplog):
    client = serve("Hi").client()
    assert client.complete("Hi", on_event=lambda event: 1 / 0).text == "Hi"
    assert "the on_event callback raised" in caplog.text
    with pytest.raises(sf.ConfigError, match="on_event must be a plain function"):
        client.stream("Hi", on_event=asyncio.sleep)


#: What may be dropped, by the name of a field or of any object around it.
PADDING = {
    *("obfuscation", "p"),  # random filler
    *("type", "object", "role", "index", "sequence_number", "item_id", "status"),  # framing
    *("output_index", "content_index", "summary_index", "annotation_index", "jsonPath"),
    *("instructions", "tools", "format", "verbosity"),  # the request, sent back
    *("bytes", "token_id", "channel"),  # other spellings of a token or of its block's type
}


def leaves(value, path=()):
    if isinstance(value, dict):
        for name, member in value.items():
            yield from leaves(member, (*path, name))
    elif isinstance(value, list):
        for member in value:
            yield from leaves(member, path)
    elif value:
        yield path, value


@pytest.mark.parametrize("path", recordings("*/*.sse"))
def test_every_field_of_a_recording_reaches_the_response(path):
    """A field has arrived if one of its values is in the response. Later counts replace earlier ones."""
    body = path.read_bytes()
    response = sf.fold(sf.parse_stream(path.parent.name, body))
    kept = [value for _, value in leaves(response.to_dict())]
    kept += [value for call in response.tool_calls for _, value in leaves(call.parse_arguments())]
    text = "\n".join([*map(str, kept), json.dumps(response.to_dict(), ensure_ascii=False)])
    counts = {field for field, _ in leaves(response.usage and response.usage.raw)}
    fields = defaultdict(list)
    for event in sf.parse_event_stream(body):
        for field, value in leaves(json.loads(event.data) if event.data.startswith("{") else None):
            fields[field].append(value)

    def arrived(field, values):
        if PADDING.intersection(field) or (field[:2] == ("message", "usage") and field[2:] in counts):
            return True
        if field[:2] == ("response", "output"):  # the items again, encrypted anew
            return ("item", *field[2:]) in fields or values[-1] in kept
        if field[0] == "error":
            return f'"{field[-1]}"' in response.error.body
        return any(value in text if isinstance(value, str) else value in kept for value in values)

    assert [".".join(field) for field, values in fields.items() if not arrived(field, values)] == []
