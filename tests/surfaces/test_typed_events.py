"""What a browser is sent of an answer that is taken back, and of a run that a tool ends."""

import json

import pytest

import streamfold as sf
from streamfold.django import Answers
from streamfold.testing import CallTool, Reply
from streamfold.web import EventStream

GOOD = '{"port": "Cork"}'
TYPED = {"schema": {"type": "object"}, "schema_retries": 1}


@pytest.fixture(params=["direct", "stored"])
def body(request, tmp_path):
    def read(stream, **options):
        if request.param == "stored":
            answers = Answers(tmp_path / "answers.sqlite3")
            answers.record("key", stream)
            stream = answers.follow("key")
        return b"".join(EventStream(stream, **options)).decode()

    return read


def events_of(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]


@pytest.fixture
def stream(serve):
    return serve("In Brest.", GOOD).client().stream("Where?", **TYPED)


def test_plain_text_has_only_the_accepted_answer(body, stream):
    assert body(stream, plain_text=True) == GOOD


@pytest.mark.parametrize(("protocol", "resets"), [("ai-sdk", 0), ("ai-sdk-7", 1)])
def test_the_ai_sdk_is_left_with_the_accepted_answer(body, stream, protocol, resets):
    parts = [
        each.get("delta", "|" * (each["type"] == "reset-step"))
        for each in events_of(body(stream, protocol=protocol))
    ]
    assert "".join(parts) == "In Brest.|" * resets + GOOD


def test_events_have_a_restart_and_no_new_type(body, stream):
    text = body(stream)
    (restart,) = (each for each in events_of(text) if each["type"] == "restart")
    assert restart["cause"] == {"type": "ParseError", "message": sf.ParseError.summary}
    assert "draft" not in text


def test_a_tool_that_may_end_the_run_has_its_call_and_its_result_once(serve, body):
    tool = sf.Tool("pass_on", function=lambda team: 1 / team, ends_run=True)
    provider = serve(*(Reply(CallTool("pass_on", {"team": team})) for team in (0, 1)))
    events = events_of(body(provider.client().run("Help", tools=[tool]), protocol="ai-sdk"))
    assert " ".join(each["type"] for each in events) == (
        "start start-step tool-input-available tool-output-error finish-step "
        "start-step tool-input-available tool-output-available finish-step message-metadata finish"
    )
