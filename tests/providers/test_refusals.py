"""Refusals in every format: of what we added, of earlier reasoning, and at a place in the body."""

import json

import pytest
from request_rules import CHECKERS, check_request

import streamfold as sf
from streamfold.testing import CallTool, ErrorReply, HttpReply, Reply, Think

PNG = sf.Image(b"\x89PNG\r\n\x1a\n")
LOOK = [sf.Tool("look")]
CALL = sf.Message("assistant", [sf.ToolCall("abc123XYZ", "look", "{}")])
CALLED = {"messages": ["Hi", CALL, sf.ToolResult("abc123XYZ", "Seen")], "tools": LOOK}
THINKS, CACHES = {"reasoning": "high"}, {"cache": True}
CLAUDE = "bedrock:us.anthropic.claude-sonnet-5"


def client_for(provider, model, **options):
    host, _, name = model.partition(":")
    return provider.client(host, **options).with_options(model=f"{host}:{name or 'm'}")


def refusal(message, **fields):
    return HttpReply(json.dumps({"error": {"message": message, **fields}}), status=400)


#: A model, a call, and a key that the caller did not ask for.
UNASKED = [
    ("openai", THINKS, "summary"),
    ("openai", THINKS, "include"),
    ("openai", CALLED, "strict"),
    ("openai", {"messages": sf.Message("user", PNG)}, "detail"),
    ("openai-responses", {}, "store"),
    ("openai-chat", {}, "stream_options"),
    ("openai-chat:gemini-4-neon", CALLED, "extra_content"),
    ("openrouter", CACHES, "cache_control"),
    ("openrouter:anthropic/claude-opus-4.6", {}, "max_tokens"),
    ("mistral", CACHES, "prompt_cache_key"),
    ("deepseek", {"schema": {"type": "object"}}, "response_format"),
    ("anthropic", THINKS, "display"),
    ("gemini", THINKS, "includeThoughts"),
    ("gemini", CALLED, "thoughtSignature"),
    ("gemini-interactions", THINKS, "thinking_summaries"),
    ("gemini-interactions", CALLED, "signature"),
    (CLAUDE, THINKS, "display"),
    (CLAUDE, CACHES, "cachePoint"),
    (CLAUDE, CALLED, "status"),
    (CLAUDE, {}, "maxTokens"),
]
WORDINGS = [
    lambda key: refusal(f"Unknown parameter: '{key}'."),
    lambda key: refusal(f"#/body/{key}: extraneous key"),
    lambda key: refusal(f"This model doesn't support the {key} field. Remove it and try again."),
    lambda key: refusal("Your organization must be verified first.", param=key),
]


@pytest.mark.parametrize("wording", WORDINGS, ids=["quoted", "path", "prose", "param"])
@pytest.mark.parametrize(
    ("model", "call", "key"), UNASKED, ids=[f"{model} {key}" for model, _, key in UNASKED]
)
def test_what_we_added_is_left_out_once_a_refusal_names_it(serve, caplog, model, call, key, wording):
    provider = serve(lambda request: wording(key) if f'"{key}"'.encode() in request.body else "Whole")
    client = client_for(provider, model)
    assert [client.complete(**{"messages": "Hi", **call}).text for _ in range(2)] == ["Whole", "Whole"]
    _, cured, later = (request.body for request in provider.requests)
    assert cured == later and ("reasoning" not in call or b"high" in cured.lower())
    assert "sending again after leaving out" in caplog.text


