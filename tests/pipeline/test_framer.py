import io

import pytest
from support import pieces

import streamfold as sf
from streamfold import ServerSentEvent as Event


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
