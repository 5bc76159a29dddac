"""Many prompts at once."""

import asyncio
import fcntl
import os
import pty
import random
import re
import signal
import struct
import subprocess
import sys
import termios
from collections import Counter
from contextlib import suppress

import pytest
from support import PATIENCE, eventually, our_threads, start_python

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, Pause, Reply, Stall, Think


def number_of(request):
    return int(re.search(rb"prompt (\d+)", request.body)[1])


def prompts(count):
    return (f"prompt {n}" for n in range(count))


def moody():
    attempts = Counter()

    def answer(request):
        number = number_of(request)
        attempts[number] += 1
        faults = [
            ErrorReply(429, headers={"retry-after-ms": "5"}),
            ErrorReply(503),
            ErrorReply(400),
            Reply(Think("Hmm"), Cut(clean=True)),
            Reply("answer", Cut(clean=True)),
        ]
        return random.Random(f"{number}:{attempts[number]}").choice([*faults, *[f"answer {number}"] * 10])

    return answer


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_thousand_prompts_against_a_moody_provider(serve, asynchronous):
    provider, counts, heard = serve(moody()), [], {}
    options = {"progress": lambda *count: counts.append(count), "on_result": heard.__setitem__}
    if asynchronous:
        responses = asyncio.run(provider.async_client("anthropic").map(prompts(1000), **options))
    else:
        responses = provider.client().map(prompts(1000), **options)
    for number, response in enumerate(responses):
        assert response.partial == bool(response.error) == (response.text != f"answer {number}")
    assert {response.finish_reason for response in responses} == {"stop", "error", "interrupted"}
    assert counts == [(done + 1, 1000) for done in range(1000)] and heard == dict(enumerate(responses))
    assert sum(response.attempts for response in responses) == len(provider.requests)
    eventually(lambda: not our_threads())


def test_a_429_slows_every_worker(serve):
    provider = serve(ErrorReply(429, headers={"retry-after": "1.5"}), Reply(Pause(0.5), "Whole"))
    assert {response.text for response in provider.client().map(prompts(6), concurrency=3)} == {"Whole"}
    first, *later = provider.requests
    assert all(request.received_at >= first.received_at + 1.5 for request in later[2:])


def test_a_bad_prompt_is_named_before_anything_is_sent(serve):
    provider = serve()
    with pytest.raises(sf.ConfigError, match=r"prompts\[1\]"):
        provider.client().map(["Fine", 3])
    with pytest.raises(sf.ConfigError, match="list of prompts"):
        provider.client().map("One prompt")
    assert provider.client().map([]) == provider.requests == []


def stalls_after_five(request):
    return "Whole" if number_of(request) < 5 else Reply("So far", Stall())


def test_ctrl_c_stops_the_spending_and_keeps_what_finished(serve):
    provider = serve(stalls_after_five)
    code = """
        import signal, sys, time, streamfold
        signal.signal(signal.SIGINT, signal.default_int_handler)
        client = streamfold.Client("openai-chat:m", base_url=sys.argv[1])
        try:
            client.map([f"prompt {n}" for n in range(200)], concurrency=4)
        except KeyboardInterrupt as interrupt:
            print(*(response.finish_reason for response in interrupt.responses))
            time.sleep(60)  # so that the hang-ups are not the exit's doing
    """
    with start_python(code, provider.url) as process:
        try:
            eventually(lambda: len(provider.requests) == 9)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline().split() == ["stop"] * 5 + ["cancelled"] * 195
            assert all(r.hung_up.wait(PATIENCE) for r in provider.requests if number_of(r) >= 5)
            assert len(provider.requests) == 9
        finally:
            process.kill()


def test_cancelling_an_async_batch(serve):
    provider = serve(stalls_after_five)

    async def keep_what_finished():
        try:
            await provider.async_client().map(prompts(200), concurrency=4)
        except asyncio.CancelledError as cancelled:
            return cancelled.responses

    async def main():
        task = asyncio.create_task(keep_what_finished())
        await asyncio.to_thread(eventually, lambda: len(provider.requests) == 9)
        task.cancel()
        return await task

    assert [response.finish_reason for response in asyncio.run(main())] == ["stop"] * 5 + ["cancelled"] * 195
    eventually(lambda: not our_threads())
    assert len(provider.requests) == 9


def test_a_bar_shows_in_a_terminal_and_not_in_a_log(serve):
    url = serve("Whole", ErrorReply(400), "Whole").url
    code = f"import streamfold; streamfold.Client('openai-chat:m', base_url='{url}').map(['Hi'] * 5)"
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
    subprocess.run([sys.executable, "-c", code], stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:
        while piece := file.read(4096):
            shown += piece
    assert b"5/5" in shown and b"failed=1" in shown
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""


def test_on_result_gets_what_had_finished_at_an_interrupt(serve):
    provider, stored = serve(lambda request: "Whole" if number_of(request) < 5 else Stall()), []

    def store(position, response):
        stored.append(position)
        if len(stored) == 1:
            eventually(lambda: len(provider.requests) == 7)
            raise KeyboardInterrupt

    with pytest.raises(sf.BatchInterrupted):
        provider.client().map(prompts(9), concurrency=2, on_result=store)
    assert sorted(stored) == [0, 1, 2, 3, 4]


def test_an_async_callback_is_awaited_or_refused(serve):
    provider, stored = serve(), []

    async def store(position, response):
        stored.append(position)

    asyncio.run(provider.async_client().map(prompts(3), on_result=store))
    assert sorted(stored) == [0, 1, 2]
    with pytest.raises(sf.ConfigError, match="AsyncClient"):
        provider.client().map(prompts(3), on_result=store)
