"""Call options as a client's defaults, and the advice for keywords that are no options."""

import asyncio
import copy
import inspect
import pickle
import traceback

import pytest

import streamfold as sf
from streamfold._client.keywords import CLIENT_OPTIONS
from streamfold.testing import CallTool, ErrorReply, Reply

BRIEF = {"role": "system", "content": "Be brief."}


def weather(city: str) -> str:
    return f"Snow in {city}"


def sent(provider, *names):
    return [provider.requests[-1].json.get(name) for name in names]


def test_defaults_reach_every_kind_of_call(serve):
    provider, defaults = serve(), {"system": "Be brief.", "max_tokens": 7}
    client, async_client = provider.client(**defaults), provider.async_client(**defaults)

    async def main():
        await async_client.complete("Hi")
        await async_client.map(["Hi"])
        await async_client.chat().complete("Hi")

    asyncio.run(main())
    client.run("Hi").result()
    client.map(["Hi"])
    client.chat().complete("Hi")
    for each in (client, copy.copy(client), pickle.loads(pickle.dumps(client)), client.with_options(seed=1)):
        each.complete("Hi")
    found = [(request.json["messages"][:-1], request.json["max_tokens"]) for request in provider.requests]
    assert found == [([BRIEF], 7)] * 10


def test_a_calls_own_win_and_the_dicts_merge(serve):
    provider, body = serve(), {"a": {"x": 1}, "top_k": 4}
    client = provider.client(
        system="Be brief.",
        temperature=1,
        stop=iter(["."]),
        extra_body=body,
        extra_headers={"A": "1", "B": "1"},
    )
    body["a"]["x"] = "changed later"
    own = {"extra_body": {"a": {"y": 2}, "top_k": None}, "extra_headers": {"b": "2"}}
    client.complete("Hi", system="", temperature=0, **own)
    assert sent(provider, "temperature", "a", "stop") == [0, {"x": 1, "y": 2}, ["."]]
    request = provider.requests[-1]
    assert len(request.json["messages"]) == 1 and "top_k" not in request.json
    assert (request.headers["a"], request.headers["b"]) == ("1", "2")
    client.complete("Hi", temperature=None)
    assert sent(provider, "temperature", "a", "stop") == [1, {"x": 1}, ["."]]
    client.with_options(temperature=None, extra_body={"b": 3}).complete("Hi")
    assert sent(provider, "temperature", "a", "b") == [None, {"x": 1}, 3]


def test_false_turns_a_default_off(serve):
    provider = serve()
    client = provider.client("anthropic", cache=True, tools=[weather], tool_choice="required")
    client.complete("Hi")
    assert all(sent(provider, "cache_control", "tools", "tool_choice"))
    client.complete("Hi", cache=False, tools=[])
    assert not any(sent(provider, "cache_control", "tools", "tool_choice"))


def test_default_tools_run_in_a_chat_and_wait_in_its_seed(serve):
    provider = serve(Reply(CallTool("weather", {"city": "Oslo"})), "It snows.")
    chat = pickle.loads(pickle.dumps(provider.client(tools=iter([weather])))).chat()
    assert chat.complete("Weather?").text == "It snows."
    assert [entry.role for entry in chat.messages] == ["user", "assistant", "tool", "assistant"]
    careful = provider.client(tools=[sf.make_tool(weather, approval=True)])
    assert [call.name for call in careful.chat(messages=chat.messages[:2]).pending] == ["weather"]


def test_before_turn_cannot_drop_a_default_system_prompt(serve):
    provider, seen = serve(), []
    client = provider.client(system=["Be brief.", "Be kind."])
    client.run("Hi", before_turn=lambda messages: seen.extend(messages) or messages[-1:]).result()
    assert seen == [sf.Message("user", "Hi")]
    assert sent(provider, "messages")[0][0]["content"] == "Be brief.\n\nBe kind."


@pytest.mark.parametrize(
    "defaults",
    [{"temperature": "hot"}, {"system": 3}, {"on_request": 3}, {"max_retries": "2"}, {"tools": "a"}],
)
def test_a_bad_default_is_refused_at_once(defaults):
    with pytest.raises(sf.ConfigError, match=next(iter(defaults))):
        sf.Client("ollama:m", **defaults)


def test_max_retries_on_a_client_is_its_budget(serve):
    assert serve(ErrorReply(503)).client(max_retries=12).map(["Hi"])[0].attempts == 13


def test_a_fallback_keeps_its_own_tuning_and_gets_the_task(serve):
    down, spare = serve(ErrorReply(400)), serve()
    fallback = spare.client(system="Ignored.", reasoning="low", temperature=0.5, extra_body={"own": 1})
    client = down.client(
        "anthropic",
        fallbacks=[fallback],
        system="Be brief.",
        reasoning=2000,
        max_tokens=3000,
        extra_body={"first": 1},
        extra_headers={"x-api-token": "for-the-first"},
    )
    client.complete("Hi", temperature=1)
    names = ("reasoning_effort", "max_tokens", "temperature", "own", "first")
    assert sent(spare, *names) == ["low", 3000, 1, 1, None]
    assert sent(spare, "messages")[0][0] == BRIEF and "x-api-token" not in spare.requests[0].headers


