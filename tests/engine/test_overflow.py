"""Recovery from a context overflow."""

import itertools
import json

import attrs
import pytest
from support import DATA, read_json

import streamfold as sf
from streamfold.testing import ErrorReply, HttpReply

CAP_KEYS = ("max_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")


def cap_of(request):
    places = ("generationConfig", "generation_config", "inferenceConfig")
    body = next(filter(None, map(request.json.get, places)), request.json)
    return next((body[key] for key in CAP_KEYS if key in body), None)


def overflow(used, cap=9999, limit=10_000, **options):
    return ErrorReply(
        400, f"input length and `max_tokens` exceed context limit: {used} + {cap} > {limit}", **options
    )


def outcome(client, **options):
    return sf.fold(client.stream("Hi", **options).events())


@pytest.mark.parametrize("case", read_json(DATA / "quirks" / "overflow.json"), ids=lambda case: case["host"])
@pytest.mark.in_turns("wire")
def test_every_wording(serve, wire, case):
    provider, statuses = serve(HttpReply(case["body"], status=case["status"]), "Fits"), []
    sent = case["requested_output_tokens"] or 4096
    used, limit = case["input_tokens"], case["context_limit"]
    expected = limit - used if used and limit else sent // 2 if case["requested_output_tokens"] else 0
    client = provider.client(wire if case["status"] != 200 else "openai", on_status=statuses.append)
    response = outcome(client, max_tokens=sent)
    if expected >= 256:
        assert response.text == "Fits" and list(map(cap_of, provider.requests)) == [sent, expected]
        assert [(status.previous, status.max_tokens) for status in statuses] == [(sent, expected)]
    else:
        assert type(response.error) is sf.ContextOverflowError and (len(provider.requests), statuses) == (
            1,
            [],
        )


def test_no_progress_raises_the_first_error(serve, wire):
    provider = serve(overflow(6000), overflow(6000, cap=4000))
    error = outcome(provider.client(wire), max_tokens=9999).error
    assert error.requested_output_tokens == 9999 and list(map(cap_of, provider.requests)) == [9999, 4000]


def test_the_cap_to_beat_is_ours_and_not_the_quoted_one(serve, wire):
    provider = serve(overflow(6000))
    assert outcome(provider.client(wire), max_tokens=3000).partial and len(provider.requests) == 1


def test_with_no_cap_sent_there_is_none_to_lower(serve):
    provider = serve(overflow(6000))
    assert outcome(provider.client()).partial and len(provider.requests) == 1


def test_halving_stops_at_the_floor(serve, wire):
    provider = serve(
        ErrorReply(400, "maximum context length is 9 tokens. However, you requested 2048 output tokens")
    )
    outcome(provider.client(wire), max_tokens=2048)
    assert list(map(cap_of, provider.requests)) == [2048, 1024, 512, 256]


def test_neither_the_verdict_nor_the_budget_governs_lowering_the_cap(serve, wire):
    provider = serve(overflow(6000, headers={"x-should-retry": "false"}), "Fits")
    assert outcome(provider.client(wire), max_tokens=9999, max_retries=0).text == "Fits"


@pytest.mark.parametrize(("used", "budgets"), [(6000, [8000, 2000]), (8500, [8000, 1024]), (9500, [8000])])
def test_the_thinking_budget_follows_the_cap(serve, used, budgets):
    provider = serve(overflow(used), "Fits")
    outcome(provider.client("anthropic"), max_tokens=9999, reasoning=8000)
    assert [request.json["thinking"]["budget_tokens"] for request in provider.requests] == budgets


def test_a_cap_pinned_by_extra_body_is_not_sent_twice(serve):
    provider = serve(overflow(6000))
    assert outcome(provider.client(), extra_body={"max_tokens": 9999}).partial and len(provider.requests) == 1


def in_body(request, number):
    return attrs.evolve(request, body=json.dumps({**json.loads(request.body), "nonce": number}).encode())


@pytest.mark.parametrize(
    "change",
    [
        in_body,
        lambda request, number: attrs.evolve(request, url=f"{request.url}#{number}"),
        lambda request, number: attrs.evolve(request, headers={"x-nonce": str(number)}),
        lambda request, number: attrs.evolve(request, cap_paths=()),
        lambda request, number: attrs.evolve(request, body=b"not JSON " + request.body),
    ],
    ids=["body", "url", "headers", "undeclared", "not-json"],
)
def test_a_rebuilt_request_that_differs_elsewhere_leaves_no_trace(serve, wire, change):
    inner, numbers = sf.Host.named(wire).adapter, itertools.count()

    class Drifting(sf.Adapter):
        format = "drifting"
        make_reader = inner.make_reader

        def build_request(self, endpoint, prompt):
            return change(inner.build_request(endpoint, prompt), next(numbers))

    provider, statuses = serve(overflow(6000), "Fits"), []
    client = sf.Client("m", host=sf.Host("mine", Drifting(), provider.url), on_status=statuses.append)
    response = outcome(client, max_tokens=9999)
    assert type(response.error) is sf.ContextOverflowError
    assert (response.attempts, len(provider.requests), statuses) == (1, 1, [])
