"""What goes out where a host has a rule of its own. `test_request_rules` checks only that it is valid."""

import json
import pickle
import re
import typing

import attrs
import pytest
from request_rules import check_request
from support import DATA, chat, of_type, sse, strings_under

import streamfold as sf
from streamfold.testing import CallTool, HttpReply, Reply, Think

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HELLO, FRENCH = sf.Message("assistant", "Hello"), sf.Message("system", "Use French")
SEALED, LOGPROBS = "reasoning.encrypted_content", "message.output_text.logprobs"


@pytest.fixture
def sent(serve):
    provider = serve("Ok")

    def send(host, messages="Hi", **options):
        provider.client(host).complete(messages, **options)
        return provider.requests[-1].json

    return send


@pytest.mark.parametrize(
    ("host", "options", "part"),
    [
        ("openai-chat", {"seed": 0, "logprobs": True}, {"seed": 0, "logprobs": True, "top_logprobs": None}),
        ("ollama", {"logprobs": 3}, {"logprobs": True, "top_logprobs": 3}),
        ("ollama", {"logprobs": False}, {"logprobs": None}),
        ("together", {"logprobs": 3}, {"logprobs": 3, "top_logprobs": None}),
        ("mistral", {"seed": 7}, {"seed": None, "random_seed": 7}),
        ("openai", {"seed": 7, "logprobs": 3}, {"seed": None, "include": [LOGPROBS], "top_logprobs": 3}),
        (
            "gemini",
            {"seed": 7, "logprobs": 3},
            {"generationConfig": {"seed": 7, "responseLogprobs": True, "logprobs": 3}},
        ),
        ("openai", {"reasoning": "low", "extra_body": {"include": ["x"]}}, {"include": [SEALED, "x"]}),
        (
            "openai",
            {"reasoning": "low", "extra_body": {"include": ["x", SEALED]}},
            {"include": ["x", SEALED]},
        ),
        ("openai", {"reasoning": "low", "extra_body": {"include": None}}, {"include": None}),
        ("openai", {"max_tokens": 1}, {"max_output_tokens": 16}),
        ("openai-responses", {"max_tokens": 1}, {"max_output_tokens": 1}),
        ("deepseek", {"reasoning": "none"}, {"thinking": {"type": "disabled"}, "reasoning_effort": None}),
        ("groq", {"schema": CITY}, {"stream": False}),
        ("gemini", {"tools": [{"googleSearch": {}}], "tool_choice": "auto"}, {"toolConfig": None}),
        (
            "gemini",
            {"tools": [{"googleSearch": {}}], "tool_choice": "none"},
            {"toolConfig": None, "tools": None},
        ),
        (
            "gemini",
            {"tools": [{"googleSearch": {}}, {"name": "look"}], "tool_choice": "auto"},
            {"toolConfig": {"includeServerSideToolInvocations": True}},
        ),
    ],
)
def test_an_option_in_the_hosts_words(sent, host, options, part):
    body = sent(host, **options)
    assert {name: body.get(name) for name in part} == part


@pytest.mark.parametrize(
    ("host", "options", "said"),
    [
        *((host, {"logprobs": True}, "logprobs") for host in ("anthropic", "groq", "bedrock")),
        ("openai", {"logprobs": 21}, "from 0 to 20"),
        ("openai", {"seed": "1"}, "whole number"),
        ("openai", {"cache": "1h"}, "cache must be a bool"),
        ("anthropic", {"stop": ["END", "\n"]}, "only whitespace"),
        ("openai", {"tools": [{"name": "a.b"}, {"name": "a_b"}]}, "both be sent as 'a_b'"),
        (
            "openai",
            {"tools": [{"name": "look", "parameters": {"type": "string"}}]},
            "'look'.*must be an object",
        ),
    ],
)
def test_an_option_that_cannot_be_sent(serve, host, options, said):
    with pytest.raises(sf.ConfigError, match=said):
        serve().client(host).stream("Hi", **options)


