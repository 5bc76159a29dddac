"""What each method sends, and how the pieces are joined."""

import asyncio
import pickle

import pytest
from support import SHARED, missing, of_type, read_json, run_cli

import streamfold as sf
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Fail, HttpReply, Reply, Stall, Think

HALF = Reply("The quick brown fox jumps ", Cut())
WHOLE = "The quick brown fox jumps over the dog."
METHODS = {"openai": "reconnect", "anthropic": "prefill", "gemini": "prefill", "openai-chat": "ask"}
NO_PREFILL = ErrorReply(400, "This model does not support assistant message prefill.")


def weather(city: str) -> str:
    return f"Snow in {city}"


@pytest.mark.parametrize(("host", "method"), METHODS.items())
@pytest.mark.parametrize("fault", [Cut(), Cut(clean=True), Stall()], ids=repr)
def test_the_reader_sees_one_answer(serve, host, method, fault):
    provider, statuses = serve(Reply("The quick brown fox jumps", fault), " over the dog."), []
    client = provider.client(host, resume=True, on_status=statuses.append, timeouts=sf.Timeouts(idle=1))
    stream = client.stream("Hi")
    chunks, response = list(stream), stream.result()
    assert (response.text, response.resumes, response.attempts) == (WHOLE, (method,), 2)
    assert [(type(each), each.method, each.attempt) for each in statuses] == [(sf.Resuming, method, 1)]
    for once in (sf.ResponseStart, sf.BlockStart, sf.BlockEnd, sf.Finish):
        assert len(of_type(chunks, once)) == 1
    assert {delta.index for delta in of_type(chunks, sf.TextDelta)} == {0}
    assert (
        sf.fold(chunks)
        == response
        == sf.loads(sf.dumps([response]))[0]
        == pickle.loads(pickle.dumps(response))
    )


@pytest.mark.parametrize("host", METHODS)
def test_with_resume_off_nothing_changes(serve, host):
    provider = serve(HALF)
    response = sf.fold(provider.client(host, resume=True).stream("Hi", resume=False).events())
    (request,) = provider.requests
    assert (response.finish_reason, response.resumes) == ("interrupted", ())
    assert "background" not in request.json and "resumes" not in response.to_dict()


@pytest.mark.parametrize(
    ("host", "path", "mark", "fields"),
    [
        ("groq", "/chat/completions", {}, {}),
        ("mistral", "/chat/completions", {"prefix": True}, {}),
        ("deepseek", "/beta/chat/completions", {"prefix": True}, {}),
        (
            "vllm",
            "/v1/chat/completions",
            {},
            {"continue_final_message": True, "add_generation_prompt": False},
        ),
    ],
)
def test_a_prefill_is_marked_in_the_hosts_way(serve, host, path, mark, fields):
    provider = serve(HALF, " over the dog.")
    assert provider.client(host).complete("Hi", resume=True).text == WHOLE
    first, second = provider.requests
    turn = {"role": "assistant", "content": "The quick brown fox jumps", **mark}
    assert second.path == path
    assert second.json == {**first.json, "messages": [*first.json["messages"], turn], **fields}


def test_a_refused_prefill_is_asked_for_and_the_client_remembers(serve):
    provider = serve(HALF, NO_PREFILL, "quick brown fox jumps over the dog.", HALF, "over the dog.")
    client = provider.client("anthropic", resume=sf.Resume(prompt="Go on"), retry=sf.Retry(1, delay=0))
    assert [(each.text, each.resumes) for each in map(client.complete, "ab")] == [(WHOLE, ("ask",))] * 2
    roles = [[turn["role"] for turn in request.json["messages"]] for request in provider.requests]
    assert [len(each) for each in roles] == [1, 2, 3, 1, 3] and b"Go on" in provider.requests[2].body


def test_anthropic_with_thinking_is_asked_at_once(serve):
    response = serve(HALF, "over the dog.").client("anthropic").complete("Hi", reasoning="low", resume=True)
    assert (response.text, response.resumes) == (WHOLE, ("ask",))


@pytest.mark.parametrize(
    ("piece", "kept"),
    [
        ("over", "over"),
        (" over", " over"),
        ("ck brown fox jumps over", "ck brown fox jumps over"),  # 19 characters are the model's own
        ("ick brown fox jumps over", "over"),
        (" ick brown fox jumps over", "over"),
        ("The quick brown fox jumps, and", ", and"),
        ("The quick red fox", "The quick red fox"),
        ("The quick", "The quick"),
        ("quick brown fox jumps ", ""),
    ],
)
def test_what_is_dropped_after_asking(serve, piece, kept):
    stream = serve(HALF, piece).client(resume=True).stream("Hi")
    assert "".join(stream.iter_text()) == stream.result().text == "The quick brown fox jumps " + kept


