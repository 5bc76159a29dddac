"""The asyncio facade."""

import asyncio
import contextvars
import itertools
import json
import threading

import attrs
import pytest
from support import PATIENCE, chat, eventually, host_of, our_threads, pieces, sse

import streamfold as sf
from streamfold import aio
from streamfold.testing import CallTool, Cut, End, ErrorReply, HttpReply, Reply, Stall, Think


async def listed(items):
    return [item async for item in items]


async def until(condition):
    await asyncio.to_thread(eventually, condition)


@pytest.mark.parametrize(
    "answers",
    [
        [Reply(Think("Hm"), "One two", CallTool("tool", {"a": 1}))],
        [ErrorReply(503), Reply(Think("Void"), Cut(clean=True)), "Whole"],
        [Reply("Half", Cut(clean=True))],
        [ErrorReply(401)],
    ],
)
def test_the_same_chunks_as_the_sync_client(serve, wire, answers):
    def comparable(chunks, provider):
        *chunks, finish = chunks
        error = finish.error and json.dumps(finish.error.to_dict()).replace(provider.url, "")
        chunks = [chunk.attempt if isinstance(chunk, sf.Restart) else chunk for chunk in chunks]
        return chunks, attrs.evolve(finish, error=None), error

    one, other = serve(*answers), serve(*answers)
    awaited = asyncio.run(listed(one.async_client(wire).stream("Hi").events()))
    assert comparable(awaited, one) == comparable(other.client(wire).stream("Hi").events(), other)


def test_the_ways_to_read(serve):
    async def main():
        async with serve("One two", Reply("Half", Cut())).async_client() as client:
            async with client.stream("Hi") as stream:
                texts = stream.iter_text()
                assert await anext(texts) == stream.snapshot().text == "One"
                assert (await stream.result()).text == "One two"
                with pytest.raises(sf.StreamConsumedError):
                    stream.events()
            with pytest.raises(sf.PartialResponseError) as caught:
                await listed(client.stream("Hi"))
            assert caught.value.response.text == "Half"

    asyncio.run(main())


def test_history_a_schema_and_a_fallback(serve, wire):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    down, up, statuses = serve(ErrorReply(401)), serve('{"n": 1}', '{"n": "two"}'), []
    client = down.async_client(fallbacks=[up.async_client(wire)], on_status=statuses.append)

    async def main():
        first = await client.complete("Count", schema=schema)
        history = [sf.Message("user", "Count"), first, sf.Message("user", "Again")]
        stream = client.stream(history, schema=schema)
        schema.clear()  # the call has its own copy
        return first, await stream.result()

    first, second = asyncio.run(main())
    assert (first.parse(), first.host, list(map(type, statuses))) == (
        {"n": 1},
        host_of(wire),
        [sf.FallingBack] * 2,
    )
    assert rb"{\"n\": 1}" in up.requests[1].body
    with pytest.raises(sf.ParseError, match="does not fit"):
        second.parse()


def test_three_hundred_streams_advance_together(serve):
    """No stream gets its second word until every one has delivered its first."""
    everyone, begun = threading.Event(), []
    client = serve(Reply("One", everyone.wait, " two")).async_client()

    async def read():
        stream = client.stream("Hi")
        async for _ in stream.iter_text():
            begun.append(stream)
            if len(begun) == 300:
                everyone.set()
        return (await stream.result()).text

    async def main():
        return await asyncio.wait_for(asyncio.gather(*(read() for _ in range(300))), 90)

    assert asyncio.run(main()) == ["One two"] * 300
    eventually(lambda: not our_threads())


def test_a_slow_consumer_holds_the_provider_back(serve):
    sent = [0]

    def endless():
        for sent[0] in itertools.count():
            yield sse(chat({"content": f"{sent[0]:>4000}"}))

    async def main():
        async with serve(HttpReply(endless())).async_client().stream("Hi") as stream:
            texts = stream.iter_text()
            await anext(texts)
            before = -1
            while before != (before := sent[0]):
                await asyncio.sleep(0.5)
            assert not stream.snapshot().done

    asyncio.run(main())
    assert sent[0] < 10_000  # what the two sockets' buffers hold