def test_a_whole_answer_from_groq_is_read_like_a_stream(serve):
    message = {"role": "assistant", "content": '{"city": "Oslo"}'}
    document = {"id": "c", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    client = serve(HttpReply(json.dumps(document))).client("groq")
    assert client.complete("Where?", schema=CITY).parse() == {"city": "Oslo"}


def test_a_later_system_message_leaves_claudes_earlier_turns_as_they_were(sent):
    before = sent("anthropic", ["Hi", HELLO, "More"], system="Be brief")
    after = sent("anthropic", ["Hi", HELLO, FRENCH, "More"], system="Be brief")
    placed = {"role": "system", "content": [{"type": "text", "text": "Use French"}]}
    assert after == {**before, "messages": [*before["messages"], placed]}


def test_a_local_template_gets_one_system_message_and_alternating_roles(sent):
    history = [sf.Message("developer", "Be brief"), "Hi", sf.Message("assistant", []), FRENCH, "More"]
    assert sent("vllm", history)["messages"] == [
        {"role": "system", "content": "Be brief\n\nUse French"},
        {"role": "user", "content": "Hi\n\nMore"},
    ]
    assert [turn["role"] for turn in sent("groq", history)["messages"]] == [
        "developer",
        "user",
        "system",
        "user",
    ]


@pytest.mark.parametrize(
    ("host", "fields"),
    [
        ("deepseek", {"reasoning_content": "Hm"}),
        ("groq", {"reasoning": "Hm"}),
        ("cerebras", {"reasoning": "Hm"}),
        ("mistral", {}),
        ("openrouter", {"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]}),
    ],
)
def test_a_dicts_reasoning_goes_in_the_field_that_the_host_has(sent, host, fields):
    details = [{"type": "reasoning.encrypted", "data": "sealed"}]
    turn = {"role": "assistant", "content": "Hello"}
    history = ["Hi", {**turn, "reasoning_content": "Hm", "reasoning_details": details}, "More"]
    assert sent(host, history)["messages"][1] == {**turn, **fields}


def test_a_dicts_signature_goes_to_a_gateway_only(serve, sent):
    call = {
        "id": "c1",
        "function": {"name": "look"},
        "extra_content": {"google": {"thought_signature": "sig"}},
    }
    history, provider = ["Hi", {"role": "assistant", "tool_calls": [call]}], serve("Ok")
    sf.Client("m", host=sf.Host("google", "openai-chat", provider.url)).complete(history)
    assert b'"sig"' in provider.requests[0].body and '"sig"' in json.dumps(sent("openai-chat", history))
    assert '"sig"' not in json.dumps(sent("groq", history))


@pytest.mark.parametrize(
    ("host", "signatures", "any_file"),
    [
        (sf.Host.named("openai-chat"), True, False),
        (sf.Host.named("xai"), False, False),
        (sf.Host.named("openrouter"), True, False),
        (sf.Host("acme", base_url="http://127.0.0.1/v1"), True, True),
    ],
)
def test_which_hosts_get_unknown_signatures_and_any_file(host, signatures, any_file):
    def body_for(*entries):
        return host.adapter.build_request(
            sf.Endpoint(host, "m", host.base_url), sf.Prompt(messages=entries)
        ).body

    call = sf.ToolCall("c1", "look", "{}", replay=sf.Replay("openai-chat", {"extra_content": "sig"}))
    assert (b'"sig"' in body_for(sf.Message("user", "Hi"), sf.Message("assistant", [call]))) is signatures
    with_audio = sf.Message("user", [sf.Document(b"RIFF", media_type="audio/wav")])
    if any_file:
        assert b"data:audio/wav" in body_for(with_audio)
    else:
        with pytest.raises(sf.ConfigError, match="audio/wav"):
            body_for(with_audio)


@pytest.mark.parametrize(
    ("host", "delta"),
    [
        (
            "mistral",
            {
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}], "signature": "s"}
                ]
            },
        ),
        ("openai-chat", {"thinking_blocks": [{"type": "thinking", "thinking": "Hm", "signature": "s"}]}),
        ("openai-chat", {"reasoning_text": "Hm", "reasoning_opaque": "s"}),
    ],
)
def test_signed_reasoning_goes_back_as_it_came(serve, sent, host, delta):
    call = {"index": 0, "id": "abc123XYZ", "function": {"name": "look", "arguments": "{}"}}
    turn = (
        serve(HttpReply(sse(chat(delta), chat({"tool_calls": [call]}, "tool_calls"))))
        .client(host)
        .complete("Hi")
    )
    message = sent(host, ["Hi", turn])["messages"][1]
    assert {name: message[name] for name in delta} == delta


def test_reasoning_that_the_host_did_not_seal_is_left_out_and_asked_for(serve, sent):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Yes"}],
        },
    ]
    whole = json.dumps({"object": "response", "id": "r", "status": "completed", "output": output})
    history = ["Hi", serve(HttpReply(whole)).client("openai").complete("Hi"), "More"]
    body = sent("openai", history)
    assert body["input"][1:-1] == [{"type": "message", "role": "assistant", "content": "Yes"}]
    assert body["include"] == [SEALED]
    for store in (True, None):
        stored = sent("openai", history, extra_body={"store": store})
        assert [item["id"] for item in stored["input"][1:-1]] == ["rs_1", "msg_1"]