@pytest.mark.parametrize("host", ["openai-chat", "anthropic", "mistral"])
@pytest.mark.parametrize("blanks", [[" "], ["\n\n"], ["\n", " ", "\t"]], ids=repr)
@pytest.mark.parametrize("half", ["The quick brown fox jumps ", "The qui"])
def test_blanks_ahead_of_a_repeat_of_the_whole_text_do_not_hide_it(serve, host, blanks, half):
    provider = serve(Reply(half, Cut()), Reply(*blanks[:-1], blanks[-1] + WHOLE))
    stream = provider.client(host, resume=True).stream("Hi")
    assert "".join(stream.iter_text()) == stream.result().text == WHOLE


@pytest.mark.parametrize(
    ("piece", "kept"), [("quick brown fox jumps over", "over"), ("Next", "\n\nNext")], ids=["copy", "no copy"]
)
def test_line_breaks_after_reasoning_do_not_hide_the_copy(serve, piece, kept):
    response = serve(HALF, Reply(Think("Hm"), "\n", "\n" + piece)).client(resume=True).complete("Hi")
    assert response.text == "The quick brown fox jumps " + kept


@pytest.mark.parametrize(
    ("text", "piece", "whole"),
    [
        ("天空之所以是蓝色的是因为", "天空之所以是蓝色的是因为散射", "天空之所以是蓝色的是因为散射"),
        ("ha" * 12, "ha" * 13, "ha" * 25),
    ],
)
def test_an_unexpected_echo_of_a_text_with_no_blanks(serve, text, piece, whole):
    assert serve(Reply(text, Cut()), piece).client("groq", resume=True).complete("Hi").text == whole


def test_a_final_text_that_holds_the_prefill_again_does_not_replace_the_deltas(serve):
    body = (
        Reply("One two three").body("openai-responses").replace(b'"One two three"', b'"One twoOne two three"')
    )
    provider = serve(Reply("One two", Cut()), HttpReply(body))
    host = sf.Host.named("llama.cpp", format="openai-responses")
    assert (
        provider.client("llama.cpp").with_options(host=host).complete("Hi", resume=True).text
        == "One two three"
    )


def test_text_is_held_back_only_while_it_could_be_a_repeat(serve):
    provider = serve(HALF, Reply("over", Stall()))
    with provider.client(resume=True).stream("Hi") as stream:
        assert "over" in stream.iter_text()


def test_a_repeat_that_the_cap_ends_is_not_shown(serve):
    response = serve(HALF, Reply("The quick brown fox ju", End("length"))).client(resume=True).complete("Hi")
    assert (response.text, response.finish_reason) == ("The quick brown fox jumps ", "length")


def test_half_a_call_is_dropped_and_the_new_one_runs_once(serve, wire):
    half = Reply("Let me look.", CallTool("weather", '{"city": "Os', closed=False), Cut())
    provider = serve(half, Reply(CallTool("weather", {"city": "Oslo"})), "Snow.")
    run = provider.client(wire, resume=True).run("Hi", tools=[weather])
    chunks = list(run)
    turn, result, answer = run.new_messages
    assert [type(block) for block in turn.blocks] == [sf.Text, sf.ToolCall] and result.text == "Snow in Oslo"
    assert (turn.text, answer.text, len(of_type(chunks, sf.BlockDropped))) == ("Let me look.", "Snow.", 1)
    assert b"cut off" not in provider.requests[-1].body


def test_a_pieces_reasoning_is_kept_but_does_not_end_the_turn_in_history(serve):
    provider = serve(Reply(Think("First"), "One", Cut()), Reply(Think("Second"), " two"), "Fine")
    client = provider.client("anthropic", resume=True)
    response = client.complete("Hi", reasoning="low")
    assert [block.text for block in response.blocks] == ["First", "One two", "Second"]
    client.complete(["Hi", response, "More"], reasoning="low")
    assert [part["type"] for part in provider.requests[-1].json["messages"][1]["content"]] == [
        "thinking",
        "text",
    ]


def test_citations_of_both_pieces_point_at_their_passages(serve, wire):
    first = Reply(
        "Größer: ", Cite("it is blue", url="https://a.example"), " and it is also, as they say, ", Cut()
    )
    second = Reply("it is also, as they say, ", Cite("very wide", url="https://b.example"), ".")
    client = (
        serve(first, second).client("xai", resume=True).with_options(host=sf.Host.named("xai", format=wire))
    )
    response = client.complete("Hi")
    assert response.text == "Größer: it is blue and it is also, as they say, very wide."
    passages = {each.url: response.text[each.start : each.end] for each in response.citations}
    assert passages == {"https://a.example": "it is blue", "https://b.example": "very wide"}


