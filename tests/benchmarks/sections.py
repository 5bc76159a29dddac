"""The benchmark's tables. A section returns its title and its rows, the first of which is the heading."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import NamedTuple

import batches
import chats
import contenders
import live_answers
import live_chats
import probes
import rate_limits
from server import Load

FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini")
CONTENDERS = {
    "bare loop": contenders.bare_loop,
    "streamfold": contenders.streamfold_client,
    "official SDK, raw events": contenders.official_raw,
    "official SDK, accumulating": contenders.official_accumulating,
    "litellm": contenders.litellm_client,
}
START_UPS = {
    "requests, tenacity and attrs": "import requests, tenacity, attrs",
    "streamfold": "import streamfold; streamfold.Client('openai:m', api_key='k', base_url=URL)",
    "openai": "import openai; openai.OpenAI(api_key='k', base_url=URL)",
    "anthropic": "import anthropic; anthropic.Anthropic(api_key='k', base_url=URL)",
    "google-genai": "from google import genai; genai.Client(api_key='k', http_options={'base_url': URL})",
}


class Bench(NamedTuple):
    origin: str
    tls_origin: str
    #: Rounds are interleaved, so that contenders meet the same machine.
    rounds: int
    #: Every size is divided by this.
    shrink: int


def new_process(guarded=True):
    guard = probes.stay_on_loopback if guarded else None
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), guard)


def medians(rounds):
    return list(map(median, zip(*rounds, strict=True)))


def ratio(rounds, top, bottom):
    """Taken within each round, because a shared core's speed can halve from one second to the next."""
    return median(costs[top] / costs[bottom] for costs in rounds)


