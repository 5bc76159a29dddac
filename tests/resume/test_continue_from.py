"""Finishing an answer later."""

import asyncio

import pytest
from support import of_type

import streamfold as sf
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Reply, Think


def saved(provider, host="openai-chat"):
    response = sf.fold(provider.client(host).stream("Hi").events())
    return sf.loads(sf.dumps([response]))[0]


@pytest.mark.parametrize(
    "host", ["openai", "openai-chat", "anthropic", "gemini", "gemini-interactions", "bedrock"]
)
@pytest.mark.parametrize("ending", [Cut(), End("length")], ids=repr)
def test_continue_from_yields_the_new_text_and_returns_the_whole(serve, host, ending):
    provider = serve(Reply(Think("Hm"), "One two", ending), " three")
    earlier = saved(provider, host)
    stream = provider.client(host).stream("Hi", continue_from=earlier)
    assert stream.snapshot().text == "One two"
    assert list(stream.iter_text()) == [" three"]
    response = stream.result()
    assert [block.text for block in response.blocks] == ["Hm", "One two three"]
    assert (response.finish_reason, len(response.resumes)) == ("stop", 1)
    assert response.billed_usage == (earlier.usage or sf.Usage()) + response.usage
    assert b'"background"' not in provider.requests[1].body


@pytest.mark.parametrize("ending", [Cut(), End("length")], ids=repr)
def test_the_answer_may_already_end_the_history(serve, ending):
    provider = serve(Reply("One two", ending), " three")
    earlier = saved(provider)
    assert provider.client().complete(["Hi", earlier], continue_from=earlier).text == "One two three"
    assert provider.requests[1].body.count(b"One two") == 1


def test_the_earlier_citations_stay(serve):
    provider = serve(Reply(Cite("One", url="https://a.example"), " two", End("length")), " three")
    response = provider.client().complete("Hi", continue_from=saved(provider))
    assert [response.text[each.start : each.end] for each in response.citations] == ["One"]


def test_a_failure_keeps_the_text_and_names_its_own_cause(serve):
    provider = serve(Reply("One two", Cut()), ErrorReply(401))
    with pytest.raises(sf.PartialResponseError) as caught:
        provider.client().complete("Hi", continue_from=saved(provider))
    assert caught.value.response.text == "One two" and isinstance(
        caught.value.__cause__, sf.AuthenticationError
    )


def test_a_failure_keeps_the_model_that_wrote_the_text(serve):
    provider = serve(Reply("One two", Cut()), ErrorReply(401))
    earlier = saved(provider, "gemini")
    stream = provider.client("anthropic").stream("Hi", continue_from=earlier)
    list(stream.events())
    response = stream.snapshot()
    assert (response.host, response.model, response.id) == ("gemini", earlier.model, "r1")


@pytest.mark.parametrize(("resume", "text"), [(False, "One two"), (True, "One two three")])
def test_a_second_cut_is_resumed_only_with_resume(serve, resume, text):
    provider = serve(Reply("One", Cut()), Reply(" two", Cut()), " three")
    stream = provider.async_client(allow_partial=True).stream(
        "Hi", continue_from=saved(provider), resume=resume
    )

    async def read():
        return [chunk async for chunk in stream.events()]

    assert not of_type(asyncio.run(read()), sf.Restart) and stream.snapshot().text == text


def test_a_cut_before_new_text_is_retried_without_resume(serve):
    provider = serve(Reply("One", Cut()), Reply(Cut()), Reply(Think("Hm"), Cut()), " two")
    assert provider.client().complete("Hi", continue_from=saved(provider)).text == "One two"


@pytest.mark.parametrize("before_turn", [None, list])
def test_a_run_continues_an_answer(serve, before_turn):
    def now() -> str:
        return "noon"

    provider = serve(Reply("Let me", Cut()), Reply(" look.", CallTool("now")), "Noon.")
    run = provider.client().run("Hi", tools=[now], continue_from=saved(provider), before_turn=before_turn)
    run.result()
    assert [entry.text for entry in run.new_messages] == ["Let me look.", "noon", "Noon."]


def test_an_answer_with_no_text_is_asked_for_anew(serve):
    provider = serve(ErrorReply(400), "Whole")
    assert provider.client().complete("Hi", continue_from=saved(provider)).text == "Whole"
    assert provider.requests[0].body == provider.requests[1].body


@pytest.mark.parametrize(
    ("reply", "problem"),
    [(Reply("Whole"), "ended with 'stop'"), (Reply("One", CallTool("f"), "Two", Cut()), "text only")],
)
def test_what_cannot_be_continued(serve, reply, problem):
    provider = serve(reply)
    with pytest.raises(sf.ConfigError, match=problem):
        provider.client().stream("Hi", continue_from=saved(provider, "anthropic"))


def test_a_batch_refuses_continue_from(serve):
    provider = serve(Reply("One", Cut()))
    with pytest.raises(sf.ConfigError, match="names one answer"):
        provider.client().map(["Hi"], continue_from=saved(provider))


@pytest.mark.parametrize("ends_the_history", [False, True])
def test_a_repeated_decision_does_not_make_a_run_forget_the_text(serve, ends_the_history):
    paid = []
    tools = [sf.make_tool(lambda: paid.append(1) or "paid", name="pay", approval=True)]
    provider = serve(Reply(CallTool("pay")), Reply("It went", End("length")), " through.")
    client, history = provider.client("anthropic"), ["Pay"]
    run = client.run(history, tools=tools)
    history += [run.result()]
    decisions = {call.id: True for call in run.pending}
    run = client.run(history, tools=tools, decisions=decisions)
    capped = run.result()
    history += run.new_messages[: None if ends_the_history else -1]
    run = client.run(history, tools=tools, decisions=decisions, continue_from=capped)
    assert list(run.iter_text()) == [" through."]
    assert ([entry.text for entry in run.new_messages], paid) == (["It went through."], [1])
    assert provider.requests[-1].body.count(b"It went") == 1
