"""Single measurements. They run in the contender's own process, and check the answer that it got."""

import asyncio
import resource
import statistics
import sys
import time
import tracemalloc
from functools import cache
from pathlib import Path

WARM_UP_DELTAS = 20


def stay_on_loopback():
    """With the tests' guard, which also switches off the clouds' metadata lookups."""
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    import offline  # noqa: F401


@cache
def warmed_up(contender, load, origin):
    contender(load.wire, load._replace(size=WARM_UP_DELTAS).url(origin))()
    return contender(load.wire, load.url(origin))


def cpu_per_delta(contender, load, origin):
    """In microseconds, over all threads, with the request's own cost included."""
    read = warmed_up(contender, load, origin)
    began = time.process_time()
    text = read()
    seconds = time.process_time() - began
    assert text == load.answer(), f"{contender.__name__} got another answer"
    return seconds / load.size * 1e6


def short_calls(contender, load, origin, calls):
    """The median CPU of a call, and the median time to its first text, in milliseconds."""
    open_stream = contender(load.wire, load.url(origin))

    def call():
        cpu, began = time.process_time(), time.perf_counter()
        texts = open_stream()
        first, waited = next(texts), time.perf_counter() - began
        assert first + "".join(texts) == load.answer(), f"{contender.__name__} got another answer"
        return (time.process_time() - cpu) * 1000, waited * 1000

    call()
    return list(map(statistics.median, zip(*(call() for _ in range(calls)), strict=True)))


def read_with_snapshots(load, origin):
    import streamfold

    stream = streamfold.stream(f"{load.wire}:m", "Hi", base_url=load.url(origin), api_key="")
    for _ in stream:
        stream.snapshot()
    response = stream.result()
    return response.text or response.tool_calls[0].arguments


def cpu_with_snapshots(load, origin):
    began = time.process_time()
    answer = read_with_snapshots(load, origin)
    seconds = time.process_time() - began
    assert answer == load.answer()
    return seconds


def peak_and_answer_bytes(load, origin):
    tracemalloc.start()
    answer = read_with_snapshots(load, origin)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, len(answer)


def many_streams(contender, load, origin, streams):
    """CPU per delta in microseconds, added peak memory in MB, and the median and 99th delay in ms."""
    delays = []

    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    async def follow(open_stream, start_after):
        await asyncio.sleep(start_after)
        async for sent_at in open_stream():
            delays.append(time.time() - float(sent_at))

    async def main():
        await follow(contender(load._replace(pace=0).url(origin)), 0)
        open_stream = contender(load.url(origin))
        delays.clear()
        memory, began = peak_megabytes(), time.process_time()
        await asyncio.gather(*(follow(open_stream, number / streams) for number in range(streams)))
        return time.process_time() - began, peak_megabytes() - memory

    seconds, megabytes = asyncio.run(main())
    assert len(delays) == streams * load.size
    percentiles = statistics.quantiles(delays, n=100)
    return seconds / len(delays) * 1e6, megabytes, percentiles[49] * 1000, percentiles[98] * 1000
