"""Stands in for a model when none is named."""

import itertools

from streamfold.testing import ErrorReply, Reply, ScriptedProvider, Think

request_numbers = itertools.count()


def answer(request):
    if next(request_numbers) % 3 == 0:
        return ErrorReply(503, "Overloaded", headers={"retry-after": "1.5"})
    question = request.json["messages"][-1]["content"]
    return Reply(
        Think("No model is behind this page, so I will say what can be tried on it."),
        f"You asked: {question}\n\n"
        "This answer is scripted, but it travels the same way as a real one. Press Stop to hang up on "
        "the provider, or reload the page: whatever had arrived is still here. Every third request "
        "fails on purpose, so that you can watch a retry.\n\n"
        "For a real model, start the site with its name, such as anthropic:claude-opus-5-6.",
        pace=0.04,
    )


def scripted_client():
    return ScriptedProvider(answer).client()
