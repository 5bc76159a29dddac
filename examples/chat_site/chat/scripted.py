"""Stands in for a model when none is named."""

import streamfold
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Reply, ScriptedProvider, Stall, Think

PACE = 0.05
INTRODUCTION = """\
This answer is **scripted**, but it travels the same way as a real one. While it arrives, reload the page, \
open a second tab, or press Stop and then Continue. The whole site is little more than this:

```python
class Support(ChatViews):
    def get_chat(self, conversation):
        return client.chat(conversation, system="Be brief.", tools=tools)
```

- Send `refund` for a tool that needs your approval.
- Send `limit`, `cut`, `busy`, `silent` or `full` to see what the page does when a provider fails.

For a real model, start the site with its name."""
SOURCE = Cite(
    "", url="https://html.spec.whatwg.org/multipage/server-sent-events.html", title="Server-sent events"
)

#: The first half of an answer, what ends it there, and the rest.
BROKEN = {
    "limit": ("An answer can reach the output limit in the middle of a", End("length"), " sentence."),
    "cut": ("The connection to a provider can break in the middle of a", Cut(), " sentence."),
}
WITHOUT_TEXT = {
    "refund": Reply(CallTool("refund", {"order": "A-1042", "euros": 19.9})),
    "busy": ErrorReply(503, "Overloaded", headers={"retry-after": "2"}),
    "silent": Stall(),
    "full": ErrorReply(400, "This model's maximum context length is 8192 tokens."),
}


def answer(request):
    messages, so_far = request.json["messages"], ""
    if messages[-1]["content"] == streamfold.Resume().prompt:
        messages, so_far = messages[:-2], messages[-2]["content"]
    last = messages[-1]
    word = str(last["content"]).strip().lower()
    # Asked to continue, a model copies the last 40 characters and goes on from there.
    start = max(0, len(so_far) - 40)
    if last["role"] == "tool":
        return Reply(f"The tool's result was: {last['content']}"[start:], pace=PACE)
    if word in WITHOUT_TEXT:
        return WITHOUT_TEXT[word]
    if word in BROKEN:
        half, ending, rest = BROKEN[word]
        return Reply((half + rest)[start:], pace=PACE) if so_far else Reply(half, ending, pace=PACE)
    thought = (
        [] if so_far else [Think("No model is behind this page, so I will say what can be tried on it.")]
    )
    return Reply(*thought, INTRODUCTION[start:], SOURCE, pace=PACE)


def scripted_client():
    return ScriptedProvider(answer).client("openai-chat")
