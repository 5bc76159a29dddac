"""The saved form. Every file in data/saved must open in every later release: never edit or remove one."""

import copy
import json

import pytest
from support import DATA, read_json

import streamfold as sf

SAMPLE = DATA / "saved" / "version-1.json"


def test_version_1_opens_whole():
    system, question, turn, result, refusal, again, cut = sf.loads(SAMPLE.read_bytes())
    assert system == {"role": "system", "content": "Be brief.", "note": "a key of the caller's own"}
    _, image, document = question.content
    assert (question.text, question.name) == ("What is the weather here?", "user_1")
    assert (image.base64, image.detail, document.filename) == ("iVBORw0KGgo=", "low", "map.pdf")
    assert (turn.text, turn.reasoning) == ("Let me look. 🌦", "The picture shows Köln.")
    assert turn.blocks[0].replay == sf.Replay(
        "anthropic/anthropic/api.anthropic.com", {"signature": "c2lnbmVk"}
    )
    assert turn.blocks[1].data == {"type": "redacted_thinking", "data": "aGlkZGVu"}
    assert (turn.usage, turn.attempts, turn.duration) == (sf.Usage(120, 40, 100, 10, 12), 2, 1.25)
    assert (turn.finish_reason, turn.raw_finish_reason, turn.id) == ("tool_calls", "tool_use", "msg_01")
    assert (result.call, result.text, len(result.attachments)) == (turn.tool_calls[0], "Rain, 9 °C", 1)
    assert (refusal.refusal, again.text) == ("I cannot say.", "Try again.")
    assert (cut.partial, cut.text, cut.tool_calls, cut.blocks[1].arguments) == (
        True,
        "It is raining in",
        (),
        '{"ci',
    )
    assert (type(cut.error), cut.error.clock, cut.error.response) == (sf.StreamTimeoutError, "idle", cut)


def test_a_saved_history_round_trips_and_goes_on(serve, wire):
    messages = sf.loads(SAMPLE.read_bytes())
    assert json.loads(sf.dumps(messages)) == read_json(SAMPLE)
    assert [type(entry).from_dict(entry.to_dict()) for entry in messages[1:]] == messages[1:]
    del messages[1], messages[1:3]  # not every format takes attachments by URL
    assert serve("Whole").client(wire).complete([*messages, "Go on"]).text == "Whole"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(encoding):
    text = json.dumps(read_json(SAMPLE), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    assert sf.loads(text.encode(encoding)) == sf.loads("\ufeff" + text) == sf.loads(SAMPLE.read_bytes())


def test_a_newer_version_says_to_upgrade():
    for load, saved in ((sf.loads, '{"version": 2}'), (sf.Response.from_dict, {"version": 2})):
        with pytest.raises(sf.SavedDataError, match="version 2.*upgrade streamfold"):
            load(saved)


@pytest.mark.parametrize(
    "text", ["", "[]", "null", b"\xff\xfe\xff", "[" * 10**5, SAMPLE.read_text()[:-20]], ids=range(6)
)
def test_a_damaged_file(text):
    with pytest.raises(sf.SavedDataError, match="damaged"):
        sf.loads(text)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *((blank, "it is empty") for blank in (b"", "\r\n", "\ufeff", b"\xef\xbb\xbf\r\n")),
        ('[{"role": "user", "content": "Hi"}]', "plain JSON list.*json.loads"),
    ],
)
def test_a_file_that_dumps_did_not_write(text, said):
    with pytest.raises(sf.SavedDataError, match=said):
        sf.loads(text)


def places(value, path=()):
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        yield (*path, key)
        yield from places(member, (*path, key))


def test_any_damaged_field_opens_or_is_named_and_never_crashes():
    sample, refused = read_json(SAMPLE), 0
    for *steps, last in places(sample):
        for junk in (None, 7, "x", [], [1], {}, True):
            damaged = parent = copy.deepcopy(sample)
            for step in steps:
                parent = parent[step]
            parent[last] = junk
            try:
                sf.dumps(sf.loads(json.dumps(damaged)))
            except sf.SavedDataError:
                refused += 1
    assert refused > 500
