"""Finish words, early finishes, the cap, and usage as hosts and gateways really send them."""

import pytest
from support import chat, sse

import streamfold as sf
from streamfold._engine import clocks
from streamfold.testing import CallTool, Cut, End, HttpReply, Pause, Reply, Think


def folded(format, body):
    return sf.fold(sf.parse_stream(format, body))


def gemini(text="", finish=None, **counts):
    candidate = {"content": {"parts": [{"text": text}] if text else []}, "finishReason": finish}
    return {
        "candidates": [candidate],
        "usageMetadata": {f"{name}TokenCount": n for name, n in counts.items()},
    }


@pytest.mark.parametrize("word", ["abort", "ABORTED", "network_error", "upstream-timeout", "error_limit"])
def test_an_answer_that_the_host_broke_off_is_partial_and_runs_nothing(wire, word):
    response = folded(wire, Reply("Take the", CallTool("go", '{"a":', closed=False), End(word)).body(wire))
    assert (response.text, response.finish_reason, response.raw_finish_reason) == (
        "Take the",
        "interrupted",
        word,
    )
    assert word in response.error.message and not response.tool_calls


def test_a_later_stop_does_not_mend_an_answer_that_the_host_broke_off():
    body = sse(chat({"content": "Take"}, "abort"), chat(finish="stop"), "[DONE]")
    assert folded("openai-chat", body).partial


def test_an_answer_that_the_host_broke_off_is_asked_again_if_nothing_was_shown(serve, wire):
    response = serve(Reply(Think("Hm"), End("abort")), "Whole").client(wire).complete("Hi")
    assert (response.text, response.attempts) == ("Whole", 2)


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        *((word, "stop") for word in ("STOP", "end_turn", "Eos_Token")),
        *((word, "length") for word in ("MAX_TOKENS", "model_context_window_exceeded", "maxTokens")),
        *((word, "content_filter") for word in ("SAFETY", "guardrail_intervened")),
        ("MALFORMED_FUNCTION_CALL", "error"),
        ("something_new", "other"),
    ],
)
def test_every_format_reads_the_finish_reasons_of_the_others(wire, word, reason):
    response = folded(wire, Reply("Once", End(word)).body(wire))
    assert (response.finish_reason, response.raw_finish_reason) == (reason, word)


EARLY = {
    "before any text": ("gemini", [gemini(finish="STOP")], [gemini("A"), gemini(finish="STOP")]),
    "with no count of the output": ("gemini", [gemini("A", "STOP", prompt=9)], [gemini("B", "STOP")]),
    "with a count but no answer": ("gemini", [gemini(finish="STOP", thoughts=9)], [gemini("A", "STOP")]),
    "again and again": ("gemini", [gemini("A"), *[gemini(finish="STOP")] * 3], [gemini("B", "STOP")]),
    "after reasoning": (
        "openai-chat",
        [chat({"reasoning": "Hm"}, "stop")],
        [chat({"content": "A"}), "[DONE]"],
    ),
}


@pytest.mark.parametrize("case", EARLY)
def test_an_early_stop_does_not_hide_the_text_after_it(case, serve, monkeypatch):
    monkeypatch.setitem(clocks._TRAILING, "after_finish", 0.01)  # else the pause would take 5 s
    format, before, after = EARLY[case]
    response = serve(HttpReply([sse(*before), Pause(0.2), sse(*after)])).client(format).complete("Hi")
    assert response.text == folded(format, sse(*before, *after)).text != folded(format, sse(*before)).text


@pytest.mark.parametrize(("counts", "idle"), [({"candidates": 1}, 600), ({}, 0.1)])
def test_a_last_stop_on_a_connection_that_stays_open_is_whole(counts, idle, serve, monkeypatch):
    monkeypatch.setitem(clocks._TRAILING, "after_finish", 0.01)
    provider = serve(HttpReply([sse(gemini("A", "STOP", **counts)), Pause(600)]))
    response = provider.client("gemini", timeouts=sf.Timeouts(idle=idle)).complete("Hi")
    assert (response.text, response.finish_reason) == ("A", "stop")


def test_a_cut_after_an_early_stop_is_no_empty_answer(serve):
    provider = serve(HttpReply([sse(gemini(finish="STOP")), Cut()]), "Whole")
    assert provider.client("gemini").complete("Hi").text == "Whole"
    assert folded("gemini", sse(gemini(finish="STOP"))).finish_reason == "stop"


@pytest.mark.parametrize(
    ("cap", "output", "reasoning", "reason"),
    [
        (20, 20, 5, "length"),
        (20, 21, 0, "length"),
        (20, 19, 0, "stop"),
        (20, 300, 290, "stop"),
        (None, 20, 0, "stop"),
    ],
)
def test_a_completed_responses_answer_that_reaches_the_cap_is_length(cap, output, reasoning, reason, serve):
    usage = {"output_tokens": output, "output_tokens_details": {"reasoning_tokens": reasoning}}
    body = sse(
        {"type": "response.output_text.delta", "delta": "Once"},
        {"type": "response.completed", "response": {"status": "completed", "usage": usage}},
    )
    response = serve(HttpReply(body)).client("openai-responses").complete("Hi", max_tokens=cap)
    assert (response.finish_reason, response.raw_finish_reason) == (reason, "completed")


