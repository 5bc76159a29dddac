"""Readers pause between socket reads only while there are many and the event loop is behind."""

import asyncio
import threading
import time

import pytest
from support import PATIENCE

from streamfold._engine.transport.pacing import PACER
from streamfold.testing import Pause, Reply


@pytest.fixture
def pauses(monkeypatch):
    """The sleeps of the reading threads."""
    sleep, seen = time.sleep, []

    def record(seconds):
        if threading.current_thread().name == "streamfold-bridge":
            seen.append(seconds)
        sleep(seconds)

    monkeypatch.setattr(time, "sleep", record)
    monkeypatch.setattr(PACER, "_lag", 0.0)
    return seen


def read_on_a_late_loop(serve, streams, **options):
    everyone, blocked, caught_up = threading.Barrier(streams + 1), threading.Event(), threading.Event()
    steps = ["One", lambda: (everyone.wait(3 * PATIENCE), blocked.wait(PATIENCE)), " two"]
    steps += [lambda: caught_up.wait(PATIENCE), " three", Pause(0.3), " four"]
    client = serve(Reply(*steps), **options).async_client()

    async def main():
        opened = [client.stream("Hi") for _ in range(streams)]
        results = asyncio.gather(*(stream.result() for stream in opened))
        await asyncio.to_thread(everyone.wait, 3 * PATIENCE)
        blocked.set()
        time.sleep(1.5)  # the loop is late for every second word
        while not all("two" in stream.snapshot().text for stream in opened):
            await asyncio.sleep(0.01)
        caught_up.set()
        return await results

    assert [response.text for response in asyncio.run(main())] == ["One two three four"] * streams


def test_a_lone_stream_never_pauses(serve, pauses):
    for _ in range(1000):
        PACER.record_lag(1)
    read_on_a_late_loop(serve, 1)
    assert pauses == []


def test_many_streams_pause_while_the_loop_is_late(serve, authority, pauses):
    read_on_a_late_loop(serve, 100, tls=authority.server)
    assert pauses and max(pauses) <= 0.1


def test_many_readers_stop_pausing_once_the_loop_keeps_up(monkeypatch):
    monkeypatch.setattr(PACER, "_readers", set(range(1000)))
    monkeypatch.setattr(PACER, "_lag", 0.0)
    for lag, pause in [(0.001, 0), (0.05, 0.1), (0.001, 0)]:
        for _ in range(3000):
            PACER.record_lag(lag)
        assert PACER.pause() == pause
