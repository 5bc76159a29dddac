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
def warmed_up(contender, load, port):
    contender(load.wire, load._replace(size=WARM_UP_DELTAS).url(port))()
    return contender(load.wire, load.url(port))


def cpu_per_delta(contender, load, port):
    """In microseconds, over all threads, with the request's own cost included."""
    read = warmed_up(contender, load, port)
    began = time.process_time()
    text = read()
    seconds = time.process_time() - began
    assert text == load.answer(), f"{contender.__name__} got another answer"
    return seconds / load.size * 1e6


def read_with_snapshots(load, port):
    import streamfold

    stream = streamfold.stream(f"{load.wire}:m", "Hi", base_url=load.url(port), api_key="")
    for _ in stream:
        stream.snapshot()
    response = stream.result()
    return response.text or response.tool_calls[0].arguments


def cpu_with_snapshots(load, port):
    began = time.process_time()
    answer = read_with_snapshots(load, port)
    seconds = time.process_time() - began
    assert answer == load.answer()
    return seconds


def peak_and_answer_bytes(load, port):
    tracemalloc.start()
    answer = read_with_snapshots(load, port)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, len(answer)


def many_streams(contender, load, port, streams):
    """CPU per delta in microseconds, added peak memory in MB, and the median and 99th delay in ms."""
    delays = []

    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    async def follow(open_stream, start_after):
        await asyncio.sleep(start_after)
        async for sent_at in open_stream():
            delays.append(time.time() - float(sent_at))

    async def main():
        await follow(contender(load._replace(pace=0).url(port)), 0)
        open_stream = contender(load.url(port))
        delays.clear()
        memory, began = peak_megabytes(), time.process_time()
        await asyncio.gather(*(follow(open_stream, number / streams) for number in range(streams)))
        return time.process_time() - began, peak_megabytes() - memory

    seconds, megabytes = asyncio.run(main())
    assert len(delays) == streams * load.size
    percentiles = statistics.quantiles(delays, n=100)
    return seconds / len(delays) * 1e6, megabytes, percentiles[49] * 1000, percentiles[98] * 1000
