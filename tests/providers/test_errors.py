"""HTTP and in-band errors get the right class, and the host's words in one line."""

import json
import pickle

import pytest
from support import DATA, read_json, recordings, sse, strings_under

import streamfold as sf
from streamfold.testing import HttpReply


def failure(serve, wire, status, body, headers=None):
    provider = serve(HttpReply(body, status=status, headers=headers or {}))
    with pytest.raises(sf.StreamfoldError) as caught:
        provider.client(wire).complete("hi", max_retries=0)
    return caught.value


def expected_class(name):
    if "context-length" in name:
        return sf.ContextOverflowError
    if "bad-key" in name or "-401-" in name:
        return sf.AuthenticationError
    return sf.RateLimitError if "-429-" in name else sf.BadRequestError


@pytest.mark.parametrize("path", recordings("errors/*.json"))
def test_recorded_errors(path, serve):
    recorded, host = read_json(path), path.stem.split("-")[0]
    wire = {"anthropic": "anthropic", "google": "gemini", "vertex": "gemini"}.get(host, "openai-chat")
    framing = ("content-length", "content-encoding", "transfer-encoding", "connection")
    headers = {name: value for name, value in recorded["headers"].items() if name.lower() not in framing}
    error = failure(serve, wire, recorded["status"], recorded["body"], headers)
    said = next(strings_under(json.loads(recorded["body"]), {"message", "error", "detail"}))
    assert type(error) is expected_class(path.stem)
    assert " ".join(said.split()) in str(error)
    assert str(error).startswith(f"{wire}: ") and len(str(error).splitlines()) == 1
    assert (error.status_code, error.body) == (recorded["status"], recorded["body"])


@pytest.mark.parametrize("case", read_json(DATA / "quirks" / "overflow.json"), ids=lambda case: case["host"])
def test_overflow_numbers(case, serve):
    error = failure(serve, "openai" if case["status"] == 200 else "openai-chat", case["status"], case["body"])
    assert type(error) is sf.ContextOverflowError
    for number in ("input_tokens", "requested_output_tokens", "context_limit"):
        assert getattr(error, number) == case[number]


PER_DAY = {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}


@pytest.mark.parametrize(
    ("status", "body", "kind", "said"),
    [
        (429, {"error": {"message": "Spent", "code": "insufficient_quota"}}, sf.QuotaExceededError, "Spent"),
        (429, {"error": {"message": "Daily", **PER_DAY}}, sf.QuotaExceededError, "Daily"),
        (
            429,
            {"error": {"message": "Cap", "details": {"error_code": "enforced_spend_limit_reached"}}},
            sf.QuotaExceededError,
            "Cap",
        ),
        (400, {"error": {"message": "Your credit balance is too low"}}, sf.QuotaExceededError, "too low"),
        (
            429,
            {"error": {"message": "Please reduce the length of the messages"}},
            sf.RateLimitError,
            "reduce",
        ),
        (422, {"message": {"detail": [{"msg": "Extra inputs"}]}}, sf.BadRequestError, "Extra inputs"),
        (403, {"message": "Forbidden"}, sf.AuthenticationError, "Forbidden"),
        (
            502,
            "<html><head><title>502 Bad Gateway</title></head></html>",
            sf.ServerError,
            "'502 Bad Gateway'",
        ),
        (500, "boom\n\x1b[2Jmore", sf.ServerError, "boom [2Jmore"),
        (503, "", sf.ServerError, "no body"),
        (400, [1, None], sf.BadRequestError, "[1, null]"),
    ],
)
def test_other_bodies(serve, status, body, kind, said):
    error = failure(serve, "openai-chat", status, body if isinstance(body, str) else json.dumps(body))
    assert type(error) is kind and said in str(error)


@pytest.mark.parametrize(
    ("detail", "kind", "transient"),
    [
        ({"type": "overloaded_error"}, sf.ServerError, True),
        ({"code": 502}, sf.ServerError, True),
        ({"status": "RESOURCE_EXHAUSTED"}, sf.RateLimitError, True),
        ({"code": "insufficient_quota"}, sf.QuotaExceededError, False),
        ({"code": "tool_use_failed", "status_code": 500}, sf.BadRequestError, False),
        ({"code": "never_seen"}, sf.ServerError, False),
    ],
)
def test_in_band_errors(wire, detail, kind, transient):
    error = sf.fold(sf.parse_stream(wire, sse({"error": {"message": "Said", **detail}}))).error
    assert (type(error), error.transient, error.message) == (kind, transient, "Said")


def test_an_error_pickles_with_all_that_it_carries(serve):
    error = failure(
        serve, "anthropic", 400, '{"error": {"message": "prompt is too long: 9 tokens > 5 maximum"}}'
    )
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.context_limit, copy.request_id) == (
        type(error),
        str(error),
        5,
        "req_1",
    )
    assert copy.response == error.response and copy.response.finish_reason == "error"
