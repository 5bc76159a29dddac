"""Reading Converse: recordings, damage, limits and errors."""

import base64
import json
import random
import struct
import tracemalloc
from zlib import crc32

import botocore.session
import pytest
from botocore.config import Config
from botocore.eventstream import EventStreamBuffer
from botocore.exceptions import ClientError
from support import of_type, pieces, read_json, recordings, run_cli, sse, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, Fail, HttpReply, Reply, Think

WIRE = "bedrock-converse"
RECORDINGS = recordings("bedrock/*.bin")
WHOLE = Reply("3°C🙂", CallTool("weather")).body(WIRE)


def prelude(length, headers_length):
    lengths = struct.pack(">II", length, headers_length)
    return lengths + struct.pack(">I", crc32(lengths))


def header(name, value):
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()


def frame(headers, payload=b""):
    start = prelude(16 + len(headers) + len(payload), len(headers)) + headers + payload
    return start + struct.pack(">I", crc32(start))


def event(name, more_headers=b"", **payload):
    headers = more_headers + header(":message-type", "event") + header(":event-type", name)
    return frame(headers, json.dumps(payload).encode())


def delta(index=0, **fields):
    return event("contentBlockDelta", contentBlockIndex=index, delta=fields)


def start(index=0, **fields):
    return event("contentBlockStart", contentBlockIndex=index, start=fields)


def stop(index=0):
    return event("contentBlockStop", contentBlockIndex=index)


def ending(reason="end_turn", **usage):
    return event("messageStop", stopReason=reason) + event("metadata", usage=usage)


def exception(name, message):
    headers = header(":message-type", "exception") + header(":exception-type", name)
    return frame(headers, json.dumps({"message": message}).encode())


def fold(*parts, **options):
    return sf.fold(sf.parse_stream(WIRE, parts, **options))


def botocore_messages(body):
    buffer = EventStreamBuffer()
    buffer.add_data(body)
    return list(buffer)


@pytest.mark.parametrize("path", RECORDINGS)
def test_a_recording_folds_to_its_result(path, serve):
    body, expected = path.read_bytes(), read_json(path.with_suffix(".json"))
    response = fold(body)
    assert (response.text, response.reasoning) == (expected["text"], expected["reasoning"])
    assert (response.raw_finish_reason, response.error) == (expected["raw_finish_reason"], None)
    calls = [
        {"id": call.id, "name": call.name, "arguments": call.parse_arguments()}
        for call in response.tool_calls
    ]
    assert calls == expected["tool_calls"]
    states = [block.replay.data for block in response.blocks if block.replay]
    assert list(strings_under(states, {"signature", "data"})) == expected["signatures"]
    assert {name: getattr(response.usage, name) for name in expected["usage"]} == expected["usage"]
    assert response.usage.raw["totalTokens"] == response.usage.total_tokens

    live = serve(HttpReply(pieces(body, 97))).client("bedrock").complete("Hi")
    assert (live.text, live.usage, live.citations) == (response.text, response.usage, response.citations)
    assert sf.loads(sf.dumps([live])) == [live]


@pytest.mark.parametrize("path", RECORDINGS)
def test_a_recording_may_be_split_at_any_byte(path):
    body = path.read_bytes()
    chunks = list(sf.parse_stream(WIRE, body))
    for size in (1, 2, 7, 61, 1021):
        assert list(sf.parse_stream(WIRE, pieces(body, size))) == chunks


def test_a_converse_body_folds_the_same_with_one_split_at_any_byte():
    chunks = list(sf.parse_stream(WIRE, WHOLE))
    for place in range(len(WHOLE)):
        assert list(sf.parse_stream(WIRE, [WHOLE[:place], WHOLE[place:]])) == chunks


def assert_no_damage_passes(body, places):
    whole = fold(body)
    answer_end = len(body) - botocore_messages(body)[-1].prelude.total_length  # only the usage follows
    for place in places:
        cut = fold(body[:place])
        if place < answer_end:
            assert cut.partial and isinstance(cut.error, sf.TruncatedStreamError), place
            assert whole.text.startswith(cut.text)
        else:
            assert (cut.blocks, cut.finish_reason, cut.usage) == (whole.blocks, whole.finish_reason, None)
        flipped = fold(body[:place], bytes([body[place] ^ 1 << place % 8]), body[place + 1 :])
        assert flipped.partial and type(flipped.error) is sf.ProtocolError, place
        assert whole.text.startswith(flipped.text)


