"""Helpers for the tests of chats."""

import json
import signal
import sys
import threading
import time

from request_rules import CHECKERS, check_request

import streamfold as sf
from streamfold._client.chat import log, writer
from streamfold._client.chat.store import FileStore, MemoryStore, Store
from streamfold.testing import CallTool, ErrorReply, Reply

ANSWER = "Both orders are paid back now."
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


def told(messages):
    """A history in short: each text, and an answer's finish reason where that is not `stop`."""
    return [
        f"{each.text} [{each.finish_reason}]".lstrip()
        if isinstance(each, sf.Response) and each.finish_reason != "stop"
        else each.text
        for each in messages
    ]


def sent(request):
    """The texts of a request in the Chat format."""
    contents = [message.get("content") or "" for message in request.json["messages"]]
    return [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in contents]


def steps(path):
    return [json.loads(line)["step"] for line in path.read_bytes().split(b"\n")[:-1]]


def check_for_every_format(messages, provider):
    """`provider` answers anything."""
    for host in CHECKERS:
        provider.client(host).complete([*messages, "Thanks"], tools=[make_refund(None)])
        check_request(host, provider.requests[-1].json)


def too_long(tokens, limit):
    return ErrorReply(400, f"prompt is too long: {tokens} tokens > {limit} maximum")


def refunder(request, pace=0):
    """A model that refunds two orders in one turn, and then says so."""
    body = request.json["messages"]
    if not any(message["role"] == "tool" for message in body):
        calls = (CallTool("refund", {"order": order}, id=f"call_{order}") for order in (1, 2))
        return Reply("Let me see.", *calls, pace=pace)
    begun = next((message["content"] for message in body[-2:] if message["role"] == "assistant"), None)
    is_prefill = body[-1]["role"] == "assistant"
    return Reply(ANSWER.removeprefix(begun) if is_prefill else ANSWER, pace=pace)


# On Windows, of two appends at once, one can overwrite the other.
_APPENDING = threading.Lock()


def make_refund(ledger, approval=False, during=lambda order: None):
    def refund(order: int) -> str:
        """Pay an order back."""
        with _APPENDING, open(ledger, "a") as file:
            file.write(f"{order}\n")
        during(order)
        return f"Refunded {order}"

    return sf.make_tool(refund, approval=approval)


def refunds(ledger):
    return ledger.read_text().split() if ledger.exists() else []


class WatchedStore(Store):
    """A store of the caller's own, which calls `before` and `after` with the steps of each append."""

    def __init__(self, inner=None, before=len, after=len):
        self.inner, self.before, self.after = inner or MemoryStore(), before, after
        self.name, self.rows_read = self.inner.name, 0

    def _chat_store(self):
        return self

    def read(self, after):
        reading = self.inner.read(after)
        self.rows_read += len(reading.rows)
        return reading

    def append(self, rows, at, *, sync):
        names = [row["step"] for row in rows] + ["sync"] * sync
        self.before(names)
        end = self.inner.append(rows, at, sync=sync)
        self.after(names)
        return end


def in_a_child(url, path, ledger, action, **options):
    """One run on the file. `stop_at` is a moment, such as "after started" or "tool 1", or its number."""
    log.LEASE, writer.INTERVAL = options.get("lease", log.LEASE), 0.02
    moments = []

    def reach(*names):
        if all(name.endswith(" text") for name in names):
            return  # these come by the clock, and would shift the numbers of the other moments
        moments.append(names)
        if options.get("stop_at") in (*names, len(moments)):
            del options["stop_at"]
            signal.raise_signal(
                getattr(signal, options["signal"])
            )  # unlike `kill`, it stops this thread at once

    store = WatchedStore(
        FileStore(path),
        lambda names: names and reach(*(f"before {name}" for name in names)),
        lambda names: names and reach(*(f"after {name}" for name in names)),
    )

    def during(order):
        reach(f"tool {order}")
        time.sleep(options.get("tool_seconds", 0))

    client = sf.Client(
        "llama.cpp:m", base_url=url, retry=sf.Retry(delay=0), resume=options.get("resume", False)
    )
    chat = client.chat(store, tools=[make_refund(ledger, options.get("approval", False), during)])
    run = chat.stream("Refund both") if action == "ask" else chat.proceed({"call_1": True, "call_2": True})
    if options.get("waits"):
        print("ready", flush=True)
        sys.stdin.readline()
    try:
        print(run.result().text)
    except sf.StreamfoldError as error:
        print(type(error).__name__)


if __name__ == "__main__":
    in_a_child(*sys.argv[1:5], **json.loads(sys.argv[5]))
