"""Live display in a real kernel."""

import time

import nbformat
import pytest
from kernel import executed, running_kernel
from support import PATIENCE, ROOT

from streamfold.testing import CallTool, Cut, ErrorReply, Reply, Stall, Think

pytestmark = pytest.mark.xdist_group("kernel")

WAYS = {
    "display": "stream = Client({}).stream('Hi'); stream.display()",
    "last expression": "stream = Client({}).stream('Hi'); stream",
    "await": "stream = AsyncClient({}).stream('Hi'); await stream.display()",
    "async last expression": "stream = AsyncClient({}).stream('Hi'); stream",
}
IMPORTS = "from streamfold import Client; from streamfold.aio import AsyncClient"


@pytest.fixture(scope="module")
def run_cell():
    with running_kernel() as run_cell:
        run_cell(IMPORTS)
        yield run_cell


@pytest.fixture(params=WAYS)
def cell_for(request):
    return lambda provider: WAYS[request.param].format(f"'anthropic:m', base_url='{provider.url}'")


def test_live_at_no_more_than_ten_updates_a_second_and_shown_again_for_free(run_cell, serve, cell_for):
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


def test_an_interrupt_hangs_up_keeps_the_text_and_prints_no_traceback(run_cell, serve, cell_for):
    provider = serve(Reply("So far", Stall()))
    outputs = run_cell(cell_for(provider), interrupt_at="So far")
    assert {output["kind"] for output in outputs} == {"display_data", "update_display_data"}
    assert outputs[-1]["data"]["text/plain"] == "So far\n[Stopped.]"
    assert provider.requests[0].hung_up.wait(PATIENCE)
    assert run_cell("stream.snapshot().text")[0]["data"]["text/plain"] == "'So far'"


def test_a_retry_and_a_failure_show_beside_the_text(run_cell, serve, cell_for):
    provider = serve(
        ErrorReply(529, "Overloaded", headers={"retry-after": "1"}), Reply("Half", Cut(clean=True))
    )
    shown = [output["data"]["text/plain"] for output in run_cell(cell_for(provider))]
    assert any("retry 1 of 10" in text for text in shown)
    assert shown[-1].startswith("Half\n[The answer is incomplete. TruncatedStreamError: anthropic:")


def test_what_a_saved_notebook_holds(serve):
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


def test_the_example_notebook():
    notebook = executed(nbformat.read(ROOT / "examples" / "notebook.ipynb", as_version=4))
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert "<table>" in shown and "The answer is incomplete" in shown