@pytest.mark.parametrize(
    ("model", "key", "words"),
    [
        ("openai", "summary", "You must be verified to generate reasoning summaries."),
        ("openai", "include", "Encrypted content is not supported with this model."),
        ("gemini", "includeThoughts", "Thinking_config.include_thoughts is only enabled when thinking is"),
        ("anthropic", "display", "thinking.adaptive.display: Extra inputs are not permitted"),
    ],
)
def test_a_field_is_named_in_any_spelling(serve, model, key, words):
    provider = serve(refusal(words), "Whole")
    client_for(provider, model).complete("Hi", **THINKS)
    assert [f'"{key}"'.encode() in request.body for request in provider.requests] == [True, False]
    assert b"high" in provider.requests[1].body.lower()


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("openai", {**THINKS, "extra_body": {"reasoning": {"summary": "detailed"}}}, "'reasoning.summary'"),
        ("openai", {"logprobs": True}, "Unknown parameter: 'include'."),
        ("openai", {"temperature": 0.5}, "Unsupported parameter: 'temperature'."),
        ("openai", {"tools": [sf.Tool("look", strict=True)]}, "Unknown parameter: 'tools[0].strict'."),
        ("openai", THINKS, "The input must include the word json."),
        ("azure-responses", {}, "'store' must be true."),
        ("gemini-interactions", {}, "'store' must be true."),
        ("anthropic", {"extra_body": {"cache_control": {"type": "ephemeral"}}}, "cache_control: unknown"),
        (CLAUDE, {"stop": "END"}, "This model doesn't support the stopSequences field."),
    ],
)
def test_nothing_else_is_left_out(serve, model, options, words):
    provider = serve(refusal(words))
    with pytest.raises(sf.BadRequestError):
        client_for(provider, model).complete("Hi", **options)
    assert len(provider.requests) == 1


def test_a_seed_is_sent_or_the_log_says_that_it_is_not(serve, wire, caplog):
    caplog.set_level("INFO", "streamfold")
    provider = serve("Whole")
    provider.client(wire).complete("Hi", seed=0)
    assert (b'"seed"' in provider.requests[0].body) != ("leaving out the seed" in caplog.text)


def test_several_additions_go_one_after_the_other(serve):
    def host(request):
        sent = [key for key in ("summary", "include", "store") if f'"{key}"'.encode() in request.body]
        return refusal(f"Unknown fields: {sent}") if sent else "Whole"

    provider = serve(host)
    assert provider.client("openai-responses").complete("Hi", max_retries=0, **THINKS).text == "Whole"


def test_a_host_that_takes_no_mark_on_the_request_gets_one_on_the_last_block(serve):
    no_mark = refusal("cache_control: Extra inputs are not permitted")
    provider = serve(no_mark, no_mark, "Whole")
    provider.client("anthropic").complete("Hi", **CACHES)
    bodies = [request.json for request in provider.requests]
    marks = [
        ("cache_control" in body, "cache_control" in body["messages"][0]["content"][0]) for body in bodies
    ]
    assert marks == [(True, False), (False, True), (False, False)]


@pytest.mark.parametrize(
    ("host", "document"),
    [
        ("openai-chat", {"choices": [{"message": {"content": "Whole"}, "finish_reason": "stop"}]}),
        (
            "openai",
            {
                "object": "response",
                "status": "completed",
                "output": [{"type": "message", "content": [{"type": "output_text", "text": "Whole"}]}],
            },
        ),
    ],
)
def test_a_model_that_may_not_stream_answers_in_one_piece(serve, host, document):
    provider = serve(refusal("You must be verified to stream this model."), HttpReply(json.dumps(document)))
    assert provider.client(host).complete("Hi").text == "Whole"
    assert provider.requests[1].json["stream"] is False and "stream_options" not in provider.requests[1].json


@pytest.mark.parametrize("host", CHECKERS)
@pytest.mark.parametrize(
    "words",
    [
        "Corrupted thought signature.",
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        "`thinking` blocks in the latest assistant message cannot be modified",
        "messages.1.content.0.thinking: must not be empty",
        "Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.",
        "Could not decrypt the provided encrypted_content.",
        "User messages cannot contain reasoning content.",
    ],
)
def test_any_refusal_of_earlier_reasoning_has_one_cure_in_every_format(serve, host, words):
    provider = serve(Reply(Think("Plan"), "Looking", CallTool("look")), refusal(words), "Whole")
    client = provider.client(host)
    turn = client.complete("Hi")
    history = ["Hi", turn, sf.ToolResult(turn.tool_calls[0], "Seen")]
    assert [client.complete(history, tools=LOOK).text for _ in range(2)] == ["Whole", "Whole"]
    _, refused, cured, later = provider.requests
    assert later.body == refused.body != cured.body
    assert b"Plan" not in cured.body and b"signed-" not in cured.body
    assert b"Looking" in cured.body and b"Seen" in cured.body
    assert cured.json.get("store") is refused.json.get("store")
    check_request(host, cured.json)