def cpu_table(bench, names, deltas, pace):
    with ExitStack() as stack:
        # The guard is an audit hook, which Python calls for each `TextDelta` and for no other client's delta.
        # The first two clients know no address but the one that they are given.
        processes = {name: stack.enter_context(new_process(guarded=name not in names[:2])) for name in names}

        def measure(name, wire):
            # litellm needs seconds for what the others do in milliseconds.
            load = Load(wire, "text", deltas // bench.shrink // (10 if name == "litellm" else 1), pace)
            return processes[name].submit(probes.cpu_per_delta, CONTENDERS[name], load, bench.origin).result()

        ratios = {"streamfold / bare loop": (1, 0), "official raw / streamfold": (2, 1)}
        ratios = {title: pair for title, pair in ratios.items() if max(pair) < len(names)}
        yield ["Format", *names, *ratios]
        for wire in FORMATS:
            rounds = [[measure(name, wire) for name in names] for _ in range(bench.rounds)]
            yield [wire, *medians(rounds), *(f"{ratio(rounds, *pair):.2f}x" for pair in ratios.values())]


def burst(bench):
    rows = cpu_table(bench._replace(rounds=3 * bench.rounds), list(CONTENDERS), 5000, pace=0)
    return "Microseconds of client CPU a delta, sent in a burst", rows


def floor(bench):
    """These two are close, and a round's noise is larger than their difference."""
    rows = cpu_table(bench._replace(rounds=40 * bench.rounds), list(CONTENDERS)[:2], 5000, pace=0)
    return "The same burst for the bare loop and streamfold alone, over many rounds", rows


def paced(bench):
    rows = cpu_table(bench, list(CONTENDERS)[:-1], 1000, pace=0.002)
    return "Microseconds of client CPU a delta, sent 2 ms apart", rows


def converse(bench):
    clients = (contenders.streamfold_client, contenders.boto3_client)

    def rows():
        yield ["Deltas sent", "streamfold", "boto3", "boto3 / streamfold"]
        with new_process() as process:
            for label, deltas, pace in (("in a burst", 5000, 0), ("2 ms apart", 1000, 0.002)):
                load = Load("bedrock-converse", "text", deltas // bench.shrink, pace)
                rounds = [
                    [
                        process.submit(probes.cpu_per_delta, client, load, bench.origin).result()
                        for client in clients
                    ]
                    for _ in range(bench.rounds)
                ]
                yield [label, *medians(rounds), f"{ratio(rounds, 1, 0):.1f}x"]

    return "Microseconds of client CPU a delta on Bedrock's ConverseStream", rows()


def scaling(bench):
    deltas, event_bytes = 100_000 // bench.shrink, 40_000_000 // bench.shrink
    cases = {
        f"{deltas:,} text deltas": ("text", deltas),
        f"{deltas:,} argument deltas": ("arguments", deltas),
        f"one event of {event_bytes / 1e6:g} MB": ("event", event_bytes),
    }

    def growth(wire, kind, size):
        if (wire, kind) == ("gemini", "arguments"):
            return "sent whole"
        loads = [Load(wire, kind, size // divisor) for divisor in (10, 1)]
        with new_process() as process:

            def measure(probe):
                return [process.submit(probe, load, bench.origin).result() for load in loads]

            measure(probes.cpu_with_snapshots)
            times = [measure(probes.cpu_with_snapshots) for _ in range(bench.rounds)]
            (base_peak, base_size), (peak, answer_size) = measure(probes.peak_and_answer_bytes)
        small, large = map(min, zip(*times, strict=True))
        return f"{large / small:.1f}x CPU, {(peak - base_peak) / (answer_size - base_size):.1f}x memory"

    rows = (
        [wire, *(growth(wire, *case) for case in cases.values())] for wire in (*FORMATS, "bedrock-converse")
    )
    return "CPU against a tenth of the size, and peak memory against the answer's size", [
        ["Format", *cases],
        *rows,
    ]


def start_up(bench):
    def milliseconds(statement):
        code = (
            # Where tornado happens to be installed, tenacity imports it, which would flatter us.
            f"import sys; sys.modules['tornado'] = None; URL = '{bench.origin}'\n"
            "from time import perf_counter; began = perf_counter()\n"
            f"{statement}\nprint(perf_counter() - began)"
        )
        # An installed package has its bytecode, so the checkout must be allowed to keep its own.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment)) * 1000

    rounds = [list(map(milliseconds, START_UPS.values())) for _ in range(3 * bench.rounds)]
    rows = ([name, medians(rounds)[at], f"{ratio(rounds, at, 0):.2f}x"] for at, name in enumerate(START_UPS))
    return "Importing and making a client", [["Package", "ms", "Against the first row"], *rows]


def tls(bench):
    clients = {"streamfold": contenders.streamfold_texts, "official SDK": contenders.official_texts}

    def rows():
        measures = ("CPU", "first token")
        yield ["Format", "Client", *(f"{kind}: {name}" for kind in ("New", "Reused") for name in measures)]
        with ExitStack() as stack:
            processes = {name: stack.enter_context(new_process()) for name in clients}

            def measure(name, wire, connection):
                load, calls = Load(wire, "text", 20, connection=connection), 40 // bench.shrink
                arguments = (probes.short_calls, clients[name], load, bench.tls_origin, calls)
                return processes[name].submit(*arguments).result()

            for wire in FORMATS:
                rounds = [
                    [measure(name, wire, "close") + measure(name, wire, "keep-alive") for name in clients]
                    for _ in range(bench.rounds)
                ]
                for name, results in zip(clients, zip(*rounds, strict=True), strict=True):
                    yield [wire, name, *medians(results)]

    return "Milliseconds for a call of 20 deltas over TLS, on a new and on a reused connection", rows()


def async_table(bench, origin):
    clients = {"streamfold.aio": contenders.streamfold_async, "AsyncOpenAI": contenders.official_async}
    many, deltas = 300 // bench.shrink, 100 // bench.shrink

    def measure(contender, streams, pace):
        load = Load("openai-chat", "clock", deltas, pace)
        with new_process() as process:
            return process.submit(probes.many_streams, contender, load, origin, streams).result()

    yield [
        *("Streams", "Client", "CPU µs a delta", "Added MB", "Median delay ms", "99th delay ms"),
        *("CPU against AsyncOpenAI", "99th delay against it"),
    ]
    for streams, pace in ((1, 0.02), (many // 3, 0.02), (many, 0.1), (many, 0.02)):
        rounds = [
            [measure(client, streams, pace) for client in clients.values()] for _ in range(bench.rounds)
        ]
        ratios = [f"{median(ours[at] / theirs[at] for ours, theirs in rounds):.2f}x" for at in (0, 3)]
        for name, results in zip(clients, zip(*rounds, strict=True), strict=True):
            yield [f"{streams} at {1 / pace:g} deltas a second", name, *medians(results), *ratios]
            ratios = ["", ""]


def concurrency(bench):
    return "Async streams on one event loop", async_table(bench, bench.origin)


def tls_concurrency(bench):
    return "Async streams on one event loop, over TLS", async_table(bench, bench.tls_origin)


def batch(bench):
    return "A batch of short prompts with a checkpoint, 8 at a time", batches.rows(bench, new_process)


def rate(bench):
    title = "A batch under a rate limit: refusals for each row, and time against the least possible"
    return title, rate_limits.rows(bench, new_process)


def chat(bench):
    return "A short turn of a chat in a file", chats.rows(bench, new_process)


def answers(bench):
    count = 200 // bench.shrink
    return f"{count} live answers with a follower each", live_answers.rows(bench, new_process, count)


def site(bench):
    count = 200 // bench.shrink
    return f"{count} live chats of ChatViews", live_chats.rows(bench, new_process, count)


SECTIONS = {
    section.__name__: section
    for section in (
        burst,
        floor,
        paced,
        converse,
        scaling,
        start_up,
        tls,
        concurrency,
        tls_concurrency,
        batch,
        rate,
        chat,
        answers,
        site,
    )
}
