import io
import random

import pytest
from support import pieces

import streamfold as sf
from streamfold import ServerSentEvent as Event
from streamfold._pipeline.framer import Framer


@pytest.mark.parametrize(
    ("body", "events"),
    [
        (b"data: a\n\ndata:b\r\rdata:  c\r\n\r\n", [Event(data="a"), Event(data="b"), Event(data=" c")]),
        (b"data: a\r\ndata\r\ndata: b\r\n\r\n", [Event(data="a\n\nb")]),
        (b"\xef\xbb\xbfdata: \xef\xbb\xbfa\n\n", [Event(data="\ufeffa")]),
        (b": note\nevent: x\n\ndata: a\n\n", [Event(data="a")]),
        (
            b"event: x\nid: 7\nretry: 5\ndata: a\n\nretry: no\ndata: b\n\n",
            [Event("x", "a", "7", 5), Event("message", "b", "7", 5)],
        ),
        (b"other: x\ndata: \xe2\x80\xa8\xc2\x85\x0b\xff\n\n", [Event(data="\u2028\x85\x0b\ufffd")]),
        (b"data: last", [Event(data="last")]),
        (b"", []),
    ],
)
def test_the_sse_rules_hold_at_every_split(body, events):
    assert (
        list(sf.parse_event_stream(pieces(body, 1)))
        == list(sf.parse_event_stream(io.BytesIO(body)))
        == events
    )
    for cut in range(len(body)):
        assert list(sf.parse_event_stream([body[:cut], b"", body[cut:]])) == events


def test_events_can_be_read_from_another_data_field():
    assert list(sf.parse_event_stream(b"data: no\npayload: yes\n\n", "payload")) == [Event(data="yes")]


@pytest.mark.parametrize("ending", [b"\n\n", b"\r\r", b"\r\n\r"])
def test_an_event_is_handed_on_before_more_is_read(ending):
    def source():
        yield b"data: a" + ending
        pytest.fail("it read ahead")

    assert next(sf.parse_event_stream(source())) == Event(data="a")


@pytest.mark.parametrize(
    ("piece", "limits"),
    [
        (b"xxxx", sf.Limits(event_bytes=100)),
        (b"data: x\n", sf.Limits(event_bytes=100)),
        (b"data: x\n\n", sf.Limits(response_bytes=100)),
    ],
)
def test_an_endless_source_is_refused(piece, limits):
    with pytest.raises(sf.LimitExceededError, match="bytes=100"):
        list(sf.parse_event_stream(iter(lambda: piece, None), limits=limits))


def test_a_source_of_text_instead_of_bytes_is_named_in_the_error():
    with pytest.raises(sf.ConfigError, match="'rb'"):
        list(sf.parse_event_stream(io.StringIO("data: a\n\n")))


class LineByLineFramer(Framer):
    def _read_burst(self, piece):
        return self._read_piece(piece)


VALUES = [b"a", b"{}", b"", b" b", b"\xff", b"\xe2\x80", b"\xc3\xa9", b"\x0b\xc2\x85", b"data: c", b"d" * 40]
ODD_LINES = [
    b"",
    b"data",
    b"data:x",
    b"data: y",
    b"event:",
    b"event:z",
    b"id: 7",
    b"retry: 5",
    b": note",
    b"other",
]


def nearly_regular_body(rng, field):
    names = rng.choice([[], [b"n"], [b"n", b"\xff", b"n" * 40], [b"n"] * 9 + [b""]])
    values, oddness = rng.sample(VALUES, 3), rng.choice([0, 0, 0.03, 0.2])
    endings = rng.choice([[b"\n"], [b"\r\n"], [b"\r"], [b"\n", b"\r\n", b"\r"]])
    lines = []
    for _ in range(rng.randint(5, 25)):
        lines += [b"event: " + rng.choice(names)] if names else []
        lines += [field.encode() + b": " + rng.choice(values), b""]
        if rng.random() < oddness:
            lines.insert(rng.randrange(len(lines)), rng.choice(ODD_LINES))
    return rng.choice([b"", b"\xef\xbb\xbf"]) + b"".join(line + rng.choice(endings) for line in lines)


@pytest.mark.parametrize("field", ["data", "payload", "event", "id"])
def test_events_framed_in_one_pass_are_those_of_reading_line_by_line(field, monkeypatch):
    monkeypatch.setattr("streamfold._pipeline.framer._SHORTEST_BURST", 1)

    def outcome(framer, parts):
        return [(framer.feed(part), str(framer.error)) for part in parts], framer.close(), str(framer.error)

    for seed in range(1500):
        rng = random.Random(seed)
        body = nearly_regular_body(rng, field)
        cuts = sorted(rng.choices(range(len(body)), k=rng.randrange(4)))
        parts = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        limits = sf.Limits(
            event_bytes=rng.choice([1000, 1000, 47, 46, 20, 8]), response_bytes=rng.choice([9999, 9999, 200])
        )
        assert outcome(Framer(limits, field), parts) == outcome(LineByLineFramer(limits, field), parts), seed
