"""A refusal that names its cure: the request changes once, and nothing of the caller's is lost."""

import json

import pytest

import streamfold as sf
from streamfold.testing import CallTool, ErrorReply, Reply, Think

PNG = sf.Image(b"\x89PNG\r\n\x1a\n")
CALL = sf.Message("assistant", [sf.ToolCall("abc123XYZ", "look", "{}")])
RESULT = sf.ToolResult("abc123XYZ", ["Chart", PNG])
HELLO, FRENCH = sf.Message("assistant", "Hello"), sf.Message("system", "Use French")
MIXED = {"tools": [{"googleSearch": {}}, {"name": "look"}]}


def roles(body):
    return " ".join(message["role"] for message in body["messages"])


def media_in_result(body):
    return "parts" in body["contents"][2]["parts"][0]["functionResponse"]


#: A host, a call, whether the host refuses a body, and its words.
REMEMBERED = {
    "later system": (
        "anthropic",
        {"messages": ["Hi", HELLO, "More", FRENCH]},
        lambda body: "system" in roles(body),
        "role 'system' is not supported on this model",
    ),
    "later system at a compatible server": (
        "anthropic",
        {"messages": ["Hi", FRENCH]},
        lambda body: "system" in roles(body),
        "messages[1].role: unknown variant `system`, expected `user` or `assistant`",
    ),
    "later system in a chat template": (
        "anthropic",
        {"messages": ["Hi", FRENCH]},
        lambda body: "system" in roles(body),
        "Jinja Exception: System message must be at the beginning.",
    ),
    "later system at a Python server": (
        "anthropic",
        {"messages": ["Hi", FRENCH]},
        lambda body: "system" in roles(body),
        "{'loc': ('body', 'messages', 1, 'role'), 'msg': \"Input should be 'user' or 'assistant'\"}",
    ),
    "media in a result": (
        "gemini",
        {"messages": ["Hi", CALL, RESULT]},
        media_in_result,
        "Multimodal function responses are not supported for this model.",
    ),
    "a flag too many": (
        "gemini",
        {"messages": "Hi", **MIXED},
        lambda body: "toolConfig" in body,
        "Tool call context circulation is not enabled for models/gemini-2.5-flash",
    ),
    "a flag too few": (
        "vertex",
        {"messages": "Hi", **MIXED},
        lambda body: "toolConfig" not in body,
        "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools",
    ),
    "call ids": (
        "vertex",
        {"messages": ["Hi", CALL, RESULT]},
        lambda body: '"id"' in json.dumps(body),
        "Invalid JSON payload received. Unknown name \"id\" at 'contents[1].parts[0].function_call'",
    ),
    "a small cap": (
        "openai-responses",
        {"messages": "Hi", "max_tokens": 5},
        lambda body: body["max_output_tokens"] != 16,
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16",
    ),
    "the cap's name": (
        "openai-chat",
        {"messages": "Hi", "max_tokens": 5},
        lambda body: body.get("max_completion_tokens") != 5,
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'.",
    ),
    "the cap's older name": (
        "azure",
        {"messages": "Hi", "max_tokens": 5},
        lambda body: body.get("max_tokens") != 5,
        '{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}',
    ),
    "stream options": (
        "openai-chat",
        {"messages": "Hi"},
        lambda body: "stream_options" in body,
        "Unrecognized request argument supplied: stream_options",
    ),
    "the developer role": (
        "openai-chat",
        {"messages": [sf.Message("developer", "Use French"), "Hi"]},
        lambda body: roles(body) != "system user",
        "messages[0].role: unknown variant `developer`",
    ),
    "a reasoning field": (
        "openai-chat",
        {"messages": ["Hi", {"role": "assistant", "content": "Hello", "reasoning_content": "Hm"}, "More"]},
        lambda body: "reasoning_content" in body["messages"][1],
        "'messages.1' : property 'reasoning_content' is unsupported",
    ),
    "a speaker's name": (
        "openai-chat",
        {"messages": sf.Message("user", "Hi", name="guest")},
        lambda body: "name" in body["messages"][0],
        "name is not an accepted field of a user message",
    ),
    "alternating roles": (
        "together",
        {"messages": [HELLO, "Hi", FRENCH, "More"]},
        lambda body: roles(body) != "system user assistant user",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ),
    "successive roles": (
        "together",
        {"messages": ["Hi", "More"]},
        lambda body: roles(body) != "user",
        "This model does not support successive user or assistant messages",
    ),
    "no reasoning field": (
        "together",
        {"messages": ["Hi", CALL, RESULT]},
        lambda body: "reasoning_content" not in body["messages"][1],
        "thinking is enabled but reasoning_content is missing in assistant tool call message at index 1",
    ),
    "a long call id": (
        "together",
        {"messages": ["Hi", sf.Message("assistant", [sf.ToolCall("call_1", "look", "{}")])]},
        lambda body: len(body["messages"][2]["tool_call_id"]) != 9,
        "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9.",
    ),
    "no system prompt on Converse": (
        "bedrock",
        {"messages": [FRENCH, "Hi"]},
        lambda body: "system" in body,
        "This model doesn't support system messages.",
    ),
    "text beside a call": (
        "bedrock",
        {
            "messages": ["Hi", sf.Message("assistant", ["More", *CALL.content]), RESULT],
            "tools": [{"name": "look"}],
        },
        lambda body: len(body["messages"][1]["content"]) > 1,
        "Conversation blocks and tool use blocks cannot be provided in the same turn.",
    ),
    "a user after a tool": (
        "openrouter",
        {"messages": ["Hi", CALL, RESULT]},
        lambda body: "tool user" in roles(body),
        "Unexpected role 'user' after role 'tool'",
    ),
    "no system role": (
        "vllm",
        {"messages": [FRENCH, "Hi"]},
        lambda body: roles(body) != "user",
        "System role not supported",
    ),
}


