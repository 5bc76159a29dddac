"""An event loop that is closed without finishing its generators or its tasks."""

import asyncio
import threading

from support import PATIENCE, eventually

from streamfold.testing import Reply, Stall


def pump_threads():
    return {
        thread for thread in threading.enumerate() if thread.name in ("streamfold-pump", "streamfold-sockets")
    }


def test_leaving_an_async_for_hangs_up_although_the_loop_never_runs_again(serve):
    provider, others = serve(Reply("word " * 500, Stall())), pump_threads()
    stream = provider.async_client().stream("Hi")

    async def first_word():
        async for text in stream.iter_text():
            loop.stop()
            return text
        return None

    loop = asyncio.new_event_loop()
    task = loop.create_task(first_word())
    loop.run_forever()
    loop.close()
    assert task.result() == "word" and provider.requests[0].hung_up.wait(PATIENCE)
    eventually(lambda: pump_threads() <= others)


def test_a_task_that_is_left_waiting_hangs_up_at_the_next_delta(serve):
    closed = threading.Event()
    provider = serve(Reply("One", lambda: closed.wait(PATIENCE), " two", Stall()))
    stream = provider.async_client().stream("Hi")

    async def until_the_first_word():
        while not stream.snapshot().text:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # it would report the pending task
    task = loop.create_task(stream.result())
    loop.run_until_complete(until_the_first_word())
    loop.close()
    closed.set()
    assert provider.requests[0].hung_up.wait(PATIENCE) and not task.done()