def test_a_dicts_phase_goes_back_to_responses_only(sent):
    history = ["Hi", {"role": "assistant", "content": "Looking", "phase": "commentary"}, "More"]
    assert sent("openai", history)["input"][1]["phase"] == "commentary"
    assert "phase" not in json.dumps(sent("anthropic", history))


@pytest.mark.parametrize("before", [(), ("Well",)])
def test_claudes_last_turn_never_ends_in_thinking(serve, sent, before):
    turn = serve(Reply(*before, Think("Hm"), "\n\n")).client("anthropic").complete("Hi")
    body = sent("anthropic", ["Hi", turn])
    check_request("anthropic", body)
    assert body["messages"][-1]["content"] == [{"type": "text", "text": before[0] if before else "Hi"}]


@pytest.mark.parametrize("signature", [None, "c2ln"])
def test_geminis_parts_as_its_sdk_dumps_them(sent, signature):
    unset = dict.fromkeys(["inline_data", "function_call", "function_response", "text", "thought_signature"])
    call = {**unset, "function_call": {"name": "look", "args": {}}, "thought_signature": signature}
    result = {**unset, "function_response": {"name": "look", "response": {"output": "Seen"}}}
    history = ["Hi", {"role": "model", "parts": [call]}, {"role": "user", "parts": [result]}]
    (sent_call,), results = [turn["parts"] for turn in sent("gemini", history)["contents"][1:]]
    assert results == [result]
    signatures = [sent_call[key] for key in ("thoughtSignature", "thought_signature") if key in sent_call]
    assert signatures == [signature or "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="]


def test_an_id_that_the_host_did_not_issue_is_made_to_fit(serve, sent):
    call = {"index": 0, "function": {"name": "look", "arguments": "{}"}}
    turn = serve(HttpReply(sse(chat({"tool_calls": [call]}, "tool_calls")))).client("mistral").complete("Hi")
    check_request("mistral", sent("mistral", ["Hi", turn]))


def test_a_mark_that_is_left_out_is_logged(sent, caplog):
    caplog.set_level("INFO", "streamfold")
    message = {"role": "user", "content": "Hi", "cache_control": {"type": "ephemeral"}}
    assert "cache_control" not in json.dumps(sent("groq", message))
    assert "leaving out cache_control: groq does not take it" in caplog.messages


@pytest.mark.parametrize("name", ["garden.water", "9:lives", "x" * 100])
@pytest.mark.parametrize(
    "host", ["openai-chat", "openai", "anthropic", "gemini", "gemini-interactions", "bedrock"]
)
def test_a_tool_is_called_by_its_own_name_whatever_the_host_allows(serve, host, name):
    def answer(request):
        alias = re.search(r'"name": ?"([^"]+)"', request.body.decode())[1]
        return (
            "Done" if b"Wet" in request.body else Reply(CallTool(alias, "null" if "openai" in host else {}))
        )

    provider = serve(answer)
    run = provider.client(host).run("Water", tools=[sf.Tool(name, function=lambda: "Wet")], tool_choice=name)
    assert {chunk.name for chunk in of_type(run, sf.ToolCallDelta)} - {""} == {name}
    assert (run.new_messages[0].tool_calls[0].name, run.result().text) == (name, "Done")
    for request in provider.requests:
        check_request(host, request.json)
        assert len(set(strings_under(request.json, {"name"}))) == 1


def test_half_an_emoji_is_replaced(sent):
    assert (
        sent("openai", "Cut \ud83d, whole 😀, written \\ud83d")["input"][0]["content"]
        == "Cut \ufffd, whole 😀, written \\ud83d"
    )


@pytest.mark.parametrize("host", ["ollama", "vllm", "llama.cpp", "lmstudio"])
@pytest.mark.parametrize(("given", "path"), [("", "/v1"), ("/", "/v1"), ("/v1/", "/v1"), ("/own", "/own")])
def test_a_local_host_gets_its_base_path(serve, host, given, path):
    provider = serve("Ok")
    provider.client(host, base_url=provider.url + given).complete("Hi")
    assert provider.requests[0].path == f"{path}/chat/completions"


