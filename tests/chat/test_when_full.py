"""A chat that outgrows the context. The scripted provider counts a token for four bytes of a request."""

import asyncio
import itertools
import os
import re

import pytest
from chats import WatchedStore, sent, steps, told, too_long
from request_rules import check_request
from support import PATIENCE, eventually, in_thread, of_type, start_python

import streamfold as sf
from streamfold._surfaces.web.events import to_events
from streamfold.testing import CallTool, Cut, End, ErrorReply, Reply, Stall

LIMIT = 1000
METHODS = pytest.mark.parametrize("when_full", ["trim", "summarize"])


def question(number):
    return f"Question {number}. " + "Some more words. " * 10


def history(count):
    return [
        each for number in range(count) for each in (question(number), sf.Message("assistant", "An answer."))
    ]


def is_summary(request):
    return b"Write only the summary" in request.body


def small(answer="An answer.", summary=None, refuse=too_long):
    """A model with a small context. Its summary names the questions that it was shown."""

    def reply(request):
        if (tokens := len(request.body) // 4) > LIMIT:
            return refuse(tokens, LIMIT)
        if is_summary(request):
            numbers = re.findall(r"(?:Question|Up to) (\d+)", request.body.decode())
            return summary or f"Up to {numbers[-1]}."
        return answer(request) if callable(answer) else answer

    return reply


def accepted(provider):
    return [request for request in provider.requests if len(request.body) // 4 <= LIMIT]


def summed_up(provider):
    """The number of each question that a summary was paid for."""
    bodies = "".join(request.body.decode() for request in accepted(provider) if is_summary(request))
    return list(map(int, re.findall(r"Question (\d+)", bodies)))


@METHODS
@pytest.mark.in_turns("wire")
def test_a_long_chat_goes_on_with_deep_and_rare_cuts(serve, wire, path, when_full):
    provider, statuses = serve(small()), []
    client = provider.client(wire, on_status=statuses.append)
    for number in range(40):
        assert client.chat(path, system="Be brief.", when_full=when_full).complete(question(number)).text
    cuts = of_type(statuses, sf.Trimming)
    assert 2 <= len(cuts) <= 6 and all(cut.exchanges >= 5 and cut.method == when_full for cut in cuts)
    assert len(provider.requests) - len(accepted(provider)) == len(cuts)
    assert told(client.chat(path).messages)[::2] == list(map(question, range(40)))
    left_out, last = sum(cut.exchanges for cut in cuts), provider.requests[-1].body.decode()
    assert re.findall(r"Question (\d+)", last) == list(map(str, range(left_out, 40))) and "Be brief." in last
    assert summed_up(provider) == (list(range(left_out)) if when_full == "summarize" else [])
    assert (f"Up to {left_out - 1}." in last) == (when_full == "summarize")
    for request in provider.requests:
        check_request(wire, request.json)


@METHODS
def test_between_two_cuts_each_request_extends_the_one_before(serve, when_full):
    provider = serve(small())
    chat = provider.client().chat(when_full=when_full, max_input_tokens=LIMIT - 100)
    for number in range(40):
        chat.complete(question(number))
    assert accepted(provider) == provider.requests
    turns = [sent(request) for request in provider.requests if not is_summary(request)]
    assert 2 <= sum(after[: len(before)] != before for before, after in itertools.pairwise(turns)) <= 5
    assert chat.billed_usage.input_tokens == sum(len(request.body) // 4 for request in provider.requests)


def test_max_input_tokens_holds_when_turns_stop_reporting_their_usage(serve):
    provider = serve("Counted.", Reply("Not counted.", Cut()))
    chat = provider.client().chat(when_full="trim", max_input_tokens=LIMIT // 2)
    for number in range(30):
        list(chat.stream(question(number)).events())
    assert chat.messages[-1].usage is None and accepted(provider) == provider.requests


def test_by_default_a_full_chat_raises_and_says_what_to_do(serve):
    provider = serve(small())
    with pytest.raises(sf.ContextOverflowError, match="when_full='trim'"):
        provider.client().chat(messages=history(30)).complete("More")
    chat = provider.client().chat(max_input_tokens=20)
    chat.complete(question(0))
    with pytest.raises(sf.ContextOverflowError, match="max_input_tokens is 20"):
        chat.complete("More")
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    "refuse", [too_long, lambda *_: ErrorReply(400, "input is too long")], ids=["with numbers", "with none"]
)
def test_a_history_of_many_contexts_is_summed_up_in_requests_that_fit(serve, refuse):
    provider = serve(small(refuse=refuse))
    rules = sf.Message("system", "Be kind.")
    chat = provider.client().chat(messages=[rules, *history(100)], when_full="summarize")
    chat.complete("More")
    last = sent(provider.requests[-1])
    assert last[0] == "Be kind." and f"Up to {summed_up(provider)[-1]}." in last[1]
    assert summed_up(provider) == list(range(len(summed_up(provider)))) and len(summed_up(provider)) > 80


def test_the_request_for_a_summary_keeps_under_max_input_tokens(serve):
    provider = serve("An answer.")
    seed = ["Huge " * 5000, sf.Message("assistant", "Yes"), *history(60)]
    provider.client().chat(messages=seed, when_full="summarize", max_input_tokens=LIMIT).complete("More")
    assert len(provider.requests) > 3 and accepted(provider) == provider.requests


def test_a_summary_is_asked_for_without_the_chats_tools_schema_or_stop(serve):
    provider = serve(small("{}"))
    options = {"tools": [sf.Tool("look", function=dict)], "schema": {"type": "object"}, "stop": "."}
    provider.client().chat(messages=history(20), when_full="summarize", **options).complete("More")
    summary = next(filter(is_summary, provider.requests)).json
    assert not summary.keys() & {"tools", "response_format", "stop"}


def test_a_summary_is_paid_for_once_across_a_kill_an_undo_and_a_fork(serve, path):
    stalling, provider = serve(small(Stall())), serve(small())
    chat = provider.client().chat(path, messages=history(20), when_full="summarize")
    code = """
        import sys, streamfold as sf
        sf.Client("vllm:m", base_url=sys.argv[1]).chat(sys.argv[2], when_full="summarize").complete("More")
    """
    with start_python(code, stalling.url, path) as child:
        eventually(lambda: any(not is_summary(request) for request in accepted(stalling)))
        child.kill()
    os.utime(path, (1e9, 1e9))  # on Windows, only its age shows that the run is dead
    chat.proceed().result()
    chat.complete(chat.undo())
    chat.fork().complete("Again")
    assert len(provider.requests) == 3
    assert all(f"Up to {summed_up(stalling)[-1]}." in sent(request)[0] for request in provider.requests)


def test_a_summary_that_served_a_turn_outlives_a_later_overflow(serve):
    def answer(request):
        is_agent = sent(request)[-1].endswith("Write it")
        return Reply(CallTool("write", {"text": "word " * 1000})) if is_agent else "An answer."

    provider = serve(small(answer))
    chat = provider.client().chat(
        messages=history(20), tools=[sf.Tool("write", function=lambda text: "Written")], when_full="summarize"
    )
    with pytest.raises(sf.ContextOverflowError):
        chat.complete("Write it")
    chat.undo()
    assert chat.complete("More").text == "An answer."
    assert summed_up(provider).count(0) == 1


def test_a_summary_does_not_outlive_an_exchange_that_it_sums_up(serve):
    provider = serve(small())
    chat = provider.client().chat(messages=history(20), when_full="summarize")
    chat.complete("More")
    while len(chat.messages) > 4:
        chat.undo()
    chat.complete("Again")
    assert sent(provider.requests[-1]) == [*told(chat.messages)[:4], "Again"]


def test_a_cancel_reaches_the_request_for_a_summary(serve, path):
    provider = serve(small(summary=Reply("Half a", Stall())))
    chat = provider.client().chat(path, messages=history(20), when_full="summarize")
    reading = in_thread(list, (run := chat.stream("More")).events())
    request = eventually(lambda: next(filter(is_summary, provider.requests), None))
    run.cancel()
    assert request.hung_up.wait(PATIENCE) and reading.result(PATIENCE)[-1].reason == "cancelled"
    assert told(chat.messages)[-1] == "More" and "cut" not in steps(path)


def test_a_summary_that_fails_ends_the_run_and_cuts_nothing(serve, path):
    chat = (
        serve(small(summary=ErrorReply(401))).client().chat(path, messages=history(20), when_full="summarize")
    )
    with pytest.raises(sf.AuthenticationError):
        chat.complete("More")
    assert "cut" not in steps(path)


@pytest.mark.parametrize("first", ["a system prompt", "a refused question"])
def test_no_summary_is_asked_for_when_there_is_nothing_to_sum_up(serve, first):
    def read() -> str:
        return "text " * 10_000

    is_refused = first == "a refused question"
    provider = serve(*[ErrorReply(400)] * is_refused, Reply(CallTool("read")), small("Done.", "Made up."))
    seed = "Poison" if is_refused else sf.Message("system", "Be kind.")
    chat = provider.client().chat(messages=seed, tools=[read], when_full="summarize")
    if is_refused:
        list(chat.proceed().events())
    assert chat.complete("Read it").text == "Done."
    assert not any(map(is_summary, provider.requests))


def test_a_summary_with_no_text_only_leaves_the_exchanges_out(serve, caplog):
    chat = (
        serve(small(summary=Reply(End("length")))).client().chat(messages=history(20), when_full="summarize")
    )
    assert chat.complete("More").text == "An answer." and "wrote no summary" in caplog.text


@METHODS
@pytest.mark.parametrize("words", [900, 9000])
def test_a_question_that_can_never_fit_costs_the_chat_none_of_its_history(serve, when_full, words):
    provider = serve(small())
    chat = provider.client().chat(messages=history(3), when_full=when_full)
    with pytest.raises(sf.ContextOverflowError):
        chat.complete("Huge " * words)
    chat.complete("More")
    assert sent(provider.requests[-1]) == [*told(chat.messages)[:6], "More"]
    assert words < 9000 or not summed_up(provider)


@METHODS
@pytest.mark.parametrize("limit", [None, LIMIT - 100], ids=["by the host's error", "by max_input_tokens"])
def test_inside_one_long_exchange_the_oldest_results_are_shortened(serve, when_full, limit):
    numbers, statuses = itertools.count(), []

    def read() -> str:
        return f"Page {next(numbers)}: " + "text " * 200

    provider = serve(small(lambda request: "Done." if b"Page 5" in request.body else Reply(CallTool("read"))))
    client = provider.client(on_status=statuses.append)
    chat = client.chat(
        messages=history(2), tools=[read], when_full=when_full, max_input_tokens=limit, max_turns=7
    )
    assert chat.complete("Read it all").text == "Done."
    results = [text for text in sent(provider.requests[-1]) if text.startswith("Page")]
    assert len(results) == 6 and "left out" in results[0] and results[-1] == chat.messages[-2].text
    assert all(len(result.text) > 1000 for result in of_type(chat.messages, sf.ToolResult))
    assert statuses[0].exchanges == 2 and sum(status.tool_results for status in statuses) >= 3
    check_request("openai-chat", provider.requests[-1].json)


@pytest.mark.parametrize("limit", [None, LIMIT - 100], ids=["by the host's error", "by max_input_tokens"])
def test_one_result_that_is_larger_than_the_context_keeps_what_fits(serve, limit):
    def read() -> str:
        return "text " * 10_000

    provider = serve(Reply(CallTool("read")), small("Done."))
    chat = provider.client().chat(tools=[read], when_full="trim", max_input_tokens=limit)
    assert chat.complete("Read it").text == "Done."
    assert 1000 < len(sent(provider.requests[-1])[-1]) < 4000
    assert not limit or accepted(provider) == provider.requests


def test_a_continuation_that_overflows_is_cut_and_finished(serve):
    provider = serve(Reply("The sky", End("length")), small(" is blue."))
    chat = provider.client("vllm").chat(messages=history(20), when_full="trim")
    chat.complete("Why?")
    assert "".join(chat.proceed().iter_text()) == " is blue."
    assert told(chat.messages)[-2:] == ["Why?", "The sky is blue."]


def test_an_async_chat_sums_up_and_a_browser_is_told(serve):
    statuses = []
    client = serve(small()).async_client(on_status=statuses.append)
    chat = client.chat(WatchedStore(), messages=history(20), when_full="summarize")
    assert asyncio.run(chat.complete("More")).text == "An answer."
    (event,) = to_events(statuses)
    assert (event["type"], event["exchanges"]) == ("trimming", statuses[0].exchanges)
    assert event["cause"]["message"] == sf.ContextOverflowError.summary
    assert str(statuses[0]) == f"summarizing {event['exchanges']} old exchanges to fit the context"


def over_the_rate_limit(tokens, limit):
    return ErrorReply(429, f"Request too large on tokens per min (TPM): Limit {limit}, Requested {tokens}.")


@METHODS
def test_a_chat_that_outgrows_a_whole_rate_limit_is_cut_too(serve, when_full):
    chat = serve(small(refuse=over_the_rate_limit)).client().chat(messages=history(40), when_full=when_full)
    assert chat.complete("More").text == "An answer."


@pytest.mark.parametrize("when_full", ["raise", "trim"])
@pytest.mark.parametrize("rate", [None, sf.Rate(tokens=LIMIT)], ids=["the host's", "our own"])
def test_a_question_that_is_larger_than_a_whole_rate_limit_does_not_poison_the_chat(serve, when_full, rate):
    provider = serve(small(refuse=over_the_rate_limit))
    chat = provider.client(rate=rate).chat(messages=history(2), when_full=when_full)
    with pytest.raises(sf.RateLimitError, match="undo"):
        chat.complete("word " * 2 * LIMIT)
    chat.complete("Short")
    assert sent(provider.requests[-1]) == [question(0), "An answer.", question(1), "An answer.", "Short"]


def test_no_summary_is_paid_for_when_it_is_the_cap_that_passes_a_rate_limit(serve):
    provider = serve(small())
    chat = provider.client(rate=sf.Rate(tokens=40_000)).chat(messages=history(8), when_full="summarize")
    with pytest.raises(sf.RateLimitError, match="lower max_tokens"):
        chat.complete("More", max_tokens=50_000)
    assert provider.requests == []
