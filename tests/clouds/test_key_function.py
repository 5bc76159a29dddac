"""`api_key` as a function."""

import asyncio
import contextvars
import itertools
import pickle
import threading

import pytest
from support import PATIENCE, eventually, in_thread

import streamfold as sf
from streamfold.testing import ErrorReply, Reply

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


def counting():
    numbers = itertools.count(1)
    return lambda: f"rotating-key-{next(numbers)}\n"


def keys_sent(provider):
    return [{name: r.headers[name] for name in KEY_HEADERS if name in r.headers} for r in provider.requests]


def fixed_key():
    return "a-key-from-a-function"


@pytest.mark.parametrize(
    ("host", "header", "prefix"),
    [
        ("anthropic", "x-api-key", ""),
        ("gemini", "x-goog-api-key", ""),
        ("gemini-interactions", "x-goog-api-key", ""),
        *(
            (host, "authorization", "Bearer ")
            for host in (
                *("openai", "openai-chat", "azure", "azure-responses", "azure-anthropic"),
                *("bedrock", "bedrock-anthropic", "bedrock-openai", "vertex", "vertex-anthropic"),
            )
        ),
    ],
)
def test_the_key_function_is_called_for_each_attempt(serve, host, header, prefix):
    provider = serve(ErrorReply(503), "Hello.")
    stream = provider.client(host, api_key=counting()).stream("Hi")
    assert stream.result().text == "Hello."
    assert keys_sent(provider) == [{header: f"{prefix}rotating-key-{number}"} for number in (1, 2)]


@pytest.mark.parametrize("refusal", [ErrorReply(401), ErrorReply(403, "The security token is expired")])
def test_after_a_401_it_is_called_once_more(serve, refusal):
    provider = serve(refusal, "Hello.", refusal)
    client = provider.client(api_key=counting())
    assert client.complete("Hi", max_retries=0).text == "Hello."
    with pytest.raises(sf.AuthenticationError):
        client.complete("Hi")
    assert [sent["authorization"][-1] for sent in keys_sent(provider)] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(("status", "key"), [(401, "a-plain-key"), (403, fixed_key)])
def test_no_other_refusal_is_sent_again(serve, status, key):
    provider = serve(ErrorReply(status))
    with pytest.raises(sf.AuthenticationError):
        provider.client(api_key=key).complete("Hi")
    assert len(provider.requests) == 1


def test_what_it_returns_is_redacted_and_stays_with_its_host(serve, caplog):
    caplog.set_level("DEBUG")
    first, second = serve(lambda request: ErrorReply(401, f"Bad: {request.headers}")), serve(ErrorReply(400))
    client = first.client(api_key=counting(), fallbacks=[second.client()])
    with pytest.raises(sf.BadRequestError) as caught:
        client.complete("Hi")
    refusal = caught.value.__context__
    assert "Bearer [redacted]" in refusal.body
    assert "rotating-key" not in f"{refusal} {refusal.body} {caplog.text} {pickle.dumps(refusal)} {client}"
    client.with_options(model="groq:m", base_url=second.url, fallbacks=[]).stream("Hi").events().__next__()
    assert keys_sent(second) == [{"authorization": "Bearer scripted-key"}, {}]


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda: 1 / 0, sf.AuthenticationError, "the api_key function raised ZeroDivisionError"),
        (lambda: None, sf.ConfigError, "must return a string, not NoneType"),
        (lambda: " \n", sf.ConfigError, "empty key"),
        (lambda: "secret-line\nsecret-line", sf.ConfigError, "not printable ASCII"),
    ],
)
def test_a_function_that_fails_sends_nothing_and_falls_back(serve, function, kind, words):
    provider = serve()
    with pytest.raises(kind, match=words) as caught:
        provider.client(api_key=function).complete("Hi")
    assert "secret-line" not in str(caught.value) and not provider.requests
    assert (
        provider.client(api_key=function, fallbacks=[serve("Spare.").client()]).complete("Hi").text
        == "Spare."
    )


def test_a_function_that_hangs_is_ended_by_a_clock_or_a_cancel(serve):
    provider, called, release = serve(), threading.Event(), threading.Event()

    def hang():
        called.set()
        release.wait(PATIENCE)
        return "late-key"

    stream = provider.client(api_key=hang).stream("Hi")
    reading = in_thread(list, stream.events())
    assert called.wait(PATIENCE)
    stream.cancel()
    assert reading.result(PATIENCE / 2)[-1].reason == "cancelled"
    with pytest.raises(sf.StreamTimeoutError, match="total timeout.*waiting for credentials"):
        provider.client(api_key=hang, timeouts=sf.Timeouts(total=0.5)).complete("Hi")
    release.set()
    eventually(lambda: "streamfold-auth" not in [thread.name for thread in threading.enumerate()])
    assert not provider.requests


def test_the_key_function_has_the_callers_context_and_never_runs_on_the_event_loop(serve):
    provider, tenant = serve(Reply("Hello.")), contextvars.ContextVar("tenant")

    def key():
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return tenant.get()

    async def ask():
        tenant.set("key-of-the-tenant")
        await provider.async_client(api_key=key).complete("Hi")
        provider.client(api_key=key).complete("Hi")  # as in a notebook

    asyncio.run(ask())
    assert keys_sent(provider) == [{"authorization": "Bearer key-of-the-tenant"}] * 2
    with pytest.raises(sf.ConfigError, match="plain function"):
        provider.async_client(api_key=ask)


def test_a_pickle_holds_the_function_and_not_its_key(serve):
    provider = serve()
    client = provider.client(api_key=fixed_key)
    client.complete("Hi")
    assert fixed_key().encode() not in pickle.dumps(client)
    pickle.loads(pickle.dumps(client)).complete("Hi")
    assert provider.requests[1].headers["authorization"] == f"Bearer {fixed_key()}"
