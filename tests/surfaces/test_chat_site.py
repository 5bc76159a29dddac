"""The example site in headless Chromium."""

import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
import requests
from browser import chromium, expect, page  # noqa: F401
from support import PATIENCE, ROOT, eventually, free_port, is_listening

from streamfold.testing import Cite, Cut, End, ErrorReply, Refuse, Reply, ScriptedProvider, Stall, Think

pytestmark = pytest.mark.xdist_group("chromium")

SERVE = [sys.executable, str(ROOT / "examples" / "chat_site" / "serve.py")]
PHONE = {"width": 360, "height": 640}
STOPPED = "The answer was stopped, so it is incomplete."


@contextmanager
def chat_site(folder, port, provider=None):
    model = ["openai-chat:m", "--base-url", provider.url] if provider else []
    with subprocess.Popen([*SERVE, *model, "--port", str(port), "--database", folder / "db"]) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None, patience=90)
            yield process
        finally:
            process.kill()


class Tab:
    def __init__(self, page, url):  # noqa: F811
        self.page, self.url = page, url
        self.input, self.problem = page.get_by_label("Question"), page.get_by_role("alert")
        self.questions, self.answers = page.locator(".question"), page.locator(".answer")
        self.notices = page.locator("article .notice")
        page.goto(url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def ask(self, question):
        self.input.fill(question)
        self.button("Send").click()

    def expect(self, *answers, live=False):
        expect(self.answers).to_have_text(list(answers))
        expect(self.page.locator("[aria-busy=true]")).to_have_count(int(live))

    def another(self):
        return Tab(self.page.context.new_page(), self.url)


class Model:
    """A provider that the test scripts as it goes."""

    def __init__(self):
        self.script = []
        self.provider = ScriptedProvider(lambda request: self.script.pop(0))
        self.requests = self.provider.requests

    def last_history(self):
        return [turn["content"] for turn in self.requests[-1].json["messages"]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, port = Model(), free_port()
    with model.provider, chat_site(tmp_path_factory.mktemp("site"), port, model.provider):
        yield model, f"http://127.0.0.1:{port}"


@pytest.fixture
def model(server):
    server[0].script.clear()
    server[0].requests.clear()
    return server[0]


@pytest.fixture
def tab(server, page):  # noqa: F811
    return Tab(page, server[1])


def test_an_answer_goes_on_after_a_reload_and_in_a_second_tab(tab, model):
    begun, seen = threading.Event(), threading.Event()
    model.script.append(Reply(begun.wait, Think("Hm"), "One", seen.wait, " two"))
    tab.ask("Count")
    tab.expect("", live=True)
    tab.page.reload()
    expect(tab.questions).to_have_text(["Count"])
    begun.set()
    tab.expect("One", live=True)
    tab.page.reload()
    second = tab.another()
    second.expect("One", live=True)
    seen.set()
    for each in (second, tab):
        each.page.bring_to_front()
        each.expect("One two")
        expect(each.page.locator(".reasoning p")).to_have_text("Hm")
        expect(each.notices).to_have_text([""])
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("ending", "notice"),
    [
        (End("length"), "The answer is incomplete: it reached the length limit."),
        (Cut(), "The answer is incomplete. The connection to the model's provider failed."),
    ],
)
def test_an_incomplete_answer_says_so_and_can_be_continued(tab, model, ending, notice):
    seen = threading.Event()
    model.script += [Reply("One two", ending), Reply(" three", seen.wait, " four"), "Yes"]
    tab.ask("Count")
    expect(tab.notices).to_have_text([notice])
    tab.page.reload()
    expect(tab.notices).to_have_text([notice])
    tab.button("Continue").dblclick()
    tab.expect("One two three", live=True)
    tab.page.reload()
    tab.expect("One two three", live=True)
    seen.set()
    tab.expect("One two three four")
    expect(tab.notices).to_have_text([""])
    tab.ask("Done?")
    tab.expect("One two three four", "Yes")
    assert (model.last_history(), len(model.requests)) == (["Count", "One two three four", "Done?"], 3)


def test_a_continuation_that_fails_keeps_the_text(tab, model):
    model.script += [Reply("One", End("length")), ErrorReply(401), " two"]
    tab.ask("Count")
    tab.button("Continue").click()
    eventually(lambda: len(model.requests) == 2)
    tab.expect("One")
    expect(tab.notices).to_contain_text("incomplete")
    tab.button("Continue").click()
    tab.expect("One two")


@pytest.mark.parametrize(
    ("reply", "text", "notice"),
    [
        (Reply("So", End("content_filter")), "So", "The answer is incomplete: a content filter stopped it."),
        (Reply(Refuse("No.")), "No.", "The model declined to answer."),
        (Reply(Think("Hm"), End("length")), "", "The answer is incomplete: it reached the length limit."),
        (ErrorReply(404, "org-4711"), "", "No answer arrived. The model's provider rejected the request."),
    ],
)
def test_an_answer_that_cannot_go_on_says_why_and_can_be_tried_again(tab, model, reply, text, notice):
    model.script += [reply, "Better"]
    tab.ask("Hi")
    expect(tab.notices).to_have_text([notice])
    tab.expect(text)
    assert "org-4711" not in tab.page.request.get(tab.url).text()
    tab.button("Try again").click()
    tab.expect("Better")
    assert model.last_history() == ["Hi"]


def test_new_chat_stops_the_answer_and_forgets_it(tab, model):
    model.script += [Reply("Old", Stall()), "Fresh"]
    tab.ask("First")
    second = tab.another()
    second.expect("Old", live=True)
    tab.button("New chat").click()
    assert model.requests[0].hung_up.wait(PATIENCE)
    second.expect()
    tab.expect()
    tab.ask("Second")
    tab.expect("Fresh")
    assert model.last_history() == ["Second"]


def test_a_question_right_after_stop_follows_the_stopped_answer(tab, model):
    model.script += [Reply("So far", Stall()), "Next"]
    tab.ask("First")
    tab.expect("So far", live=True)
    tab.input.fill("Second")
    tab.page.evaluate("for (const id of ['stop', 'send']) document.getElementById(id).click()")
    tab.expect("So far", "Next")
    expect(tab.notices).to_have_text([STOPPED, ""])
    expect(tab.button("Continue")).to_have_count(0)
    assert model.last_history() == ["First", "So far", "Second"] and model.requests[0].hung_up.wait(PATIENCE)


def test_a_second_click_on_send_does_nothing(tab, model):
    seen = threading.Event()
    model.script.append(Reply("One", seen.wait, " two"))
    tab.input.fill("Hi")
    box = tab.button("Send").bounding_box()
    tab.button("Send").dblclick()
    tab.expect("One", live=True)
    tab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    seen.set()
    tab.expect("One two")
    assert len(model.requests) == 1


def test_a_failed_send_keeps_the_question_and_sending_again_asks_once(tab, model):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    model.script.append("Hello")
    for failure, problem in [
        (lambda route: route.fulfill(status=502), "error (502)"),
        (lose_the_reply, "cannot be reached"),
    ]:
        tab.page.route("**/ask", failure, times=1)
        tab.ask("Hi")
        expect(tab.problem).to_contain_text(problem)
        expect(tab.input).to_have_value("Hi")
    tab.button("Send").click()
    tab.expect("Hello")
    expect(tab.input).to_have_value("")
    assert len(model.requests) == 1


def test_a_question_that_the_site_refuses_stays_in_the_input(tab, model):
    tab.ask("x" * 50_001)
    expect(tab.problem).to_have_text("A question can have at most 50,000 characters.")
    model.script.append(Reply("One", Stall()))
    tab.ask("First")
    tab.expect("One", live=True)
    tab.input.fill("Too soon")
    tab.input.press("Enter")
    expect(tab.problem).to_have_text("Wait for the last answer, or stop it.")
    expect(tab.input).to_have_value("Too soon")
    tab.button("Stop").click()
    expect(tab.problem).to_be_hidden()


def test_retries_and_silence_are_shown_and_a_restart_is_cleared(tab, model):
    seen = threading.Event()
    model.script += [Reply(Think("Void"), Cut()), Reply(seen.wait, Think("Hm"), "One", Stall())]
    tab.ask("Hi")
    expect(tab.notices).to_contain_text("Retrying (1 of 10)")
    expect(tab.notices).to_contain_text("Waiting for the model (")
    seen.set()
    tab.expect("One", live=True)
    expect(tab.page.locator(".reasoning p")).to_have_text("Hm")
    expect(tab.notices).not_to_contain_text("Retrying")


def test_markdown_and_sources_are_rendered_and_inert(tab, model):
    html = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
    links = "[good](https://example.com/a) [bad](javascript:window.ran=1) [own](/clear) ![x](/leak.png)"
    sources = (
        Cite(" ", url="https://example.com/b", title=html),
        Cite(" ", url="javascript:window.ran=1", title="Bad"),
    )
    model.script.append(Reply(f"**Bold** {links}\n\n```html\n{html}\n```\n\n{html}", *sources))
    tab.ask(html)
    for _ in ("live", "after a reload"):
        expect(tab.page.locator(".sources li")).to_have_text([html, "Bad"])
        expect(tab.answers.locator("strong")).to_have_text("Bold")
        expect(tab.answers.locator("pre code")).to_have_text(html)
        expect(tab.page.locator("article :is(script, img)")).to_have_count(0)
        hrefs = tab.page.locator("article a").evaluate_all("links => links.map(link => link.href)")
        assert hrefs == ["https://example.com/a", "https://example.com/b"]
        assert tab.page.evaluate("window.ran") is None
        tab.page.reload()


def test_on_a_phone_nothing_is_too_wide_and_the_last_notice_is_in_view(tab, model):
    tab.page.set_viewport_size(PHONE)
    table = "|" + " column |" * 12 + "\n|" + "---|" * 12
    text = "Line\n\n" * 30 + f"```\n{'code ' * 60}\n```\n\n{table}\n\n{'word' * 60}"
    model.script.append(Reply(text, Cite(".", url="https://example.com/" + "a" * 200), End("length")))
    tab.ask("q" * 200)
    for _ in ("live", "after a reload"):
        for element in (tab.button("Continue"), tab.notices):
            expect(element).to_be_in_viewport(ratio=1)
        notice, footer = tab.notices.bounding_box(), tab.page.locator("footer").bounding_box()
        assert notice["y"] + notice["height"] <= footer["y"]
        assert (
            tab.page.locator("html, main").evaluate_all("all => all.map(one => one.scrollWidth)") == [360] * 2
        )
        tab.page.reload()
    expect(tab.notices).to_be_in_viewport(ratio=1)
    tab.input.fill("A long question\n" * 8)
    expect(tab.button("Continue")).to_be_in_viewport(ratio=1)


def test_a_stranger_can_neither_read_nor_stop_an_answer(tab, model, chromium):  # noqa: F811
    seen = threading.Event()
    model.script.append(Reply("One", seen.wait, " two"))
    tab.ask("Hi")
    tab.expect("One", live=True)
    key = tab.page.request.get(f"{tab.url}/exchanges").json()["exchanges"][0]["key"]
    with requests.Session() as stranger:
        stranger.get(tab.url)
        assert stranger.get(f"{tab.url}/answers/{key}/events").status_code == 404
        assert stranger.post(f"{tab.url}/ask", {"question": "No token"}).status_code == 403
        token = {"X-CSRFToken": stranger.cookies["csrftoken"]}
        assert stranger.post(f"{tab.url}/answers/{key}/stop", headers=token).json()["exchanges"] == []
    seen.set()
    tab.expect("One two")


def test_the_exchange_outlives_a_server_that_is_stopped_or_killed(page, serve, tmp_path):  # noqa: F811
    provider, port = serve(Reply("One", Stall()), Reply(" two", Stall()), " three"), free_port()
    with chat_site(tmp_path, port, provider) as process:
        tab = Tab(page, f"http://127.0.0.1:{port}")
        tab.ask("Count")
        tab.expect("One", live=True)
        process.terminate()
        process.wait(PATIENCE)
    with chat_site(tmp_path, port, provider) as process:
        expect(tab.notices).to_have_text([STOPPED])
        tab.button("Continue").click()
        tab.expect("One two", live=True)
        process.kill()
        expect(tab.notices).to_contain_text("Reconnecting")
    with chat_site(tmp_path, port, provider):
        expect(tab.notices).to_have_text(["The answer is incomplete. The answer was cut off."])
        tab.button("Continue").click()
        tab.expect("One two three")


@pytest.mark.parametrize(
    ("model_name", "cause"), [("antropic:claude", "antropic"), ("anthropic:claude", "ANTHROPIC_API_KEY")]
)
def test_a_wrong_setting_is_reported_at_the_start(model_name, cause, tmp_path):
    command = [*SERVE, model_name, "--port", str(free_port()), "--database", tmp_path / "db"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_the_site_starts_on_the_scripted_provider(page, tmp_path):  # noqa: F811
    port = free_port()
    with chat_site(tmp_path, port):
        tab = Tab(page, f"http://127.0.0.1:{port}")
        expect(page.locator(".model")).to_have_text("scripted provider")
        tab.ask("limit")
        tab.button("Continue").click()
        expect(tab.answers).to_contain_text("in the middle of a sentence.")
        tab.ask("Why?")
        expect(tab.answers.last).to_contain_text("This answer is scripted")
