"""What a row of a large batch costs."""

import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from server import Load

LOAD = Load("openai-chat", "text", 5)


def peak_bytes():
    """`ru_maxrss` would start from the peak of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def cost_of_a_row(origin, count, checkpoint):
    """Microseconds of wall time and of CPU, and bytes of added peak memory."""
    import streamfold

    client = streamfold.Client(f"{LOAD.wire}:m", base_url=LOAD.url(origin), api_key="")
    client.map(["Warm up"] * 100, progress=False)
    prompts = [f"Describe the number {number}." for number in range(count)]
    memory, wall, cpu = peak_bytes(), time.perf_counter(), time.process_time()
    responses = client.map(prompts, progress=False, checkpoint=checkpoint)
    seconds = time.perf_counter() - wall, time.process_time() - cpu
    added = peak_bytes() - memory
    assert [response.text for response in responses] == [LOAD.answer()] * count
    return *(amount / count * 1e6 for amount in seconds), added / count


def rows(bench, new_process):
    yield ["Prompts", "Checkpoint", "Wall µs a row", "CPU µs a row", "Bytes a row"]
    for count in (10_000 // bench.shrink, 100_000 // bench.shrink):
        with TemporaryDirectory() as folder:
            for state in ("new", "complete"):
                with new_process() as process:
                    costs = process.submit(cost_of_a_row, bench.origin, count, Path(folder, "rows.jsonl"))
                    yield [f"{count:,}", state, *costs.result()]
