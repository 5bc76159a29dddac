"""Making a client: models, keys, URLs and options as people give them."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import pytest

import streamfold as sf
from streamfold.testing import ErrorReply, Reply

KEY = "sk-secret-0123456789"
PATHS = {
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic": "/v1/messages",
}


@pytest.mark.parametrize(
    ("model", "options", "advice"),
    [
        ("gpt-6", {}, "host:name"),
        ("opnai:gpt", {}, "unknown host 'opnai': use one of openai,"),
        ("anthropic:", {}, "name is missing"),
        ("anthropic:m", {}, "set ANTHROPIC_API_KEY"),
        ("gemini:m", {}, "GEMINI_API_KEY"),
        ("azure:m", {"api_key": KEY}, "AZURE_OPENAI_ENDPOINT"),
        ("openai:m", {"api_key": f"{KEY}\nmore"}, "copy it again"),
        ("ollama:m", {"base_url": "localhost:11434"}, "http://localhost"),
        ("ollama:m", {"retry": 3}, "must be a Retry"),
        ("ollama:m", {"timeouts": 30}, "must be a Timeouts"),
        ("ollama:m", {"headers": {"x-key": f"{KEY}\r\nx: y"}}, "line break"),
        ("ollama:m", {"fallbacks": "vllm:m"}, "must be a list"),
        ("m", {"host": "ollama"}, "must be a Host"),
    ],
)
def test_a_bad_client_says_how_to_mend_it(model, options, advice):
    with pytest.raises(sf.ConfigError) as caught:
        sf.Client(model, **options)
    assert advice in str(caught.value) and KEY not in str(caught.value)


@pytest.mark.parametrize(
    ("messages", "options", "advice"),
    [
        ([], {}, "empty"),
        ([{"content": "Hi"}], {}, "lacks the key 'role'"),
        ([{"role": "robot", "content": "Hi"}], {}, "unknown role"),
        ([3], {}, "messages[0]"),
        ("Hi", {"max_tokens": 0}, "max_tokens"),
        ("Hi", {"temperature": "hot"}, "temperature"),
        ("Hi", {"reasoning": "lots"}, "one of none,"),
        ("Hi", {"tool_choice": "required"}, "needs tools"),
        ("Hi", {"extra_body": {"x": object()}}, "JSON"),
        ("Hi", {"schema": "json"}, "JSON Schema dict or a type"),
        ("Hi", {"stall_hints": 5}, "Timeouts"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_sent(serve, messages, options, advice):
    provider = serve()
    with pytest.raises(sf.ConfigError) as caught:
        provider.client().stream(messages, **options)
    assert advice in str(caught.value) and provider.requests == []


def test_a_model_is_split_at_the_first_colon():
    client = sf.Client(" Ollama:llama4:8b\n")
    assert (client.host.name, client.model, repr(client)) == (
        "ollama",
        "llama4:8b",
        "Client('ollama:llama4:8b')",
    )


@pytest.mark.parametrize("host", ["mistral", "azure"])
def test_a_model_may_be_named_like_its_host(serve, host):
    provider = serve("Hello")
    sf.complete(f"{host}:{host}:7b", "Hi", base_url=provider.url, api_key=KEY)
    assert provider.requests[0].json["model"] == f"{host}:7b"


@pytest.mark.parametrize("host", PATHS)
@pytest.mark.parametrize("ending", ["/v1", "/v1/", "/v1//\r\n", None])
def test_keys_and_urls_as_people_paste_them(serve, host, ending):
    provider = serve()
    sf.complete(
        f"{host}:m", "Hi", base_url=provider.url + (ending or PATHS[host]), api_key=f"\ufeff{KEY}\r\n"
    )
    request = provider.requests[0]
    assert request.path == PATHS[host]
    assert request.headers.get("x-api-key", request.headers.get("authorization")) in (KEY, f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("host", "key_variable", "url_variable", "header"),
    [
        ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "authorization"),
        ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "x-api-key"),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "authorization"),
        ("gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "x-goog-api-key"),
        ("gemini-interactions", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "x-goog-api-key"),
        ("azure", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "authorization"),
    ],
)
def test_the_vendors_variables(serve, monkeypatch, host, key_variable, url_variable, header):
    provider = serve()
    monkeypatch.setenv(key_variable, KEY + "\n")
    monkeypatch.setenv(url_variable, provider.url + "/")
    sf.complete(f"{host}:m", "Hi")
    assert provider.requests[0].headers[header].removeprefix("Bearer ") == KEY


@pytest.mark.parametrize("host", ["openai-chat", "openai-responses"])
def test_openais_key_never_goes_to_another_server(serve, monkeypatch, host):
    provider = serve()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    sf.complete(f"{host}:m", "Hi", base_url=provider.url)
    assert "authorization" not in provider.requests[0].headers


def test_a_host_of_ones_own(serve, monkeypatch):
    provider = serve("Whole")
    monkeypatch.setenv("ACME_KEY", KEY)
    host = sf.Host("acme", "openai-chat", provider.url, key_env="ACME_KEY", include_usage=False)
    assert sf.complete("org/m:1", "Hi", host=host).host == "acme"
    assert (
        provider.requests[0].json["model"] == "org/m:1" and "stream_options" not in provider.requests[0].json
    )


def test_with_options_shares_the_pool_and_keeps_credentials_from_other_hosts(serve):
    provider, other = serve(), serve()
    client = provider.client("anthropic", api_key=KEY, headers={"x-team-token": KEY})
    client.complete("Hi")
    client.with_options(model="anthropic:small").complete("Hi")
    client.with_options(model="vllm:m", base_url=other.url).complete("Hi")
    assert [(r.connection, r.json["model"]) for r in provider.requests] == [(1, "scripted"), (1, "small")]
    assert KEY not in str(other.requests[0].headers)


def test_a_pickle_reads_the_environment_anew(serve, monkeypatch):
    provider = serve("Whole")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    client = sf.Client("anthropic:m", base_url=provider.url)
    assert KEY.encode() not in pickle.dumps(client)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-workers-key")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(client.complete, "Hi").result().text == "Whole"
    assert provider.requests[0].headers["x-api-key"] == "the-workers-key"


def test_errors_pickle_with_their_details(serve):
    provider = serve(ErrorReply(429, "Slow down", headers={"retry-after": "500"}))
    with pytest.raises(sf.RateLimitError) as caught:
        provider.client().complete("Hi")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (
        sf.RateLimitError,
        f"openai-chat: Slow down (HTTP 429, retry after 500 s, {provider.url}{provider.requests[0].path})",
    )
    assert (copy.request_id, copy.response.finish_reason) == ("req_1", "error") and "Slow down" in copy.body


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"timeout": 3}, "Timeouts"),
        ({"max_token": 3}, "did you mean max_tokens"),
        ({"checkpoints": "rows.jsonl"}, "did you mean checkpoint"),
        ({"decisions": {}}, "only client.run"),
        ({"zzz": 3}, "use one of model, api_key"),
        ({"schema": {"type": "object", "properties": ["a"]}}, "must be a dict"),
        ({"tools": [{"name": "a"}], "tool_choice": {"type": "function", "function": "a"}}, "tool_choice"),
    ],
)
def test_a_mistaken_option_says_how_to_mend_it(serve, options, advice):
    with pytest.raises(sf.ConfigError, match=advice):
        sf.stream("openai-chat:m", "Hi", base_url=serve().url, **options)


@pytest.mark.parametrize("wire", ["anthropic", "gemini"])
def test_a_blank_prompt_does_not_vanish(serve, wire):
    with pytest.raises(sf.ConfigError, match="blank prompt"):
        serve().client(wire).stream(["Hi", {"role": "assistant", "content": "Hello"}, ""])


def test_a_key_from_an_empty_file(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.delenv("ANTHROPIC_BASE_URL", raising=False)
    with pytest.raises(sf.ConfigError, match="api_key is empty"):
        sf.Client("anthropic:any", api_key="\r\n")


def test_an_open_think_tag_follows_a_client_to_no_other_host(serve):
    provider = serve("Paris", "<think>Hm</think>Paris", "Hm</think>Paris")
    local = provider.client("vllm", think_tags="open")
    other = local.with_options(model="anthropic:m", base_url=provider.url, api_key="other-key")
    answers = [client.complete("Hi") for client in (other, other, local.with_options(model="vllm:large"))]
    assert [(each.reasoning, each.text) for each in answers] == [("", "Paris"), *[("Hm", "Paris")] * 2]


def test_a_key_that_a_gateway_repeats_as_the_request_id_is_not_kept(serve):
    key = "sk-made-up-0123456789abcdef"
    stream = serve(Reply("Hi", headers={"x-request-id": f"{key}-17"})).client(api_key=key).stream("Hi")
    chunks = list(stream)
    assert stream.result().request_id == "[redacted]-17"
    assert key.encode() not in pickle.dumps([chunks, stream.result()])
