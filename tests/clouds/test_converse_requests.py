"""Converse requests, judged by those that Bedrock accepted and by botocore's service model."""

import json
import re
from functools import cache
from urllib.parse import unquote, urlsplit

import botocore.session
import pytest
from botocore.validate import ParamValidator
from support import SHARED, SSE_FORMATS, read_json, recordings

import streamfold as sf
from streamfold.testing import CallTool, ErrorReply, HttpReply, Reply, Think

CLAUDE, NOVA = "us.anthropic.claude-opus-5-5", "us.amazon.nova-2-lite-v1:0"
LLAMA, GPT = "meta.llama4-scout-17b-instruct-v1:0", "openai.gpt-oss-120b-1:0"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2c3"
PNG, PDF = b"\x89PNG\r\n\x1a\n", b"%PDF-1.7"
CACHE_POINT = {"cachePoint": {"type": "default"}}


def weather(city: str):
    """Today's weather."""
    return f"Snow in {city}"


@cache
def input_shape():
    model = botocore.session.Session().get_service_model("bedrock-runtime")
    return model.operation_model("ConverseStream").input_shape


def assert_within_bounds(value, shape):
    """What the service model says and botocore leaves to the server."""
    rules = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            assert_within_bounds(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            assert_within_bounds(member, shape.member)
    elif shape.type_name == "string":
        assert value in rules.get("enum", [value]) and len(value) <= rules.get("max", len(value))
        assert re.fullmatch(rules.get("pattern", "(?s).*"), value)
    elif "max" in rules:
        assert value <= rules["max"]


def assert_valid(body):
    report = ParamValidator().validate({"modelId": CLAUDE, **body}, input_shape())
    assert not report.has_errors(), report.generate_report()
    assert_within_bounds(body, input_shape())
    roles = [message["role"] for message in body["messages"]]
    assert roles == (["user", "assistant"] * len(roles))[: len(roles)]
    for message in body["messages"]:
        kinds = {kind for block in message["content"] for kind in block}
        assert kinds and all(block.get("text", "x").strip() for block in message["content"])
        assert "text" in kinds or "document" not in kinds
        assert "toolConfig" in body or not kinds & {"toolUse", "toolResult"}


@pytest.fixture
def send(serve):
    """The valid body that a call sends."""
    provider = serve()

    def send(messages="Hi", model=CLAUDE, **options):
        provider.client("bedrock").with_options(model=f"bedrock:{model}").complete(messages, **options)
        assert_valid(provider.requests[-1].json)
        return provider.requests[-1].json

    send.provider = provider
    return send


def recorded(name):
    return sf.fold(sf.parse_stream("bedrock-converse", (SHARED / f"streams/bedrock/{name}.bin").read_bytes()))


def as_a_call(body):
    """The arguments that a user would write to ask for an accepted request."""

    def part(block):
        if "document" not in block:
            return block["text"]
        document = block["document"]
        return sf.Document(document["source"]["text"].encode(), title=document["name"], cite=True)

    def tool(entry):
        spec = entry.get("toolSpec")
        return sf.Tool(spec["name"], spec["description"], spec["inputSchema"]["json"]) if spec else entry

    messages = []
    for message in body["messages"]:
        if message["role"] == "assistant":
            messages.append(recorded("nova-tool-1"))
        elif result := message["content"][0].get("toolResult"):
            messages.append(sf.ToolResult(messages[-1].tool_calls[0], result["content"][0]["text"]))
        else:
            messages.append(sf.Message("user", map(part, message["content"])))
    tools, sampling = body.get("toolConfig", {}), body.get("inferenceConfig", {})
    output = body.get("outputConfig", {}).get("textFormat", {}).get("structure", {}).get("jsonSchema")
    return {
        "messages": messages,
        "system": "".join(block["text"] for block in body.get("system", ())),
        "tools": list(map(tool, tools.get("tools", ()))),
        "tool_choice": "required" if "toolChoice" in tools else None,
        "temperature": sampling.get("temperature"),
        "top_p": sampling.get("topP"),
        "schema": output and {**json.loads(output["schema"]), "title": output["name"]},
        "reasoning": body.get("additionalModelRequestFields", {}).get("thinking", {}).get("budget_tokens"),
        "extra_body": {name: body[name] for name in body.keys() & {"guardrailConfig"}},
    }


def essence(body):
    """Without what makes no difference: empty fields, a schema's annotations, and neighbours of one role."""
    kept, messages = {name: value for name, value in body.items() if value}, []
    for message in body["messages"]:
        if messages and messages[-1]["role"] == message["role"]:
            message = {**message, "content": messages.pop()["content"] + message["content"]}
        messages.append(message)
    if "outputConfig" in kept:
        output = kept["outputConfig"]["textFormat"]["structure"]["jsonSchema"]
        output.pop("description", None)
        output["schema"] = {**json.loads(output["schema"]), "title": None}
    return {**kept, "messages": messages}


@pytest.mark.parametrize("path", recordings("bedrock/*.json"))
def test_we_send_what_bedrock_accepted(path, send):
    accepted = read_json(path)["request"]
    url_path = unquote(urlsplit(accepted["url"]).path)
    body = send(model=url_path.split("/")[2], **as_a_call(accepted["body"]))
    assert unquote(send.provider.requests[0].path) == url_path
    default_cap = {"inferenceConfig": {"maxTokens": 32_000}} if "claude" in url_path else {}
    assert essence(body) == essence(accepted["body"] | default_cap)


@pytest.mark.parametrize("path", recordings("bedrock/*.bin"))
def test_a_recorded_answer_goes_back_whole(path, serve):
    provider = serve(HttpReply(path.read_bytes()), "Good.")
    client = provider.client("bedrock")
    answer = client.complete("Hi")
    client.complete(["Hi", *sf.loads(sf.dumps([answer])), "Go on."], tools=[weather])
    body = provider.requests[1].json
    assert_valid(body)
    blocks = body["messages"][1]["content"]
    assert len(blocks) == len(answer.blocks)
    assert all(
        signature in json.dumps(blocks) for signature in read_json(path.with_suffix(".json"))["signatures"]
    )


def test_a_tool_loop_replays_signed_reasoning(serve):
    provider = serve(Reply(Think("Hm."), CallTool("weather", {"city": "Oslo"}, id="t1")), "Snow.")
    client = provider.client("bedrock").with_options(model=f"bedrock:{CLAUDE}")
    assert client.run("Hi", tools=[weather], reasoning="high").result().text == "Snow."
    assert_valid(provider.requests[1].json)
    assert [message["content"] for message in provider.requests[1].json["messages"][1:]] == [
        [
            {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "signed-reasoning_r1_0"}}},
            {"toolUse": {"toolUseId": "t1", "name": "weather", "input": {"city": "Oslo"}}},
        ],
        [{"toolResult": {"toolUseId": "t1", "content": [{"text": "Snow in Oslo"}], "status": "success"}}],
    ]


