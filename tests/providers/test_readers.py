"""Rules of reading that no recording shows."""

import json

import pytest
from support import FORMATS, SSE_FORMATS, SSE_ONLY, chat, of_type, sse

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, Fail, Refuse, Reply


def folded(wire, body):
    return sf.fold(sf.parse_stream(wire, body.body(wire) if isinstance(body, Reply) else body))


def fragment(arguments="", name=None, **labels):
    return chat({"tool_calls": [{**labels, "function": {"name": name, "arguments": arguments}}]})


def gemini(*parts, finish=None):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": finish}]}


@pytest.mark.parametrize("reason", ["stop", "length", "other", "error"])
def test_finish_reasons(wire, reason):
    response = folded(wire, Reply("Some text", End("brand_new" if reason == "other" else reason)))
    assert (response.finish_reason, response.text) == (reason, "Some text")
    assert isinstance(response.error, sf.GenerationError) == (reason == "error")


@pytest.mark.parametrize("wire", FORMATS[:2])
def test_a_refusal_is_not_text(wire):
    response = folded(wire, Reply(Refuse("I cannot")))
    assert (response.finish_reason, response.refusal, response.text) == ("refusal", "I cannot", "")


def test_a_call_that_is_not_json_fails_the_turn(wire):
    response = folded(wire, Reply("Saving", CallTool("save", '{"a": "b')))
    assert response.finish_reason == "error" and isinstance(response.error, sf.GenerationError)
    assert response.tool_calls == () and response.blocks[-1].complete is False


@pytest.mark.parametrize("arguments", ["", '{"a": '])
@pytest.mark.parametrize("wire", [*FORMATS[:3], "gemini-interactions"])
def test_a_last_call_that_the_cap_cut_is_not_complete(wire, arguments):
    reply = Reply(CallTool("first"), CallTool("second", arguments), End("length"))
    chunks = list(sf.parse_stream(wire, reply.body(wire)))
    response = sf.fold(chunks)
    assert response.finish_reason == "length" and [call.name for call in response.tool_calls] == ["first"]
    assert [end.block.name for end in of_type(chunks, sf.BlockEnd)] == ["first"]
    with pytest.raises(sf.ParseError):
        response.blocks[-1].parse_arguments()


def test_a_cut_block_gets_no_block_end(wire):
    assert not of_type(sf.parse_stream(wire, Reply("Half a", Cut()).body(wire)), sf.BlockEnd)


@pytest.mark.parametrize("wire", ["openai-chat", "anthropic", "gemini", "gemini-interactions"])
def test_an_error_after_the_finish_reason_outranks_it(wire):
    response = folded(wire, Reply("Text", End(), Fail("Late")))
    assert (response.finish_reason, response.error.message) == ("interrupted", "Late")


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        (
            [
                fragment("{", "a", index=0, id="1"),
                fragment("{", "b", index=1, id="2"),
                fragment('"y":2}', index=1),
                fragment('"x":1}', index=0),
            ],
            [("a", {"x": 1}), ("b", {"y": 2})],
        ),
        ([fragment('{"x":1}', "a"), fragment('{"x":1}', "a")], [("a", {"x": 1})] * 2),
        ([fragment('{"x":', "a", index=0, id="1"), fragment("1}", index=0, id="another")], [("a", {"x": 1})]),
        ([fragment('{"x":', "a", index=0, id="1"), fragment("1}", index=1)], [("a", {"x": 1})]),
        (
            [fragment('{"x":1}', "a", index=0, id="1"), fragment('{"x":1}', "a", index=0, id="1")],
            [("a", {"x": 1})],
        ),
        (
            [fragment('{"x": 1}', "a", index=0, id="1"), fragment('{"x":1}', "a", index=1, id="1")],
            [("a", {"x": 1})],
        ),
        (
            [fragment("{}", "a", index=0, id="1"), fragment('{"x":1}', "a", index=0, id="1")],
            [("a", {"x": 1})],
        ),
        (
            [fragment(r'{"x":"\"}', "a", index=0, id="1"), fragment(r'{\\"}', index=1), fragment("{}", "b")],
            [("a", {"x": '"}{\\'}), ("b", {})],
        ),
        ([fragment("", index=0, id="1"), fragment("{}", "late", index=0)], [("late", {})]),
        ([fragment("", "a", index=0, id="1"), fragment("", "b", index=0, id="2")], [("a", {}), ("b", {})]),
        (
            [
                chat({"function_call": {"name": "old", "arguments": "{"}}),
                chat({"function_call": {"arguments": "}"}}),
            ],
            [("old", {})],
        ),
    ],
    ids=[
        "interleaved",
        "no-ids",
        "changing-id",
        "counting-index",
        "resent",
        "respaced",
        "placeholder",
        "braces-in-text",
        "late-name",
        "empty",
        "legacy",
    ],
)
def test_chat_call_fragments(fragments, calls):
    response = folded("openai-chat", sse(*fragments, "[DONE]"))
    assert [(call.name, call.parse_arguments()) for call in response.tool_calls] == calls
    assert response.finish_reason == "tool_calls" and len({call.id for call in response.tool_calls}) == len(
        calls
    )


