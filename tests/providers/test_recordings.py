"""Recorded and made-up streams fold to their expected results, however the bytes are split."""

import pytest
from support import DATA, of_type, pieces, read_json, recordings, strings_under

import streamfold as sf
from streamfold.testing import HttpReply

QUIRKS = [
    pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in sorted(DATA.glob("quirks/*/*.sse"))
]
STREAMS = [*QUIRKS, *recordings("*/*.sse")]


def signatures(response):
    found = []
    for block in response.blocks:
        state = block.replay.data if block.replay else {}
        names = {"signature", "thoughtSignature", "thought_signature"}
        if isinstance(block, sf.Reasoning) or getattr(block, "kind", "") == "redacted_thinking":
            names |= {"encrypted_content", "data"}
        found += strings_under(state, names)
    return found


def assert_as_expected(response, expected):
    assert (response.text, response.reasoning) == (expected["text"], expected["reasoning"])
    assert response.refusal == expected.get("refusal", "")
    assert response.raw_finish_reason == expected["raw_finish_reason"]
    assert len(response.tool_calls) == len(expected["tool_calls"])
    for call, wanted in zip(response.tool_calls, expected["tool_calls"], strict=True):
        assert call.id and call.id == (wanted["id"] or call.id)
        assert (call.name, call.parse_arguments()) == (wanted["name"], wanted["arguments"])
    alternative = expected.get("oracle", {}).get("also_valid", {}).get("signatures")
    assert signatures(response) in (expected["signatures"], alternative)
    usage = response.usage and {name: getattr(response.usage, name) for name in expected["usage"]}
    assert usage == expected["usage"]
    if expected["error"] == "truncated":
        assert isinstance(response.error, sf.TruncatedStreamError)
    elif expected["error"]:
        assert response.error.message == expected["error"]
    else:
        assert response.error is None or isinstance(response.error, sf.GenerationError)
    assert response.partial == (response.error is not None)


def assert_deltas_add_up_to_the_finished_blocks(chunks):
    texts, ended = {}, set()
    for chunk in chunks:
        assert getattr(chunk, "index", None) not in ended
        if isinstance(chunk, sf.TextDelta | sf.ReasoningDelta | sf.RefusalDelta):
            texts[chunk.index] = texts.get(chunk.index, "") + chunk.text
        elif isinstance(chunk, sf.ToolCallDelta):
            texts[chunk.index] = texts.get(chunk.index, "") + chunk.arguments_delta
        elif isinstance(chunk, sf.BlockEnd):
            ended.add(chunk.index)
            whole = getattr(chunk.block, "arguments", getattr(chunk.block, "text", ""))
            assert texts.get(chunk.index, "") == whole


@pytest.mark.parametrize("path", STREAMS)
def test_a_recording_folds_the_same_whole_and_split(path, soak):
    body, wire = path.read_bytes(), path.parent.name
    chunks = list(sf.parse_stream(wire, body))
    assert_as_expected(sf.fold(chunks), read_json(path.with_suffix(".json")))
    assert of_type(chunks, sf.Finish) == chunks[-1:]
    assert_deltas_add_up_to_the_finished_blocks(chunks)
    for size in (1, 2, 7, 61, 1021) if len(body) < (30_000 if soak else 3000) else (61, 1021):
        assert list(sf.parse_stream(wire, pieces(body, size))) == chunks


@pytest.mark.parametrize("path", STREAMS)
def test_a_recording_gives_the_same_answer_over_a_socket(path, serve):
    provider = serve(HttpReply(pieces(path.read_bytes(), 997), headers={"content-type": "text/plain"}))
    stream = provider.client(path.parent.name).stream("hi", max_retries=0)
    response = sf.fold(stream.events())
    assert_as_expected(response, read_json(path.with_suffix(".json")))
    assert response == stream.snapshot()
    assert sf.loads(sf.dumps([response])) == [response]