@pytest.mark.parametrize(
    ("host", "given", "path"),
    [
        ("groq", "", "/openai/v1"),
        ("groq", "/openai/v1/\n", "/openai/v1"),
        ("cerebras", "/proxy", "/proxy/v1"),
        ("together", "/v1", "/v1"),
    ],
)
def test_a_base_url_variable_is_read_as_the_vendors_sdk_reads_it(serve, monkeypatch, host, given, path):
    provider = serve("Ok")
    monkeypatch.setenv(f"{host.upper()}_BASE_URL", provider.url + given)
    sf.Client(f"{host}:m", api_key="key").complete("Hi")
    assert provider.requests[0].path == f"{path}/chat/completions"


@pytest.mark.parametrize("host", ["openai", "anthropic", "groq", "cerebras", "together"])
def test_custom_headers_from_the_environment(serve, monkeypatch, host):
    monkeypatch.setenv(f"{host.upper()}_CUSTOM_HEADERS", " X-Url : http://a:1 \r\n\r\nX-Team: env\nno colon")
    provider = serve("Ok")
    client = provider.client(host, headers={"x-team": "given"})
    client.complete("Hi")
    client.with_options(model="xai:m", base_url=provider.url).complete("Hi")
    own, other = (request.headers for request in provider.requests)
    assert (own["x-url"], own["x-team"], other.get("x-url")) == ("http://a:1", "given", None)
    monkeypatch.setenv(f"{host.upper()}_CUSTOM_HEADERS", "X Key: secret")
    with pytest.raises(sf.ConfigError, match="_CUSTOM_HEADERS has a key"):
        provider.client(host)


def test_openais_organization_never_reaches_a_compatible_server(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1\n")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    provider = serve("Ok")
    for host in ("openai", "openai-chat"):
        provider.client(host).complete("Hi")
    found = [
        (r.headers.get("openai-organization"), r.headers.get("openai-project")) for r in provider.requests
    ]
    assert found == [("org-1", "proj-1"), (None, None)]


def test_rules_of_your_own():
    host = sf.Host.named("mistral", rules={"message_names": True, "marks": ["cache_control"]})
    assert (host.rules.message_names, host.rules.seed_field) == (True, "random_seed")
    assert pickle.loads(pickle.dumps(host)) in {host}
    with pytest.raises(sf.ConfigError, match="later_system"):
        sf.Host("acme", rules={"late_system": False})


RULE_FIELDS = {
    "cap_field": "most",
    "include_usage": False,
    "call_id_pattern": "[a-z]{9}",
    "required_reasoning_field": "reasoning",
    "openrouter_extensions": True,
    "accepts_schema": False,
    "accepts_pdf": False,
    "cumulative_text": True,
}


@pytest.mark.parametrize(("name", "value"), RULE_FIELDS.items())
def test_a_hosts_field_and_the_rule_of_that_name_are_one_setting(name, value):
    plain, change = sf.Host.named("xai"), {name: value}
    hosts = {
        sf.Host.named("xai", **change),
        sf.Host.named("xai", rules=change),
        attrs.evolve(plain, **change),
        attrs.evolve(plain, rules=change),
    }
    (host,) = hosts | pickle.loads(pickle.dumps(hosts))
    assert getattr(host, name) == getattr(host.rules, name) == value
    assert attrs.evolve(host, **{name: getattr(plain, name)}) == plain != host


def test_new_rules_leave_a_hosts_fields_as_they_were():
    groq, other = sf.Host.named("groq"), sf.Host("acme").rules
    for rules in (other, {"later_system": False}):
        assert not attrs.evolve(groq, rules=rules).rules.include_usage
        assert not sf.Host.named("groq", rules=rules).rules.include_usage
        assert sf.Host.named("groq", include_usage=True, rules=rules).rules.include_usage
    assert sf.Host("groq").rules.include_usage and sf.Host("acme", rules=groq.rules).rules.include_usage


def test_a_host_pickled_by_0_2_0_keeps_the_rules_that_were_only_fields(serve):
    host = pickle.loads((DATA / "hosts" / "mistral-0.2.0.pickle").read_bytes())
    assert host == sf.Host.named("mistral", cap_field="most")
    provider = serve("Ok")
    sf.Client("m", host=host, base_url=provider.url, api_key="key").complete("Hi", max_tokens=5)
    assert provider.requests[0].json["most"] == 5 and "stream_options" not in provider.requests[0].json


@pytest.mark.parametrize(
    "kind", [sf.Host, sf.Endpoint, sf.Adapter, sf.Adapter.make_reader, sf.Document.__init__]
)
def test_type_hints_resolve(kind):
    assert typing.get_type_hints(kind)
