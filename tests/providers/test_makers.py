"""A maker's rules follow its models to any host."""

import hashlib
import json

import pytest
from request_rules import check_request
from support import DATA, strings_under

import streamfold as sf
from streamfold.testing import CallTool, ErrorReply, Reply

CLAUDE = [
    "anthropic:claude-opus-5-6",
    "vertex-anthropic:claude-haiku-4-5@20251001",
    "bedrock:us.anthropic.claude-sonnet-5",
    "bedrock-anthropic:anthropic.claude-opus-5-5",
    "openrouter:anthropic/claude-opus-4.6",
]
GATEWAYS = ["openai-chat:team-claude-sonnet", "openai-responses:anthropic/claude-opus-4.6"]
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens")
STARS = {"type": "object", "properties": {"stars": {"type": "number", "minimum": 0, "maximum": 5}}}
NO_ADAPTIVE = [
    "adaptive thinking is not supported on this model",
    "thinking: Input tag 'adaptive' found using 'type' does not match any of the expected tags",
    "This model does not support the effort parameter.",
]
NO_BUDGET = '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".'


def client_for(provider, model):
    return provider.client(model.partition(":")[0]).with_options(model=model)


def cap_of(request):
    fields = request.json.get("inferenceConfig", request.json)
    return next((fields[name] for name in CAPS if name in fields), None)


def reasoning_of(request):
    """The budget or the effort, in any format."""
    fields = request.json.get("additionalModelRequestFields", request.json)
    holders = [fields.get(name, {}) for name in ("thinking", "output_config", "reasoning")]
    holders.append(fields.get("generationConfig", {}).get("thinkingConfig", {}))
    keys = ("budget_tokens", "max_tokens", "effort", "thinkingBudget", "thinkingLevel")
    (found,) = [holder[key] for holder in holders for key in keys if key in holder] or [None]
    return found


@pytest.mark.parametrize("model", CLAUDE + GATEWAYS)
def test_claude_has_one_default_cap_and_schema_dialect(serve, model):
    provider = serve('{"stars": 4}')
    client = client_for(provider, model)
    client.complete("Rate it.", schema=STARS)
    client.complete("Rate it.", tools=[sf.Tool("rate", "", STARS, strict=True)], max_tokens=50)
    assert list(map(cap_of, provider.requests)) == [32_000, 50]
    for request in provider.requests:
        check_request(model.partition(":")[0], request.json, model)
        assert b"anyOf" not in request.body and b"maximum" in request.body  # in the description


@pytest.mark.parametrize("model", CLAUDE + GATEWAYS)
def test_a_schema_over_claudes_limits_is_an_instruction(serve, model):
    provider = serve("{}")
    schema = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(25)}}
    client_for(provider, model).complete("Fill it in.", schema=schema)
    assert b"json_schema" not in provider.requests[0].body and b"p24" in provider.requests[0].body


@pytest.mark.parametrize("model", CLAUDE)
def test_a_model_that_takes_no_schema_gets_an_instruction(serve, model):
    refusal = ErrorReply(400, "output_config.format: Extra inputs are not permitted")
    provider = serve(lambda request: refusal if b"json_schema" in request.body else '{"stars": 4}')
    assert client_for(provider, model).complete("Rate it.", schema=STARS).parse() == {"stars": 4}


@pytest.mark.parametrize("model", CLAUDE)
@pytest.mark.parametrize("words", ["Schema is too complex.", "The compiled grammar is too large."])
def test_a_schema_that_claude_cannot_compile_is_an_instruction_and_the_next_is_not(serve, model, words):
    provider = serve(ErrorReply(400, words), '{"stars": 4}')
    client = client_for(provider, model)
    assert [client.complete("Rate it.", schema=STARS).parse() for _ in range(2)] == [{"stars": 4}] * 2
    assert [b"json_schema" in request.body for request in provider.requests] == [True, False, True]


