"""Seeded properties of the parsers."""

import json
import random
from itertools import pairwise

import pytest
from support import DATA, SSE_ONLY, of_type, sse

import streamfold as sf
from streamfold.testing import CallTool, Reply, Think

REPLY = Reply(Think("Weigh é it"), "Héllo 🌍\u2028 wörld\n", CallTool("a", {"x": [1, "é"]}), CallTool("b"))
TERMINAL_FRAMES = {
    "openai-chat": b'"finish_reason":"tool_calls"',
    "openai-responses": b'"type":"response.completed"',
    "anthropic": b'"stop_reason":"tool_use"',
    "gemini": b'"finishReason"',
    "gemini-interactions": b'"status":"requires_action"',
}
JUNK = [None, True, 0, -1, 1.5, 1e400, "", "x", "\ud800", [], [None], [[]], ["x"], {}, {"type": 1}, {"x": {}}]


def checked(wire, source):
    chunks = list(sf.parse_stream(wire, source))
    assert of_type(chunks, sf.Finish) == chunks[-1:]
    response = sf.fold(chunks)
    assert response.partial == (response.error is not None)
    (response.text + response.reasoning + str(response.error)).encode()
    assert sf.loads(sf.dumps([response]))[0].text == response.text
    return response


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@SSE_ONLY
def test_results_do_not_depend_on_splits_or_line_ends(wire, line_end, soak):
    plain = REPLY.body(wire).replace(b"\r\n", b"\n")
    expected = list(sf.parse_stream(wire, plain))
    # Events of several lines, since events of one hide a CRLF that is split.
    body = b"\xef\xbb\xbf" + plain.replace(b"data: {", b"data: {\ndata: ").replace(b"\n", line_end)
    rng = random.Random(1)
    for _ in range(150 if soak else 30):
        cuts = [0, *sorted(rng.choices(range(len(body)), k=rng.choice([1, 5, 400]))), len(body)]
        assert list(sf.parse_stream(wire, [body[a:b] for a, b in pairwise(cuts)])) == expected


@SSE_ONLY
def test_a_cut_at_any_byte_is_never_whole_before_the_terminal_frame(wire, soak):
    body = REPLY.body(wire)
    whole = checked(wire, body)
    frame = body.index(TERMINAL_FRAMES[wire])
    whole_from = frame + len(body[frame:].splitlines()[0])
    line_ends = [at for at, byte in enumerate(body) if byte in b"\r\n"]
    edges = {at + step for at in line_ends for step in (-1, 0, 1)}
    for cut in range(len(body)):
        if not (soak or cut % 11 == 0 or cut in edges or body[cut] >= 0x80):
            continue
        response = sf.fold(sf.parse_stream(wire, body[:cut]))
        assert response.partial == (cut < whole_from), cut
        assert whole.text.startswith(response.text) and whole.reasoning.startswith(response.reasoning)
        assert response.tool_calls == whole.tool_calls[: len(response.tool_calls)]
        if response.partial:
            assert type(response.error) is sf.TruncatedStreamError, cut
            assert response.finish_reason == ("interrupted" if response.text else "error")


def test_arbitrary_bytes_give_an_error_finish(wire, soak):
    rng = random.Random(2)
    words = [
        b"data:",
        b"data: ",
        b"\n",
        b"\n\n",
        b"\r",
        b"{",
        b"}",
        b"[",
        b"]",
        b'"',
        b"event: error",
        b"<",
        b"\xff",
        b"1",
    ]
    for _ in range(400 if soak else 100):
        assert checked(wire, rng.randbytes(rng.randrange(200))).finish_reason == "error"
        assert checked(wire, b"".join(rng.choices(words, k=rng.randrange(30)))).finish_reason == "error"
    assert checked(wire, b"data: " + b"[" * 100_000 + b"\n\n").finish_reason == "error"


@pytest.mark.parametrize("payload", [*JUNK, {"choices": 3}, {"candidates": [3]}, {"type": "message_start"}])
def test_json_of_the_wrong_shape_gives_an_error_finish(wire, payload):
    assert checked(wire, sse(json.dumps(payload), "[DONE]")).finish_reason == "error"


def places(value):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield value, key
        yield from places(member)


def test_any_value_of_the_wrong_type_never_crashes(wire, soak):
    rng = random.Random(3)
    for body in [
        REPLY.body(wire),
        *(path.read_bytes() for path in sorted(DATA.glob(f"quirks/{wire}/*.sse"))),
    ]:
        lines = [
            line[6:] for line in body.splitlines() if line.startswith(b"data: {") and line.endswith(b"}")
        ]
        for _ in range((120 if soak else 30) if lines else 0):
            events = [json.loads(line) for line in lines]
            holder, key = rng.choice(list(places(events)))
            holder[key] = rng.choice(JUNK)
            checked(wire, sse(*map(json.dumps, events)))
