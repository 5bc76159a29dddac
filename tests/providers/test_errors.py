"""HTTP and in-band errors get the right class, and the host's words in one line."""

import json
import pickle

import pytest
from support import DATA, chat, read_json, recordings, sse, strings_under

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
def test_recorded_errors_are_classified(path, serve):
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
def test_an_overflow_error_carries_the_hosts_token_counts(case, serve):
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
def test_unusual_error_bodies_are_classified(serve, status, body, kind, said):
    error = failure(serve, "openai-chat", status, body if isinstance(body, str) else json.dumps(body))
    assert type(error) is kind and said in str(error)


@pytest.mark.parametrize(
    ("detail", "kind", "transient"),
    [
        ({"type": "overloaded_error"}, sf.ServerError, True),
        ({"code": 502}, sf.ServerError, True),
        ({"status": "RESOURCE_EXHAUSTED"}, sf.RateLimitError, True),
        ({"code": "insufficient_quota"}, sf.QuotaExceededError, False),
        ({"code": "tool_use_failed", "status_code": 500}, sf.BadRequestError, True),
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


def in_band(payload):
    return sf.fold(sf.parse_stream("openai-chat", sse(payload))).error


@pytest.mark.parametrize(
    "error",
    [{"type": "service_unavailable_error"}, {"code": "slow_down"}, {"code": "overloaded"}, "Overloaded"],
)
def test_more_in_band_words_for_a_busy_host(error):
    assert in_band({"error": error}).transient


LIMITS_REACHED = "You have reached your specified {}API usage limits. You will regain access on 2027-01-01."
UPSTREAM = {"message": "Provider returned error", "metadata": {"raw": '{"error":"Insufficient Balance"}'}}


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": LIMITS_REACHED.format("")}, sf.QuotaExceededError),
        (400, {"message": LIMITS_REACHED.format("workspace ")}, sf.QuotaExceededError),
        (400, {"message": "Please enable billing.", "status": "FAILED_PRECONDITION"}, sf.QuotaExceededError),
        (
            400,
            {"message": "User location is not supported", "status": "FAILED_PRECONDITION"},
            sf.BadRequestError,
        ),
        (429, {"message": "Insufficient balance or no resource package."}, sf.QuotaExceededError),
        (429, {"message": "Suspended", "type": "exceeded_current_quota_error"}, sf.QuotaExceededError),
        (429, UPSTREAM, sf.QuotaExceededError),
        (429, {"message": "Slow down, or enable billing for a higher limit."}, sf.RateLimitError),
        (
            403,
            {"message": "Flagged", "metadata": {"reasons": ["x"], "flagged_input": "y"}},
            sf.ContentPolicyError,
        ),
        (403, {"message": "Forbidden", "metadata": {"provider_name": "x"}}, sf.AuthenticationError),
    ],
)
def test_the_wording_outranks_the_status(status, error, kind, serve):
    assert type(failure(serve, "openai-chat", status, json.dumps({"error": error}))) is kind
    assert type(in_band({"error": {**error, "code": status}})) is kind


@pytest.mark.parametrize(
    ("message", "numbers"),
    [
        (
            "`inputs` tokens + `max_new_tokens` must be <= 8193. Given: 6100 `inputs` tokens and 4000 "
            "`max_new_tokens`",
            (6100, 4000, 8193),
        ),
        ("`inputs` must have less than 4096 tokens. Given: 5000", (5000, None, 4096)),
        ("Your request exceeded model token limit: 131072", (None, None, 131072)),
        ("prompt token count of 140000 exceeds the limit of 128000", (140000, None, 128000)),
        ("Input length 9000 exceeds the maximum allowed input length of 8192 tokens", (9000, None, 8192)),
        ("Range of input length should be [1, 30720]", (None, None, 30720)),
        ("invalid params, context window exceeds limit", (None, None, None)),
        ("Prompt exceeds max length", (None, None, None)),
        ("Context size has been exceeded.", (None, None, None)),
    ],
)
def test_overflow_in_more_hosts_words(message, numbers):
    error = in_band({"error": {"message": message, "code": 500}})
    assert type(error) is sf.ContextOverflowError
    assert (error.input_tokens, error.requested_output_tokens, error.context_limit) == numbers


ENVELOPES = [
    {"base_resp": {"status_code": 1027, "status_msg": "Said"}},
    {"success": False, "errors": [{"code": 7003, "message": "Said"}]},
    {"success": False, "msg": "Said"},
    {"code": 1301, "msg": "Said"},
    {"code": "InvalidParameter", "message": "Said", "request_id": "r"},
    {"error_code": 336003, "error_msg": "Said"},
    {"statusCode": 404, "message": "Said"},
    {"status": "error", "message": "Said"},
    {"detail": "Said"},
    {"fault": {"faultstring": "Said"}},
    {"header": {"code": 10013, "message": "Said"}},
    {"Response": {"Error": {"Code": "FailedOperation", "Message": "Said"}}},
]


