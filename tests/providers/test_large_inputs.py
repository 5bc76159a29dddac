"""Large and deep input costs linear time and memory, or meets a stated limit."""

import json
import pickle
import sys
import tracemalloc

import pytest
from support import chat, sse

import streamfold as sf


def fold(wire, body):
    return sf.fold(sf.parse_stream(wire, body))


def test_a_large_first_event_needs_no_more_memory_than_a_later_one():
    large = sse({"choices": [], "unknown": [{}] * 20_000})

    def peak(body):
        tracemalloc.start()
        try:
            fold("openai-chat", body)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(large) < 1.3 * peak(sse(chat({"content": "One"})) + large)


@pytest.mark.parametrize(("start", "more"), [('{"a":', " \n" * 40), ('{"a":}', " " * 80), ('{"a":}', "{}")])
def test_endless_arguments_in_numbered_fragments_are_not_read_again(start, more):
    def fragment(index, **function):
        return chat({"tool_calls": [{"index": index, "function": function}]})

    def work(count):
        """Function calls, and characters given to the JSON parser. Unlike time, these do not vary."""
        body = sse(
            fragment(0, name="f", arguments=start), *(fragment(n + 1, arguments=more) for n in range(count))
        )
        total = 0

        def count_work(frame, event, argument):
            nonlocal total
            is_parse = (event, frame.f_code.co_name) == ("call", "parse_json")
            total += len(frame.f_locals["text"]) if is_parse else 1

        sys.setprofile(count_work)
        try:
            response = fold("openai-chat", body)
        finally:
            sys.setprofile(None)
        assert response.blocks[0].arguments == start + more * count
        return total

    assert work(400) < 4.4 * work(100)


def nested(depth):
    return "[" * depth + "]" * depth


def server_tool(start, *deltas):
    block = {"type": "server_tool_use", "id": "s", "name": "f", "input": {"a": "INPUT"}}
    deltas = [{"type": "input_json_delta", "partial_json": delta} for delta in deltas]
    return sse(
        {"type": "message_start", "message": {"id": "m"}},
        json.dumps({"type": "content_block_start", "index": 0, "content_block": block}).replace(
            '"INPUT"', start
        ),
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        {"type": "message_stop"},
    )


def in_usage(value):
    return sse(
        json.dumps(chat({"content": "One"}, "stop", usage={"prompt_tokens": 1, "a": "INPUT"})).replace(
            '"INPUT"', value
        )
    )


@pytest.mark.parametrize("depth", [250, 600, 100_000])
@pytest.mark.parametrize(
    ("wire", "body_with"),
    [
        ("anthropic", server_tool),
        ("anthropic", lambda value: server_tool("0", '{"a":', value, "}")),
        ("openai-chat", in_usage),
    ],
    ids=["in an event", "in deltas", "in the first event"],
)
def test_whatever_is_accepted_can_be_saved(wire, body_with, depth):
    response = fold(wire, body_with(nested(depth)))
    assert sf.loads(sf.dumps([response]))[0].blocks == pickle.loads(pickle.dumps(response)).blocks
    if depth <= 256:
        assert response.finish_reason == "stop" and nested(depth) in sf.dumps([response])
    else:
        assert isinstance(response.error, sf.ProtocolError) or not response.blocks[0].replay
