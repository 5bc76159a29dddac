"""A known answer, cut at every byte and up to two more times, arrives exactly once.

Without `--soak`, the first cut is at every 149th byte and inside the first characters of several bytes.
"""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import pytest
from support import of_type, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, HttpReply, Reply, Think

# It repeats itself, and has runs of blanks and characters of two, three and four bytes.
TEXT = "Ja, ja, ja.  Grüße 世界 🙂\n\n    row row row your boat, row row row your boat.   Done"
#: Where the deltas end: inside words, and inside runs of blanks.
DELTAS = re.findall(r"(?s).{1,9}", TEXT)
ASK = sf.Resume().prompt


def sent_text(request):
    """The assistant's text in a request, and whether the prompt to go on follows it."""
    texts = [text for text in strings_under(request.json, ("text", "content")) if not text.startswith("run ")]
    return (texts[0] if texts else ""), texts[-1:] == [ASK]


@cache
def body_from(start, wire):
    ends = [sum(map(len, DELTAS[: count + 1])) for count in range(len(DELTAS))]
    edges = [start, *(end for end in ends if end > start)]
    return Reply(*(TEXT[a:b] for a, b in pairwise(edges))).body(wire)


def faulty(body, first_cut, rng, number):
    """The first request is cut at `first_cut`, and the next two perhaps anywhere."""
    if number > 3 or (number > 1 and rng.random() < 0.3):
        return HttpReply(body)
    return HttpReply([body[: first_cut if number == 1 else rng.randrange(len(body))], Cut(clean=True)])


@pytest.fixture
def cuts_in(request):
    def cuts_in(body):
        inside_a_character = [at for at, byte in enumerate(body) if 0x80 <= byte < 0xC0]
        stride = 1 if request.config.getoption("--soak") else 149
        return sorted({*range(0, len(body), stride), *inside_a_character[:9]})

    return cuts_in


def check_every_cut(client, cuts, check):
    def one(cut):
        stream = client.stream(f"run {cut}")
        chunks = list(stream.events())
        response = stream.result()
        assert sf.fold(chunks) == response and len(of_type(chunks, sf.Finish)) == 1, cut
        check(chunks, response)
        return response.resumes

    with ThreadPoolExecutor(4) as pool:
        return {method for methods in pool.map(one, cuts) for method in methods}


@pytest.mark.parametrize(
    ("host", "format", "method", "repeat"),
    [
        ("llama.cpp", "openai-chat", "prefill", 0),
        ("mistral", "openai-chat", "prefill", len(TEXT)),
        ("llama.cpp", "openai-responses", "prefill", len(TEXT)),
        ("anthropic", "anthropic", "prefill", 0),
        ("gemini", "gemini", "prefill", 0),
        ("xai", "openai-chat", "ask", 0),
        ("xai", "openai-responses", "ask", 40),
        ("xai", "anthropic", "ask", len(TEXT)),
        ("xai", "gemini", "ask", 30),
        ("bedrock", "bedrock-converse", "ask", 30),
        ("gemini-interactions", "gemini-interactions", "ask", 30),
    ],
)
def test_the_text_arrives_exactly_once(serve, cuts_in, host, format, method, repeat):
    runs = {}

    def answer(request):
        cut = int(re.search(rb"run (\d+)", request.body)[1])
        rng, requests = runs.setdefault(cut, (random.Random(cut), []))
        requests.append(request)
        so_far, asks = sent_text(request)
        assert TEXT.startswith(so_far) and asks == (bool(so_far) and method == "ask")
        assert asks or so_far == so_far.rstrip()
        # As the prompt says, a model that has nothing to add replies with the copy alone.
        copied = max(repeat, 40 if asks and so_far == TEXT else 0)
        return faulty(body_from(max(0, len(so_far) - copied), format), cut, rng, len(requests))

    def check(chunks, response):
        after_restarts = chunks[max([0, *(chunks.index(each) for each in of_type(chunks, sf.Restart))]) :]
        assert "".join(delta.text for delta in of_type(after_restarts, sf.TextDelta)) == TEXT
        assert (response.text, response.finish_reason) == (TEXT, "stop")
        assert len(response.blocks) == 1

    provider = serve(answer)
    client = provider.client(host, resume=True).with_options(host=sf.Host.named(host, format=format))
    assert check_every_cut(client, cuts_in(body_from(0, format)), check) == {method}


def test_reconnecting_is_exact_also_inside_reasoning_and_a_call(serve, cuts_in):
    body = Reply(Think("Hm, hm"), TEXT[:24], CallTool("f", {"a": "ü ü"})).body("openai-responses")
    whole = sf.fold(sf.parse_stream("openai-responses", body))
    runs = {}

    def events_after(position, cut):
        for number, event in enumerate(body.split(b"\n\n")[:-1]):
            head, _, data = event.partition(b"data: ")
            payload = {**json.loads(data), "sequence_number": number}
            if "response" in payload:
                payload["response"]["id"] = f"job{cut}"
            if number > position:
                yield head + b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"

    def answer(request):
        cut = int(re.search(rb"(?:run |job)(\d+)", request.body + request.path.encode())[1])
        rng, requests = runs.setdefault(cut, (random.Random(cut), []))
        requests.append(request)
        position = int(request.path.rpartition("=")[2]) if request.method == "GET" else -1
        # A host may send some events again.
        position -= rng.choice([0, 0, 2])
        return faulty(b"".join(events_after(position, cut)), cut, rng, len(requests))

    def check(chunks, response):
        assert not of_type(chunks, sf.Restart) and not of_type(chunks, sf.BlockDropped)
        assert [type(block) for block in response.blocks] == [sf.Reasoning, sf.Text, sf.ToolCall]
        for kind, field, text in [
            (sf.ReasoningDelta, "text", whole.reasoning),
            (sf.TextDelta, "text", whole.text),
            (sf.ToolCallDelta, "arguments_delta", whole.tool_calls[0].arguments),
        ]:
            assert "".join(getattr(delta, field) for delta in of_type(chunks, kind)) == text
        assert response.finish_reason == "tool_calls" and response.billed_usage == whole.usage

    client = serve(answer).client("openai", resume=True)
    cuts = cuts_in(b"".join(events_after(-1, 0)))
    assert check_every_cut(client, cuts, check) == {"reconnect"}
