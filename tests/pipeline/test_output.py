"""The engine, the mapper and `fold` agree on what a cut answer has shown."""

import pytest
from support import DATA, recordings, sse

import streamfold as sf
from streamfold.testing import Cut, HttpReply

STREAMS = [*sorted(DATA.glob("quirks/*/*.sse")), *recordings("*/*.sse")]


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: path and f"{path.parent.name}/{path.stem}")
def test_the_verdict_on_a_cut_equals_folds_at_every_event(path):
    body, parser, length, ends = path.read_bytes(), sf.StreamParser(path.parent.name), 0, {}
    for line in body.splitlines(keepends=True):
        length += len(line)
        # A further delta of the same block and kind cannot change the verdict, and would make this quadratic.
        for chunk in parser.feed(line):
            ends.setdefault(
                (type(chunk), getattr(chunk, "index", 0), getattr(chunk, "text", "").isspace()), length
            )
    for length in set(ends.values()):
        *chunks, finish = sf.parse_stream(path.parent.name, body[:length])
        if isinstance(finish.error, sf.TruncatedStreamError):
            mapped = sf.map_event_stream(b"data: x\n\n", lambda _, chunks=chunks: chunks)
            assert finish.reason == sf.fold(chunks).finish_reason == sf.fold(mapped).finish_reason, length


@pytest.mark.parametrize(
    ("kind", "requests"), [("redacted_thinking", 2), ("compaction", 2), ("new_tool_use", 1)]
)
def test_a_cut_after_state_alone_is_restarted_and_an_unknown_block_is_not(serve, kind, requests):
    head = sse(
        {"type": "message_start", "message": {"id": "m"}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": kind, "data": "abc"}},
        {"type": "content_block_stop", "index": 0},
    )
    provider = serve(HttpReply([head, Cut()]), "Whole")
    response = sf.fold(provider.client("anthropic").stream("Hi").events())
    assert len(provider.requests) == requests
    assert [block.type for block in response.blocks] == ["text" if requests == 2 else "opaque"]
