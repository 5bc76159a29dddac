"""A job that its host no longer streams is polled for its answer."""

import pytest
from support import eventually, in_thread, of_type

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, Fail, Reply, Stall, Think

HALF = Reply("One two", Cut())
TOO_LATE = ErrorReply(400, "This response can no longer be streamed because it is more than 5 minutes old.")
AT_WORK = Reply(Stall())
RECONNECT, POLL, CANCEL = "GET /responses/r1?stream", "GET /responses/r1", "POST /responses/r1/cancel"


def sent(provider):
    return [f"{request.method} {request.path.partition('=')[0]}" for request in provider.requests[1:]]


def test_the_rest_arrives_once_and_polls_take_no_retries(serve):
    rest = Reply(" three", CallTool("f", {"a": 1}))
    provider, statuses = serve(HALF, TOO_LATE, AT_WORK, AT_WORK, rest), []
    stream = provider.client("openai", resume=sf.Resume(1), on_status=statuses.append).stream(
        "Hi", max_retries=1
    )
    chunks, response = list(stream), stream.result()
    assert "".join(delta.text for delta in of_type(chunks, sf.TextDelta)) == response.text == "One two three"
    assert (response.tool_calls[0].parse_arguments(), response.resumes) == ({"a": 1}, ("reconnect",))
    assert sf.fold(chunks) == response and response.billed_usage == response.usage
    assert sent(provider) == [RECONNECT, POLL, POLL, POLL]
    assert [type(status) for status in statuses] == [sf.Resuming]


def test_reasoning_that_was_cut_is_not_paid_for_again(serve):
    provider = serve(Reply(Think("Hm"), Cut()), TOO_LATE, "Whole")
    stream = provider.client("openai", resume=True).stream("Hi")
    assert not of_type(stream, sf.Restart)
    assert (stream.result().reasoning, stream.result().text) == ("Hm", "Whole")
    assert sent(provider) == [RECONNECT, POLL]


def test_a_poll_that_fails_is_retried(serve):
    provider = serve(HALF, TOO_LATE, ErrorReply(503), Cut(), " three")
    assert provider.client("openai", resume=True).complete("Hi").text == "One two three"
    assert sent(provider) == [RECONNECT, POLL, POLL, POLL]


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (Reply(End("length")), "length"),
        (Reply(Fail("No", status=400)), "interrupted"),
        (ErrorReply(404), "interrupted"),
    ],
)
def test_a_job_that_did_not_finish_never_passes_for_whole(serve, ending, reason):
    response = sf.fold(serve(HALF, TOO_LATE, ending).client("openai", resume=True).stream("Hi").events())
    assert (response.text, response.finish_reason) == ("One two", reason)


@pytest.mark.parametrize("timeout", ["idle", "total"])
def test_a_timeout_ends_the_polling_and_cancels_the_job(serve, timeout):
    provider = serve(HALF, TOO_LATE, AT_WORK)
    client = provider.client("openai", resume=True, timeouts=sf.Timeouts(**{timeout: 2}))
    response = sf.fold(client.stream("Hi").events())
    assert (response.text, response.finish_reason) == ("One two", "interrupted")
    assert POLL in sent(provider) and sent(provider)[-1] == CANCEL


def test_a_cancel_ends_the_polling_and_cancels_the_job(serve):
    provider = serve(HALF, TOO_LATE, AT_WORK)
    stream = provider.client("openai", resume=True).stream("Hi")
    reading = in_thread(sf.fold, stream.events())
    eventually(lambda: sent(provider).count(POLL) > 1)
    stream.cancel()
    assert reading.result(20).finish_reason == "cancelled"
    eventually(lambda: CANCEL in sent(provider))
