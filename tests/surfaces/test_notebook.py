"""Live display in a real kernel."""

import re
import time
from contextlib import ExitStack

import nbformat
import pytest
from kernel import executed, running_kernel
from support import PATIENCE, ROOT

from streamfold.testing import CallTool, Cut, ErrorReply, Pause, Reply, Stall, Think

pytestmark = [pytest.mark.kernel, pytest.mark.xdist_group("kernel")]

WAYS = {
    "display": "stream = Client({}).stream('Hi'); stream.display()",
    "last expression": "stream = Client({}).stream('Hi'); stream",
    "await": "stream = AsyncClient({}).stream('Hi'); await stream.display()",
    "async last expression": "stream = AsyncClient({}).stream('Hi'); stream",
}
IMPORTS = "from streamfold import Client; from streamfold.aio import AsyncClient"


@pytest.fixture(scope="module")
def kernels():
    """The one that is running, if any, and the stack that ends it."""
    with ExitStack() as stack:
        yield [], stack


@pytest.fixture
def run_cell(kernels):
    """The tests share a kernel. One that stops answering, as ipykernel before 7.4 can, is replaced."""
    running, stack = kernels
    if not running:
        running.append(stack.enter_context(running_kernel()))
        running[0](IMPORTS)

    def run_cell(code, **options):
        try:
            return running[0](code, **options)
        except TimeoutError:
            running.clear()
            stack.close()
            raise

    return run_cell


@pytest.fixture(params=WAYS)
def cell_for(request):
    return lambda provider: WAYS[request.param].format(f"'anthropic:m', base_url='{provider.url}'")


def test_a_display_updates_at_most_ten_times_a_second_and_showing_it_again_sends_nothing(
    run_cell, serve, cell_for
):
    text = " ".join(map(str, range(1000)))
    provider, began = serve(Reply(text, pace=0.001)), time.monotonic()
    first, *updates = run_cell(cell_for(provider))
    assert 3 <= len(updates) <= 10 * (time.monotonic() - began) + 1
    assert (first["kind"], {update["kind"] for update in updates}) == (
        "display_data",
        {"update_display_data"},
    )
    assert updates[-1]["data"]["text/plain"] == text
    for again in ("stream", "stream.snapshot()"):
        assert "999" in run_cell(again)[-1]["data"]["text/html"]
    assert len(provider.requests) == 1


def test_many_formulas_are_sent_less_often_since_each_update_typesets_them_again(run_cell, serve):
    provider, began = serve(Reply("$x$," * 100, *[Pause(0.1), " and"] * 10)), time.monotonic()
    outputs = run_cell(f"Client('anthropic:m', base_url='{provider.url}').stream('Hi')")
    whole = [output for output in outputs if output["data"]["text/html"].count("mathjax_process") == 100]
    assert 1 <= len(whole) <= time.monotonic() - began + 2


def errors_in(outputs):
    return [output["traceback"] for output in outputs if output["kind"] == "error"]


def test_stop_hangs_up_keeps_the_text_and_ends_the_queue_with_no_traceback(run_cell, serve, cell_for):
    provider = serve(Reply("So far", Stall()))
    outputs = run_cell(
        f"went_on = False; {cell_for(provider)}", interrupt_at="So far", queued="went_on = True"
    )
    assert outputs[-2]["data"]["text/plain"] == "So far\n[Stopped.]"
    assert errors_in(outputs) == [["Interrupted"]]
    assert provider.requests[0].hung_up.wait(PATIENCE)
    assert run_cell("stream.snapshot().text, went_on")[0]["data"]["text/plain"] == "('So far', False)"


@pytest.mark.parametrize(
    ("step", "requests"),
    [
        ("Client({0}).stream('Hi').display()", 1),
        ("display(Client({0}).stream('Hi'))", 1),
        ("await AsyncClient({0}).stream('Hi').display()", 1),
        ("await asyncio.gather(*(AsyncClient({0}).stream('Hi').display() for _ in 'ab'))", 2),
        ("await asyncio.create_task(blocking(Client({0}).stream('Hi')))", 1),
    ],
)
def test_stop_ends_a_loop_of_displays(run_cell, serve, step, requests):
    last = Reply("So far", Stall())
    provider = serve(*[Reply("Other", Stall())] * (requests - 1), last)
    run_cell("import asyncio\nasync def blocking(stream): stream.display()")
    step = step.format(f"'anthropic:m', base_url='{provider.url}'")
    assert len(errors_in(run_cell(f"for _ in range(3): {step}", interrupt_at="So far"))) == 1
    assert [request.hung_up.wait(PATIENCE) for request in provider.requests] == [True] * requests
    assert run_cell("1 + 1")[0]["data"]["text/plain"] == "2"