@pytest.mark.parametrize("other", SSE_FORMATS)
def test_history_to_and_from_another_format(serve, send, other):
    provider = serve(Reply(Think("Hm."), "Wait.", CallTool("weather", {"city": "Oslo"}, id="odd id/1")))
    theirs, ours = (provider.client(host).complete("Hi") for host in (other, "bedrock"))
    body = send(["Hi", theirs, sf.ToolResult(theirs.tool_calls[0], "Snow")], tools=[weather])
    assert [list(block) for block in body["messages"][1]["content"]] == [["text"], ["toolUse"]]
    provider.client(other).complete(["Hi", ours, sf.ToolResult(ours.tool_calls[0], "Snow")], tools=[weather])
    sent = provider.requests[-1].body
    assert b"signed-" not in sent and all(word in sent for word in (b"Wait.", b"Oslo", b"Snow"))


def called(*content, **options):
    call = sf.ToolCall("t1", "weather", '{"city": "Oslo"}')
    return ["Hi", sf.Message("assistant", [call]), sf.ToolResult(call, *content, **options)]


@pytest.mark.parametrize("options", [{}, {"tools": [weather], "tool_choice": "none"}])
def test_with_no_tools_on_offer_calls_and_results_go_as_text(send, options):
    body = send(called(["Snow", sf.Image(PNG)]), **options)
    assert "toolConfig" not in body
    assert "Oslo" in body["messages"][1]["content"][0]["text"]
    text, image = body["messages"][2]["content"]
    assert "Snow" in text["text"] and image["image"]["format"] == "png"


def test_a_last_assistant_message_loses_its_trailing_whitespace(send):
    opening = {"role": "assistant", "content": "Sure, "}
    messages = send(["Hi", opening, "Again ", opening])["messages"]
    assert [message["content"][0]["text"] for message in messages] == ["Hi", "Sure, ", "Again ", "Sure,"]


def test_a_failed_or_empty_result(send):
    def result(messages, model):
        return send(messages, model, tools=[weather])["messages"][2]["content"][0]["toolResult"]

    assert result(called("No city", is_error=True), NOVA)["status"] == "error"
    assert result(called("No city", is_error=True), LLAMA) == {
        "toolUseId": "t1",
        "content": [{"text": "Error: No city"}],
    }
    assert result(called(""), NOVA)["content"][0]["text"].strip()


