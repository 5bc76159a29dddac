"""Async streams that are read in the background, so that a test can order their events with gates."""

import asyncio
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from support import PATIENCE, eventually, our_threads

import streamfold as sf


@contextmanager
def reading_loop():
    """Gives a function that starts to read a stream there. `each` is awaited after each delta."""
    loop, streams = asyncio.new_event_loop(), []
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def read(stream, each=None):
        texts = []

        async def consume():
            async for item in stream.events():
                if isinstance(item, sf.TextDelta):
                    texts.append(item.text)
                    if each:
                        await each()
            return stream.snapshot()

        streams.append((stream, future := asyncio.run_coroutine_threadsafe(consume(), loop)))
        return SimpleNamespace(stream=stream, texts=texts, result=lambda: future.result(PATIENCE))

    try:
        yield read
        for stream, future in streams:
            stream.cancel()
            future.result(PATIENCE)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join(PATIENCE)
        loop.close()


def wait_until_threadless(*readings):
    """Until each has had a delta, and only the shared thread waits for the next."""
    eventually(lambda: all(reading.texts for reading in readings))

    def only_shared_threads_run():
        names = sorted(name for name in our_threads() if name != "streamfold-answers-writer")
        return names == ["streamfold-sockets", "streamfold-watchdog"]

    eventually(only_shared_threads_run)