BLOCKING = """
import asyncio, signal
def stop(*_): signal.raise_signal(signal.SIGINT)
async def in_task(work): return work()
"""


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("client.map('a b c'.split(), concurrency=1, on_result=stop, progress=False)", "BatchInterrupted"),
        ("for _ in range(3): client.complete('Hi'); stop()", "Interrupted"),
        ("for _ in range(3): client.chat().complete('Hi'); stop()", "Interrupted"),
        (
            "batch = lambda: client.map('a b c'.split(), concurrency=1, on_result=stop, progress=False)\n"
            "await asyncio.gather(*(in_task(batch) for _ in range(3)), return_exceptions=True)\nbatch()",
            "Cancelled",
        ),
    ],
)
def test_stop_ends_blocking_calls_in_a_cell_that_awaits(run_cell, serve, code, error):
    provider = serve("Done")
    run_cell(f"{BLOCKING}client = Client('anthropic:m', base_url='{provider.url}')")
    (failure,) = run_cell(f"await asyncio.sleep(0)\n{code}")
    assert (failure["ename"][: len(error)], len(provider.requests)) == (error, 1)
    if "map" in code:
        assert run_cell("client.last_batch[0].text")[0]["data"]["text/plain"] == "'Done'"


def test_stop_hangs_up_on_a_blocking_loop_whose_body_awaits(run_cell, serve):
    provider = serve(Reply("So far", Stall()))
    outputs = run_cell(
        f"import asyncio; stream = Client('anthropic:m', base_url='{provider.url}').stream('Hi')\n"
        "for text in stream.iter_text(): await asyncio.sleep(0); display(text)",
        interrupt_at="far",
    )
    assert len(errors_in(outputs)) == 1 and provider.requests[0].hung_up.wait(PATIENCE)


def test_stop_still_cancels_an_await_after_a_blocking_call(run_cell, serve):
    outputs = run_cell(
        f"import asyncio; Client('anthropic:m', base_url='{serve('Done').url}').complete('Hi')\n"
        "await asyncio.sleep(0); display('waiting')\nwhile True: await asyncio.sleep(0.05)",
        interrupt_at="waiting",
    )
    assert outputs[-1]["ename"] == "CancelledError"


@pytest.mark.parametrize(
    "options",
    [
        "tools=[look]",
        "tools=[], before_turn=look",
    ],
)
def test_a_run_with_an_async_function_is_refused_as_the_last_expression(run_cell, serve, options):
    provider = serve(Reply(CallTool("look", {})), "Done")
    refusal = run_cell(
        "import asyncio; loops = []\n"
        "async def look(given: list | None = None): loops.append(asyncio.get_running_loop()); return given\n"
        f"run = AsyncClient('anthropic:m', base_url='{provider.url}').run('Hi', {options}); run"
    )[0]
    assert (refusal["ename"], provider.requests) == ("ConfigError", [])
    line = re.search("`(.*?)`", refusal["evalue"])[1]
    assert (
        run_cell(f"{line}; set(loops) == {{asyncio.get_running_loop()}}")[-1]["data"]["text/plain"] == "True"
    )
    assert errors_in(run_cell("run")) == []


def test_a_plain_tool_that_returns_an_awaitable_gets_no_second_event_loop(run_cell, serve):
    provider = serve(Reply(CallTool("look", {})), "Done")
    outputs = run_cell(
        "import asyncio\ndef look(): return asyncio.sleep(0)\n"
        f"AsyncClient('anthropic:m', base_url='{provider.url}').run('Hi', tools=[look])"
    )
    last = [output["data"]["text/html"] for output in outputs if "data" in output][-1]
    assert "look failed" in last and "await run.display()" in last


def test_a_run_shows_its_reasoning_open_and_its_running_tool(run_cell, serve):
    provider = serve(Reply(Think("Hm"), CallTool("slow", {})))
    outputs = run_cell(
        "import time\ndef slow(): time.sleep(60)\n"
        f"Client('anthropic:m', base_url='{provider.url}').run('Hi', tools=[slow])",
        interrupt_at="[Running slow...]",
    )
    *_, running, stopped, _ = (output.get("data", {}).get("text/html") for output in outputs)
    assert "<details open" in running and "Running slow..." in running
    assert "<details open" not in stopped and "Running" not in stopped and "Stopped." in stopped
    assert "slow was stopped" in stopped


