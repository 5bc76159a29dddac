"""The ways to read a stream."""

import pickle
import warnings

import pytest
from support import PATIENCE, RESET_ERROR, eventually, host_of, in_thread, of_type

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, Refuse, Reply, Stall, Think

CUT = Reply("Half an", Cut())


def test_a_whole_answer(serve, wire):
    reply = Reply(Think("Hmm, well"), "Let me look", CallTool("weather", {"city": "Köln"}))
    stream = serve(reply).client(wire).stream("Hi")
    chunks, response = list(stream), stream.result()
    assert (response.reasoning, response.text) == ("Hmm, well", "Let me look")
    assert [call.parse_arguments() for call in response.tool_calls] == [{"city": "Köln"}]
    assert (response.finish_reason, response.host, response.request_id) == (
        "tool_calls",
        host_of(wire),
        "req_1",
    )
    assert response.usage.output_tokens > 0 and 0 < response.time_to_first_token <= response.duration
    assert sf.fold(chunks) == response == pickle.loads(pickle.dumps(response)) and stream.result() is response


def test_nothing_is_sent_until_it_is_read_and_the_arguments_are_copied(serve):
    provider, messages, extra = serve(), [{"role": "user", "content": "Hi"}], {"metadata": {"a": 1}}
    stream = provider.client().stream(messages, extra_body=extra)
    assert repr(stream) == "<Stream openai-chat:scripted unread>" and not stream.snapshot().done
    assert provider.requests == []
    messages[0]["content"], extra["metadata"]["a"] = "Changed", 2
    stream.result()
    sent = provider.requests[0].json
    assert (sent["messages"][0]["content"], sent["metadata"]) == ("Hi", {"a": 1})


@pytest.mark.parametrize("again", [iter, sf.Stream.events, sf.Stream.iter_text])
def test_a_second_iteration_raises(serve, again):
    stream = serve().client().stream("Hi")
    list(stream)
    with pytest.raises(sf.StreamConsumedError):
        again(stream)


def test_result_reads_the_rest(serve):
    stream = serve("One two three").client().stream("Hi")
    texts = stream.iter_text()
    assert next(texts) == "One" and stream.snapshot().text == "One"
    assert stream.result().text == "One two three"


def test_result_while_another_thread_reads(serve):
    stream = serve(Reply("One", Stall())).client().stream("Hi")
    reading = in_thread(list, stream)
    eventually(lambda: stream.snapshot().text)
    with pytest.raises(sf.StreamConsumedError):
        stream.result()
    stream.cancel()
    assert reading.result(PATIENCE)[-1].reason == "cancelled"


def test_a_snapshot_stays_as_it_was(serve):
    stream = serve("One two three").client().stream("Hi")
    snapshots = [stream.snapshot() for _ in stream.iter_text()]
    assert [snapshot.text for snapshot in snapshots] == ["One", "One two", "One two three"]


def test_a_cut_raises_after_all_that_arrived(serve, wire):
    stream, texts = serve(CUT).client(wire).stream("Hi"), []
    with pytest.raises(sf.PartialResponseError) as caught:
        texts.extend(stream.iter_text())
    assert "".join(texts) == caught.value.response.text == "Half an"
    assert type(caught.value.__cause__) == RESET_ERROR  # noqa: E721
    with pytest.raises(sf.PartialResponseError):
        stream.result()


def test_events_never_raises(serve):
    assert list(serve(CUT).client().stream("Hi").events())[-1].reason == "interrupted"
    (finish,) = serve(ErrorReply(401)).client().stream("Hi").events()
    assert isinstance(finish.error, sf.AuthenticationError)


def test_allow_partial_warns_once_at_the_callers_line(serve):
    stream = serve(CUT).client(allow_partial=True).stream("Hi")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert "".join(stream.iter_text()) == stream.result().text == "Half an"
    assert [(w.category, w.filename) for w in warned] == [(sf.PartialResponseWarning, __file__)]
    with pytest.raises(sf.AuthenticationError):
        serve(ErrorReply(401)).client(allow_partial=True).complete("Hi")


def test_length_and_refusal_are_ordinary_results(serve):
    assert serve(Reply("Long", End("length"))).client().complete("Hi").finish_reason == "length"
    response = serve(Reply(Refuse("No."))).client().complete("Hi")
    assert (response.finish_reason, response.refusal, response.partial) == ("refusal", "No.", False)


def test_leading_blanks_are_not_repeated_by_a_restart(serve, wire):
    provider = serve(Reply("\n\n", Cut()), Reply("\n\n", "Whole"))
    assert "".join(provider.client(wire).stream("Hi").iter_text()) == "\n\nWhole"
    assert len(provider.requests) == 2


def test_chunks_work_with_match(serve):
    found = []
    chunks = list(sf.stream("openai-chat:m", "Hi", base_url=serve("One").url, max_tokens=5))
    for chunk in chunks:
        match chunk:
            case sf.TextDelta(0, text) | sf.Finish(text):
                found.append(text)
    assert found == ["One", "stop"]
    assert of_type(chunks, sf.TextDelta)[0].to_dict() == {"type": "text_delta", "index": 0, "text": "One"}


def test_iter_alone_does_not_use_the_stream_up(serve):
    stream = serve("One two").client().stream("Hi")
    unused = iter(stream)  # as Streamlit does, to see whether it can
    iter(stream)
    assert sf.fold(stream).text == "One two"
    with pytest.raises(sf.StreamConsumedError):
        next(unused)
