"""A stream that breaks is sent again only while that is harmless."""

import gzip
import itertools

import pytest
from support import PATIENCE, RESET_ERROR, SSE_ONLY, chat, of_type, sse

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, Fail, HttpReply, Pause, Refuse, Reply, Stall, Think

SHORT = sf.Timeouts(first_token=0.4, idle=0.4, read=0.4)
FAULTS = {
    "silence": (Stall(), sf.StreamTimeoutError),
    "keep-alives": (Stall(pings=0.02), sf.StreamTimeoutError),
    "reset": (Cut(), RESET_ERROR),
    "eof": (Cut(clean=True), sf.TruncatedStreamError),
    "overload": (Fail(), sf.ServerError),
}
HALF_CALL = CallTool("half", '{"a": "b', closed=False)
HARMLESS = {
    "before content": [],
    "during reasoning": [Think("Old thought")],
    "inside a call": [HALF_CALL],
    "after blanks": ["\n "],
}
# Chat closes a call only when the next one opens.
HARMFUL = {"after text": ["So far"], "after a complete call": [CallTool("whole", {"a": 1}), HALF_CALL]}


def clocks_for(fault):
    """Short only where the fault is a stall, so that a busy machine cannot turn another fault into one."""
    return SHORT if FAULTS[fault][1] is sf.StreamTimeoutError else sf.Timeouts()


@pytest.mark.parametrize("point", HARMLESS)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.in_turns("point")
def test_with_nothing_useful_it_is_sent_again(serve, wire, fault, point):
    step, kind = FAULTS[fault]
    provider, statuses = serve(Reply(*HARMLESS[point], step), Reply(Think("New"), "Whole")), []
    stream = provider.client(wire, timeouts=clocks_for(fault), on_status=statuses.append).stream("Hi")
    chunks, response = list(stream), stream.result()
    assert (response.text, response.reasoning, len(response.blocks)) == ("Whole", "New", 2)
    assert (response.attempts, len(provider.requests), sf.fold(chunks)) == (2, 2, response)
    assert [type(status.cause) for status in statuses] == [kind]
    assert [restart.attempt for restart in of_type(chunks, sf.Restart)] == [2] * bool(HARMLESS[point])
    if point == "during reasoning":
        assert chunks[chunks.index(of_type(chunks, sf.Restart)[0]) - 1] == sf.BlockEnd(
            0, sf.Reasoning("Old thought")
        )


@pytest.mark.parametrize("point", HARMFUL)
@pytest.mark.parametrize("fault", FAULTS)
def test_with_something_useful_it_is_kept_and_flagged(serve, wire, fault, point):
    step, kind = FAULTS[fault]
    provider, chunks = serve(Reply(*HARMFUL[point], step), "Never"), []
    with pytest.raises(sf.PartialResponseError) as caught:
        chunks.extend(provider.client(wire, timeouts=clocks_for(fault)).stream("Hi"))
    response = caught.value.response
    assert (response.finish_reason, type(caught.value.__cause__), len(provider.requests)) == (
        "interrupted",
        kind,
        1,
    )
    kept = response.text or [call.name for call in response.tool_calls]
    assert kept == ("So far" if point == "after text" else ["whole"])
    assert [end.block for end in of_type(chunks, sf.BlockEnd)] == list(response.tool_calls)