def test_a_run_shows_the_calls_that_wait_and_then_the_time_of_it_all(run_cell, serve):
    provider = serve(Reply(CallTool("pay", {}, id="c1"), CallTool("pay", {}, id="c2")), "Paid")
    waiting = run_cell(
        "import time, streamfold\ndef pay(): time.sleep(1); return 'x' * 5000\n"
        f"client = Client('anthropic:m', base_url='{provider.url}')\n"
        "tools = [streamfold.make_tool(pay, approval=True)]; run = client.run('Hi', tools=tools); run"
    )
    assert "Waiting for approval: pay (id c1), pay (id c2)" in waiting[-1]["data"]["text/html"]
    line = re.search("To approve: (.*)", waiting[-1]["data"]["text/plain"])[1]
    html = run_cell("prompt = 'Hi'; " + line.replace("True}", "False}"))[-1]["data"]["text/html"]
    assert "x... [1,000 more characters]" in html and "pay was refused" in html and "Waiting" not in html
    assert float(re.search(r"([\d.]+) s</div>", html)[1]) >= 1


def test_resuming_shows_and_takes_back_half_a_call(run_cell, serve):
    cut = Reply("One two", CallTool("half", '{"a": ', closed=False), Pause(0.3), Cut(clean=True))
    provider = serve(cut, Reply(Pause(1), " three"))
    outputs = run_cell(f"Client('anthropic:m', base_url='{provider.url}', resume=True).stream('Hi')")
    assert any("resuming" in output["data"]["text/plain"] for output in outputs)
    assert (
        outputs[-1]["data"]["text/plain"] == "One two three" and "resumed" in outputs[-1]["data"]["text/html"]
    )


def test_a_half_read_stream_says_so(run_cell, serve):
    provider = serve(Reply("So far", Stall()))
    client = f"Client('anthropic:m', base_url='{provider.url}')"
    html = run_cell(f"stream = {client}.stream('Hi'); text = stream.iter_text(); next(text); stream")[-1][
        "data"
    ]["text/html"]
    assert "not read to the end" in html and "streaming" not in html
    run_cell("stream.cancel()")


def test_a_retry_and_a_failure_show_beside_the_text(run_cell, serve, cell_for):
    provider = serve(
        ErrorReply(529, "Overloaded", headers={"retry-after": "1"}), Reply("Half", Cut(clean=True))
    )
    shown = [output["data"]["text/plain"] for output in run_cell(cell_for(provider))]
    assert any("retry 1 of 10" in text for text in shown)
    assert shown[-1].startswith("Half\n[The answer is incomplete. TruncatedStreamError: anthropic:")


def test_a_saved_notebook_holds_the_displayed_answers(serve):
    hostile = "<script>alert(1)</script> [x](javascript:alert(1)) ![x](http://127.0.0.1/x.png)"
    provider = serve(
        Reply(Think(hostile), CallTool("echo", {"text": hostile})), f"**Bold** {hostile}", "Whole"
    )
    cells = executed(
        [
            f"{IMPORTS}; client = Client('anthropic:m', base_url='{provider.url}')\n"
            "def echo(text: str): return text",
            "run = client.run('Hi', tools=[echo]); run",
            "run.result()",
            "responses = client.map(['Hi'] * 5)",
        ]
    ).cells
    (live,), (response,) = cells[1].outputs, cells[2].outputs
    for html in (live.data["text/html"], response.data["text/html"]):
        assert "<strong>Bold</strong> &lt;script&gt;" in html and "tokens in" in html
        assert not any(markup in html for markup in ("<script", "<img", 'href="javascript'))
    assert all(part in live.data["text/html"] for part in ("<details", "Reasoning", "echo(", "echo returned"))
    assert response.data["text/plain"].startswith("Response(text='**Bold**")
    assert "5/5" in "".join(output.text for output in cells[3].outputs)


def test_the_example_notebook_gives_the_same_answers_in_any_order():
    notebook = nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4)
    setup, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    outputs = [cell.outputs[-1].data for cell in executed([setup, *cells, *reversed(cells)]).cells[1:]]
    texts = [output["text/plain"] for output in outputs]
    assert texts == texts[::-1]
    shown = "".join(output["text/html"] for output in outputs)
    assert all(
        part in shown for part in ("<table", "mathjax_process", "It is snowing", "717710", "is incomplete")
    )
