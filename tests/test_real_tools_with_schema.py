"""Both real servers hold the model to a schema from its first token, which rules out a call."""

import os
from typing import Literal

import pytest
from support import missing

import streamfold as sf

pytestmark = pytest.mark.model

MODEL = os.environ.get("STREAMFOLD_REAL_MODEL", "smol")


@pytest.mark.parametrize(
    ("host", "variable"),
    [
        pytest.param("llama.cpp", "STREAMFOLD_REAL_SERVER", marks=pytest.mark.xdist_group("real-server")),
        pytest.param("ollama", "STREAMFOLD_REAL_OLLAMA", marks=pytest.mark.xdist_group("real-ollama")),
    ],
)
def test_a_real_model_calls_its_tool_and_its_answer_fits(host, variable):
    def weather(city: str = "", query: str = "") -> str:  # the tiny model may misname the argument
        """Look up the weather in a city."""
        return "It is snowing."

    client = sf.Client(
        f"{host}:{MODEL}", base_url=os.environ.get(variable) or missing(f"{variable} is not set")
    )
    options = {"schema": Literal["snow", "sun"], "temperature": 0, "max_tokens": 120}
    run = client.run("What is the weather in Oslo?", tools=[weather], max_turns=3, **options)
    assert run.result().parse() in ("snow", "sun")
    assert run.new_messages[1].text == "It is snowing."
