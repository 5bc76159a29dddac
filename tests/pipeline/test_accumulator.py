import json
import pickle
import tracemalloc

import attrs
import pytest
from support import sse

import streamfold as sf


def pushed(*chunks):
    accumulator = sf.Accumulator()
    for chunk in chunks:
        accumulator.push(chunk)
    return accumulator


def test_interleaved_deltas_land_in_index_order():
    response = pushed(
        sf.TextDelta(2, "c"), sf.ReasoningDelta(0, "a"), sf.TextDelta(1, "b"), sf.TextDelta(2, "d")
    ).snapshot()
    assert response.blocks == (sf.Reasoning("a"), sf.Text("b"), sf.Text("cd"))
    assert not response.done and response.usage is None


def test_a_snapshot_stays_as_it_was():
    accumulator = pushed(sf.TextDelta(0, "a"))
    early = accumulator.snapshot()
    for _ in range(1000):
        accumulator.push(sf.TextDelta(0, "b"))
    accumulator.push(sf.BlockEnd(0, sf.Text("final")))
    assert accumulator.text == "final"
    accumulator.reset()
    assert (early.text, accumulator.text) == ("a", "")
    assert pickle.loads(pickle.dumps(early)) == early
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        early.usage = None


def test_a_snapshot_does_not_copy_the_text():
    accumulator = pushed(*[sf.TextDelta(0, "x" * 100)] * 20_000)
    tracemalloc.start()
    kept = [accumulator.snapshot() for _ in range(100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(kept[0].text) / 4


def test_an_empty_id_or_name_erases_nothing_and_a_good_finish_closes_the_call():
    accumulator = pushed(sf.ToolCallDelta(0, "id", "name", '{"a"'), sf.ToolCallDelta(0, "", None, ": 1}"))
    assert accumulator.tool_calls == ()
    accumulator.push(sf.Finish("tool_calls"))
    assert accumulator.tool_calls == (sf.ToolCall("id", "name", '{"a": 1}'),)


def test_a_restart_voids_the_blocks():
    response = sf.fold(
        [
            sf.ReasoningDelta(0, "old"),
            sf.Restart(2, sf.ServerError("x")),
            sf.TextDelta(0, "new"),
            sf.Finish("stop"),
        ]
    )
    assert (response.blocks, response.attempts) == ((sf.Text("new"),), 2)


def test_chunks_with_no_finish_are_a_cut_answer():
    with pytest.raises(sf.PartialResponseError) as caught:
        sf.collect_text([sf.TextDelta(0, "half")])
    assert caught.value.response.text == "half" and isinstance(
        caught.value.__cause__, sf.TruncatedStreamError
    )


@pytest.mark.parametrize(
    ("chunk", "reason"),
    [
        (sf.TextDelta(0, "half"), "interrupted"),
        (sf.RefusalDelta(0, "no"), "interrupted"),
        (sf.RefusalDelta(0, " "), "interrupted"),
        (sf.BlockEnd(0, sf.Refusal(" ")), "interrupted"),
        (sf.BlockEnd(0, sf.ToolCall("call_1", "pay", "{}")), "interrupted"),
        (sf.BlockStart(0, "opaque"), "interrupted"),
        (sf.BlockEnd(0, sf.Opaque("web_search")), "interrupted"),
        (sf.TextDelta(0, " "), "error"),
        (sf.ReasoningDelta(0, "hm"), "error"),
        (sf.ToolCallDelta(0, id="call_1", name="pay", arguments_delta="{"), "error"),
    ],
)
def test_folding_and_mapping_agree_on_what_a_cut_is(chunk, reason):
    mapped = sf.map_event_stream([b"data: x\n\n"], lambda event: chunk)
    assert sf.fold([chunk]).finish_reason == sf.fold(mapped).finish_reason == reason


def test_chunks_match_and_turn_into_json():
    match sf.TextDelta(1, "a"):
        case sf.TextDelta(index, text):
            assert (index, text) == (1, "a")
    assert sf.TextDelta(1, "a").to_dict() == {"type": "text_delta", "index": 1, "text": "a"}
    assert (
        json.loads(json.dumps(sf.Finish("error", None, sf.ServerError("x")).to_dict()))["error"]["type"]
        == "ServerError"
    )


def words(event):
    return [sf.TextDelta(0, json.loads(event.data)["word"])]


@pytest.mark.parametrize(
    ("events", "reason", "error"),
    [
        (["END", {"word": "never read"}], "stop", type(None)),
        ([], "interrupted", sf.TruncatedStreamError),
        ([{"wrong": 1}, "END"], "interrupted", sf.ProtocolError),
    ],
)
def test_map_event_stream(events, reason, error):
    response = sf.fold(sf.map_event_stream(sse({"word": "a"}, {"word": "b"}, *events), words, done="END"))
    assert (response.text, response.finish_reason, type(response.error)) == ("ab", reason, error)


def test_map_event_stream_stops_at_a_finish():
    assert list(sf.map_event_stream(sse("1", "2"), lambda event: [sf.Finish("length")])) == [
        sf.Finish("length")
    ]