@pytest.mark.parametrize("model", ["groq:openai/gpt-oss-120b", "bedrock:openai.gpt-oss-120b-1:0"])
def test_a_tools_definitions_are_written_in_place_unless_they_are_recursive(serve, model):
    def holding(name):
        return {"type": "object", "properties": {"a": {"$ref": f"#/$defs/{name}", "description": "Kept"}}}

    provider, definitions = serve("Ok"), {"Review": holding("Stars"), "Stars": STARS, "Tree": holding("Tree")}
    for name in ("Review", "Tree"):
        tool = sf.Tool("rate", "", {**holding(name), "$defs": definitions})
        client_for(provider, model).complete("Hi", tools=[tool])
    plain, recursive = (request.body for request in provider.requests)
    assert (plain.count(b"$"), plain.count(b"Kept"), plain.count(b"maximum")) == (0, 2, 1)
    assert json.dumps(definitions, separators=(",", ":")).encode() in recursive


@pytest.mark.parametrize(
    "model", ["bedrock:us.amazon.nova-pro-v1:0", "openrouter:openai/gpt-5", "vllm:qwen3-claude-opus-distill"]
)
def test_other_makers_get_no_cap(serve, model):
    provider = serve("Ok")
    client_for(provider, model).complete("Hi")
    assert cap_of(provider.requests[0]) is None


def test_a_cap_in_extra_body_stands_alone(serve):
    provider = serve("Ok")
    client_for(provider, CLAUDE[-1]).complete("Hi", extra_body={"max_completion_tokens": 9})
    assert "max_tokens" not in provider.requests[0].json


@pytest.mark.parametrize("model", CLAUDE)
def test_the_default_cap_leaves_room_after_a_large_budget(serve, model):
    provider = serve("Ok")
    client_for(provider, model).complete("Hi", reasoning=40_000)
    assert (reasoning_of(provider.requests[0]), cap_of(provider.requests[0])) == (40_000, 48_000)


@pytest.mark.parametrize(
    ("model", "field"),
    [(CLAUDE[0], {"max_tokens": 3000}), (CLAUDE[2], {"inferenceConfig": {"maxTokens": 3000}})],
)
def test_a_budget_must_fit_the_cap_that_is_sent(serve, model, field):
    client = client_for(provider := serve("Ok"), model)
    client.complete("Hi", reasoning=2000, max_tokens=100, extra_body=field)
    assert (reasoning_of(provider.requests[0]), cap_of(provider.requests[0])) == (2000, 3000)
    with pytest.raises(sf.ConfigError, match=r"budget of 4000.*\(3000\)"):
        client.complete("Hi", reasoning=4000, extra_body=field)


@pytest.mark.parametrize("model", CLAUDE)
@pytest.mark.parametrize(
    "words",
    [
        "max_tokens: 32000 > 8192, which is the maximum allowed for claude-3-5-haiku-20241022",
        "The maximum tokens you requested exceeds the model limit of 8192.",
    ],
)
def test_the_default_cap_comes_down_to_the_models_limit_and_the_callers_does_not(serve, model, words):
    provider = serve(lambda request: ErrorReply(400, words) if cap_of(request) > 8192 else "Ok")
    client = client_for(provider, model)
    client.complete("Hi")
    client.complete("Hi")
    with pytest.raises(sf.BadRequestError):
        client_for(provider, model).complete("Hi", max_tokens=9000)
    assert list(map(cap_of, provider.requests)) == [32_000, 8192, 8192, 9000]


@pytest.mark.parametrize("model", CLAUDE)
@pytest.mark.parametrize("words", NO_ADAPTIVE)
def test_an_effort_works_on_a_claude_that_takes_only_budgets(serve, model, words):
    provider = serve(lambda request: "Ok" if type(reasoning_of(request)) is int else ErrorReply(400, words))
    client = client_for(provider, model)
    for options in ({"reasoning": "high"}, {"reasoning": "low"}, {"reasoning": "max", "max_tokens": 3000}):
        client.complete("Hi", **options)
    assert list(map(reasoning_of, provider.requests)) == ["high", 16_000, 2048, 1500]
    check_request(model.partition(":")[0], provider.requests[-1].json, model)


