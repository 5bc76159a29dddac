"""Stands in for a model when none is named."""

import streamfold
from streamfold.testing import Cite, Cut, End, ErrorReply, Reply, ScriptedProvider, Stall, Think

INTRODUCTION = """\
This answer is **scripted**, but it travels the same way as a real one. Reload the page or open a \
second tab while it arrives, and it goes on:

```python
answers.start(key, client.stream(messages), on_finish=save)
return stream_response(request, answers.follow(key))
```

Send `limit`, `cut`, `busy` or `silent` to see what the page does when a provider fails. For a real \
model, start the site with its name."""

FAILURES = {
    "limit": Reply("An answer can reach the output limit in the middle of a", End("length"), pace=0.05),
    "cut": Reply("The connection to a provider can break in the middle of a", Cut(), pace=0.05),
    "busy": ErrorReply(503, "Overloaded", headers={"retry-after": "2"}),
    "silent": Stall(),
}


def answer(request):
    last = request.json["messages"][-1]["content"].strip().lower()
    if last in FAILURES:
        return FAILURES[last]
    if last == streamfold.Resume().prompt.strip().lower():
        return Reply(" sentence. Continue asks the model for the rest.", pace=0.05)
    return Reply(
        Think("No model is behind this page, so I will say what can be tried on it."),
        INTRODUCTION,
        Cite(
            " ",
            url="https://html.spec.whatwg.org/multipage/server-sent-events.html",
            title="Server-sent events",
        ),
        pace=0.05,
    )


def scripted_client():
    return ScriptedProvider(answer).client()
