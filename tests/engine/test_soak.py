"""Random faults at random bytes. `--soak` makes it 5,000 streams on 32 threads."""

import gc
import random
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support import FORMATS, eventually, of_type, open_descriptors, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, HttpReply, Reply, ScriptedProvider, Stall, Think

OVERLOAD = b'\n\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}\n\n'


def answer_for(number):
    text = " ".join(f"wörd{number}.{n}" for n in range(number % 7 * 3))
    calls = [CallTool("tool", {"n": [number, n]}, id=f"call_{n}") for n in range(number % 3)]
    return text, calls


def text_so_far(request):
    """What a resuming request says that the model has written."""
    return next((text for text in strings_under(request.json, ("text", "content")) if "wörd" in text), "")


def faulty_provider():
    attempts = Counter()

    def answer(request):
        number = int(re.search(rb"prompt (\d+)", request.body)[1])
        attempts[number] += 1
        rng = random.Random(f"{number}:{attempts[number]}")
        text, calls = answer_for(number)
        so_far = text_so_far(request)
        text = text[max(0, len(so_far) - 25) if b"cut off" in request.body else len(so_far) :]
        body = Reply(Think("Let me think about this one"), *filter(None, [text]), *calls).body(request.format)
        head = body[: rng.randrange(len(body) + 1)]
        return rng.choice(
            [
                *[
                    HttpReply([head, body[len(head) :]], framing=framing)
                    for framing in ("chunked", "close", "gzip")
                ],
                *[HttpReply([head, fault]) for fault in (Cut(), Cut(clean=True), Stall(), OVERLOAD)],
                HttpReply([head], framing="close"),
                ErrorReply(rng.choice([429, 503])),
                Cut(),
            ]
        )

    return ScriptedProvider(answer), attempts


def read_and_check(client, number, attempts):
    stream, chunks = client.stream(f"prompt {number}", resume=number % 5 < 2), []
    cancel_at = random.Random(number).randrange(200)
    for chunk in stream.events():
        chunks.append(chunk)
        if len(chunks) == cancel_at:
            stream.cancel()
    response, (text, calls) = stream.snapshot(), answer_for(number)
    delivered_text = "".join(delta.text for delta in of_type(chunks, sf.TextDelta))
    delivered_calls = [
        end.block for end in of_type(chunks, sf.BlockEnd) if isinstance(end.block, sf.ToolCall)
    ]
    assert (delivered_text, tuple(delivered_calls)) == (response.text, response.tool_calls)
    got, wanted = [call.parse_arguments() for call in response.tool_calls], [call.arguments for call in calls]
    assert text.startswith(response.text) and got == wanted[: len(got)]
    assert response.partial or (response.text, got) == (text, wanted)
    assert of_type(chunks, sf.Finish) == chunks[-1:] and attempts[number] <= response.attempts
    return "resumed" if response.resumes and not response.partial else response.finish_reason


def resources():
    return threading.active_count(), open_descriptors()


def test_each_result_is_whole_or_flagged_and_nothing_leaks(request):
    streams, threads = (5000, 32) if request.config.getoption("--soak") else (300, 16)
    gc.collect()
    baseline = resources()
    provider, attempts = faulty_provider()
    gc.disable()  # a leak must not be left for the collector to find
    try:
        with provider, ThreadPoolExecutor(threads) as pool:
            clients = [provider.client(wire, timeouts=sf.Timeouts(read=0.5)) for wire in FORMATS]
            reasons = Counter(
                pool.map(lambda n: read_and_check(clients[n % len(clients)], n, attempts), range(streams))
            )
            for client in clients:
                client.close()
        eventually(lambda: all(now <= before for now, before in zip(resources(), baseline, strict=True)))
    finally:
        gc.enable()
    print(dict(reasons))
    assert reasons.keys() >= {"stop", "tool_calls", "interrupted", "cancelled", "resumed"}