def test_a_chat_call_closes_when_the_next_one_opens():
    first, second = fragment("{}", "a", index=0, id="1"), fragment("{}", "b", index=1, id="2")
    assert folded("openai-chat", sse(first)).tool_calls == ()
    assert folded("openai-chat", sse(first, second)).tool_calls == (sf.ToolCall("1", "a", "{}"),)


def test_a_surrogate_pair_split_across_deltas_is_one_character():
    halves = [chat({"content": text}) for text in ("a\ud83d", "\ude00b", "\ud83d", "c\ude00")]
    assert folded("openai-chat", sse(*halves, "[DONE]")).text == "a😀b\ufffdc\ufffd"


def test_only_the_first_choice_is_read():
    other = {"choices": [{"index": 1, "delta": {"content": "other"}, "finish_reason": "stop"}]}
    response = folded("openai-chat", sse(chat({"content": "mine"}), other))
    assert (response.text, response.finish_reason) == ("mine", "interrupted")


def test_events_with_no_blank_line_between_them():
    assert folded("openai-chat", Reply("a b").body("openai-chat").replace(b"\n\n", b"\n")).text == "a b"


def test_a_broken_event_in_the_middle_is_not_skipped():
    response = folded("openai-chat", sse(chat({"content": "a"}), '{"choi', chat({"content": "c"}, "stop")))
    assert (response.text, response.finish_reason, type(response.error)) == (
        "a",
        "interrupted",
        sf.ProtocolError,
    )


def test_another_format_is_named_as_the_cause(wire):
    other = SSE_FORMATS[FORMATS.index(wire) - 1]
    assert f"not in the {wire} format" in str(folded(wire, Reply("Hi").body(other)).error)


DOCUMENTS = {
    "openai-chat": {"choices": [{"message": {"content": "Whole"}, "finish_reason": "stop"}]},
    "openai-responses": {
        "object": "response",
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "Whole"}]}],
    },
    "anthropic": {
        "type": "message",
        "content": [{"type": "text", "text": "Whole"}],
        "stop_reason": "end_turn",
    },
    "gemini": [gemini({"text": "Who"}), gemini({"text": "le"}, finish="STOP")],
    "gemini-interactions": {
        "status": "completed",
        "steps": [{"type": "model_output", "content": [{"type": "text", "text": "Whole"}]}],
    },
    "bedrock-converse": {"output": {"message": {"content": [{"text": "Whole"}]}}, "stopReason": "end_turn"},
}


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_one_document_instead_of_a_stream(wire, indent):
    response = folded(wire, json.dumps(DOCUMENTS[wire], indent=indent).encode())
    assert (response.text, response.finish_reason) == ("Whole", "stop")


@SSE_ONLY
def test_utf16_is_named_as_the_cause(wire):
    assert "not UTF-8" in str(folded(wire, Reply("Hi").body(wire).decode().encode("utf-16")).error)


def test_cumulative_text_is_opt_in():
    body = sse(gemini({"text": "la"}), gemini({"text": "lala"}), gemini({"text": "lala!"}, finish="STOP"))
    assert folded("gemini", body).text == "lalalalala!"
    assert folded(sf.Host.named("gemini", cumulative_text=True), body).text == "lala!"


