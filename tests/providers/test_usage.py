"""Usage adds up to the host's own total, and its price is the one that genai-prices gives."""

import json
import re
from decimal import Decimal

import attrs
import genai_prices
import pytest
from support import SSE_FORMATS, chat, needs, recordings, sse

import streamfold as sf
from streamfold.testing import HttpReply

RECORDINGS = [
    *recordings("*/*.sse"),
    *recordings("bedrock/*.bin"),
    *recordings("interactions/*.jsonl"),
    *recordings("turns/*/*.sse"),
    *recordings("resume/*/*.sse"),
]
#: By format, genai-prices' own reader of its usage object.
EXTRACTORS = {
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "anthropic": ("anthropic", "default"),
    "gemini": ("google", "default"),
    "gemini-interactions": ("google", "default"),
    "bedrock": ("aws", "default"),
}
#: The recordings' models are of every age, so each is also priced as one that has all kinds of prices.
LISTED = {
    "openai": ("openai", "gpt-5"),
    "anthropic": ("anthropic", "claude-sonnet-4-5"),
    "google": ("gemini", "gemini-2.5-flash"),
    "aws": ("bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
}


def recorded(path):
    if path.parent.name == "interactions":
        body = sse(*map(json.loads, path.read_bytes().splitlines()))
        return "gemini-interactions", sf.fold(sf.parse_stream("gemini-interactions", body))
    wire = next(name for name in (*SSE_FORMATS, "bedrock") if path.parent.name.startswith(name))
    return wire, sf.fold(sf.parse_stream(wire, path.read_bytes()))


def in_geminis_names(usage):
    """genai-prices has no reader for Interactions."""
    names = {"input": "prompt", "output": "candidates", "thought": "thoughts", "cached": "cachedContent"}
    names["tool_use"] = "toolUsePrompt"
    return {f"{older}TokenCount": usage[f"total_{name}_tokens"] for name, older in names.items()}


def price(model, provider=None, context=None, **counts):
    usage = genai_prices.Usage(**{f"{name}_tokens": count for name, count in counts.items()})
    return genai_prices.calc_price(usage, model, provider_id=provider, price_context=context).total_price


@pytest.mark.parametrize("path", RECORDINGS)
def test_recorded_usage_adds_up_to_the_hosts_total(path):
    usage, body = recorded(path)[1].usage, path.read_bytes()
    totals = re.findall(rb'"(?:total_tokens|totalTokens|totalTokenCount)": ?(\d+)', body)
    if totals:
        assert usage.total_tokens == int(totals[-1])
    if usage:
        assert usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens
    else:
        assert not re.search(rb'"(output_tokens|completion_tokens|outputTokens|candidatesTokenCount)"', body)


@pytest.mark.parametrize("path", RECORDINGS)
def test_a_recordings_list_price_agrees_with_genai_prices(path):
    wire, response = recorded(path)
    if response.usage is None:
        assert response.estimate_cost() is None
        return
    raw, (provider, flavor) = response.usage.raw, EXTRACTORS[wire]
    raw = in_geminis_names(raw) if wire == "gemini-interactions" else raw
    # xAI's reasoning is outside its output count, which only its own extractor knows.
    reader = "x-ai" if path.name.startswith("xai") else provider
    if (reader, flavor) == ("x-ai", "responses"):
        needs("genai-prices", 0, 4)
    sellers = [LISTED[provider]]
    if path.name.startswith(f"{provider}-") and response.model:
        sellers.append((LISTED[provider][0], response.model))

    def theirs(step, model):
        document = {"usage": step, "usageMetadata": step}
        usage = genai_prices.extract_usage(document, provider_id=reader, api_flavor=flavor).usage
        context = {"service_tier": response.extra.get("service_tier", "default")}
        model = step.get("model", model)
        return genai_prices.calc_price(usage, model, provider_id=provider, price_context=context).total_price

    for host, model in sellers:
        unpaid = attrs.evolve(response.billed_usage, cost=None)
        ours = sf.Response(usage=unpaid, host=host, model=model).estimate_cost()
        try:
            assert ours == sum(theirs(step, model) for step in raw.get("iterations") or [raw])
        except LookupError:
            assert ours is None and model == response.model


def chat_answer(usage, **fields):
    return sse(chat({"content": "Hi"}, **fields), chat(finish="stop", usage=usage, **fields), "[DONE]")


def responses_answer(usage, **fields):
    return sse({"type": "response.completed", "response": {"usage": usage, **fields}})


def claude_answer(usage, last=None, model="claude-sonnet-4-5"):
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last}
    return sse({"type": "message_start", "message": {"id": "m", "model": model, "usage": usage}}, ending)