@pytest.mark.parametrize("envelope", ENVELOPES, ids=json.dumps)
def test_an_error_is_an_error_in_any_envelope_and_under_any_status(serve, wire, envelope):
    for status in (200, 400):
        reply = HttpReply(json.dumps(envelope), status=status, headers={"content-type": "application/json"})
        response = sf.fold(serve(reply).client(wire).stream("Hi").events())
        assert (response.error.message, response.attempts) == ("Said", 1)


@pytest.mark.parametrize("envelope", ENVELOPES, ids=json.dumps)
def test_an_error_in_any_envelope_does_not_end_as_a_whole_answer(serve, envelope):
    body = sse(chat({"content": "Half"}), {"choices": None, **envelope}, envelope, "[DONE]")
    response = sf.fold(serve(HttpReply(body)).client().stream("Hi").events())
    assert (response.text, response.partial, response.error.message) == ("Half", True, "Said")


#: By host, an event that ends a turn well, with further fields.
GOOD_ENDINGS = [
    ("openai-chat", lambda more: chat(finish="stop", **more)),
    ("openai", lambda more: {"type": "response.completed", "response": {}, **more}),
    ("openai", lambda more: {"type": "response.completed", "response": more}),
    ("openai", lambda more: {"object": "response", "status": "completed", **more}),
    ("anthropic", lambda more: {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, **more}),
    ("anthropic", lambda more: {"type": "message", "content": [], "stop_reason": "end_turn", **more}),
    ("gemini", lambda more: {"candidates": [{"finishReason": "STOP"}], **more}),
    ("gemini-interactions", lambda more: {"event_type": "interaction.completed", **more}),
    ("gemini-interactions", lambda more: {"event_type": "interaction.completed", "interaction": more}),
]


@pytest.mark.parametrize(("host", "ending"), GOOD_ENDINGS)
@pytest.mark.parametrize("envelope", [{"error": {"message": "Said"}}, *ENVELOPES[:2]], ids=json.dumps)
def test_an_error_beside_a_good_ending_is_an_error_and_a_blank_one_is_not(serve, host, ending, envelope):
    blank = {"error": {"code": None, "message": ""}, "base_resp": {"status_code": 0}}
    client = serve(HttpReply(sse(ending(envelope))), HttpReply(sse(ending(blank)))).client(host)
    assert sf.fold(client.stream("Hi").events()).error.message == "Said"
    assert client.complete("Hi").finish_reason == "stop"


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("insufficient balance", sf.QuotaExceededError),
        ("rate limit exceeded(RPM)", sf.RateLimitError),
        ("The model is overloaded", sf.ServerError),
    ],
)
def test_an_error_beside_a_choice_with_an_unknown_code_is_told_by_its_words(said, kind):
    error = in_band(chat(finish="stop", base_resp={"status_code": 1002, "status_msg": said}))
    assert (type(error), error.transient) == (kind, kind.transient)


@pytest.mark.parametrize(
    "fields",
    [
        {"base_resp": {"status_code": 0, "status_msg": "success"}},
        {"code": 0, "message": "Served"},
        {"code": 20000, "message": "Success"},
        {"success": True, "errors": [], "msg": "ok", "code": 200},
        {"type": "warning", "code": "deprecated", "message": "Soon gone"},
        {"message": "keep-alive"},
    ],
)
def test_an_envelope_that_reports_no_failure_is_no_error(serve, fields):
    blank = {"message": "", "code": None}
    body = sse(chat({"content": "Whole"}, error=blank, **fields), fields, chat(finish="stop"), "[DONE]")
    assert serve(HttpReply(body)).client().complete("Hi").text == "Whole"


def test_an_error_status_may_have_an_event_as_its_body(serve):
    body = 'event: error\ndata: {"error": {"message": "Spent", "code": "usage_limit_reached"}}\n\n'
    error = failure(serve, "openai-chat", 429, body)
    assert (type(error), error.message) == (sf.QuotaExceededError, "Spent")


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    "detail", [{"code": "tool_use_failed"}, {"code": "json_validate_failed", "failed_generation": "{"}]
)
def test_what_the_model_garbled_is_asked_for_again(serve, status, detail):
    refusal = json.dumps({"error": {"message": "Failed", "type": "invalid_request_error", **detail}})
    response = serve(HttpReply(refusal, status=status), "Whole").client("groq").complete("Hi")
    assert (response.text, response.attempts) == ("Whole", 2)


def test_a_failure_that_a_gateway_calls_stop_is_an_error(serve):
    choice = {"delta": {}, "finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}
    with pytest.raises(sf.GenerationError, match="MALFORMED_FUNCTION_CALL"):
        serve(HttpReply(sse({"choices": [choice]}, "[DONE]"))).client("openrouter").complete("Hi")
