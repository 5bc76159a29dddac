"""A leading <think>...</think> as reasoning."""

import pickle
from itertools import combinations

import pytest
from support import FORMATS, chat, sse

import streamfold as sf
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Reply, Think

CASES = [
    (True, "<think>a<b</think>\n\nHi <think>x</think>", "a<b", "Hi <think>x</think>"),
    (True, "\n <think></think>Hi", "", "Hi"),
    (True, "<think>a</thin", "a</thin", ""),
    (True, " <thinker>", "", " <thinker>"),
    (True, "<thi", "", "<thi"),
    (True, "a</think>Hi", "", "a</think>Hi"),
    ("open", "a <</think> Hi", "a <", "Hi"),
    ("open", "<think>a</think>Hi", "a", "Hi"),
    (False, "<think>a</think>", "", "<think>a</think>"),
]


@pytest.mark.parametrize(("mode", "written", "reasoning", "text"), CASES)
def test_think_tags_are_read_the_same_however_the_text_is_split(mode, written, reasoning, text):
    host = sf.Host.named("vllm", think_tags=mode)
    for one, two in combinations(range(len(written) + 1), 2):
        deltas = [
            chat({"content": fragment}) for fragment in (written[:one], written[one:two], written[two:])
        ]
        response = sf.fold(sf.parse_stream(host, sse(*deltas, chat(finish="stop"))))
        expected = [("reasoning", reasoning), ("text", text)]
        assert [(block.type, block.text) for block in response.blocks] == [row for row in expected if row[1]]


@pytest.mark.parametrize("format", FORMATS)
def test_think_tags_leave_citations_right_in_every_format(format, serve):
    reply = Reply("<think>Let me see.</think> So ", Cite("otters float", url="https://a"), ".")
    response = serve(reply).client(format, think_tags=True).complete("Hi")
    assert (response.reasoning, response.text) == ("Let me see.", "So otters float.")
    assert [response.text[each.start : each.end] for each in response.citations] == ["otters float"]


@pytest.mark.parametrize("before_the_cut", ["<thi", "<think>Half a", "<think>Hm.</think>\n"])
def test_a_cut_ahead_of_the_answer_restarts(before_the_cut, serve, wire):
    client = serve(Reply(before_the_cut, Cut()), "<think>Hm.</think>Whole").client(wire, think_tags=True)
    assert "".join(client.stream("Hi").iter_text()) == "Whole"


def test_a_call_ends_an_unclosed_thought(serve, wire):
    response = serve(Reply("<think>Use it <", CallTool("go"))).client(wire, think_tags=True).complete("Hi")
    assert [block.type for block in response.blocks] == ["reasoning", "tool_call"]
    assert (response.reasoning, response.finish_reason) == ("Use it <", "tool_calls")


def test_an_open_think_tag_does_not_swallow_an_answer_whose_reasoning_came_apart(serve):
    response = serve(Reply(Think("Hm."), "Hi")).client(think_tags="open").complete("Hi")
    assert (response.reasoning, response.text) == ("Hm.", "Hi")


def test_an_open_think_tag_does_not_swallow_the_rest_of_a_prefilled_answer(serve):
    provider = serve(Reply("Hm.</think>Once upon", Cut()), " a time")
    response = provider.client("vllm", think_tags="open", resume=True).complete("Hi")
    assert (response.text, response.resumes) == ("Once upon a time", ("prefill",))


def test_think_tags_is_checked_kept_and_passed_to_a_named_fallback(serve, monkeypatch):
    with pytest.raises(sf.ConfigError, match="think_tags must be"):
        sf.Client("ollama:m", think_tags="yes")
    monkeypatch.setenv("OPENAI_BASE_URL", serve("<think>a</think>Hi", "Hi").url)
    client = serve(ErrorReply(400)).client("vllm", think_tags="open", fallbacks=["openai-chat:m"])
    client = pickle.loads(pickle.dumps(client.with_options(allow_partial=True)))
    assert [client.complete("Hi").text for _ in range(2)] == ["Hi", "Hi"]


@pytest.mark.filterwarnings("ignore::streamfold.PartialResponseWarning")
@pytest.mark.parametrize("mode", [True, "open"])
@pytest.mark.parametrize("ending", [Cut(), End("length")], ids=["cut", "capped"])
@pytest.mark.parametrize("rest", [" <think> and goes on.", " <think>x</think> and goes on."])
def test_a_tag_at_the_start_of_a_prefilled_answers_rest_stays_text(mode, ending, rest, serve):
    provider = serve(Reply("<think>Hm.</think>Qwen begins with", ending), rest)
    client = provider.client("vllm", think_tags=mode, allow_partial=True)
    response = client.complete("Hi", continue_from=client.complete("Hi"))
    assert (response.reasoning, response.text) == ("Hm.", "Qwen begins with" + rest)


def test_a_tag_right_after_a_resumed_cut_stays_text(serve):
    provider = serve(Reply("Qwen begins with ", Cut()), " <think> and goes on.")
    response = provider.client("vllm", think_tags=True, resume=True).complete("Hi")
    assert (response.text, response.resumes) == ("Qwen begins with <think> and goes on.", ("prefill",))


def test_a_model_that_is_asked_for_the_rest_may_think_again(serve):
    provider = serve(Reply("Once upon", Cut()), "<think>Go on.</think>Once upon a time")
    response = provider.client("lmstudio", think_tags=True, resume=True).complete("Hi")
    assert (response.reasoning, response.text, response.resumes) == ("Go on.", "Once upon a time", ("ask",))
