"""A real model. STREAMFOLD_REAL_SERVER is the URL of a llama.cpp server, such as http://127.0.0.1:8080."""

import asyncio
import os
import subprocess
from typing import Literal

import pydantic
import pytest
import requests
from kernel import executed
from support import SHARED, browser_events, django_site, eventually, free_port, missing, of_type, run_cli

import streamfold as sf
from streamfold.aio import AsyncClient

pytestmark = [pytest.mark.model, pytest.mark.xdist_group("real-server")]

MODEL = os.environ.get("STREAMFOLD_REAL_MODEL", "smol")
SHORT = {"temperature": 0, "max_tokens": 20}
ENDLESS = {"temperature": 0, "max_tokens": 1500, "extra_body": {"ignore_eos": True}}


@pytest.fixture
def url():
    root = os.environ.get("STREAMFOLD_REAL_SERVER") or missing("STREAMFOLD_REAL_SERVER is not set")
    return root.strip().rstrip("/").removesuffix("/v1") + "/v1"


@pytest.fixture(params=["openai-chat", "openai-responses", "anthropic"])
def client(request, url):
    with sf.Client(f"{request.param}:{MODEL}", base_url=url) as client:
        yield client


def weather(city: Literal["Oslo", "Lima"]) -> str:
    """Look up the weather in a city."""
    return f"It is snowing in {city}."


def test_a_real_model_streams_text(client):
    stream = client.stream("Why is the sky blue?", system="Be brief.", **SHORT)
    texts, response = list(stream.iter_text()), stream.result()
    assert len(texts) > 3 and "".join(texts) == response.text
    assert response.finish_reason in ("stop", "length") and 0 < response.usage.output_tokens <= 20


def test_a_real_model_streams_reasoning(client):
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    stream = client.stream("What is 2 + 2?", extra_body=thinking, **SHORT)
    deltas = of_type(stream, sf.ReasoningDelta)
    assert deltas and "".join(delta.text for delta in deltas) == stream.result().reasoning


def test_a_real_model_calls_a_tool_and_takes_its_result(client):
    messages = ["What is the weather in Oslo?"]
    run = client.run(
        messages, tools=[weather], tool_choice="required", max_turns=1, temperature=0, max_tokens=80
    )
    with pytest.raises(sf.TurnLimitError):
        run.result()
    turn, result, *_ = run.new_messages
    assert (turn.finish_reason, turn.tool_calls[0].name) == ("tool_calls", "weather")
    assert "snowing" in result.text
    # The tiny model would call any tool on offer again, so the last turn has none.
    assert client.complete(sf.loads(sf.dumps(messages + run.new_messages)), **SHORT).text.strip()


def test_a_real_models_tool_call_waits_for_approval(client):
    cities = []

    def forecast(city: Literal["Oslo", "Lima"]) -> str:
        """Look up the weather in a city."""
        cities.append(city)
        return weather(city)

    messages, tools = ["What is the weather in Oslo?"], [sf.make_tool(forecast, approval=True)]
    options = {"tools": tools, "temperature": 0, "max_tokens": 80}
    first = client.run(messages, tool_choice="required", **options)
    assert first.result().finish_reason == "tool_calls" and first.pending and cities == []
    saved, decisions = sf.dumps(messages + first.new_messages), {call.id: True for call in first.pending}
    # The tiny model would call any tool on offer again.
    run = client.run(sf.loads(saved), decisions=decisions, tool_choice="none", **options)
    assert not run.result().partial and "snowing" in run.new_messages[0].text
    assert cities == [call.parse_arguments()["city"] for call in first.pending]


def test_a_real_model_answers_typed_rows_with_a_checkpoint(url, tmp_path):
    client = sf.Client(f"llama.cpp:{MODEL}", base_url=url)
    options = {"schema": Literal["happy", "sad"], "checkpoint": tmp_path / "rows.jsonl", **SHORT}
    options |= {"max_tokens": 80, "concurrency": 1}  # requests that share a batch vary more
    responses = client.map(["I won!", "I lost."], **options)
    assert {response.parse() for response in responses} <= {"happy", "sad"}
    assert client.map(["I won!", "I lost."], **options) == responses  # with the same ids


