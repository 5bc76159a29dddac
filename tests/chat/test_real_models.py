"""Long chats on llama.cpp and Ollama."""

import os

import pytest
from support import missing, of_type

import streamfold as sf

pytestmark = [pytest.mark.model, pytest.mark.xdist_group("real-server")]

REAL_SERVERS = {"llama.cpp": "STREAMFOLD_REAL_SERVER", "ollama": "STREAMFOLD_REAL_OLLAMA"}


def real_client(host, statuses):
    url = os.environ.get(REAL_SERVERS[host]) or missing(f"{REAL_SERVERS[host]} is not set")
    model = os.environ.get("STREAMFOLD_REAL_MODEL", "smol")
    return sf.Client(f"{host}:{model}", base_url=url.strip(), on_status=statuses.append)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("when_full", ["trim", "summarize"])
@pytest.mark.parametrize("host", REAL_SERVERS)
def test_a_long_chat_on_a_real_model(path, when_full, host, request):
    """The limit is low because the model is slow: each token costs more the longer its prompt is."""
    turns, limit, statuses = 100 if request.config.getoption("--soak") else 18, 256, []
    client = real_client(host, statuses)
    chat = client.chat(path, when_full=when_full, max_input_tokens=limit, max_tokens=3, temperature=0)
    answers = [chat.complete(f"What is on shelf {number} now?") for number in range(turns)]
    assert len(chat.messages) == 2 * turns and not any(answer.partial for answer in answers)
    assert 1 <= len(of_type(statuses, sf.Trimming)) <= turns / 4
    assert max(answer.usage.input_tokens for answer in answers) < limit * 1.05
    summaries = chat.billed_usage.output_tokens - sum(answer.usage.output_tokens for answer in answers)
    assert (summaries > 0) == (when_full == "summarize")


def test_a_real_servers_overflow_error_leads_to_a_cut():
    statuses, seed = (
        [],
        ["word " * 20_000, sf.Message("assistant", "Yes."), "Hello", sf.Message("assistant", "Hello.")],
    )
    chat = real_client("llama.cpp", statuses).chat(messages=seed, when_full="trim", max_tokens=3)
    assert not chat.complete("Hi").partial
    assert [(status.exchanges, status.cause.status_code) for status in statuses] == [(1, 400)]