@pytest.mark.parametrize(
    ("host", "turn"),
    [
        ("anthropic", {"content": [{"type": "thinking", "thinking": "", "signature": "b2xk"}, "Kept"]}),
        ("bedrock", {"content": [{"reasoningContent": {"redactedContent": "b2xk"}}, "Kept"]}),
        ("gemini", {"parts": [{"text": "Kept", "thoughtSignature": "b2xk"}]}),
        (
            "openrouter",
            {"content": "Kept", "reasoning_details": [{"type": "reasoning.encrypted", "data": "b2xk"}]},
        ),
        (
            "openai-chat",
            {"tool_calls": [{"id": "a", "function": {"name": "Kept"}, "extra_content": {"google": "b2xk"}}]},
        ),
    ],
)
def test_the_reasoning_in_a_dict_is_dropped_too(serve, host, turn):
    provider = serve(refusal("Invalid signature"), "Whole")
    provider.client(host).complete(["Hi", {"role": "assistant", **turn}, "More"])
    found = [(b"b2xk" in request.body, b"Kept" in request.body) for request in provider.requests]
    assert found == [(True, True), (False, True)]


def place_of(word, body):
    """The path to the last turn that has `word`, and to its part if it has parts."""
    key = next(key for key in ("messages", "input", "contents") if key in body)
    place = max(number for number, turn in enumerate(body[key]) if word in json.dumps(turn))
    for name in ("content", "parts"):
        if isinstance(parts := body[key][place].get(name), list):
            inner = [number for number, part in enumerate(parts) if word in json.dumps(part)]
            return [key, place, name, inner[-1]] if inner else [key, place]
    return [key, place]


POINTERS = {
    "dots": lambda steps: refusal(".".join(map(str, steps)) + ".source: bad"),
    "slashes": lambda steps: refusal("Malformed input: #/" + "/".join(map(str, steps))),
    "list": lambda steps: refusal(f"{{'loc': {('body', *steps)}}}"),
    "param": lambda steps: refusal("Bad.", param=".".join(map("{}[{}]".format, steps[::2], steps[1::2]))),
}


@pytest.mark.parametrize("host", CHECKERS)
@pytest.mark.parametrize("pointer", POINTERS.values(), ids=POINTERS)
@pytest.mark.parametrize(
    ("word", "named"),
    [
        ("Hello", "messages[0] (assistant)"),
        ("Oslo", "messages[2] (assistant)"),
        ("Second", "messages[3] (tool)"),
        ("First", "messages[4] (tool)"),
        ("Again", "messages[5] (user)"),
        ("Notes", "messages[6] (user)"),
        ("iVBOR", "messages[7] (user)"),
    ],
)
@pytest.mark.in_turns("pointer")
def test_an_error_names_the_message_that_the_host_points_at(serve, host, pointer, word, named):
    calls = [sf.ToolCall("a", "look", "{}"), sf.ToolCall("b", "look", '{"city": "Oslo"}')]
    history = [
        sf.Message("assistant", "Hello"),
        sf.Message("user", ["Again", PNG]),
        sf.Message("assistant", calls),
        sf.ToolResult("b", "Second"),
        sf.ToolResult("a", "First"),
        "Again",
        sf.Message("user", sf.Document(b"Notes", filename="a.txt")),
        sf.Message("user", PNG),
    ]
    provider = serve(lambda request: pointer(place_of(word, request.json)))
    with pytest.raises(sf.BadRequestError) as caught:
        provider.client(host).complete(history, system="Be brief.", tools=LOOK)
    assert f" is your {named})" in str(caught.value) and len(provider.requests) == 1


@pytest.mark.parametrize(
    ("model", "words", "note"),
    [
        ("openai-chat", "messages[0]: bad", "(messages[0] is your system prompt)"),
        ("anthropic", "messages.0: bad", "(messages[0] is your messages[0] (user) and messages[1] (user))"),
        (
            "anthropic",
            "messages.0.content.1: " + "bad " * 300,
            "(messages[0].content[1] is your messages[1] (user))",
        ),
        ("anthropic", "messages.7: bad", None),
        ("openrouter:anthropic/claude-opus-4.6", "messages.1.content.0: bad", None),
    ],
)
def test_a_pointer_at_several_messages_or_at_none(serve, model, words, note):
    client = client_for(serve(ErrorReply(400, words)), model, system="Be brief.")
    for error in (client.map([["Hi", "More"]])[0].error, sf.fold(client.run(["Hi", "More"]).events()).error):
        assert note in str(error) if note else error.message == words
