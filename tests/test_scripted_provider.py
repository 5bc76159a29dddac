"""The scripted provider: errors in a script's own functions, counts, and saved answers."""

import pytest

import streamfold as sf
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Fail, Reply, ScriptedProvider, Think


def expects_a_system_prompt(request):
    assert request.json["messages"][0]["role"] == "system", "no system prompt"
    return "Whole"


def test_a_failed_assert_is_not_retried_and_is_raised_by_the_with_block():
    with (
        pytest.raises(AssertionError, match="no system"),
        ScriptedProvider(expects_a_system_prompt) as provider,
    ):
        provider.client().complete("Hi")
    assert len(provider.requests) == 1


def test_it_is_raised_also_if_the_code_under_test_swallows_the_failure(wire):
    provider = ScriptedProvider(lambda request: pytest.fail("unexpected request"))
    assert "unexpected request" in str(sf.fold(provider.client(wire).stream("Hi").events()).error)
    with pytest.raises(pytest.fail.Exception, match="unexpected request"):
        provider.close()
    provider.close()


def test_an_error_in_a_step_is_raised_although_a_retry_succeeds():
    with pytest.raises(ZeroDivisionError), ScriptedProvider(Reply(lambda: 1 / 0), "Whole") as provider:
        assert provider.client().complete("Hi").text == "Whole"


def test_an_os_error_only_drops_the_connection():
    def drop(request):
        raise ConnectionResetError

    with ScriptedProvider(drop, "Whole") as provider:
        assert provider.client().complete("Hi").attempts == 2


def test_end_sets_the_counts(serve, wire):
    usage = sf.Usage(100, 50, 30, 0 if "gemini" in wire else 20, 0 if wire == "bedrock-converse" else 10)
    assert serve(Reply("Hi", End(usage=usage))).client(wire).complete("Hi").usage == usage


@pytest.mark.parametrize(
    "reply",
    [
        Reply(
            Think("Hmm."),
            "See ",
            Cite("this", url="https://a.example/", title="A"),
            ".",
            CallTool("f", {"a": 1}),
        ),
        Reply(sf.TokenLogprob("Yes", -0.5), End("length", cost=0.25)),
        Reply("Half of", Cut()),
        Reply("Half of", Fail("Slow down", status=429)),
        ErrorReply(401, "Bad key"),
    ],
)
def test_a_saved_response_is_an_answer(serve, wire, reply):
    def summary(answer):
        (response,) = serve(answer).client(wire).map(["Hi"], max_retries=0)
        calls = [(call.id, call.name, call.parse_arguments()) for call in response.tool_calls]
        sources = [(each.url, each.title, each.start, each.end) for each in response.citations]
        ending = response.finish_reason, response.usage and (response.usage, response.usage.cost)
        return response, (response.text, response.reasoning, response.logprobs, calls, sources, ending)

    response, first = summary(reply)
    assert summary(sf.Response.from_dict(response.to_dict()))[1] == first


def test_converse_is_answered_in_its_format_when_it_does_not_stream(serve):
    provider = serve(ErrorReply(400, "This model doesn't support streaming."), "Whole")
    assert provider.client("bedrock").complete("Hi").text == "Whole"
    assert provider.requests[1].path.endswith("/converse")