@pytest.mark.parametrize("content", ["Whole", Think("Only a thought")], ids=["text", "reasoning"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.in_turns("content")
def test_after_the_terminal_frame_nothing_is_sent_again(serve, wire, fault, content):
    provider = serve(Reply(content, End(), FAULTS[fault][0]), "Never")
    response = sf.fold(provider.client(wire, timeouts=clocks_for(fault)).stream("Hi").events())
    # Responses and Converse have a last event; in the others an error may still follow and outranks it.
    assert response.partial == (fault == "overload" and wire not in ("openai-responses", "bedrock-converse"))
    assert (response.text or response.reasoning) == getattr(content, "text", content) and len(
        provider.requests
    ) == 1


def test_a_refusal_is_useful(serve):
    provider = serve(Reply(Refuse("No"), Cut()), "Never")
    assert sf.fold(provider.client().stream("Hi").events()).finish_reason == "interrupted"


SERVER_TOOLS = {
    "openai-chat": chat({"executed_tools": [{"type": "search"}]}),
    "openai-responses": {
        "type": "response.output_item.added",
        "output_index": 0,
        "item": {"type": "mcp_call"},
    },
    "anthropic": {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use"}},
    "gemini": {"candidates": [{"content": {"parts": [{"executableCode": {"code": "1"}}]}}]},
    "gemini-interactions": {"event_type": "step.start", "index": 0, "step": {"type": "code_execution_call"}},
}


@SSE_ONLY
def test_a_server_tool_is_never_started_twice(serve, wire):
    provider = serve(Reply(sse(SERVER_TOOLS[wire]), Cut()), "Never")
    assert sf.fold(provider.client(wire).stream("Hi").events()).finish_reason == "interrupted"
    assert len(provider.requests) == 1


def test_leading_blanks_are_not_repeated_by_a_restart(serve, wire):
    provider = serve(Reply("\n\n", Cut()), Reply("\n\n", "Whole"))
    assert list(provider.client(wire).stream("Hi").iter_text()) == ["\n\nWhole"]


@pytest.mark.parametrize(
    "reply", [Reply(Fail("Bad", status=400)), Reply(Think("Hm"), End("error"))], ids=["in-band", "declared"]
)
def test_a_failure_that_is_not_transient_is_not_retried(serve, wire, reply):
    provider = serve(reply, "Never")
    with pytest.raises((sf.BadRequestError, sf.GenerationError)):
        provider.client(wire).complete("Hi")
    assert len(provider.requests) == 1


def test_an_empty_200_is_sent_again(serve, wire):
    provider = serve(HttpReply(b""), "Whole")
    assert provider.client(wire).complete("Hi").attempts == 2


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        (
            "<!doctype html>\n<title>Sign in to the Wi-Fi</title>",
            sf.ProtocolError,
            "HTML page titled 'Sign in",
        ),
        ('{"error": {"message": "No such model", "code": 404}}', sf.BadRequestError, "No such model"),
        ('{"status": "ok"}', sf.ProtocolError, '"status": "ok"'),
    ],
)
def test_a_page_or_a_document_under_200(serve, wire, body, kind, said):
    provider = serve(HttpReply(body))
    with pytest.raises(kind, match=said):
        provider.client(wire).complete("Hi")
    assert len(provider.requests) == 1


def test_a_connection_held_open_after_the_end(serve, wire):
    provider = serve(HttpReply([Reply("Whole").body(wire), Stall()]))
    assert provider.client(wire).complete("Hi").text == "Whole"
    assert provider.requests[0].hung_up.wait(PATIENCE)


def test_a_body_shorter_than_its_length_is_truncated(serve, wire):
    provider = serve(Reply("So far", Cut(clean=True), framing="close", headers={"content-length": "99999"}))
    assert type(sf.fold(provider.client(wire).stream("Hi").events()).error) is sf.TruncatedStreamError


@pytest.mark.any_one("wire")
def test_an_endless_line(serve, wire):
    provider = serve(HttpReply(itertools.chain([b"data: "], itertools.repeat(b"x" * 65536))))
    with pytest.raises(sf.LimitExceededError, match="event_bytes"):
        provider.client(wire).complete("Hi")
    assert len(provider.requests) == 1 and provider.requests[0].hung_up.wait(PATIENCE)


@pytest.mark.any_one("wire")
def test_a_gzip_body_that_inflates_past_the_limit(serve, wire):
    provider = serve(
        HttpReply(gzip.compress(b": padding\n" * 3_000_000), headers={"content-encoding": "gzip"})
    )
    with pytest.raises(sf.LimitExceededError, match="response_bytes"):
        provider.client(wire, limits=sf.Limits(response_bytes=2**20)).complete("Hi")
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "loop",
    ["I am sorry. " * 2000, Think("Wait, no. " * 2000), "\n" * 20_000],
    ids=["text", "reasoning", "blanks"],
)
@pytest.mark.in_turns("wire")
def test_endless_repetition(serve, wire, loop):
    provider = serve(Reply(loop, Stall()), "Never")
    with pytest.raises(sf.PartialResponseError) as caught:
        provider.client(wire).complete("Hi")
    response = caught.value.response
    assert response.finish_reason == "repetition" and len(response.text + response.reasoning) >= 8192
    assert len(provider.requests) == 1 and provider.requests[0].hung_up.wait(PATIENCE)


@pytest.mark.parametrize(
    "step",
    [
        "".join(f"| {row} | same | same |\n" for row in range(1000)),
        "| 0 | 0 | 0 |\n" * 1000,
        "```python\nzeros = [\n" + "    0, 0, 0,\n" * 1000 + "]\n```",
        CallTool("save", {"zeros": [0] * 5000}),
        ("la " * 2000 + "break ") * 3,
    ],
    ids=["table", "equal rows", "code", "arguments", "broken runs"],
)
def test_honest_repetition_passes(serve, step):
    assert not serve(Reply(step)).client("anthropic").complete("Hi").partial


def test_the_repetition_limit_can_be_off(serve):
    assert len(serve("la " * 5000).client(limits=sf.Limits(repetition_chars=0)).complete("Hi").text) == 15_000


@pytest.mark.parametrize(
    ("ending", "reason"), [([Cut()], "interrupted"), ([Stall()], "interrupted"), ([Pause(0.05)], "stop")]
)
def test_a_finish_reason_on_every_chunk_proves_nothing(serve, ending, reason):
    provider = serve(HttpReply([*[sse(chat({"content": "a"}, "stop"))] * 3, *ending]))
    timeouts = sf.Timeouts(idle=PATIENCE if reason == "stop" else 0.4)
    response = sf.fold(provider.client(timeouts=timeouts).stream("Hi").events())
    assert (response.text, response.finish_reason, len(provider.requests)) == ("aaa", reason, 1)
