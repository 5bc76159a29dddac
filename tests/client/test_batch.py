"""Many prompts at once."""

import asyncio
import os
import random
import re
import struct
import subprocess
import sys
import tracemalloc
from collections import Counter
from contextlib import suppress

import pytest
from support import PATIENCE, eventually, interruptible_python, our_threads, windows_lacks

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, Pause, Reply, Stall, Think


def number_of(request):
    return int(re.search(rb"prompt (\d+)", request.body)[1])


def prompts(count):
    return (f"prompt {n}" for n in range(count))


def random_faults():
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
def test_each_of_many_prompts_gets_its_own_answer_despite_random_faults(serve, asynchronous, soak):
    total = 1000 if soak else 200
    provider, counts, heard = serve(random_faults()), [], {}
    options = {"progress": lambda *count: counts.append(count), "on_result": heard.__setitem__}
    if asynchronous:
        responses = asyncio.run(provider.async_client("anthropic").map(prompts(total), **options))
    else:
        responses = provider.client().map(prompts(total), **options)
    for number, response in enumerate(responses):
        assert response.partial == bool(response.error) == (response.text != f"answer {number}")
    assert {response.finish_reason for response in responses} == {"stop", "error", "interrupted"}
    assert counts == [(done + 1, total) for done in range(total)] and heard == dict(enumerate(responses))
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
    pdf = sf.Message("user", ["Read", sf.Document("http://127.0.0.1/report.pdf")])
    for host, prompt in (("anthropic", " "), ("openai-chat", pdf), ("openai", sf.ToolResult("call_1", "5"))):
        with pytest.raises(sf.ConfigError, match=r"prompts\[2\]"):
            provider.client(host).map(["Fine", "Fine too", prompt])
    files = [sf.Document("café".encode(codec), media_type="text/csv") for codec in ("utf-8", "cp1252")]
    with pytest.raises(sf.ConfigError, match=r"prompts\[1\].*not UTF-8"):
        provider.client().map(sf.Message("user", ["Read", file]) for file in files)
    with pytest.raises(sf.ConfigError, match="^max_tokens"):
        provider.client().map(["Fine"], max_tokens=0)
    assert provider.client().map([]) == provider.requests == []


def test_a_prompt_that_an_adapter_refuses_for_its_words_fails_alone(serve):
    class Picky(type(sf.Host.named("openai-chat").adapter)):
        def build_request(self, endpoint, prompt):
            if prompt.messages[-1].text == "prompt 1":
                raise endpoint.cannot("that number", "choose another")
            return super().build_request(endpoint, prompt)

    client = sf.Client("m", host=sf.Host("picky", Picky(), serve("Whole").url))
    responses = client.map(prompts(3), concurrency=1)
    assert [each.text for each in responses] == ["Whole", "", "Whole"] and "that number" in str(
        responses[1].error
    )


@pytest.fixture
def pandas():
    import pandas  # here, so that only the worker that runs these tests imports it

    return pandas


def test_a_column_is_a_list_of_prompts_and_a_table_is_not(serve, pandas):
    provider = serve(lambda request: f"answer {number_of(request)}")
    table = pandas.DataFrame({"text": list(prompts(2))}, index=["columns", 7])
    wrong = [(table, "one column"), (table.values, "one column"), ({"a": "b"}, "values"), ("One", "complete")]
    for given, advice in wrong:
        with pytest.raises(sf.ConfigError, match=f"list of prompts.*{advice}"):
            provider.client().map(given)
    assert provider.requests == []
    assert [response.text for response in provider.client().map(table["text"])] == ["answer 0", "answer 1"]


@pytest.fixture(params=["sync", "async"])
def mapper(request):
    """Gives a provider's client, and its `map` as a blocking function."""

    def mapper(provider, **options):
        if request.param == "sync":
            return (client := provider.client(**options)), client.map
        client = provider.async_client(**options)
        return client, lambda *arguments, **keywords: asyncio.run(client.map(*arguments, **keywords))

    return mapper


@pytest.mark.parametrize("checkpoint", [None, "rows.jsonl"])
def test_a_shared_document_is_not_copied_for_each_prompt(serve, tmp_path, checkpoint):
    pdf = sf.Document(b"%PDF" + bytes(500_000))
    rows = [sf.Message("user", [pdf, prompt]) for prompt in prompts(60)]
    client = serve(ErrorReply(401)).client("anthropic")
    tracemalloc.start()
    try:
        client.map(rows, concurrency=1, checkpoint=checkpoint and tmp_path / checkpoint)
        assert tracemalloc.get_traced_memory()[1] < 20 * len(pdf.url)
    finally:
        tracemalloc.stop()


def test_when_on_result_raises_little_was_sent_ahead_and_none_of_it_is_lost(serve, mapper, tmp_path):
    provider, path = serve("Whole"), tmp_path / "rows.jsonl"
    client, run_batch = mapper(provider)

    def store(position, response):
        eventually(lambda: len(path.read_bytes().splitlines()) >= 4)
        raise LookupError("no such table")

    assert client.last_batch is None
    with pytest.raises(LookupError) as caught:
        run_batch(prompts(500), concurrency=4, on_result=store, checkpoint=path)
    assert [response.finish_reason for response in caught.value.responses] == ["stop"] * 4 + [
        "cancelled"
    ] * 496
    eventually(lambda: not our_threads())
    assert len(provider.requests) == 4
    run_batch(prompts(1))
    assert client.last_batch is caught.value.responses


