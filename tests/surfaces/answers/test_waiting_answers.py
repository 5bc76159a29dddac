"""An answer that waits for its next delta holds no thread, in `Answers` and in a response under ASGI."""

import asyncio
import threading

from django.test import AsyncRequestFactory
from support import PATIENCE, eventually, nothing_left_behind, our_threads
from surfaces.live import wait_until_threadless

from streamfold.django import Answers, stream_response
from streamfold.testing import Reply, ScriptedProvider


def gated_provider(gate):
    return ScriptedProvider(Reply("One", lambda: gate.wait(PATIENCE), " two"))


def test_started_answers_wait_with_no_thread_and_leave_nothing_behind(tmp_path):
    answers, gate, saved = Answers(tmp_path / "answers.sqlite3"), threading.Event(), []
    with ScriptedProvider() as provider, provider.client() as client:  # so that the store's files are open
        answers.record("first", client.stream("Hi"))
    assert answers.snapshot("first").done
    with nothing_left_behind(), gated_provider(gate) as provider, provider.client() as client:
        for key in range(20):
            answers.start(str(key), client.stream("Hi"), on_finish=saved.append)
        eventually(lambda: all(answers.snapshot(str(key)).text == "One" for key in range(20)))
        wait_until_threadless()
        gate.set()
        eventually(lambda: not our_threads())
        assert [response.text for response in saved] == ["One two"] * 20


def test_responses_under_asgi_wait_with_no_thread_and_leave_nothing_behind():
    gate = threading.Event()

    async def main(client):
        request = AsyncRequestFactory().get("/")
        bodies = [aiter(stream_response(request, client.stream("Hi"), plain_text=True)) for _ in range(20)]
        for body in bodies:
            while await anext(body) != b"One":
                pass
        rests = asyncio.gather(*map(read_on, bodies))
        await asyncio.to_thread(wait_until_threadless)
        gate.set()
        return await rests

    async def read_on(body):
        return b"".join([piece async for piece in body])

    with nothing_left_behind(), gated_provider(gate) as provider, provider.client() as client:
        assert asyncio.run(main(client)) == [b" two"] * 20
