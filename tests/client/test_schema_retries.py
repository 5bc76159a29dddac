"""An answer that misses its schema, and a schema that a host cannot enforce or not beside tools."""

import asyncio
import json
import threading
from dataclasses import dataclass

import pydantic
import pytest
from chats import sent
from request_rules import CHECKERS, check_request
from support import PATIENCE, in_thread, of_type

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, ErrorReply, Refuse, Reply, Stall, Think

GOOD, BAD = '{"time": "06:40"}', '{"time": 640}'
TREE = {"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}}


@dataclass
class Tide:
    time: str


def tide(port: str) -> str:
    """The next high tide."""
    return "06:40"


def output_tokens(serve, *answers, host="openai-chat"):
    client = serve(*answers).client(host)
    return sum(client.complete("Hi").usage.output_tokens for _ in answers)


def test_the_model_is_shown_why_and_asked_again(serve, wire):
    answers = Reply(Think("Hm"), BAD), "At dawn.", GOOD
    provider = serve(*answers)
    stream = provider.client(wire).stream("When?", schema=Tide, schema_retries=2, max_retries=0)
    chunks, response = list(stream), stream.result()
    assert (response.parse(), response.text, response.reasoning) == (Tide("06:40"), GOOD, "")
    assert [(each.attempt, each.cause.body) for each in of_type(chunks, sf.Restart)] == [
        (2, BAD),
        (3, "At dawn."),
    ]
    assert all(isinstance(chunk, sf.Chunk) for chunk in chunks) and len(of_type(chunks, sf.Finish)) == 1
    assert sf.fold(chunks) == response and response.attempts == 3
    assert response.billed_usage.output_tokens == output_tokens(serve, *answers, host=wire)
    last = provider.requests[-1].body.decode()
    assert "$.time should be string, not 640" in last and "At dawn." in last and "not one JSON value" in last


@pytest.mark.parametrize("host", CHECKERS)
def test_every_host_takes_the_requests(serve, host):
    provider = serve(Reply(CallTool("tide", {"port": "Brest"})), "", BAD, GOOD)
    run = provider.client(host).run("When?", system="Be brief", tools=[tide], schema=Tide, schema_retries=2)
    assert run.result().parse() == Tide("06:40")
    assert [each.text for each in run.new_messages] == ["", "06:40", GOOD]
    for request in provider.requests:
        check_request(host, request.json)


def test_a_validators_words_reach_the_model(serve):
    class Late(pydantic.BaseModel):
        time: str

        @pydantic.field_validator("time")
        @classmethod
        def is_late(cls, time):
            assert time > "12", "choose the evening's"
            return time

    provider = serve(GOOD, '{"time": "19:05"}')
    assert provider.client().complete("When?", schema=Late, schema_retries=1).parse().time == "19:05"
    assert "choose the evening's" in sent(provider.requests[1])[-1]


def test_iter_text_gives_only_the_accepted_answer(serve):
    options = {"schema": Tide, "schema_retries": 1}
    assert list(serve(BAD, GOOD).client().stream("When?", **options).iter_text()) == [GOOD]

    async def read():
        return [text async for text in serve(BAD, GOOD).async_client().run("When?", **options).iter_text()]

    assert asyncio.run(read()) == [GOOD]


@pytest.mark.parametrize("rest", [[' "06:40"}'], [" 640}", GOOD]], ids=["fits", "is asked again"])
@pytest.mark.parametrize(
    ("ending", "error"), [(Cut(), sf.PartialResponseError), (End("length"), sf.ParseError)]
)
def test_iter_text_gives_an_unfinished_try_only_once_it_is_whole(serve, ending, error, rest):
    chat = serve(Reply('{"time":', ending), *rest).client("anthropic").chat(schema=Tide, schema_retries=1)
    with pytest.raises(error):
        next(chat.stream("When?").iter_text())
    assert list(chat.proceed().iter_text()) == [GOOD]


def test_iter_text_gives_all_of_a_cut_turn_that_goes_on_to_a_call(serve):
    provider = serve(Reply("Let me", Cut()), Reply(" look.", CallTool("tide", {"port": "Brest"})), GOOD)
    chat = provider.client("anthropic").chat(tools=[tide], schema=Tide, schema_retries=1)
    with pytest.raises(sf.PartialResponseError):
        next(chat.stream("When?").iter_text())
    assert list(chat.proceed().iter_text()) == ["Let me look.", GOOD]


def test_iter_text_raises_for_a_refusal(serve):
    stream = serve(Reply("{", Refuse("No"))).client("openai").stream("When?", schema=Tide, schema_retries=1)
    with pytest.raises(sf.ParseError, match="refusal"):
        next(stream.iter_text())


def test_when_no_try_fits_the_last_one_is_the_result(serve):
    provider = serve("No", BAD)
    stream = provider.client().stream("When?", schema=Tide, schema_retries=1)
    with pytest.raises(sf.ParseError, match="should be string"):
        next(stream.iter_text())
    assert (stream.result().parse_error.body, len(provider.requests)) == (BAD, 2)


def test_iter_partial_starts_over_and_reads_inside_a_fence(serve):
    pytest.importorskip("jiter")
    provider = serve('{"time": ["a b"]}', '```json\n{"time": "a b c"}\n```')
    values = list(provider.client().stream("When?", schema=Tide, schema_retries=1).iter_partial())
    assert values[-4:] == [{}, {"time": "a"}, {"time": "a b"}, {"time": "a b c"}]
    assert {"time": ["a b"]} in values


@pytest.mark.parametrize(
    "answer",
    [
        Reply("{", End("length")),
        Reply("No", End("content_filter")),
        Reply(CallTool("tide")),
        Reply("{", Cut()),
    ],
)
def test_only_a_whole_final_answer_is_asked_for_again(serve, answer):
    provider = serve(answer, GOOD)
    chunks = list(provider.client("openai").stream("When?", schema=Tide, schema_retries=1).events())
    assert len(provider.requests) == 1 and not of_type(chunks, sf.Restart)


def test_a_second_try_that_fails_is_a_failure_with_the_first_one_billed(serve):
    stream = serve(BAD, ErrorReply(400)).client().stream("When?", schema=Tide, schema_retries=1)
    with pytest.raises(sf.BadRequestError) as caught:
        next(stream.iter_text())
    response = caught.value.response
    assert (response.text, response.finish_reason) == ("", "error")
    assert response.billed_usage.output_tokens == output_tokens(serve, BAD)


def test_a_fallback_gets_the_correction(serve):
    other = serve(GOOD)
    client = serve(BAD, ErrorReply(401)).client("anthropic", fallbacks=[other.client()])
    assert client.complete("When?", schema=Tide, schema_retries=1).parse() == Tide("06:40")
    assert sent(other.requests[0])[:2] == ["When?", BAD]


def test_each_try_may_be_resumed(serve):
    cut = Reply('{"time":', Cut())
    client = serve(cut, " 640}", cut, ' "06:40"}').client("anthropic", resume=True)
    stream = client.stream("When?", schema=Tide, schema_retries=1)
    assert list(stream.iter_text()) == [GOOD]
    assert (stream.result().resumes, stream.result().attempts) == (("prefill",), 4)


def test_a_cancel_during_the_second_try_hangs_up_and_bills_the_first(serve):
    asked = threading.Event()
    provider = serve(BAD, Reply(asked.set, Stall()))
    stream = provider.client().stream("When?", schema=Tide, schema_retries=3)
    in_thread(lambda: asked.wait(PATIENCE) and stream.cancel())
    assert list(stream.iter_text()) == [] and provider.requests[1].hung_up.wait(PATIENCE)
    assert stream.snapshot().billed_usage.output_tokens == output_tokens(serve, BAD)


def test_a_checkpoint_holds_the_accepted_answer_whatever_the_retries(serve, tmp_path):
    provider, path = serve(BAD, GOOD), tmp_path / "rows.jsonl"
    (row,) = provider.client().map(["When?"], schema=Tide, schema_retries=1, checkpoint=path)
    assert row.parse() == Tide("06:40") and "640" not in str(
        json.loads(path.read_text())["response"]["blocks"]
    )
    (again,) = provider.client().map(["When?"], schema=Tide, checkpoint=path)
    assert (again, again.billed_usage, len(provider.requests)) == (row, row.billed_usage, 2)


@pytest.mark.parametrize("count", [-1, True, 1.5])
def test_a_wrong_count(serve, count):
    with pytest.raises(sf.ConfigError, match="schema_retries"):
        serve().client().stream("When?", schema=Tide, schema_retries=count)


@pytest.mark.parametrize(
    ("text", "parses"),
    [
        ("```json\n%s\n```", True),
        ("\n```JSON \r\n%s\r\n```\n", True),
        ("```\n%s```", True),
        ("```json %s ```", True),
        ("~~~~\n%s\n~~~~", True),
        ("```json\n%s", False),
        ("Here:\n```json\n%s\n```", False),
        ("```json\n%s\n```\nDone.", False),
        ("```json\n%s\n```\n```json\n{}\n```", False),
    ],
)
def test_one_fence_parses_and_nothing_else(text, parses):
    response = sf.Response([sf.Text(text % '{"time": "```"}')], finish_reason="stop", schema=Tide)
    assert response.parse() == Tide("```") if parses else response.parse_error


def test_deepseek_gets_an_instruction_and_json_mode(serve):
    provider = serve(GOOD, "[]")
    client = provider.client("deepseek")
    assert client.complete("When?", system="Be brief", schema=Tide).parse() == Tide("06:40")
    system, question = sent(provider.requests[0])
    assert system.startswith("Be brief\n") and '"required":["time"]' in system and question == "When?"
    assert provider.requests[0].json["response_format"] == {"type": "json_object"}
    assert client.complete("When?", schema={"type": "array"}).parse() == []
    assert "response_format" not in provider.requests[1].json  # JSON mode would write an object


@pytest.mark.parametrize(
    ("host", "schema", "answer"),
    [
        ("anthropic", TREE, '{"children": []}'),
        ("bedrock", dict[str, int], '{"a": 1}'),
        ("openai", {"type": "array"}, "[1]"),
    ],
)
def test_a_schema_that_the_dialect_lacks_goes_as_an_instruction(serve, host, schema, answer):
    provider = serve(answer)
    assert provider.client(host).complete("Hi", schema=schema).parse_error is None
    assert b"fits this JSON Schema" in provider.requests[0].body
    assert b"json_schema" not in provider.requests[0].body


def test_a_model_that_refuses_each_format_gets_words_alone_from_then_on(serve):
    def host(request):
        if kind := request.json.get("response_format", {}).get("type"):
            return ErrorReply(400, f"'response_format' of type '{kind}' is not supported with this model.")
        return GOOD

    provider = serve(host)
    client = provider.client()
    assert [client.complete("When?", schema=Tide).parse() for _ in "ab"] == [Tide("06:40")] * 2
    assert len(provider.requests) == 4 and "JSON Schema" in sent(provider.requests[-1])[0]


def test_a_refused_keyword_is_not_taken_for_a_refused_format(serve):
    provider = serve(ErrorReply(400, "Invalid response_format json_schema: 'format' is not supported"), GOOD)
    with pytest.raises(sf.BadRequestError):
        provider.client().complete("When?", schema=Tide)


def with_a_grammar(final):
    """A server that holds the model to a schema from the first token."""

    def host(request):
        knows = "06:40" in sent(request)
        if "response_format" in request.json:
            return GOOD if knows else '{"time": "made up"}'
        return final if knows else Reply(CallTool("tide", {"port": "Brest"}))

    return host


@pytest.mark.parametrize("host", ["vllm", "ollama", "llama.cpp", "deepseek", "groq", "openai-chat"])
@pytest.mark.parametrize(
    ("final", "requests"), [(GOOD, 2), ("At 06:40.", 3), (Reply("Well, it", End("length")), 3)]
)
def test_tools_run_and_the_schema_is_enforced_only_if_the_answer_needs_it(serve, host, final, requests):
    provider = serve(with_a_grammar(final))
    run = provider.client(host).run("When?", tools=[tide], schema=Tide)
    assert "".join(run.iter_text()) == GOOD
    assert [each.text for each in run.new_messages] == ["", "06:40", GOOD]
    assert ["tools" in each.json for each in provider.requests] == [True, True, False][:requests]
    assert "JSON Schema" in sent(provider.requests[0])[0]


def test_with_no_call_allowed_the_schema_is_enforced_at_once(serve):
    provider = serve(GOOD)
    provider.client("groq").complete("When?", tools=[tide], tool_choice="none", schema=Tide)
    assert provider.requests[0].json.keys() & {"tools", "response_format"} == {"response_format"}


@pytest.mark.parametrize("host", ["openai", "anthropic", "gemini", "gemini-interactions", "azure"])
def test_a_host_that_does_both_gets_both_and_its_text_is_not_held(serve, host):
    provider = serve(GOOD)
    assert len(list(provider.client(host).run("When?", tools=[tide], schema=Tide).iter_text())) == 2
    assert "tools" in provider.requests[0].json and b"fits this JSON" not in provider.requests[0].body


def test_each_target_has_its_own_rule(serve):
    local = serve(with_a_grammar("At 06:40.")).client("vllm")
    client = serve(ErrorReply(401)).client("openai", fallbacks=[local])
    assert "".join(client.run("When?", tools=[tide], schema=Tide).iter_text()) == GOOD


def test_a_gemini_that_refuses_both_is_asked_so_once(serve):
    refusal = ErrorReply(400, "Function calling with a response mime type: 'application/json' is unsupported")
    provider = serve(refusal, Reply(CallTool("tide", {"port": "Brest"})), "At 06:40.", GOOD)
    assert "".join(provider.client("gemini").run("When?", tools=[tide], schema=Tide).iter_text()) == GOOD
    asked = [("tools" in each.json, "generationConfig" in each.json) for each in provider.requests]
    assert asked == [(True, True), (True, False), (True, False), (False, True)]