def test_a_cut_or_a_flipped_bit_never_passes_as_whole():
    assert_no_damage_passes(WHOLE, range(len(WHOLE)))


@pytest.mark.parametrize("path", RECORDINGS)
def test_a_cut_or_a_flipped_bit_in_a_recording_never_passes_as_whole(path):
    body = path.read_bytes()
    assert_no_damage_passes(body, random.Random(path.name).sample(range(len(body)), 40))


def test_fuzzed_frames_are_read_as_botocore_reads_them():
    chance = random.Random(16)
    values = {
        0: b"",
        1: b"",
        2: b"a",
        3: b"ab",
        4: b"abcd",
        5: bytes(8),
        6: b"\0\2\xff\0",
        8: bytes(8),
        9: bytes(16),
    }
    for _ in range(200):
        body = b""
        for _ in range(chance.randrange(1, 8)):
            kinds = chance.sample(sorted(values), chance.randrange(4))
            others = b"".join(bytes([1, ord("a") + kind, kind]) + values[kind] for kind in kinds)
            text = "".join(chance.choices("ab \n\0é🙂", k=chance.randrange(40)))
            body += event("contentBlockDelta", others, contentBlockIndex=0, delta={"text": text})
        expected = "".join(
            json.loads(message.payload)["delta"]["text"] for message in botocore_messages(body)
        )
        response = fold(*pieces(body + ending(), chance.randrange(1, 300)))
        assert (response.text, response.finish_reason) == (expected, "stop")


def test_fuzzed_damage_ends_in_one_finish_however_it_is_split():
    chance = random.Random(16)
    for _ in range(500):
        place, noise = chance.randrange(len(WHOLE) - 400), chance.randbytes(chance.randrange(4, 40))
        body = chance.choice(
            [
                WHOLE[:place] + noise + WHOLE[place:],
                WHOLE[:place] + WHOLE[place + len(noise) :],
                delta(text="Hi") + frame(noise, noise),
                delta(text="Hi") + frame(header(":event-type", "contentBlockDelta"), noise) + ending(),
                prelude(chance.randrange(200), chance.randrange(200)) + noise * 9,
            ]
        )
        chunks = list(sf.parse_stream(WIRE, body))
        assert of_type(chunks, sf.Finish) == chunks[-1:] and chunks[-1].error
        assert list(sf.parse_stream(WIRE, pieces(body, chance.randrange(1, 50)))) == chunks


@pytest.mark.parametrize("before", [b"", delta(text="Hi")])
@pytest.mark.parametrize(
    ("limits", "words"),
    [(sf.Limits(), "event_bytes"), (sf.Limits(event_bytes=0), "response_bytes")],
)
def test_a_huge_length_is_refused_before_anything_is_allocated(before, limits, words):
    def source():
        yield before + prelude(2**32 - 1, 0)
        pytest.fail("the frame's body was asked for")

    tracemalloc.start()
    try:
        response = sf.fold(sf.parse_stream(WIRE, source(), limits=limits))
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert isinstance(response.error, sf.LimitExceededError) and words in response.error.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "the body is empty"),
        (b"<html><title>Sign in to the network</title></html>", "Sign in to the network"),
        (b'{"message": "The gateway timed out"}', "The gateway timed out"),
        (sse({"choices": []}), "not in the bedrock-converse format"),
        (event("chunk", bytes="e30="), "not in the bedrock-converse format"),
    ],
)
def test_a_body_of_another_kind_is_named(body, words):
    for size in (1, 1000):
        assert words in fold(*pieces(body, size)).error.message


def test_a_gateway_that_answers_with_one_document():
    content = [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}},
        {"citationsContent": {"content": [{"text": "Snow."}], "citations": [{"title": "Forecast"}]}},
        {"toolUse": {"toolUseId": "t1", "name": "weather", "input": {"city": "Oslo"}}},
    ]
    document = {
        "output": {"message": {"content": content}},
        "stopReason": "tool_use",
        "usage": {"outputTokens": 5},
    }
    response = fold(json.dumps(document).encode())
    assert (response.reasoning, response.text, response.finish_reason) == ("Hm.", "Snow.", "tool_calls")
    assert response.tool_calls[0].parse_arguments() == {"city": "Oslo"}
    assert (response.citations[0].title, response.usage.output_tokens) == ("Forecast", 5)