@pytest.mark.parametrize(
    ("status", "kind", "most"),
    [(401, sf.AuthenticationError, 4), (402, sf.QuotaExceededError, 4), (403, sf.AuthenticationError, 6)],
)
def test_a_wrong_key_or_a_spent_quota_stops_the_batch(serve, mapper, status, kind, most):
    provider, heard = serve(ErrorReply(status, "Ask billing")), {}
    responses = mapper(provider)[1](prompts(100), concurrency=4, on_result=heard.__setitem__)
    assert all(isinstance(each.error, kind) and "Ask billing" in str(each.error) for each in responses)
    assert sum(response.attempts for response in responses) == len(provider.requests) <= most
    assert heard == dict(enumerate(responses))


def test_one_blocked_prompt_or_a_fallbacks_wrong_key_does_not_stop_the_batch(serve):
    def fails_every_other(status):
        return serve(lambda request: "Whole" if number_of(request) % 2 else ErrorReply(status))

    with_fallback = fails_every_other(503).client(fallbacks=[serve(ErrorReply(401)).client()])
    for client in (fails_every_other(403).client(), with_fallback):
        assert [response.text for response in client.map(prompts(10), concurrency=1)] == ["", "Whole"] * 5


def test_the_bar_counts_rows_that_do_not_fit_and_says_why_it_waits(serve, capsys):
    provider = serve("[1]", '["one"]', ErrorReply(429, "Slow down", headers={"retry-after": "2"}), "[3]")
    responses = provider.client().map(prompts(3), schema=list[int], concurrency=1, progress=True)
    assert [bool(response.parse_error) for response in responses] == [False, True, False]
    *earlier, last = capsys.readouterr().err.split("\r")
    assert re.search(r"2/3.*failed=1, retry in \d s after RateLimitError.*Slow down", "\n".join(earlier))
    assert "3/3" in last and "failed=1]" in last


@pytest.mark.kernel
@windows_lacks("SIGINT for os.kill to send")
def test_stop_in_a_notebook_is_prompt_and_names_where_the_rows_are(serve):
    from kernel import running_kernel

    provider = serve(stalls_after_five)
    cell = """
import os, signal, threading, streamfold.aio
client = {}("openai-chat:m", base_url="{}")
stop = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
{}client.map([f"prompt {{n}}" for n in range(9)], progress=lambda done, _: done == 5 and stop.start())
"""
    with running_kernel() as run_cell:
        for name, prefix in (("streamfold.Client", ""), ("streamfold.aio.AsyncClient", "await ")):
            shown = str(run_cell(cell.format(name, provider.url, prefix)))
            assert "5 of 9 prompts had finished. The responses are in client.last_batch" in shown
            run_cell("a_mistake")
            assert "Whole" * 5 in str(run_cell("''.join(row.text for row in client.last_batch)"))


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
    with interruptible_python(code, provider.url) as (process, press_ctrl_c):
        eventually(lambda: len(provider.requests) == 9)
        press_ctrl_c()
        assert process.stdout.readline().split() == ["stop"] * 5 + ["cancelled"] * 195
        assert all(r.hung_up.wait(PATIENCE) for r in provider.requests if number_of(r) >= 5)
        assert len(provider.requests) == 9


def test_cancelling_an_async_batch_stops_it_and_keeps_what_finished(serve):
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


@windows_lacks("pty")
def test_a_bar_shows_in_a_terminal_and_not_in_a_log(serve):
    import fcntl
    import pty
    import termios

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


def test_on_result_gets_what_had_finished_at_an_interrupt(serve, tmp_path):
    provider, stored = serve(stalls_after_five), []
    path = tmp_path / "rows.jsonl"

    def store(position, response):
        stored.append(position)
        if len(stored) == 1:
            eventually(lambda: len(path.read_bytes().splitlines()) == 5)
            raise KeyboardInterrupt

    with pytest.raises(sf.BatchInterrupted, match="5 of 9"):
        provider.client().map(prompts(9), concurrency=7, on_result=store, checkpoint=path)
    assert sorted(stored) == [0, 1, 2, 3, 4] and len(path.read_bytes().splitlines()) == 5


def test_an_async_callback_is_awaited_or_refused(serve):
    provider, stored = serve(), []

    async def store(position, response):
        stored.append(position)

    asyncio.run(provider.async_client().map(prompts(3), on_result=store))
    assert sorted(stored) == [0, 1, 2]
    with pytest.raises(sf.ConfigError, match="AsyncClient"):
        provider.client().map(prompts(3), on_result=store)


@pytest.mark.parametrize("dtype", [object, "string", "float32", "datetime64[ns]"])
def test_an_empty_cell_is_called_a_missing_value(serve, pandas, dtype):
    provider = serve()
    client, column = provider.client(), pandas.Series([None], dtype=dtype)
    with pytest.raises(sf.ConfigError, match=r"prompts\[0\]: \S+ is a missing value.*dropna"):
        client.map(column)
    cell = column[0]
    for make in (lambda: cell, lambda: sf.Message("user", cell), lambda: {"role": "user", "content": [cell]}):
        with pytest.raises(sf.ConfigError, match="is a missing value"):
            client.complete(make())
    assert not provider.requests