def kinds(body):
    return [" ".join(kind for block in message["content"] for kind in block) for message in body["messages"]]


@pytest.mark.parametrize("model", [CLAUDE, NOVA, LLAMA, PROFILE])
def test_results_stand_alone_in_their_turn(send, model):
    body = send([*called("Snow"), "In words."], model, tools=[weather])
    assert kinds(body) == ["text", "toolUse", "toolResult", "text", "text"]
    assert body["messages"][-1]["content"] == [{"text": "In words."}]


@pytest.mark.parametrize(
    ("model", "after"),
    [
        (CLAUDE, []),
        (NOVA, ["text", "text document"]),
        *((model, ["text", "text image document"]) for model in (GPT, LLAMA, PROFILE)),
    ],
)
def test_media_that_a_result_cannot_hold_follows_it(send, model, after):
    body = send(called([sf.Image(PNG), sf.Document(PDF)]), model, tools=[weather])
    assert kinds(body) == ["text", "toolUse", "toolResult", *after]
    assert json.dumps(body).count('"bytes"') == 2


def test_media_leaves_the_results_of_a_model_that_refuses_it_there(serve):
    provider = serve(ErrorReply(400, "This model doesn't support the image field for user messages."), "Ok")
    client = provider.client("bedrock").with_options(model=f"bedrock:{NOVA}")
    client.complete(called([sf.Image(PNG)]), tools=[weather])
    assert kinds(provider.requests[1].json)[2:] == ["toolResult", "text", "text image"]


@pytest.mark.parametrize(
    ("model", "turns"), [(CLAUDE, ["text text toolUse"]), (LLAMA, ["text text", "text", "toolUse"])]
)
def test_text_goes_ahead_of_the_calls(send, model, turns):
    question, turn, result = called("Snow")
    turn = sf.Message("assistant", ["Looking.", *turn.content, "One moment."])
    assert kinds(send([question, turn, result], model, tools=[weather])) == ["text", *turns, "toolResult"]


def test_novas_cache_point_follows_text(send):
    assert kinds(send(called("Snow"), NOVA, tools=[weather], cache=True))[::2] == [
        "text cachePoint",
        "toolResult",
    ]
    assert kinds(send(sf.Message("user", ["See.", sf.Image(PNG)]), NOVA, cache=True)) == [
        "text cachePoint image"
    ]


def test_a_model_that_cannot_stream_with_tools_still_streams_without(serve):
    call = {"toolUse": {"toolUseId": "t1", "name": "weather", "input": {"city": "Oslo"}}}
    whole = HttpReply(json.dumps({"output": {"message": {"content": [call]}}, "stopReason": "tool_use"}))
    refusal = ErrorReply(400, "This model doesn't support tool use in streaming mode.")
    provider = serve(refusal, whole, whole, "Hello.")
    client = provider.client("bedrock")
    assert all(client.complete("Hi", tools=[weather]).tool_calls for _ in range(2))
    client.complete("Hi")
    assert [request.path.endswith("-stream") for request in provider.requests] == [True, False, False, True]


def test_novas_overflow_is_recognised(serve):
    refusal = ErrorReply(400, "Input Tokens Exceeded: Number of input tokens exceeds maximum length.")
    with pytest.raises(sf.ContextOverflowError):
        serve(refusal).client("bedrock").complete("Hi")


def test_documents_get_names_that_fit_and_text_beside_them(send):
    documents = [sf.Document(PDF, filename="Q3  réport.pdf")] * 2 + [sf.Document("s3://bucket/a.pdf")]
    content = send([sf.Message("assistant", "Hello!"), sf.Message("user", documents)])["messages"][2][
        "content"
    ]
    assert [block["document"]["name"] for block in content[:3]] == [
        "Q3 r port",
        "Q3 r port (2)",
        "document",
    ]
    assert content[2]["document"]["source"] == {"s3Location": {"uri": "s3://bucket/a.pdf"}}
    notes = send(sf.Message("user", sf.Document(b"a,b\r\n", filename="notes.csv")))["messages"][0]["content"]
    assert "a,b\n" in notes[0]["text"]


@pytest.mark.parametrize(
    ("source", "filename"), [("s3://bucket/a.pdf", None), (b"PK\x03\x04\xff", "plan.docx")]
)
def test_a_document_that_cannot_be_cited_has_citations_only_if_the_caller_asks(send, source, filename):
    for cite in (False, True):
        documents = [sf.Document(PDF, cite=True), sf.Document(source, filename=filename, cite=cite)]
        content = send(sf.Message("user", documents))["messages"][0]["content"]
        assert ["citations" in block["document"] for block in content[:2]] == [True, cite]