def test_citations_cover_their_text_block():
    page = {
        "title": "Atlas",
        "sourceContent": [{"text": "Oslo"}],
        "location": {"documentPage": {"documentIndex": 1}},
    }
    web = {"location": {"web": {"url": "https://example.com/a"}}}
    first = delta(0, text="See: ") + stop(0)
    response = fold(
        first, delta(1, citation=page), delta(1, text="Oslo."), delta(1, citation=web), stop(1), ending()
    )
    assert [
        (c.url, c.title, c.quote, response.text[c.start : c.end], c.data) for c in response.citations
    ] == [
        (None, "Atlas", "Oslo", "Oslo.", page),
        ("https://example.com/a", None, None, "Oslo.", web),
    ]


def test_usage_includes_the_cache_and_other_fields_are_kept():
    usage = {"inputTokens": 3, "cacheReadInputTokens": 20, "cacheWriteInputTokens": 100, "outputTokens": 7}
    closing = event(
        "messageStop", stopReason="guardrail_intervened", additionalModelResponseFields={"a": 1}, p="abc"
    )
    response = fold(
        delta(text="No."), delta(novel=2), closing, event("metadata", usage=usage, trace={"b": 2})
    )
    assert (response.usage, response.finish_reason) == (sf.Usage(123, 7, 20, 100), "content_filter")
    assert response.extra == {"novel": [2], "additionalModelResponseFields": {"a": 1}, "trace": {"b": 2}}


def test_usage_may_come_in_a_second_metadata_event():
    closing = event("messageStop", stopReason="end_turn") + event("metadata", trace={"b": 2})
    response = fold(delta(text="Hi"), closing, event("metadata", usage={"outputTokens": 7}))
    assert (response.usage.output_tokens, response.extra) == (7, {"trace": {"b": 2}})


def test_members_that_are_absent_or_null_say_nothing():
    bare = [event(name, contentBlockIndex=0) for name in ("contentBlockStart", "contentBlockDelta")]
    response = fold(*bare, start(toolUse=None), delta(text="Hi"), delta(text=None, toolUse=None), ending())
    assert (response.blocks, response.finish_reason) == ((sf.Text("Hi"),), "stop")


def test_binary_content_in_fragments_is_joined():
    halves = [base64.b64encode(half).decode() for half in (b"a", b"bc")]
    redacted = [delta(0, reasoningContent={"redactedContent": half}) for half in halves]
    image = [
        start(1, image={"format": "png"}),
        *(delta(1, image={"source": {"bytes": half}}) for half in halves),
    ]
    response = fold(*redacted, stop(0), *image, stop(1), ending())
    assert [block.data for block in response.blocks] == [
        {"data": "YWJj"},
        {"format": "png", "source": {"bytes": "YWJj"}},
    ]


@pytest.mark.parametrize("arguments", ["", '{"city": "Os'])
def test_a_call_that_the_cap_cut_is_not_complete(arguments):
    call = (
        start(toolUse={"toolUseId": "t1", "name": "weather"}) + delta(toolUse={"input": arguments}) + stop()
    )
    response = fold(call, ending("max_tokens"))
    assert response.finish_reason == "length" and not response.tool_calls


@pytest.mark.parametrize(
    ("name", "message", "kind", "transient"),
    [
        ("throttlingException", "Too many requests", sf.RateLimitError, True),
        ("throttlingException", "Too many tokens per day, please wait", sf.QuotaExceededError, False),
        ("internalServerException", "Oops", sf.ServerError, True),
        ("serviceUnavailableException", "Busy", sf.ServerError, True),
        ("modelStreamErrorException", "The model broke off", sf.ServerError, True),
        ("validationException", "Malformed", sf.BadRequestError, False),
        ("validationException", "Input is too long for requested model.", sf.ContextOverflowError, False),
        ("novelException", "Unheard of", sf.ServerError, False),
    ],
)
def test_an_exception_in_the_stream(name, message, kind, transient):
    as_error = frame(
        header(":message-type", "error") + header(":error-code", name) + header(":error-message", message)
    )
    for failure in (exception(name, message), as_error, event(name, message=message)):
        response = fold(delta(text="Hi"), failure, ending())
        error = response.error
        assert (response.text, response.finish_reason) == ("Hi", "interrupted")
        assert (type(error), error.message, error.transient, error.status_code) == (
            kind,
            message,
            transient,
            None,
        )