@pytest.mark.parametrize(
    "answer", [Stall(), ErrorReply(503, headers={"retry-after": "99"}), Reply("One", Stall())]
)
@pytest.mark.parametrize("way", ["task", "wait_for", "cancel"])
def test_stopping_hangs_up_and_leaves_no_thread(serve, answer, way):
    provider = serve(answer)

    async def main():
        stream = provider.async_client().stream("Hi")
        task = asyncio.create_task(stream.result())
        await until(lambda: provider.requests)
        if way != "wait_for":
            (task if way == "task" else stream).cancel()
        expected = {"task": asyncio.CancelledError, "wait_for": asyncio.TimeoutError}
        with pytest.raises(expected.get(way, sf.StreamCancelledError)):
            await asyncio.wait_for(task, 0.1 if way == "wait_for" else PATIENCE)
        assert stream.snapshot().finish_reason == "cancelled"
        await until(lambda: not our_threads())

    asyncio.run(main())
    assert len(provider.requests) == 1
    assert isinstance(answer, ErrorReply) or provider.requests[0].hung_up.wait(PATIENCE)


def test_a_break_hangs_up(serve):
    provider = serve(Reply("One", Stall()))

    async def main():
        async for _ in provider.async_client().stream("Hi").iter_text():
            break
        await until(provider.requests[0].hung_up.is_set)

    asyncio.run(main())
    eventually(lambda: not our_threads())


def test_async_and_plain_tools_see_the_callers_context(serve, wire):
    user, seen = contextvars.ContextVar("user"), []

    async def awaited(n: int) -> int:
        seen.append((user.get(), asyncio.get_running_loop()))
        return n + 1

    def plain() -> str:
        return user.get()

    async def main():
        user.set("me")
        provider = serve(ErrorReply(503), Reply(CallTool("awaited", {"n": 1}), CallTool("plain")), "Done")
        client = provider.async_client(wire, on_status=lambda _: seen.append(user.get()))
        run = client.run("Go", tools=[awaited, plain])
        await run.result()
        assert [entry.text for entry in run.new_messages] == ["", "2", "me", "Done"]
        assert seen == ["me", ("me", asyncio.get_running_loop())]

    asyncio.run(main())


def test_a_paused_run_continues(serve):
    provider = serve(Reply("Searching", End("pause")), " and found")

    async def main():
        return await listed(provider.async_client("anthropic").run("Search").iter_text())

    assert "".join(asyncio.run(main())) == "Searching and found"
    assert provider.requests[1].json["messages"][-1]["role"] == "assistant"


def test_cancelling_a_run_cancels_its_tool(serve):
    async def main():
        began, stopped = asyncio.Event(), asyncio.Event()

        async def slow():
            began.set()
            try:
                await asyncio.sleep(99)
            finally:
                stopped.set()

        run = serve(Reply(CallTool("slow"), CallTool("slow"))).async_client().run("Go", tools=[slow])
        task = asyncio.create_task(run.result())
        await began.wait()
        task.cancel()
        await asyncio.wait_for(stopped.wait(), PATIENCE)
        await until(lambda: not our_threads())
        assert ["interrupted" in result.text for result in run.new_messages[1:]] == [True]

    asyncio.run(main())


def test_the_async_parsers_match_the_sync_ones(wire):
    body = Reply(Think("Hm"), "Wörds", CallTool("tool", {"a": 1})).body(wire)

    async def source(data=body):
        for piece in pieces(data, 7):
            assert not our_threads()
            yield piece

    def mapped(event):
        return sf.TextDelta(0, event.data)

    async def main():
        assert await aio.fold(aio.parse_stream(wire, source())) == sf.fold(sf.parse_stream(wire, body))
        assert await listed(aio.parse_event_stream(source())) == list(sf.parse_event_stream(body))
        assert await listed(aio.map_event_stream(source(), mapped)) == list(sf.map_event_stream(body, mapped))
        with pytest.raises(sf.StreamfoldError):
            await aio.collect_text(aio.parse_stream(wire, source(body[: len(body) // 2])))

    eventually(lambda: not our_threads())
    asyncio.run(main())


def test_aiter_alone_does_not_use_the_stream_up(serve):
    async def main():
        stream = serve("One two").async_client().stream("Hi")
        reading, unused = aiter(stream), aiter(stream)
        await anext(reading)
        del unused  # only dropping the one that reads cancels the stream
        await listed(reading)
        return await stream.result()

    assert asyncio.run(main()).text == "One two"


def test_a_cancelled_run_is_wound_up_off_the_thread_that_streams_share(serve):
    """What ends a run may block: here a generator's last step stands for an exporter or a store."""
    threads = []

    async def main():
        run = serve(Reply("One", Stall())).async_client().run("Hi")
        produce = run._state.source.produce

        def noting_its_end():
            try:
                yield from produce()
            finally:
                threads.append(threading.current_thread().name)

        run._state.source.produce = noting_its_end
        async for _ in run.iter_text():
            await until(lambda: "streamfold-pump" not in our_threads())
            run.cancel()
        await until(lambda: threads)

    asyncio.run(main())
    assert threads == ["streamfold-pump"]
