"""However a run is left, its text is stored and the chat is free."""

import asyncio
import os
import signal
import threading

import pytest
from chats import ANSWER, WatchedStore, make_refund, refunder, refunds, steps, told
from support import PATIENCE, eventually, in_thread, of_type, run_python, start_python

import streamfold as sf
from streamfold._client.chat import writer
from streamfold._vocabulary.messages import INTERRUPTED
from streamfold.django import Answers
from streamfold.testing import CallTool, Reply, Stall

HALF = Reply("Half", Stall())
STOPPED = ["Hi", "Half [cancelled]"]


def cancel_with_the_iterator_held(run):
    next(texts := run.iter_text())
    run.cancel()
    return texts


def leave_the_loop(run):
    for _ in run.iter_text():
        break


def drop_the_iterator(run):
    next(run.iter_text())


def cancel_from_another_thread(run):
    reading = in_thread(list, run.iter_text())
    eventually(lambda: run.snapshot().text)
    run.cancel()
    return reading


def cancel_in_a_signal_handler(run):
    previous = signal.signal(signal.SIGINT, lambda *_: run.cancel())
    try:
        for _ in run.iter_text():
            signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)


WAYS = [
    cancel_with_the_iterator_held,
    leave_the_loop,
    drop_the_iterator,
    cancel_from_another_thread,
    cancel_in_a_signal_handler,
]


def slow_store():
    """It takes a moment over the end of a run, so that whoever does not wait for that is caught."""
    return WatchedStore(before=lambda names: "end" in names and threading.Event().wait(0.05))


@pytest.mark.parametrize("stop", WAYS)
def test_messages_show_a_stop_at_once(serve, stop):
    provider = serve(HALF)
    chat = provider.client().chat(slow_store())
    _held = stop(chat.stream("Hi"))
    assert told(chat.messages) == STOPPED
    assert provider.requests[0].hung_up.wait(PATIENCE)


@pytest.mark.parametrize("stop", WAYS)
def test_another_object_can_go_on_at_once_after_a_stop(serve, stop):
    client, store = serve(HALF, " and the rest").client("llama.cpp"), slow_store()
    _held = stop(client.chat(store).stream("Hi"))
    assert client.chat(store).proceed().result().text == "Half and the rest"


@pytest.mark.parametrize(
    "ending",
    ["pass", "signal.raise_signal(signal.SIGINT)", "del texts; os._exit(0)"],
    ids=["exit", "ctrl-c", "drop and exit with no cleanup"],
)
def test_a_program_that_ends_in_an_answer_stores_it(serve, path, ending):
    provider = serve(HALF)
    code = f"""
        import os, signal, sys, streamfold
        chat = streamfold.Client("llama.cpp:m", base_url=sys.argv[1]).chat(sys.argv[2])
        texts = chat.stream("Hi").iter_text()
        next(texts)
        {ending}
    """
    with start_python(code, provider.url, path) as process:
        process.communicate(timeout=PATIENCE)
    assert (told(provider.client().chat(path).messages), steps(path)[-1]) == (STOPPED, "end")


def test_a_tool_that_ctrl_c_ends_never_runs_again(serve, store, ledger):
    def during(order):
        if order == 1:
            raise KeyboardInterrupt

    chat = serve(refunder).client().chat(store, tools=[make_refund(ledger, during=during)])
    with pytest.raises(KeyboardInterrupt):
        chat.complete("Refund both")
    assert (chat.proceed().result().text, refunds(ledger)) == (ANSWER, ["1", "2"])
    assert told(of_type(chat.messages, sf.ToolResult)) == [INTERRUPTED, "Refunded 2"]


def test_a_tool_that_outlives_a_stop_reads_as_interrupted_and_holds_nothing_up(serve, store, ledger):
    release = threading.Event()
    tool = make_refund(ledger, during=lambda order: order == 1 and release.wait(PATIENCE))
    chat = serve(refunder).client().chat(store, tools=[tool])
    reading = in_thread(list, (run := chat.stream("Refund both")).events())
    eventually(lambda: refunds(ledger))
    run.cancel()
    assert chat.proceed().result().text == ANSWER
    release.set()
    assert reading.result(PATIENCE)[-1].reason == "cancelled"
    assert (told(chat.messages)[2:], refunds(ledger)) == ([INTERRUPTED, "Refunded 2", ANSWER], ["1", "2"])


