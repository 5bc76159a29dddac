"""Seeing what is sent: `on_request`, the log at DEBUG, and the URL in an error."""

import asyncio
import logging
import pickle
import threading

import pytest
import requests
from support import PATIENCE

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, HttpReply, Reply

KEY = "sk-secret-0123456789"


def marking(seen):
    def on_request(request):
        seen.append(request)
        return {**request.json, "mark": len(seen)}

    return on_request


def assert_all_were_shown(seen, received):
    assert [each.json for each in received] == [{**each.json, "mark": n} for n, each in enumerate(seen, 1)]


def test_it_sees_what_the_host_gets(serve, wire):
    provider, seen = serve(), []
    provider.client(wire, api_key=KEY).complete("Hi", on_request=seen.append, extra_headers={"X-Trace": "1"})
    (shown,), (received,) = seen, provider.requests
    assert (shown.method, shown.url, shown.json) == ("POST", provider.url + received.path, received.json)
    hidden = {name for name, value in shown.headers.items() if received.headers[name] != value}
    assert [shown.headers[name] for name in hidden] == ["[redacted]"] and shown.headers["x-trace"] == "1"


def test_only_a_returned_dict_changes_the_request(serve):
    provider = serve()
    provider.client().complete("Hi", on_request=lambda request: request.json.pop("model"))
    assert provider.requests[0].json["model"] == "scripted"


def test_a_cap_that_it_sets_is_known_when_the_answer_reaches_it(serve):
    client = serve("Two words").client(
        "openai", on_request=lambda request: {**request.json, "max_output_tokens": 2}
    )
    assert client.complete("Hi").finish_reason == "length"


def test_retries_cures_resumes_and_fallbacks(serve):
    refusal = ErrorReply(400, "Unrecognized request argument supplied: stream_options")
    first, seen = serve(ErrorReply(503), refusal, ErrorReply(401)), []
    spare = serve(Reply("The sky is", Cut()), " blue.")
    client = first.client(fallbacks=[spare.client("anthropic")], resume=True, on_request=marking(seen))
    assert client.complete("Hi").text == "The sky is blue." and len(seen) == 5
    assert_all_were_shown(seen, first.requests + spare.requests)


def test_runs_batches_and_a_chats_summaries(serve):
    def ping() -> str:
        return "pong"

    provider, seen = serve(Reply(CallTool("ping")), "Done."), []
    client = provider.client(on_request=marking(seen))
    client.run("Hi", tools=[ping]).result()
    client.map(["Hi"])
    history = [sf.Message(role, "word " * 200) for role in ("user", "assistant") * 3]
    client.chat(messages=history, when_full="summarize", max_input_tokens=1000).complete("Hi")
    assert len(seen) > 4
    assert_all_were_shown(seen, provider.requests)


def test_a_fallbacks_own_function_yields_only_to_the_calls(serve):
    seen = []
    spare = serve().client(on_request=lambda request: seen.append("spare"))
    client = serve(ErrorReply(400)).client(fallbacks=[spare], on_request=lambda request: seen.append("first"))
    client.complete("Hi")
    client.complete("Hi", on_request=lambda request: seen.append("call"))
    assert seen == ["first", "spare", "call", "call"]


def test_a_reconnection_is_shown_and_cannot_be_stopped(serve, caplog):
    provider, seen = serve(Reply("The sky", Cut(), " is blue.")), []

    def on_request(request):
        seen.append((request.method, bool(request.json)))
        return {**request.json, "model": request.json["model"]}

    client = provider.client("openai", resume=sf.Resume(reconnect=True), on_request=on_request)
    assert client.complete("Hi").text == "The sky is blue."
    assert seen == [("POST", True), ("GET", False)] and "on_request callback raised" in caplog.text


@pytest.mark.parametrize(
    ("on_request", "cause"),
    [(lambda request: 1 / 0, ZeroDivisionError), (lambda request: {"a": {1}}, sf.ConfigError)],
)
def test_if_it_fails_nothing_is_sent_anywhere(serve, on_request, cause):
    provider = serve()
    client = provider.client(on_request=on_request, fallbacks=[provider.client(on_request=bool)])
    with pytest.raises(sf.ConfigError, match="on_request failed") as caught:
        client.complete("Hi")
    assert type(caught.value.__cause__) is cause and provider.requests == []