@pytest.mark.parametrize(
    ("name", "status", "kind"),
    [
        ("ThrottlingException", 429, sf.RateLimitError),
        ("ModelNotReadyException", 429, sf.RateLimitError),
        ("ModelTimeoutException", 408, sf.ServerError),
        ("ModelStreamErrorException", 424, sf.ServerError),
        ("ModelErrorException", 424, sf.BadRequestError),
        ("ServiceQuotaExceededException", 400, sf.QuotaExceededError),
        ("AccessDeniedException", 403, sf.AuthenticationError),
        ("ResourceNotFoundException", 404, sf.BadRequestError),
        ("", 502, sf.ServerError),
    ],
)
def test_an_exception_over_http(serve, name, status, kind):
    headers = {"X-Amzn-ErrorType": f"{name}:http://internal.amazon.com/coral/", "X-Amzn-RequestId": "r-7"}
    with pytest.raises(kind) as caught:
        serve(ErrorReply(status, "No", headers=headers)).client("bedrock").complete("Hi", max_retries=0)
    error = caught.value
    assert (type(error), error.message, error.status_code, error.request_id) == (kind, "No", status, "r-7")


@pytest.mark.parametrize("field", ["Message", "originalMessage"])
def test_amazons_other_fields_for_a_message(serve, field):
    refusal = HttpReply(json.dumps({field: "No"}), status=403)
    assert serve(refusal).client("bedrock").map(["Hi"])[0].error.message == "No"
    assert fold(event("modelStreamErrorException", **{field: "No"})).error.message == "No"


def test_a_server_tool_is_never_started_twice(serve):
    provider = serve(Reply(start(toolUse={"toolUseId": "t1", "type": "server_tool_use"}), Cut()), "Never")
    assert provider.client("bedrock").map(["Hi"])[0].finish_reason == "interrupted"
    assert len(provider.requests) == 1


def test_the_engine_recovers_as_it_does_for_any_format(serve):
    overflow = ErrorReply(400, "input length and `max_tokens` exceed context limit: 9000 + 8000 > 12000")
    provider = serve(Reply(Think("Hm"), Fail()), Reply(Think("Hm"), Cut()), overflow, "Done.")
    stream = provider.client("bedrock").stream("Hi", max_tokens=8000, reasoning=4000)
    assert len(of_type(list(stream.events()), sf.Restart)) == 2 and stream.result().text == "Done."
    body = provider.requests[-1].json
    assert body["inferenceConfig"] == {"maxTokens": 3000}
    assert body["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 1500


def test_the_command_line_folds_a_captured_body():
    status, out, _ = run_cli("fold", WIRE, "-", "--text", stdin=Reply("Hello there.").body(WIRE))
    assert (status, out.strip()) == (0, "Hello there.")
    assert run_cli("fold", "bedrock", "-", stdin=Reply("Hello", Cut()).body(WIRE))[0] == 3


def test_botocore_reads_the_scripted_provider(serve):
    answer = Reply(Think("Hm."), "Snow 🙂.", CallTool("weather", {"city": "Oslo"}, id="t1"), End())
    provider = serve(answer, Reply("Hi", Fail("Slow down", status=429)), ErrorReply(404, "No such model"))
    client = botocore.session.Session().create_client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=provider.url,
        aws_access_key_id="id",
        aws_secret_access_key="secret",
        config=Config(retries={"total_max_attempts": 1}),
    )

    def ask():
        return list(
            client.converse_stream(modelId="m", messages=[{"role": "user", "content": [{"text": "Hi"}]}])[
                "stream"
            ]
        )

    events = ask()
    assert "".join(strings_under(events, {"text", "input"})) == 'Hm.Snow 🙂.{"city": "Oslo"}'
    assert list(strings_under(events, {"toolUseId", "name", "stopReason"})) == ["t1", "weather", "tool_use"]
    assert events[-1]["metadata"]["usage"]["outputTokens"] == 5
    with pytest.raises(ClientError, match="throttlingException.*Slow down"):
        ask()
    with pytest.raises(client.exceptions.ResourceNotFoundException, match="No such model"):
        ask()
