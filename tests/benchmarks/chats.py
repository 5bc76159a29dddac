"""What storing a chat's turn costs, early and late."""

import random
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from server import Load

LOAD = Load("openai-chat", "counted", 5)
WINDOW = 40
# Each turn asks with the last few messages, so that only the storing can differ between early and late.
OPTIONS = {"when_full": "trim", "max_input_tokens": 400}


def timed(work, *arguments):
    """Microseconds of wall time and of CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments)
    return (time.perf_counter() - wall) * 1e6, (time.process_time() - cpu) * 1e6


def costs_of_a_turn(origin, path, last):
    """A row for the same request with no chat, for turn 20 and for turn `last`. Each is a window's median."""
    import streamfold

    client = streamfold.Client(f"{LOAD.wire}:m", base_url=LOAD.url(origin), api_key="")
    chat, question = client.chat(path, **OPTIONS), "Describe the next number."
    alone = [timed(lambda: client.run(question).result()) for _ in range(2 * WINDOW)][WINDOW:]
    results = [["a run with no chat", *map(median, zip(*alone, strict=True)), "", ""]]
    turns, sizes = [], [0]
    for turn in range(1, last + WINDOW // 2 + 1):
        turns.append(timed(chat.complete, question))
        sizes.append(path.stat().st_size)
        if turn - WINDOW // 2 in (20, last):
            opening = timed(lambda: client.chat(path).messages)[0] / 1000
            costs = map(median, zip(*turns[-WINDOW:], strict=True))
            added = (sizes[-1] - sizes[-1 - WINDOW]) / WINDOW
            results.append([f"turn {turn - WINDOW // 2:,}", *costs, added, opening])
    assert [message.text for message in chat.messages[1::2]] == [LOAD.answer()] * len(turns)
    photo = streamfold.Image(b"\x89PNG\r\n\x1a\n" + random.randbytes(1_000_000))
    for label in ("a 1 MB image", "the same image again"):
        size, costs = path.stat().st_size, timed(chat.complete, [question, photo])
        opening = timed(lambda: client.chat(path).messages)[0] / 1000
        results.append([label, *costs, f"{path.stat().st_size - size:,}", opening])
    return results


def rows(bench, new_process):
    yield ["Case", "Wall µs a turn", "CPU µs a turn", "Bytes stored", "ms to open the file"]
    with TemporaryDirectory() as folder, new_process() as process:
        path = Path(folder, "chat.jsonl")
        yield from process.submit(costs_of_a_turn, bench.origin, path, 2000 // bench.shrink).result()