def test_a_fallbacks_tuning_is_not_for_a_summary(serve):
    spare = serve("Short.")
    client = serve(ErrorReply(400)).client(fallbacks=[spare.client(stop="END")])
    history = [sf.Message(role, "word " * 200) for role in ("user", "assistant") * 3]
    client.chat(messages=history, when_full="summarize", max_input_tokens=1000).complete("Hi")
    *summaries, answer = (request.json.get("stop") for request in spare.requests)
    assert set(summaries) == {None} and answer == ["END"]


def test_another_host_gets_no_fields_or_headers_of_the_first(serve):
    first, other = serve(), serve()
    client = first.client(system="Be brief.", extra_body={"a": 1}, extra_headers={"x-team": "1"})
    client.with_options(model="vllm:m", base_url=other.url).complete("Hi")
    assert sent(other, "a") == [None] and "x-team" not in other.requests[0].headers
    assert sent(other, "messages")[0][0] == BRIEF


def test_a_checkpoint_knows_a_default_as_the_calls_own(serve, tmp_path):
    provider, path = serve(), tmp_path / "rows.jsonl"
    options = {"system": "Be brief.", "extra_body": {"a": 1}}
    provider.client().map(["Hi"], checkpoint=path, **options)
    provider.client(on_request=lambda request: None, **options).map(["Hi"], checkpoint=path)
    assert len(provider.requests) == 1
    provider.client(system="Be long.", extra_body={"a": 1}).map(["Hi"], checkpoint=path)
    assert len(provider.requests) == 2


@pytest.mark.parametrize("host", [None, sf.Host("acme")])
def test_a_model_with_no_colon_stays_on_its_host(serve, host):
    provider = serve()
    client = sf.Client("vllm:big", host=host, base_url=provider.url, api_key="same-key")
    small = pickle.loads(pickle.dumps(client.with_options(model="org/small")))
    assert small.complete("Hi").host == client.host.name and sent(provider, "model") == ["org/small"]
    assert provider.requests[0].headers["authorization"] == "Bearer same-key"


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("top_k", "so pass extra_body={'top_k': ...}"),
        ("parallel_tool_calls", "so pass extra_body={'parallel_tool_calls': ...}"),
        ("top_n", "extra_body={'top_n': ...}"),
        ("stream", "leave it out"),
        ("max_output_tokens", "use max_tokens="),
        ("instructions", "use system="),
        ("betas", "extra_headers={'anthropic-beta'"),
        ("model", "client.with_options(model=...)"),
        ("api_key", "client.with_options(api_key=...)"),
        ("temprature", "did you mean temperature?"),
        ("fallback", "did you mean fallbacks? If so, it is an option of the client"),
    ],
)
def test_the_advice_for_an_unknown_keyword(name, advice):
    client = sf.Client("ollama:m")
    for call in (client.complete, client.run, client.map, client.chat().stream):
        with pytest.raises(sf.ConfigError) as caught:
            call(["Hi"], **{name: 1})
        assert advice in str(caught.value) and ("mean" in advice) == ("mean" in str(caught.value))


def test_the_advice_knows_every_option_of_a_client():
    own = set(inspect.signature(sf.Client).parameters) - set(inspect.signature(sf.Client.stream).parameters)
    assert set(CLIENT_OPTIONS.split()) == own - {"defaults"}


def test_an_unknown_keyword_shows_as_a_config_error():
    with pytest.raises(TypeError, match="with each call") as caught:
        sf.Client("ollama:m", continue_from=None)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, sf.ConfigError) and isinstance(error, TypeError)
        assert traceback.format_exception_only(error)[0].startswith("streamfold.ConfigError: there is no")
        assert repr(error).startswith("ConfigError(")


def test_every_unknown_keyword_is_named_at_once():
    with pytest.raises(
        sf.ConfigError, match="'max_iterations'.*max_turns=.*'previous_response_id'.*client.chat"
    ):
        sf.Client("ollama:m").run("Hi", max_iterations=3, previous_response_id="resp_1")


def test_what_a_tool_choice_cannot_say_is_not_dropped_in_silence():
    client, tools = sf.Client("ollama:m"), [sf.Tool("look")]
    with pytest.warns(UserWarning, match="disable_parallel_tool_use is not sent.*extra_body"):
        client.stream("Hi", tools=tools, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    with pytest.raises(sf.ConfigError, match="not 'web_search'.*extra_body"):
        client.stream("Hi", tools=tools, tool_choice={"type": "web_search"})