def test_converses_own_messages_go_out_as_they_are(send):
    content = [{"text": "Hi"}, {"guardContent": {"text": {"text": "Check this"}}}, CACHE_POINT]
    assert send([{"role": "user", "content": content}])["messages"] == [{"role": "user", "content": content}]


@pytest.mark.parametrize(
    ("model", "reasoning", "fields"),
    [
        (CLAUDE, "none", {"additionalModelRequestFields": {"thinking": {"type": "disabled"}}}),
        (
            CLAUDE,
            "high",
            {
                "additionalModelRequestFields": {
                    "thinking": {"type": "adaptive", "display": "summarized"},
                    "output_config": {"effort": "high"},
                }
            },
        ),
        (GPT, "low", {"additionalModelRequestFields": {"reasoning_effort": "low"}}),
        ("us.openai.gpt-5.6-sol", "low", {"additionalModelRequestFields": {"reasoning": {"effort": "low"}}}),
        ("qwen.qwen3-32b-v1:0", "high", {"additionalModelRequestFields": {"reasoning_config": "high"}}),
        (
            NOVA,
            "low",
            {
                "additionalModelRequestFields": {
                    "reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}
                }
            },
        ),
        (PROFILE, "max", {"outputConfig": {"effort": "max"}}),
    ],
)
def test_an_effort_goes_in_the_field_of_the_models_maker(send, model, reasoning, fields):
    assert send(model=model, reasoning=reasoning, seed=7) == {**send(model=model), **fields}


@pytest.mark.parametrize(("model", "cached"), [(CLAUDE, True), (NOVA, True), (PROFILE, True), (LLAMA, False)])
def test_cache_points_go_only_to_models_that_take_them(send, model, cached):
    content = send(sf.Message("user", ["Read this.", sf.Document(PDF)]), model, cache=True)["messages"][0][
        "content"
    ]
    assert (content[-1] == CACHE_POINT and "text" in content[-2]) == cached


def test_a_refusal_of_cache_points_is_cured_and_remembered(serve):
    refusal = ErrorReply(
        403, "You invoked an unsupported model or your request did not allow prompt caching."
    )
    provider = serve(refusal, "Hello.")
    client = provider.client("bedrock").with_options(model=f"bedrock:{PROFILE}")
    assert [client.complete("Hi", cache=True).text for _ in range(2)] == ["Hello."] * 2
    assert [b"cachePoint" in request.body for request in provider.requests] == [True, False, False]


@pytest.mark.parametrize(("model", "kept"), [(CLAUDE, True), (NOVA, False), (LLAMA, False), (GPT, False)])
def test_signed_reasoning_does_not_go_to_a_maker_that_refuses_it(serve, send, model, kept):
    answer = serve(Reply(Think("Hm."), "Yes.")).client("bedrock").complete("Hi")
    assert ("reasoningContent" in json.dumps(send(["Hi", answer, "More?"], model=model))) == kept


def test_reasoning_that_the_model_refuses_is_dropped(serve):
    refusal = ErrorReply(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    provider = serve(Reply(Think("Hm."), "Yes."), refusal, "Hello.")
    client = provider.client("bedrock")
    assert client.complete(["Hi", client.complete("Hi"), "More?"]).text == "Hello."
    assert [b"reasoningContent" in request.body for request in provider.requests] == [False, True, False]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": 1.5}, "at most 1"),
        ({"logprobs": True}, "logprobs"),
        ({"reasoning": 100}, "at least 1024"),
        ({"reasoning": 2000, "max_tokens": 2000}, "below max_tokens"),
        ({"reasoning": 2000, "model": NOVA}, "effort word"),
        ({"reasoning": "minimal"}, "lowest effort"),
        ({"stop": ["END", ""]}, "stop"),
        ({"messages": " "}, "blank prompt"),
        ({"messages": sf.Message("user", sf.Image("https://files.test/a.png"))}, "by URL"),
        ({"messages": sf.Message("user", sf.Image(b"BM", media_type="image/bmp"))}, "png, jpeg, gif, webp"),
        (
            {"messages": sf.Message("user", sf.Document(PDF, cite=True)), "schema": {"type": "object"}},
            "cite=True",
        ),
    ],
)
def test_what_converse_cannot_take_is_refused_before_sending(send, options, words):
    with pytest.raises(sf.ConfigError, match=words):
        send(**options)
    assert not send.provider.requests