def test_a_text_document_reaches_the_model(client):
    question = sf.Message("user", ["Sum it up.", sf.Document(b"word " * 100)])
    assert client.complete(question, max_tokens=1).usage.input_tokens > 100


def test_a_real_model_follows_a_schema(url):
    class Verdict(pydantic.BaseModel):
        mood: Literal["happy", "sad"]
        sure: bool | None = None

    response = sf.complete(
        f"llama.cpp:{MODEL}", "I won!", base_url=url, schema=Verdict, temperature=0, max_tokens=80
    )
    assert isinstance(response.parse(), Verdict)


def test_a_real_servers_overflow_error_is_typed(client):
    with pytest.raises(sf.ContextOverflowError) as caught:
        client.complete("word " * 200_000, **SHORT)
    assert caught.value.input_tokens > caught.value.context_limit > 0


def test_a_cancel_stops_a_real_servers_generation(client, url):
    def generating():
        slots = requests.get(url.removesuffix("/v1") + "/slots").json()
        return [slot for slot in slots if slot["is_processing"]]

    eventually(lambda: not generating())
    with client.stream("Tell a long story.", **ENDLESS) as stream:
        texts = stream.iter_text()
        next(texts)
        (slot,) = generating()
    eventually(lambda: not generating())
    after = requests.get(url.removesuffix("/v1") + "/slots").json()[slot["id"]]
    assert after["next_token"][0]["n_decoded"] < ENDLESS["max_tokens"] / 2


def test_killing_a_real_server_mid_answer_keeps_the_text(url):
    if not (SHARED / "real-server").exists():
        missing("../shared/real-server is absent, and the test needs a server of its own to kill")
    port = free_port()

    def ready():
        try:
            return requests.get(f"http://127.0.0.1:{port}/health").ok
        except requests.ConnectionError:
            return False

    with subprocess.Popen([SHARED / "real-server", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            eventually(ready, patience=150)
            stream = sf.stream(
                "llama.cpp:smol", "Tell a story.", base_url=f"http://127.0.0.1:{port}/v1", **ENDLESS
            )
            texts = []
            with pytest.raises(sf.PartialResponseError) as caught:
                for text in stream.iter_text():
                    texts.append(text)
                    if len(texts) == 5:
                        server.kill()
        finally:
            server.kill()
    response = caught.value.response
    assert (response.finish_reason, response.text, response.attempts) == ("interrupted", "".join(texts), 1)


def test_the_command_line_asks_a_real_model(url):
    status, out, _ = run_cli("ask", f"anthropic:{MODEL}", "Say hello.", "--base-url", url, "--max-tokens", 20)
    assert status == 0 and out.strip()


def test_the_async_client_asks_a_real_model(url):
    client = AsyncClient(f"openai-responses:{MODEL}", base_url=url)
    responses = asyncio.run(client.map(["Name a fruit.", "Name a city."], **SHORT))
    assert [bool(response.text) and not response.partial for response in responses] == [True, True]


def test_a_django_view_streams_a_real_model(url, tmp_path):
    with django_site("uvicorn", tmp_path / "site.sqlite3") as site:
        response = requests.get(f"{site}/async", {"url": url, "model": f"anthropic:{MODEL}"}, stream=True)
        events = list(browser_events(response))
    assert "text_delta" in [event["type"] for event in events] and events[-1]["partial"] is False


@pytest.mark.kernel
def test_a_notebook_shows_a_real_models_answer(url):
    cell = f"from streamfold import stream; stream('llama.cpp:{MODEL}', 'Hi', base_url='{url}', **{SHORT})"
    (output,) = executed([cell]).cells[0].outputs
    assert output.data["text/plain"].strip() and "tokens in" in output.data["text/html"]


def test_a_real_models_logprobs_spell_its_text(url):
    client = sf.Client(f"llama.cpp:{MODEL}", base_url=url)
    response = client.complete("Count to three.", logprobs=2, **SHORT)
    assert "".join(token.token for token in response.logprobs) == response.text != ""
    for token in response.logprobs:
        best, second = token.top
        assert max(second.logprob, token.logprob) <= best.logprob <= 0


def test_an_answer_that_reaches_the_cap_is_length(client):
    assert client.complete("Go on.", **{**ENDLESS, "max_tokens": 16}).finish_reason == "length"