FIRST = {"prompt": 10, "toolUsePrompt": 50, "thoughts": 20, "candidates": 1, "cachedContent": 4, "total": 81}


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"prompt": 10, "candidates": 5, "total": 15}, (10, 5, 4, 0, 0)),
        ({"prompt": 10, "candidates": 5, "total": 35}, (10, 25, 4, 0, 20)),
        ({"prompt": 10, "candidates": 5, "total": 65}, (60, 5, 4, 0, 0)),
        ({"candidates": 5, "total": 85}, (60, 25, 4, 0, 20)),
        ({"candidates": 5}, (60, 25, 4, 0, 20)),
        ({"prompt": 10, "candidates": 25, "thoughts": 20, "total": 35}, (10, 25, 4, 0, 20)),
    ],
)
def test_gemini_usage_agrees_with_the_hosts_total(last, expected):
    body = sse(gemini("A", **FIRST), gemini("B", "STOP", **last))
    assert folded("gemini", body).usage == sf.Usage(*expected)


def test_gemini_usage_is_passed_on_sparingly_and_ends_exact():
    body = sse(*(gemini("a", prompt=9, candidates=n, total=9 + n) for n in range(1, 2001)))
    chunks = list(sf.parse_stream("gemini", body))
    assert 32 < sum(isinstance(chunk, sf.UsageUpdate) for chunk in chunks) < 250
    assert sf.fold(chunks).usage == sf.Usage(9, 2000)


def test_anthropic_iterations_are_billed(serve):
    steps = [
        {"type": "compaction", "input_tokens": 100, "cache_read_input_tokens": 5000, "output_tokens": 80},
        {"type": "message", "input_tokens": 181, "output_tokens": 8},
    ]
    usage = {"input_tokens": 181, "output_tokens": 8, "iterations": steps}
    body = sse({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage})
    for response in (folded("anthropic", body), serve(HttpReply(body)).client("anthropic").complete("Hi")):
        assert (response.usage, response.billed_usage) == (sf.Usage(181, 8), sf.Usage(5281, 88, 5000))


def output_of(*items, streamed=True):
    done = [{"type": "response.output_item.done", "output_index": n, "item": x} for n, x in enumerate(items)]
    ending = {"type": "response.completed", "response": {"status": "completed", "output": items}}
    return HttpReply(sse(*done * streamed, ending))


def call_and_answer(kind):
    if kind == "mcp_approval_request":
        return {"type": kind, "id": "i"}, {"type": "mcp_approval_response", "approval_request_id": "i"}
    answer = "tool_search_output" if kind == "tool_search_call" else f"{kind}_output"
    return {"type": kind, "id": "i", "call_id": "c"}, {"type": answer, "call_id": "c"}


MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
CALLERS_TOOLS = ("custom_tool", "shell", "local_shell", "computer", "apply_patch", "tool_search", "newer")


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("kind", ["mcp_approval_request", *(f"{name}_call" for name in CALLERS_TOOLS)])
def test_a_turn_that_waits_for_the_caller_says_so_and_can_be_answered(serve, kind, streamed):
    call, answer = call_and_answer(kind)
    provider = serve(output_of(MESSAGE, call, streamed=streamed), "Thanks.")
    client = provider.client("openai")
    response = client.run("Hi").result()
    assert (response.finish_reason, response.blocks[-1].kind) == ("tool_calls", kind)
    assert client.complete(["Hi", response, answer]).text == "Thanks."
    assert provider.requests[1].json["input"][-2:] == [call, answer]


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        (call_and_answer("shell_call"), "stop"),
        ((call_and_answer("custom_tool_call")[0], MESSAGE), "stop"),
        (({"type": "image_generation_call", "id": "i"},), "stop"),
        ((call_and_answer("mcp_approval_request")[0], MESSAGE), "tool_calls"),
    ],
)
def test_a_tool_that_the_host_ran_leaves_nothing_to_wait_for(serve, items, reason):
    assert serve(output_of(*items)).client("openai").complete("Hi").finish_reason == reason


def test_a_custom_call_in_chat_waits_and_is_no_function_call(serve):
    delta = {
        "tool_calls": [{"index": 0, "id": "c", "type": "custom", "custom": {"name": "sql", "input": "x"}}]
    }
    response = serve(HttpReply(sse(chat(delta, "stop"), "[DONE]"))).client().complete("Hi")
    assert (response.finish_reason, response.tool_calls) == ("tool_calls", ())
    assert response.extra["deltas"] == [delta]


def test_after_anthropics_own_fallback_the_model_is_the_one_that_answered(serve):
    block = {"type": "fallback", "from": {"model": "first"}, "to": {"model": "second"}}
    body = sse(
        {"type": "message_start", "message": {"id": "m", "model": "first", "usage": {"input_tokens": 9}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "One, "}},
        {"type": "content_block_start", "index": 1, "content_block": block},
        {"type": "content_block_start", "index": 2, "content_block": {"type": "text", "text": "two."}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    )
    response = serve(HttpReply(body)).client("anthropic").complete("Hi")
    assert (response.text, response.model, response.id) == ("One, two.", "second", "m")
    assert (response.usage, response.attempts) == (sf.Usage(9), 1)