def gemini_answer(usage, model):
    return sse({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage, "modelVersion": model})


def interactions_answer(usage, **fields):
    interaction = {"status": "completed", "model": "gemini-2.5-flash", "usage": usage, **fields}
    return sse({"event_type": "interaction.completed", "interaction": interaction})


@pytest.mark.parametrize(
    ("wire", "answer"), [("openai-chat", chat_answer), ("openai-responses", responses_answer)]
)
@pytest.mark.parametrize("names", [("prompt", "completion"), ("input", "output")])
@pytest.mark.parametrize(
    ("said", "expected"),
    [
        # input, output, total, cache read, cache write, reasoning
        ((30, 120, 1050, 0, 0, 0), (30, 1020, 0, 0, 900)),
        ((30, 120, 1050, 0, 0, 900), (30, 1020, 0, 0, 900)),
        ((30, 120, None, 0, 0, 900), (30, 1020, 0, 0, 900)),
        ((30, 120, 150, 20, 0, 20), (30, 120, 20, 0, 20)),
        ((30, 120, 170, 20, 0, 20), (30, 140, 20, 0, 20)),
        ((30, 120, 950, 500, 300, 0), (830, 120, 500, 300, 0)),
        ((30, 120, 990, 500, 300, 40), (830, 160, 500, 300, 40)),
        ((530, 120, 950, 500, 300, 0), (830, 120, 500, 300, 0)),
        ((30, 120, None, 500, 300, 0), (830, 120, 500, 300, 0)),
        ((30, None, 150, 0, 0, 0), (30, 120, 0, 0, 0)),
        ((None, 120, 150, 0, 0, 0), (30, 120, 0, 0, 0)),
        ((30, 120, 0, 0, 0, 0), (30, 120, 0, 0, 0)),
    ],
)
def test_what_a_count_leaves_out_is_found_from_the_total(serve, wire, answer, names, said, expected):
    (inputs, outputs), (read, write, reasoning) = names, said[3:]
    usage = {
        **dict(zip((f"{inputs}_tokens", f"{outputs}_tokens", "total_tokens"), said, strict=False)),
        f"{inputs}_tokens_details": {"cached_tokens": read},
        f"{outputs}_tokens_details": {"reasoning_tokens": reasoning},
        "cache_creation_input_tokens": write,
    }
    assert serve(HttpReply(answer(usage))).client(wire).complete("Hi").usage == sf.Usage(*expected)


COUNTS = {"prompt_tokens": 21, "completion_tokens": 3, "total_tokens": 24}
CLAUDE_COUNTS = {"input_tokens": 21, "output_tokens": 3}
PLACES = {
    "in the choice": ("openai-chat", sse({"choices": [{"finish_reason": "stop", "usage": COUNTS}]})),
    "in camel case": (
        "openai-chat",
        chat_answer({"promptTokens": 21, "completionTokens": 3, "totalTokens": 24}),
    ),
    "before zeros": (
        "openai-chat",
        sse(chat(finish="stop", usage=COUNTS), chat(usage=dict.fromkeys(COUNTS, 0))),
    ),
    "beside the response": ("openai-responses", sse({"type": "response.completed", "usage": COUNTS})),
    "before a zero input": ("anthropic", claude_answer(CLAUDE_COUNTS, {"input_tokens": 0})),
    "in the last event": (
        "anthropic",
        claude_answer({}) + sse({"type": "message_stop", "usage": CLAUDE_COUNTS}),
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_usage_is_found_wherever_the_host_put_it(serve, place):
    wire, body = PLACES[place]
    assert serve(HttpReply(body)).client(wire).complete("Hi").usage == sf.Usage(21, 3)


def test_a_cache_that_a_gateway_counts_in_the_input_is_not_added_again(serve):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 80, "output_tokens": 3, "total_tokens": 103}
    response = serve(HttpReply(claude_answer(usage))).client("anthropic").complete("Hi")
    assert response.usage == sf.Usage(100, 3, 80)


@pytest.mark.parametrize(
    ("said", "cost"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.027}}, "0.027"),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, "0.021"),
        ({"cost": 0.02, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.02}}, "0.02"),
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": None}}, None),
        ({"cost_in_usd_ticks": 0}, None),
        ({"estimated_cost": 0.5}, "0.5"),
    ],
)
def test_a_reported_cost_is_all_that_was_paid_or_is_unknown(serve, said, cost):
    response = serve(HttpReply(chat_answer({**COUNTS, **said}))).client("openrouter").complete("Hi")
    assert response.usage.cost == (cost and Decimal(cost))


