"""The recipes and the script of docs/web.md, as the page prints them."""

import os
import re
import shutil
import threading

import pytest
import requests
from browser import chromium, expect, page  # noqa: F401
from support import PATIENCE, ROOT, browser_events, free_port, missing, server_process

import streamfold as sf
from streamfold._surfaces.web.html.blocks import answer_blocks
from streamfold.testing import Cut, ErrorReply, Reply, ScriptedProvider, Think

pytestmark = pytest.mark.xdist_group("web-page")
MANUAL = (ROOT / "docs" / "web.md").read_text("utf-8")
PACKAGES = ROOT / "tests" / "surfaces" / "ai_sdk" / "node_modules"
STRICT_POLICY = """
@app.after_request
def add_policy(response):
    response.headers["Content-Security-Policy"] = "default-src 'self'"
    return response
"""


def snippet(heading):
    return re.search(rf"(?ms)^```{heading}\n(.*?)^```", MANUAL)[1]


def variables(provider):
    return {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "docs-key"}


def run_recipe(name, folder, provider, addition=""):
    (folder / f"{name}.py").write_text(snippet(f"python {name}.py") + addition)
    port, environment = free_port(), {**os.environ, **variables(provider), "PYTHONPATH": str(ROOT)}
    command = (
        ["uvicorn", f"{name}:app", "--port", port]
        if name == "fastapi_app"
        else ["gunicorn", f"{name}:app", "--threads", 4, "--bind", f"127.0.0.1:{port}"]
    )
    return server_process(port, "-m", *command, cwd=folder, env=environment)


@pytest.mark.parametrize("name", ["fastapi_app", "flask_app"])
def test_a_server_recipe(name, serve, tmp_path):
    provider = serve("Blue")
    with run_recipe(name, tmp_path, provider) as url:
        url += "/ask?question=Why"
        events = list(browser_events(requests.get(url, stream=True, timeout=PATIENCE)))
        assert requests.get(url, headers={"Last-Event-ID": "streamfold"}, timeout=PATIENCE).status_code == 204
    assert "Blue" in str(events) and events[-1]["finish_reason"] == "stop" and len(provider.requests) == 1


@pytest.fixture(scope="module")
def htmx_site(tmp_path_factory):
    if not (PACKAGES / "htmx.org").exists():
        missing("this needs `npm install` in tests/surfaces/ai_sdk")
    folder, script = tmp_path_factory.mktemp("htmx"), []
    (static := folder / "static").mkdir()
    shutil.copy(PACKAGES / "htmx.org/dist/htmx.min.js", static)
    shutil.copy(PACKAGES / "htmx-ext-sse/sse.js", static)
    shutil.copy(ROOT / "streamfold/django/static/streamfold/answer.css", static)
    (static / "answer.js").write_text(snippet("js"))
    with (
        ScriptedProvider(lambda request: script.pop(0)) as provider,
        run_recipe("htmx_app", folder, provider, STRICT_POLICY) as url,
    ):
        yield url, script


@pytest.mark.parametrize("reader", ["htmx", "script"])
def test_a_browser_shows_the_answer_and_keeps_a_selection(htmx_site, page, reader):  # noqa: F811
    url, script = htmx_site
    void, selected = threading.Event(), threading.Event()
    start = "Some **words**.\n\n```python\nfirst = '" + "wide " * 100 + "'\nsecond = 2\n"
    rest = (
        "import os\n```\n\n| a | b |\n|---|--:|\n| 1 | $x^2$ |\n| *3* | 4 |\n\n- مرحبا\n\n- بند\n\n<b>End</b>"
    )
    script += [Reply(Think("Void"), void.wait, Cut()), Reply(Think("Hm"), start, selected.wait, *rest)]
    problems = []
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.goto(url)
    if reader == "htmx":
        page.get_by_label("Question").fill("Why?")
        page.keyboard.press("Enter")
    else:
        [events] = re.findall('sse-connect="(.*?)"', requests.post(f"{url}/ask", {"question": "Why?"}).text)
        show = "async (url) => (await import('/static/answer.js')).showAnswer(url, document.body)"
        page.evaluate(show, events)
    expect(page.locator(".sf-reasoning")).to_have_text("ReasoningVoid")
    void.set()
    expect(page.locator("pre")).to_contain_text("second = 2")
    page.get_by_text("Reasoning").click()
    page.locator("pre").evaluate(
        "(pre) => { pre.scrollLeft = 50; getSelection().selectAllChildren(pre.querySelector('.sf-string')) }"
    )
    selected.set()
    expect(page.locator(".sf-answer > p").last).to_have_text("<b>End</b>")
    assert page.evaluate("getSelection().toString()").startswith("'wide wide")
    assert page.locator("pre").evaluate("(pre) => pre.scrollLeft") == 50
    expect(page.get_by_text("Hm")).to_be_visible()
    expect(page.locator(".sf-answer ul")).to_have_css("direction", "rtl")
    expect(page.locator(".sf-notice")).to_be_empty()

    page.get_by_text("Reasoning").click()
    expect(page.locator(".htmx-added, .htmx-settling")).to_have_count(0)
    stored = "".join(answer_blocks([sf.Response([sf.Reasoning("Hm"), sf.Text(start + rest)])]))
    parsed = "(html) => Object.assign(document.createElement('div'), { innerHTML: html }).innerHTML"
    assert page.locator(".sf-answer").inner_html() == page.evaluate(parsed, stored)
    assert problems == script == []


def test_the_streamlit_recipe(serve, monkeypatch):
    try:
        from streamlit.testing.v1 import AppTest
    except ImportError:
        missing("this needs streamlit, from the `test-streamlit` extra")
    provider = serve("Blue", Reply("Half", Cut()), ErrorReply(400, "org-4711"))
    for name, value in variables(provider).items():
        monkeypatch.setenv(name, value)
    app = AppTest.from_string(snippet("python streamlit_app.py"), default_timeout=PATIENCE).run()
    for question in ("Sky?", "Sea?", "Sun?"):
        app.chat_input[0].set_value(question).run()
    assert [each.value for each in app.markdown] == ["Sky?", "Blue", "Sea?", "Half", "Sun?"]
    assert [each.value for each in app.caption] == ["This answer is not whole."]
    assert [each.value for each in app.error] == [sf.BadRequestError.summary] and not app.exception
    assert b"Blue" in provider.requests[-1].body
