"""A second real server. STREAMFOLD_REAL_OLLAMA is the URL of an Ollama, such as http://127.0.0.1:11434."""

import os
from typing import Literal

import pytest
from support import missing

import streamfold as sf

pytestmark = [pytest.mark.model, pytest.mark.xdist_group("real-ollama")]

MODEL = os.environ.get("STREAMFOLD_REAL_MODEL", "smol")
SHORT = {"temperature": 0, "max_tokens": 12}


@pytest.fixture
def root():
    url = os.environ.get("STREAMFOLD_REAL_OLLAMA") or missing("STREAMFOLD_REAL_OLLAMA is not set")
    return url.strip().rstrip("/").removesuffix("/v1")


@pytest.fixture(params=["openai-chat", "openai-responses", "anthropic"])
def client(request, root):
    with sf.Client(MODEL, host=sf.Host.named("ollama", format=request.param), base_url=root) as client:
        yield client


def test_ollama_streams_text_up_to_the_cap(client):
    stream = client.stream("Why is the sky blue? Explain at length.", system="You are a teacher.", **SHORT)
    texts, response = list(stream.iter_text()), stream.result()
    assert len(texts) > 3 and "".join(texts) == response.text
    assert (response.finish_reason, response.usage.output_tokens) == ("length", SHORT["max_tokens"])


def test_ollama_calls_a_tool_and_takes_its_result(client):
    def weather(city: str = "", query: str = "") -> str:  # the tiny model may misname the argument
        """Look up the weather in a city."""
        return "It is snowing."

    messages = ["What is the weather in Oslo?"]
    run = client.run(messages, tools=[weather], max_turns=1, temperature=0, max_tokens=60)
    with pytest.raises(sf.TurnLimitError):
        run.result()
    turn, result, *_ = run.new_messages
    assert (turn.finish_reason, turn.tool_calls[0].name) == ("tool_calls", "weather")
    assert result.text == "It is snowing."
    # The tiny model would call any tool on offer again, so the last turn has none.
    assert client.complete(sf.loads(sf.dumps(messages + run.new_messages)), **SHORT).text.strip()


def test_ollama_accepts_an_awkward_history_with_a_text_document(client):
    call = {"id": "functions.look:0", "function": {"name": "garden.look", "arguments": "[1]"}}
    history = [
        {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": "Hm"},
        sf.ToolResult("functions.look:0", "", is_error=True),
        {"role": "developer", "content": "Be brief."},
        sf.Message("user", ["Sum it up.", sf.Document(b"word " * 100)]),
    ]
    assert client.complete(history, max_tokens=1, cache=True).usage.input_tokens > 100


def test_ollama_follows_a_schema_and_a_seed(root):
    client = sf.Client(f"ollama:{MODEL}", base_url=root)
    # Ollama's grammar allows about 22 blanks in each of five gaps, and `parse` refuses a capped answer.
    response = client.complete("I won!", schema=Literal["happy", "sad"], max_tokens=200)
    assert response.parse() in ("happy", "sad")
    texts = [client.complete("Tell a story.", temperature=1.5, max_tokens=8, seed=n).text for n in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_ollamas_logprobs_spell_its_text(root):
    client = sf.Client(f"ollama:{MODEL}", base_url=root)
    response = client.complete("Count to three.", logprobs=2, **SHORT)
    assert "".join(token.token for token in response.logprobs) == response.text != ""
    for token in response.logprobs:
        best, second = token.top
        assert max(second.logprob, token.logprob) <= best.logprob <= 0