def test_a_tool_that_timed_out_keeps_that_result(serve):
    release, runs = threading.Event(), []

    def slow() -> bool:
        runs.append(1)
        return release.wait(PATIENCE)

    chat = serve(Reply(CallTool("slow")), "Late").client().chat(tools=[sf.make_tool(slow, timeout=0.2)])
    chat.complete("Hi")
    release.set()
    assert (chat.proceed().result().text, runs) == ("Late", [1])
    assert "timed out" in chat.messages[2].text


def test_an_approved_call_that_a_stop_kept_from_starting_runs_on_proceed(serve, ledger):
    chat = serve(refunder).client().chat(tools=[make_refund(ledger, approval=True)])
    chat.complete("Refund both")
    for _ in chat.proceed({"call_1": True, "call_2": True}):
        break
    assert (refunds(ledger), chat.pending, len(chat.fork().pending)) == (["1"], [], 1)
    assert (chat.proceed().result().text, refunds(ledger)) == (ANSWER, ["1", "2"])


def test_a_tool_that_is_stopped_between_its_mark_and_its_start_runs_on_proceed(serve, ledger):
    left = threading.Event()

    def stop_at_the_mark(names):
        if "started" in names and not left.is_set():
            run.cancel()
            eventually(lambda: len(run.new_messages) == 1)
            left.set()

    chat = serve(refunder).client().chat(WatchedStore(after=stop_at_the_mark), tools=[make_refund(ledger)])
    run = chat.stream("Refund both")
    assert list(run.events())[-1].reason == "cancelled"
    assert (refunds(ledger), chat.proceed().result().text, refunds(ledger)) == ([], ANSWER, ["1", "2"])


def test_a_run_that_is_collected_on_its_writers_thread_stores_its_end(serve, monkeypatch, quick_writer):
    monkeypatch.setattr(writer, "_POLL", 10 * PATIENCE)  # a wait for itself would outlast the test
    held, is_held, stored = [], threading.Event(), []
    store = WatchedStore(before=lambda names: is_held.is_set() and held.clear(), after=stored.extend)
    chat = serve(HALF).client().chat(store)
    held.append(chat.stream("Hi").iter_text())
    next(held[0])
    is_held.set()
    eventually(lambda: "end" in stored)
    assert told(chat.messages) == STOPPED


def test_an_async_chat_has_every_member(serve, store, ledger):
    async def main():
        chat = serve(refunder).async_client().chat(store, tools=[make_refund(ledger, approval=True)])
        await chat.complete("Refund both")
        run = chat.proceed({call.id: True for call in chat.pending})
        assert "".join([text async for text in run.iter_text()]) == ANSWER
        fork = await chat.fork()
        assert ((await chat.undo()).text, chat.messages, len(fork.messages)) == ("Refund both", [], 5)
        assert chat.billed_usage.output_tokens > 0

    asyncio.run(main())
    assert refunds(ledger) == ["1", "2"]


@pytest.mark.parametrize("how", ["break", "cancel the task"])
def test_an_async_run_that_is_left_can_be_finished_at_once(serve, how):
    async def read(run):
        async for _ in run.iter_text():
            if how == "break":
                break
            asyncio.current_task().cancel()

    async def main():
        chat = serve(HALF, " and the rest").async_client("llama.cpp").chat(slow_store())
        await asyncio.wait([asyncio.create_task(read(chat.stream("Hi")))])
        return await chat.proceed().result()

    assert asyncio.run(main()).text == "Half and the rest"