CLAUDE, HOUR = "claude-sonnet-4-5", {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 600}
WRITTEN = {"output_tokens": 10, "cache_creation_input_tokens": 1000}
FOR_AN_HOUR = {"input": 1005, "output": 10, "cache_write": 1000, "cache_write_1h": 600}
AUDIO = {
    "promptTokenCount": 1000,
    "candidatesTokenCount": 10,
    "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 900}],
}
PLAIN = {"input": 21, "output": 3}
PRICED = {
    "an hour's cache": (
        "anthropic",
        claude_answer({"input_tokens": 5, **WRITTEN, "cache_creation": HOUR}, {"output_tokens": 10}),
        lambda: price(CLAUDE, **FOR_AN_HOUR),
    ),
    "an hour's cache behind Chat": (
        "openai-chat",
        chat_answer(
            {
                "prompt_tokens": 1005,
                **WRITTEN,
                "prompt_tokens_details": {"cache_creation_token_details": HOUR},
            },
            model=CLAUDE,
        ),
        lambda: price(CLAUDE, **FOR_AN_HOUR),
    ),
    "searches": (
        "anthropic",
        claude_answer({**CLAUDE_COUNTS, "server_tool_use": {"web_search_requests": 3}}),
        lambda: price(CLAUDE, **PLAIN) + Decimal("0.03"),
    ),
    "an advisor, and searches": (
        "anthropic",
        claude_answer(
            {
                **CLAUDE_COUNTS,
                "server_tool_use": {"web_search_requests": 3},
                "iterations": [CLAUDE_COUNTS, {**CLAUDE_COUNTS, "model": "claude-opus-4-5"}],
            }
        ),
        lambda: price(CLAUDE, **PLAIN) + price("claude-opus-4-5", **PLAIN) + Decimal("0.03"),
    ),
    "audio": (
        "gemini",
        gemini_answer(AUDIO, "gemini-2.5-flash"),
        lambda: price("gemini-2.5-flash", input=1000, output=10, input_audio=900),
    ),
    "audio, with a cache of no stated kind": (
        "gemini",
        gemini_answer({**AUDIO, "cachedContentTokenCount": 500}, "gemini-2.5-flash"),
        lambda: price("gemini-2.5-flash", input=1000, output=10, cache_read=500),
    ),
    "audio in Interactions": (
        "gemini-interactions",
        interactions_answer(
            {
                "total_input_tokens": 1000,
                "total_cached_tokens": 500,
                "input_tokens_by_modality": [{"modality": "audio", "tokens": 900}],
                "cached_tokens_by_modality": [{"modality": "audio", "tokens": 450}],
            }
        ),
        lambda: price("gemini-2.5-flash", input=1000, cache_read=500, input_audio=900, cache_audio_read=450),
    ),
    "the flex tier in Interactions": (
        "gemini-interactions",
        interactions_answer({"total_input_tokens": 21}, model="gemini-4-neon", service_tier="flex"),
        lambda: price("gemini-4-neon", input=21) / 2,
    ),
    "the flex tier": (
        "openai",
        responses_answer(CLAUDE_COUNTS, model="gpt-5", service_tier="flex"),
        lambda: price("gpt-5", **PLAIN) / 2,
    ),
    "the priority tier": (
        "openai-chat",
        chat_answer(COUNTS, model="gpt-5", service_tier="priority"),
        lambda: price("gpt-5", **PLAIN) * 2,
    ),
}


@pytest.mark.parametrize("case", PRICED)
def test_what_has_a_price_of_its_own_gets_it(serve, case):
    host, body, expected = PRICED[case]
    if b"gemini-4" in body:
        needs("genai-prices", 0, 4)
    response = serve(HttpReply(body)).client(host).complete("Hi")
    assert response.estimate_cost() == sf.loads(sf.dumps([response]))[0].estimate_cost() == expected()


def test_an_hours_cache_on_converse(serve):
    model = LISTED["aws"][1]
    usage = {"inputTokens": 5, "outputTokens": 10, "cacheWriteInputTokens": 1000}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 600}, {"ttl": "5m", "inputTokens": 400}]
    body = json.dumps({"output": {"message": {"content": []}}, "stopReason": "end_turn", "usage": usage})
    url = serve(HttpReply(body, headers={"content-type": "application/json"})).url
    response = sf.complete(f"bedrock:{model}", "Hi", base_url=url, api_key="a-key")
    assert response.estimate_cost() == price(model, "aws", **FOR_AN_HOUR)