@pytest.mark.parametrize("model", CLAUDE)
def test_a_budget_works_on_a_claude_that_takes_only_efforts(serve, model):
    provider = serve(
        lambda request: ErrorReply(400, NO_BUDGET) if type(reasoning_of(request)) is int else "Ok"
    )
    client = client_for(provider, model)
    for reasoning in (2000, 9000, 30_000, "max"):
        client.complete("Hi", reasoning=reasoning)
    assert list(map(reasoning_of, provider.requests)) == [2000, "low", "medium", "high", "max"]


@pytest.mark.parametrize(
    ("reasoning", "words", "sent"),
    [
        ("low", "Thinking level is not supported for this model.", ["LOW", 2048]),
        (2000, "Thinking budget is not supported for this model.", [2000, "LOW"]),
    ],
)
def test_either_form_of_reasoning_works_on_gemini(serve, reasoning, words, sent):
    provider = serve(ErrorReply(400, words), "Ok")
    provider.client("gemini").complete("Hi", reasoning=reasoning)
    assert list(map(reasoning_of, provider.requests)) == sent


@pytest.mark.parametrize("model", CLAUDE[:4])
def test_thinking_is_turned_off_in_the_way_that_the_model_names(serve, model):
    provider = serve(
        ErrorReply(400, "To turn thinking off, use `between_tools` instead of `disabled`."), "Ok"
    )
    client_for(provider, model).complete("Hi", reasoning="none")
    assert "between_tools" in strings_under(provider.requests[1].json, {"type"})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reasoning": "none"}, '"thinking.type.disabled" is not supported. Use "thinking.type.adaptive".'),
        ({"reasoning": "xhigh"}, "This model does not support effort level 'xhigh'."),
        ({"reasoning": "low", "temperature": 0}, "`temperature` may only be set to 1 in adaptive mode."),
    ],
)
def test_what_claude_cannot_do_in_any_form_is_an_error(serve, options, words):
    provider = serve(ErrorReply(400, words))
    with pytest.raises(sf.BadRequestError):
        client_for(provider, CLAUDE[0]).complete("Hi", **options)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("model", CLAUDE)
def test_a_turn_that_began_without_thinking_ends_without_it(serve, model, caplog):
    refusal = ErrorReply(400, "a final `assistant` message must start with a thinking block")
    provider = serve(Reply(CallTool("look")), refusal, "Ok")
    client = client_for(provider, model)
    client.run("Hi", tools=[sf.Tool("look", function=lambda: "Seen")], reasoning=2000).result()
    client.complete("Hi", reasoning=2000)
    assert list(map(reasoning_of, provider.requests)) == [2000, 2000, None, 2000]
    assert "after turning thinking off" in caplog.text


@pytest.mark.parametrize("model", ["deepseek:deepseek-reasoner", "together:deepseek-ai/DeepSeek-V4"])
def test_deepseek_gets_no_two_turns_of_one_role(serve, model):
    provider = serve("Ok")
    client_for(provider, model).complete(["Notes.", "Sum them up."])
    assert provider.requests[0].json["messages"] == [{"role": "user", "content": "Notes.\n\nSum them up."}]


def test_a_checkpoint_of_version_1_knew_no_default_cap(serve, tmp_path):
    """Its keys are hashes of the request that 0.2.0 sent."""
    provider = serve("Asked anew")
    client = client_for(provider, CLAUDE[-1])
    body = {"model": client.model, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    body["stream_options"] = {"include_usage": True}
    head = json.dumps(["openai-chat/openrouter/127.0.0.1", client.model, "/chat/completions", []])
    key = hashlib.sha256((head + json.dumps(body, separators=(",", ":"))).encode()).hexdigest()[:32]
    row = json.loads((DATA / "saved" / "checkpoint-1.jsonl").read_text("utf-8").splitlines()[0])
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps({**row, "key": f"{key}-1"}) + "\n")
    assert client.map(["Hi"], checkpoint=path)[0].text == "answer 0"