def test_if_it_fails_in_a_resume_the_text_is_kept(serve):
    provider = serve(Reply("The sky is", Cut()))
    client = provider.client(resume=True, on_request=lambda request: provider.requests and 1 / 0)
    with pytest.raises(sf.PartialResponseError) as caught:
        client.complete("Hi")
    assert caught.value.response.text == "The sky is" and len(provider.requests) == 1


def test_it_may_block_while_other_streams_go_on(serve):
    provider, entered, release = serve(ErrorReply(503), "Done."), threading.Event(), threading.Event()

    def block_the_retry(request):
        if provider.requests:
            entered.set()
            assert release.wait(PATIENCE)

    async def main():
        client = provider.async_client()
        held = asyncio.ensure_future(client.complete("Hi", on_request=block_the_retry))
        assert await asyncio.to_thread(entered.wait, PATIENCE)
        assert (await client.complete("Hi")).text == "Done." and not held.done()
        release.set()
        assert (await held).text == "Done."

    asyncio.run(main())


def test_a_timeout_or_a_cancel_ends_the_wait_for_it(serve):
    provider, release = serve(), threading.Event()
    client = provider.client(timeouts=sf.Timeouts(total=0.2))
    try:
        with pytest.raises(sf.StreamTimeoutError, match="waiting for on_request"):
            client.complete("Hi", on_request=lambda request: release.wait(PATIENCE))
        stream = provider.client().stream(
            "Hi", on_request=lambda _: (stream.cancel(), release.wait(PATIENCE))
        )
        assert list(stream)[-1].reason == "cancelled"
    finally:
        release.set()
    assert provider.requests == []


@pytest.mark.parametrize("key", [KEY, lambda: KEY])
def test_no_credential_is_shown_logged_or_raised(serve, caplog, key):
    caplog.set_level(logging.DEBUG, "streamfold")
    provider, seen = serve(ErrorReply(404, "Not found", headers={"x-request-id": KEY})), []
    url = provider.url.replace("//", "//me:in-the-url@") + "/api?code=in-the-query&api-version=1"
    with requests.Session() as session, pytest.raises(sf.BadRequestError) as caught:
        session.headers["X-Token"] = "in-the-session"
        client = provider.client(base_url=url, api_key=key, session=session, headers={"Cookie": "in-the-jar"})
        client.complete("in-the-prompt", on_request=seen.append)
    error, where = caught.value, f"{provider.url}/api/chat/completions?code=[redacted]&api-version=1"
    assert seen[0].url == where and str(error) == f"openai-chat: Not found (HTTP 404, {where})"
    assert where in caplog.text and error.message == "Not found"
    everything = f"{seen[0].headers} {caplog.text} {pickle.dumps(error)} {error.response.to_dict()}"
    assert KEY not in everything and "in-the-" not in everything
    assert str(sf.Response.from_dict(error.response.to_dict()).error) == str(error)


def test_a_page_in_place_of_an_answer_names_its_url(serve):
    provider = serve(HttpReply("<html><title>Home</title></html>", headers={"content-type": "text/html"}))
    with pytest.raises(sf.ProtocolError, match=f"{provider.url}/.*chat/completions"):
        provider.client().complete("Hi")


def test_the_log_has_a_line_for_each_change_request_and_response(serve, caplog):
    caplog.set_level(logging.DEBUG, "streamfold")
    provider = serve(Cut(), "A secret answer")
    history = [sf.Message("developer", "A secret rule"), sf.Message("assistant", "A secret greeting")]
    chat = provider.client("vllm").chat(messages=history, tools=[sf.Tool("a.b", function=print)])
    assert caplog.text == ""  # its checks build requests, and send none
    chat.complete("A secret question")
    lines = [each.getMessage() for each in caplog.records if each.levelno == logging.DEBUG]
    changes = ["sending the tool a.b as a_b", "sending a developer message as", "putting a user's turn"]
    starts = [*changes, "POST http://", "no response from", *changes, "POST http://", "HTTP 200 from http://"]
    for line, start in zip(lines, starts, strict=True):
        assert line.startswith(f"vllm:scripted: {start}")
    assert "secret" not in caplog.text