def test_a_schema_is_not_enforced_on_the_rest(serve):
    provider, schema = serve(Reply('{"city": "Os', Cut()), 'lo"}'), {"type": "object", "required": ["city"]}
    assert provider.client("llama.cpp").complete("Hi", schema=schema, resume=True).parse() == {"city": "Oslo"}
    rest = provider.requests[1].json
    assert "response_format" not in rest and '"required"' in rest["messages"][0]["content"]


def usage_then_cut(output_tokens):
    body = Reply("One").body("openai-chat").split(b"\n\n")[:2]
    usage = b'data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":%d}}' % output_tokens
    return HttpReply([b"\n\n".join([*body, usage, b""]), Cut()])


def test_the_cap_bounds_the_whole_answer_and_every_piece_is_billed(serve):
    provider = serve(usage_then_cut(30), " two")
    response = provider.client("groq", resume=True).complete("Hi", max_tokens=100)
    assert provider.requests[1].json["max_tokens"] == 70
    assert response.billed_usage == response.usage + sf.Usage(7, 30)


def test_a_cut_at_the_cap_is_length(serve):
    provider = serve(usage_then_cut(100))
    response = provider.client("groq", resume=True).complete("Hi", max_tokens=100)
    assert (response.text, response.finish_reason, len(provider.requests)) == ("One", "length", 1)


def test_an_overload_in_the_stream_and_of_the_resume_share_the_budget(serve):
    provider, statuses = serve(Reply("One", Fail()), ErrorReply(529), " two"), []
    response = provider.client("anthropic", resume=sf.Resume(1), on_status=statuses.append).complete("Hi")
    assert (response.text, response.resumes, response.attempts) == ("One two", ("prefill",), 3)
    assert [(type(each), each.attempt) for each in statuses] == [(sf.Resuming, 1), (sf.Retrying, 2)]


def test_a_cut_answer_goes_on_at_a_fallback(serve):
    down, up = serve(HALF, ErrorReply(503)), serve(" over the dog.")
    stream = down.client(resume=True, fallbacks=[up.client("gemini")]).stream("Hi")
    assert not of_type(stream, sf.Restart)
    response = stream.result()
    assert (response.text, response.host, response.id, response.resumes) == (
        WHOLE,
        "gemini",
        "r1",
        ("prefill",),
    )


def test_a_host_that_refuses_background_mode_is_asked_instead(serve):
    provider = serve(ErrorReply(400, "Background mode needs store=true."), HALF, "over the dog.")
    response = provider.client("openai", resume=True).complete("Hi")
    assert (response.text, response.resumes) == (WHOLE, ("ask",))
    assert [(each.json.get("background"), each.json["store"]) for each in provider.requests] == [
        (True, False),
        (None, False),
        (None, False),
    ]


def test_reconnect_can_be_turned_off(serve):
    provider = serve(HALF, "over the dog.")
    assert provider.client("openai", resume=sf.Resume(reconnect=False)).complete("Hi").resumes == ("ask",)
    assert "background" not in provider.requests[0].json


def test_the_recorded_reconnection(serve):
    folder = SHARED / "streams" / "resume" / "openai-responses"
    if not folder.exists():
        missing("the recordings in ../shared/streams are absent")
    first, again = ((folder / name).read_bytes() for name in ("first.sse", "again.sse"))
    provider = serve(
        HttpReply([first[: first.index(b"event: response.queued") + 9], Cut()]), HttpReply(again)
    )
    response = provider.client("openai", resume=True).complete("What is 2 + 2?")
    assert response.text == sf.collect_text(sf.parse_stream("openai-responses", again)) != ""
    wanted = read_json(folder / "requests.json")["again"]["url"].partition("/v1")[2]
    assert sorted(provider.requests[1].path.replace("?", "&").split("&")) == sorted(
        wanted.replace("?", "&").split("&")
    )


@pytest.mark.parametrize("host", METHODS)
def test_async_streams_and_batches_resume_too(serve, host):
    provider = serve(*[Reply("One", Cut()), " two"] * 3)
    assert asyncio.run(provider.async_client(host, resume=True).complete("Hi")).text == "One two"
    rows = provider.client(host).map(["a", "b"], concurrency=1, resume=True)
    assert [(row.text, row.resumes) for row in rows] == [("One two", (METHODS[host],))] * 2


def test_the_command_line(serve):
    provider = serve(HALF, " over the dog.")
    status, out, err = run_cli("ask", "llama.cpp:m", "Hi", "--base-url", provider.url, "--resume")
    assert (status, out, "resuming" in err) == (0, f"{WHOLE}\n", True)


@pytest.mark.parametrize("wrong", [lambda: sf.Resume(prompt=" "), lambda: sf.Resume(reconnect="no")])
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(sf.ConfigError):
        wrong()
    with pytest.raises(sf.ConfigError, match="resume must be"):
        sf.Client("ollama:m", resume=3)