@pytest.mark.parametrize(("host", "call", "refuses", "words"), REMEMBERED.values(), ids=REMEMBERED)
def test_a_models_own_rule_costs_one_refusal(serve, host, call, refuses, words):
    provider = serve(lambda request: ErrorReply(400, words) if refuses(request.json) else "Whole")
    client = provider.client(host)
    assert [client.complete(**call).text for _ in range(2)] == ["Whole", "Whole"]
    refused, cured, later = (request.body for request in provider.requests)
    assert cured == later
    assert all(word in cured for word in (b"Hi", b"More", b"French", b"Chart", b"iVBOR") if word in refused)


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ("anthropic", "messages.1.content.0: this thinking block is bound to a different conversation"),
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("openai", "The encrypted content for item rs_1 could not be verified."),
        ("openai-responses", "item['content'] is not an array"),
    ],
)
def test_stale_reasoning_is_dropped_for_that_call_only(serve, host, words):
    provider = serve(Reply(Think("Plan"), "Looking", CallTool("look")), ErrorReply(400, words), "Whole")
    client = provider.client(host)
    turn = client.complete("Hi")
    history = ["Hi", turn, sf.ToolResult(turn.tool_calls[0], "Seen")]
    assert [client.complete(history).text for _ in range(2)] == ["Whole", "Whole"]
    _, refused, cured, later = provider.requests
    assert b"Plan" in refused.body and later.body == refused.body
    assert b"Plan" not in cured.body and b"Looking" in cured.body and b"Seen" in cured.body
    assert not any("id" in item for item in cured.json.get("input", ()))


def test_a_cure_that_would_change_nothing_is_not_sent(serve, wire):
    provider = serve(ErrorReply(400, "bound to a different conversation; roles must alternate"))
    with pytest.raises(sf.BadRequestError):
        provider.client(wire).complete("Hi")
    assert len(provider.requests) == 1


def test_a_copy_of_the_client_knows_the_cures_of_the_same_model(serve):
    refusal = ErrorReply(400, "Unrecognized request argument supplied: stream_options")
    provider = serve(lambda request: refusal if "stream_options" in request.json else "Whole")
    client = provider.client("openai-chat")
    for changes in ({"allow_partial": True}, {"retry": sf.Retry(1)}, {"model": "openai-chat:other"}):
        client.with_options(**changes).complete("Hi")
    assert ["stream_options" in sent.json for sent in provider.requests] == [True, False, False, True, False]


def test_a_rate_limit_names_no_cure(serve):
    provider = serve(ErrorReply(429, "Too many requests for an unknown deployment name"), "Whole")
    provider.client("openai-chat").complete(sf.Message("user", "Hi", name="guest"))
    assert provider.requests[0].body == provider.requests[1].body