def test_the_event_loop_and_other_streams_go_on_during_every_append(serve, ledger, quick_writer):
    """Each append waits for a whole other answer, which needs the loop and the thread that streams share."""
    others, waited = serve(Reply("Other answer", pace=0.001)).async_client(), []

    async def main():
        loop = asyncio.get_running_loop()

        def wait_for_another_stream(names):
            asyncio.run_coroutine_threadsafe(others.complete("Hi"), loop).result(PATIENCE)
            waited.extend(names)

        store = WatchedStore(before=wait_for_another_stream)
        chat = serve(refunder, HALF).async_client().chat(store, tools=[make_refund(ledger)])
        reading = asyncio.create_task(chat.complete("Refund both"))
        while "text" not in waited[-1:] or waited.count("result") < 2:
            await asyncio.sleep(0.01)
        reading.cancel()
        await asyncio.wait([reading])
        await (await chat.fork(WatchedStore(before=wait_for_another_stream))).undo()

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert waited[-4:] == ["turn", "end", "seed", "undo"]


def test_a_live_answer_that_continues_a_chat_has_the_earlier_text(serve, tmp_path):
    chat = serve(HALF, Reply(" and more", Stall())).client("llama.cpp").chat()
    leave_the_loop(chat.stream("Hi"))
    answers = Answers(tmp_path / "answers.sqlite3")
    answers.start("key", chat.proceed())
    eventually(lambda: (live := answers.snapshot("key")) and live.text == "Half and more")
    answers.stop("key")
    eventually(lambda: told(chat.messages) == ["Hi", "Half and more [cancelled]"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_neither_takes_nor_ends_its_parents_run(serve, path):
    provider = serve(HALF)
    code = """
        import os, sys, streamfold
        chat = streamfold.Client("llama.cpp:m", base_url=sys.argv[1]).chat(sys.argv[2])
        texts = chat.stream("Hi").iter_text()
        next(texts)
        if os.fork() == 0:
            print(type(list(chat.stream("Mine").events())[-1].error).__name__)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, provider.url, path) == "AnswerInProgressError\n"
    assert told(provider.client().chat(path).messages) == STOPPED


INTERRUPTS = """
    import faulthandler, functools, inspect, logging, os, re, signal, sys
    import streamfold as sf
    from streamfold.testing import *

    logging.disable()  # logging's own locks are not safe under Ctrl-C
    FILES = "/_client/(chat|tools)/|/_engine/threads"
    is_chosen = functools.cache(lambda path: re.search(FILES, path.replace(os.sep, "/")))

    def hook(frame, event, argument):
        global fired
        code = frame.f_code
        if not is_chosen(code.co_filename):
            return
        # Unlike a real signal, an error from this hook would skip a resumed generator's finally blocks.
        is_point = event == "c_return" or (event == "call" and not code.co_flags & inspect.CO_GENERATOR)
        point = id(code), frame.f_lasti, frame.f_back and id(frame.f_back.f_code)
        if is_point and point not in seen:
            seen.add(point)
            fired = True
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    def pay() -> str:
        paid.append(1)
        return "Paid"

    provider = ScriptedProvider(lambda sent: "Done" if b'"tool"' in sent.body else Reply(CallTool("pay")))
    client, seen, fired = provider.client("llama.cpp"), set(), True
    handlers = {"ctrl-c": signal.default_int_handler, "cancel": lambda *_: run.cancel()}
    signal.signal(signal.SIGINT, handlers[sys.argv[1]])
    while fired:
        faulthandler.dump_traceback_later(9, exit=True)
        fired, paid, chat = False, [], client.chat(tools=[pay])
        run = chat.stream("Pay")
        try:
            sys.setprofile(hook)
            list(run.events())
            chat.messages
            sys.setprofile(None)
        except KeyboardInterrupt:
            pass
        answer = (chat.proceed() if chat.messages else chat.stream("Pay")).result()
        assert answer.finish_reason == "stop" and len(paid) <= 1, chat.messages
        # A call in a turn that was stopped before its end is never run.
        assert paid or "interrupted" in chat.messages[-2].text or chat.messages[1].partial, chat.messages
    print(len(seen))
"""


@pytest.mark.parametrize("way", ["ctrl-c", "cancel"])
def test_a_signal_at_every_point_of_a_run_leaves_the_chat_free_and_sound(way):
    assert int(run_python(INTERRUPTS, way)) > 80