def test_a_signed_gemini_part_closes_its_block():
    body = sse(gemini({"text": "a"}, {"text": "b", "thoughtSignature": "s"}, {"text": "c"}, finish="STOP"))
    assert [(block.text, bool(block.replay)) for block in folded("gemini", body).blocks] == [
        ("ab", True),
        ("c", False),
    ]


def test_stop_on_every_chunk_does_not_excuse_half_an_event():
    body = sse(*[gemini({"text": "word "}, finish="STOP")] * 3)
    assert folded("gemini", body[:-20]).finish_reason == "interrupted"


def test_the_push_parser_ends_once():
    parser = sf.StreamParser("anthropic")
    chunks = parser.feed(Reply("Hi").body("anthropic"))
    assert chunks[-1] == sf.Finish("stop", "end_turn") and parser.finished
    assert parser.feed(b"data: junk\n\n") == parser.close() == []


def test_a_source_that_breaks_keeps_what_arrived(wire):
    def source():
        yield Reply("So far", Cut()).body(wire)
        raise ConnectionResetError("reset")

    response = folded(wire, source())
    assert (response.text, type(response.error)) == ("So far", sf.ProviderConnectionError)


def test_an_empty_body_is_named_as_such(wire):
    assert "the body is empty" in str(sf.fold(sf.parse_stream(wire, b"")).error)
    assert "empty" not in str(sf.fold(sf.parse_stream(wire, b"data: {")).error)


@pytest.mark.parametrize("reason", ["error", "length"])
@pytest.mark.parametrize("wire", ["openai-chat", "anthropic", "gemini", "gemini-interactions"])
def test_a_later_stop_does_not_erase_a_graver_reason(wire, reason):
    assert folded(wire, Reply(CallTool("a", {"x": 1}), End(reason), End("stop"))).finish_reason == reason


@pytest.mark.parametrize(
    "error",
    [{"type": "error"}, {"type": "server_error"}, {"code": "500"}, {"code": 503, "status": "UNAVAILABLE"}],
)
@SSE_ONLY
def test_a_flat_error_in_the_stream(wire, error):
    response = folded(wire, Reply("Half", sse({**error, "message": "Boom"})))
    assert (response.finish_reason, response.error.message) == ("interrupted", "Boom")


@SSE_ONLY
def test_an_unknown_notice_is_no_error(wire):
    assert folded(wire, Reply("Whole", sse({"type": "notice", "message": "Busy"}))).finish_reason == "stop"


def test_an_error_in_a_choice_needs_no_finish_reason():
    body = sse(
        chat({"content": "Half"}), {"choices": [{"error": {"code": 502, "message": "Boom"}}]}, "[DONE]"
    )
    assert folded("openai-chat", body).error.status_code == 502


def test_a_declared_failure_outranks_the_error_event_ahead_of_it():
    error = {"code": "invalid_prompt", "message": "No"}
    events = sse({"type": "error", **error}, {"type": "response.failed", "response": {"error": error}})
    response = folded("openai-responses", Reply("Half", events))
    assert (response.finish_reason, type(response.error)) == ("error", sf.GenerationError)


@pytest.mark.parametrize("times", [1, 2])
def test_a_call_that_is_only_announced(times):
    item = {"type": "function_call", "id": "fc", "call_id": "1", "name": "a", "arguments": '{"x":1}'}
    added = {"type": "response.output_item.added", "output_index": 0, "item": item}
    body = sse(*[added] * times, {"type": "response.completed", "response": {"output": []}})
    assert folded("openai-responses", body).tool_calls == (sf.ToolCall("1", "a", '{"x":1}'),)


@pytest.mark.parametrize("text", ["", "Looking"])
def test_a_gemini_call_beside_text_in_one_part(text):
    response = folded("gemini", sse(gemini({"text": text, "functionCall": {"name": "a"}}, finish="STOP")))
    assert (response.text, [call.name for call in response.tool_calls]) == (text, ["a"])


def test_a_number_among_reasoning_details():
    details = [
        chat({"reasoning_details": [{"type": "reasoning.text", "text": text}]}) for text in ("a", 5, "b")
    ]
    assert folded("openai-chat", sse(*details, "[DONE]")).reasoning == "a5b"
