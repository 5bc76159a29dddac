"""The page of `ChatViews`, on the example site, in headless Chromium."""

import os
import re
import runpy
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest
import requests
from browser import chromium, expect  # noqa: F401
from support import PATIENCE, ROOT, eventually, free_port, is_listening, missing, of_type, server_process

import streamfold as sf
from streamfold.testing import (
    CallTool,
    Cite,
    Cut,
    End,
    ErrorReply,
    HttpReply,
    Refuse,
    Reply,
    ScriptedProvider,
    Stall,
    Think,
)

pytestmark = pytest.mark.xdist_group("chromium")

EXAMPLE = ROOT / "examples" / "chat_site"
SERVE = [sys.executable, str(EXAMPLE / "serve.py")]
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
STOPPED, CUT_OFF = "The answer was stopped.", "The answer was cut off."
WAIT, UNREACHABLE = "Wait for the last answer, or stop it.", "The site cannot be reached. Trying again…"
SLOW = 90  # seconds for a real model
UNCONFIRMED = "The site did not confirm that. It is safe to try again."


@contextmanager
def running(port, command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None, patience=90)
            yield process
        finally:
            process.kill()


def example_site(folder, port, provider=None):
    model = ["openai-chat:m", "--base-url", provider.url] if provider else []
    return running(port, [*SERVE, *model, "--port", str(port), "--database", folder / "db"])


def environment(folder, **variables):
    paths = os.pathsep.join([str(EXAMPLE), os.environ.get("PYTHONPATH") or str(ROOT)])
    return {**os.environ, "PYTHONPATH": paths, "CHAT_DATABASE": str(folder / "db"), **variables}


def extended_site(folder, port, provider, model="openai-chat:m"):
    command = [sys.executable, "-m", "chat_page_site", "runserver", f"127.0.0.1:{port}", "--noreload"]
    variables = environment(folder, CHAT_MODEL=model, CHAT_BASE_URL=provider.url)
    return running(port, command, env=variables, cwd=ROOT / "tests" / "surfaces")


def let_a_day_pass(folder):
    """For the live answers, which are kept for an hour."""
    with closing(sqlite3.connect(folder / "db")) as database, database:
        database.execute(
            "UPDATE streamfold_liveanswer"
            " SET held_until = datetime(held_until, '-1 day'), expires_at = datetime(expires_at, '-1 day')"
        )


class Tab:
    def __init__(self, page, url):
        self.page = page
        self.input, self.problem = page.get_by_label("Message", exact=True), page.get_by_role("alert")
        self.questions, self.answers = page.locator(".sf-question"), page.locator(".sf-answer")
        self.notices, self.scroller = page.locator(".sf-notice"), page.locator("#sf-scroller")
        self.chats = page.get_by_role("navigation").get_by_role("link")
        self.followed = set()
        page.on("request", lambda request: "/events/" in request.url and self.followed.add(request))
        for ending in ("requestfinished", "requestfailed"):
            page.on(ending, lambda request: self.followed.discard(request))
        page.goto(url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def ask(self, question):
        self.input.fill(question)
        self.button("Send").click()

    def press(self, name):
        self.button(name).first.press("Enter")

    def attach(self, **files):
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach").click()
        chooser.value.set_files(
            [{"name": name, "mimeType": "text/plain", "buffer": data} for name, data in files.items()]
        )

    def expect(self, *answers, live=False):
        expect(self.answers).to_have_text(list(answers))
        expect(self.page.locator("[aria-busy=true]")).to_have_count(int(live))

    def expect_problem(self, text):
        expect(self.problem).to_have_text(text, use_inner_text=True)

    def until(self, condition):
        """Playwright hears of requests only while it is called."""
        eventually(lambda: self.page.wait_for_timeout(10) or condition())

    def another(self):
        return Tab(self.page.context.new_page(), self.page.url)

    def log_in(self, name):
        self.page.locator("[name=name]").fill(name)
        self.page.keyboard.press("Enter")

    def set_hidden(self, hidden):
        """A headless browser has only visible tabs."""
        self.page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )


class Model:
    """A provider that the test scripts as it goes."""

    def __init__(self):
        self.script, self.gates = [], []
        self.provider = ScriptedProvider(lambda request: self.script.pop(0))
        self.requests = self.provider.requests

    def gate(self):
        self.gates.append(threading.Event())
        return self.gates[-1]

    def last_history(self):
        return [turn["content"] for turn in self.requests[-1].json["messages"][1:]]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model, port = Model(), free_port()
    with model.provider, extended_site(tmp_path_factory.mktemp("site"), port, model.provider):
        yield model, f"http://127.0.0.1:{port}"


@pytest.fixture
def model(server):
    model = server[0]
    model.script.clear()
    model.requests.clear()
    yield model
    while model.gates:
        model.gates.pop().set()


@pytest.fixture
def visit(chromium):  # noqa: F811
    """Opens a new visitor's tab. An uncaught error, or a breach of the site's policy, fails the test."""
    contexts, errors = [], []

    def visit(url, **options):
        contexts.append(context := chromium.new_context(**options))
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        return Tab(context.new_page(), url)

    yield visit
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def url(server):
    return server[1]


@pytest.fixture
def tab(visit, url):
    return visit(url)


@pytest.fixture
def member(visit, url, request):
    tab = visit(f"{url}/members/")
    tab.log_in(request.node.name)
    return tab


def test_an_answer_goes_on_after_a_reload_and_in_a_second_tab(tab, model):
    begun, seen = model.gate(), model.gate()
    model.script.append(Reply(begun.wait, Think("Hm"), "One", seen.wait, " two"))
    tab.page.evaluate("window.isFirstLoad = true")
    tab.ask("Count")
    tab.expect("", live=True)
    expect(tab.page).to_have_title("Count")
    assert re.search("/[-0-9a-f]{36}/$", tab.page.url) and tab.page.evaluate("window.isFirstLoad")
    assert "default-src 'self';" in tab.page.reload().headers["content-security-policy"]
    expect(tab.questions).to_have_text(["Count"])
    begun.set()
    tab.expect("ReasoningHmOne", live=True)
    tab.page.reload()
    second = tab.another()
    second.expect("ReasoningHmOne", live=True)
    seen.set()
    for each in (second, tab):
        each.expect("ReasoningHmOne two")
        expect(each.notices).to_have_text([""])
        expect(each.page.get_by_role("status")).to_have_text("The answer is complete.")
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("ending", "notice"),
    [
        (End("length"), "The answer reached the length limit."),
        (Cut(), "The connection to the model's provider failed."),
    ],
)
def test_an_incomplete_answer_says_so_and_can_be_continued(tab, model, ending, notice):
    seen = model.gate()
    model.script += [Reply("One two", ending), Reply(" three", seen.wait, " four"), "Yes"]
    tab.ask("Count")
    expect(tab.button("Continue")).to_be_visible()
    tab.page.reload()
    expect(tab.notices).to_have_text([notice])
    tab.button("Continue").dblclick()
    tab.expect("One two three", live=True)
    tab.expect_problem("")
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
    expect(tab.notices).to_contain_text("provider")
    tab.expect("One")
    tab.button("Continue").click()
    tab.expect("One two")


def test_an_answer_that_cannot_go_on_says_why(tab, model):
    for reply, notice in [
        (Reply("So", End("content_filter")), "The answer was stopped by a content filter."),
        (Reply(Refuse("No.")), "The model declined to answer."),
        (Reply(" "), "The answer is empty."),
        (ErrorReply(404, "org-4711"), "The model's provider rejected the request."),
    ]:
        model.script.append(reply)
        tab.ask("Hi")
        expect(tab.notices.last).to_have_text(notice)
        expect(tab.button("Stop")).to_be_hidden()
    assert "org-4711" not in tab.page.request.get(tab.page.url).text()
    model.script.append("Better")
    tab.button("Try again").click()
    tab.expect("So", "No.", "", "Better")


def test_new_chat_deletes_nothing_and_deleting_asks_first(tab, model, url):
    model.script += [Reply("Old", Stall()), "Fresh"]
    tab.ask("First")
    tab.expect("Old", live=True)
    tab.link("New chat").click()
    tab.expect()
    tab.ask("Second")
    tab.expect("Fresh")
    assert model.last_history() == ["Second"]
    tab.link("First").click()
    tab.expect("Old", live=True)
    second = tab.another()
    second.input.fill("A draft")
    tab.page.once("dialog", lambda dialog: dialog.dismiss())
    tab.button("Delete “Second”").click()
    tab.page.once("dialog", lambda dialog: dialog.accept())
    held = []  # so that the page finds the chat gone before it hears that deleting has worked
    tab.page.route("**/delete/", lambda route: held.append((route, route.fetch(max_redirects=0))))
    tab.button("Delete “First”").click()
    tab.until(lambda: held)
    for each in (tab, second):
        # It may have looked between the stop and the deletion. It looks again when it gets the focus.
        each.page.evaluate("dispatchEvent(new Event('focus'))")
        expect(each.page).to_have_url(f"{url}/")
        expect(each.chats).to_have_text(["Second"])
        each.expect()
    held[0][0].fulfill(response=held[0][1])
    tab.expect_problem("")
    expect(tab.input).to_be_focused()
    second.expect_problem("That chat was deleted, or your session has ended.")
    expect(second.input).to_have_value("A draft")
    assert model.requests[0].hung_up.wait(PATIENCE)


def test_a_question_right_after_stop_follows_the_stopped_answer(tab, model):
    model.script += [Reply("So far", Stall()), "Next"]
    tab.ask("First")
    tab.expect("So far", live=True)
    tab.input.fill("Second")
    tab.page.evaluate("for (const name of ['stop', 'send']) document.forms[0].elements[name].click()")
    tab.expect("So far", "Next")
    expect(tab.notices).to_have_text([STOPPED, ""])
    expect(tab.button("Continue")).to_have_count(0)
    assert model.last_history() == ["First", "So far", "Second"] and model.requests[0].hung_up.wait(PATIENCE)


def test_a_second_click_on_send_does_nothing(tab, model):
    seen = model.gate()
    model.script.append(Reply("One", seen.wait, " two"))
    tab.input.fill("Hi")
    box = tab.button("Send").bounding_box()
    tab.button("Send").dblclick()
    tab.expect("One", live=True)
    tab.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    seen.set()
    tab.expect("One two")
    expect(tab.chats).to_have_count(1)
    assert len(model.requests) == 1


def test_a_failed_send_keeps_the_question_and_sending_again_asks_once(tab, model):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    model.script.append("Hello")
    for route, failure in [
        ("new", lambda route: route.abort()),
        ("send", lambda route: route.fulfill(status=502)),
        ("send", lambda route: route.fulfill(status=200, body="A proxy's own page")),
        ("send", lose_the_reply),
    ]:
        tab.page.route(f"**/{route}/", failure, times=1)
        tab.ask("Hi")
        tab.expect_problem(UNCONFIRMED)
        expect(tab.input).to_have_value("Hi")
    tab.page.reload()
    tab.expect("Hello")
    expect(tab.input).to_have_value("Hi")
    tab.button("Send").click()
    expect(tab.input).to_have_value("")
    tab.page.reload()
    tab.expect("Hello")
    expect(tab.input).to_have_value("")


def test_a_notice_goes_when_it_stops_being_true(tab, model):
    tab.ask("x" * 50_001)
    tab.expect_problem("A message can have at most 50,000 characters.")
    seen = model.gate()
    model.script += [Reply("One", seen.wait, " two"), "Three"]
    tab.ask("First")
    tab.expect("One", live=True)
    tab.ask("Too soon")
    tab.expect_problem(WAIT)
    seen.set()
    tab.expect("One two")
    tab.expect_problem("")
    tab.page.context.set_offline(True)
    tab.button("Send").click()
    tab.expect_problem(UNREACHABLE)
    tab.page.context.set_offline(False)
    tab.expect_problem(UNCONFIRMED)
    tab.button("Send").click()
    tab.expect("One two", "Three")
    tab.expect_problem("")
    assert model.last_history()[-1] == "Too soon"


def test_an_expired_csrf_token_is_replaced(tab, model):
    model.script += [Reply("One", Stall()), "Two"]
    for act, answers, live in [
        (lambda: tab.ask("First"), ["One"], True),
        (tab.button("Stop").click, ["One"], False),
        (lambda: tab.ask("Second"), ["One", "Two"], False),
    ]:
        tab.page.context.clear_cookies(name="csrftoken")
        act()
        tab.expect(*answers, live=live)


def test_after_a_lost_login_the_draft_is_still_there(member, model, request):
    model.script += ["One", "Two", "Three"]
    member.ask("First")
    member.expect("One")
    member.page.context.clear_cookies()
    member.ask("Second")
    member.link("Log in again").click()
    member.log_in(request.node.name)
    expect(member.input).to_have_value("Second")
    member.button("Send").click()
    member.expect("One", "Two")
    # A file would not outlast leaving the page, so the login gets a tab of its own.
    member.page.context.clear_cookies()
    member.attach(notes=b"Notes")
    member.ask("Third")
    with member.page.expect_popup() as popup:
        member.link("Log in again").click()
    Tab(popup.value, member.page.url).log_in(request.node.name)
    expect(popup.value).to_have_url(member.page.url)
    member.set_hidden(False)
    member.expect_problem("")
    member.button("Send").click()
    member.expect("One", "Two", "Three")
    assert "Notes" in str(model.last_history()[-1])


def test_a_full_context_offers_a_new_chat_with_the_question(tab, model):
    model.script += ["One", ErrorReply(400, "This model's maximum context length is 8192 tokens."), "Two"]
    tab.ask("First")
    tab.expect("One")
    tab.ask('A "long"\nquestion')
    tab.link("Ask in a new chat").click()
    tab.expect()
    expect(tab.input).to_have_value('A "long"\nquestion')
    tab.input.press("Enter")
    tab.expect("Two")
    assert model.last_history() == ['A "long"\nquestion']


def test_retries_are_shown_and_a_restart_is_cleared(tab, model):
    cut, seen = model.gate(), model.gate()
    model.script += [Reply(Think("Void"), cut.wait, Cut()), Reply(seen.wait, Think("Hm"), "One", Stall())]
    tab.ask("Hi")
    tab.expect("ReasoningVoid", live=True)
    cut.set()
    expect(tab.notices).to_contain_text("again")
    seen.set()
    tab.expect("ReasoningHmOne", live=True)
    expect(tab.notices).to_have_text([""])


def test_a_selection_a_code_blocks_scroll_and_unfolded_reasoning_stay(tab, model):
    def expect_undisturbed(text, *, live=True):
        expect(tab.answers).to_contain_text(text)
        expect(tab.button("Stop")).to_be_visible(visible=live)
        assert tab.page.evaluate("getSelection().toString()") == "wide"
        assert tab.page.locator("pre").evaluate("pre => pre.scrollLeft") == 50
        expect(tab.page.get_by_text("Hm")).to_be_visible()

    more, back, again, last = (model.gate() for _ in range(4))
    model.script += [
        Reply(
            Think("Hm"), f"Look:\n\n```\n{'wide ' * 25}", more.wait, "\nmore", back.wait, "\nback", Stall()
        ),
        Reply(again.wait, "\nagain", last.wait, "\n```\n\nDone"),
    ]
    tab.ask("Hi")
    expect(tab.answers).to_contain_text("wide " * 24)
    tab.page.get_by_text("Reasoning").click()
    tab.page.locator("pre").evaluate("""pre => {
        const text = document.createTreeWalker(pre, NodeFilter.SHOW_TEXT).nextNode();
        getSelection().setBaseAndExtent(text, 5, text, 9);
        pre.scrollLeft = 50;
    }""")
    more.set()
    expect_undisturbed("more")
    tab.set_hidden(True)
    tab.until(lambda: not tab.followed)
    back.set()
    tab.until(lambda: "\nback" in tab.page.request.get(tab.page.url).text())
    tab.set_hidden(False)
    expect_undisturbed("back")
    tab.button("Stop").click()
    expect_undisturbed("back", live=False)
    tab.button("Continue").click()
    expect_undisturbed("back")
    again.set()
    expect_undisturbed("again")
    last.set()
    expect_undisturbed("Done", live=False)


def test_the_end_stays_in_view_until_the_visitor_scrolls_up_a_little(tab, model):
    def below():
        return tab.scroller.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight")

    def top():
        return tab.scroller.evaluate("box => box.scrollTop")

    first, second = model.gate(), model.gate()
    model.script.append(Reply("Line\n\n" * 40, "One", first.wait, "\n\nTwo", second.wait, "\n\nThree"))
    tab.ask("Hi")
    expect(tab.page.get_by_text("One", exact=True)).to_be_in_viewport()
    end = top()
    tab.scroller.hover()
    tab.page.mouse.wheel(0, -5)
    eventually(lambda: top() == end - 5)
    first.set()
    expect(tab.answers).to_contain_text("Two")
    assert top() == end - 5
    tab.page.mouse.wheel(0, 500)
    eventually(lambda: below() < 2)
    second.set()
    expect(tab.button("Stop")).to_be_hidden()
    assert below() < 2


def test_stop_works_with_seven_windows_on_one_answer(tab, model):
    seen = model.gate()
    model.script.append(Reply("One", seen.wait, " two", Stall()))
    tab.ask("Count")
    tab.expect("One", live=True)
    tabs = [tab, *(tab.another() for _ in range(6))]
    seen.set()
    for each in tabs:
        each.expect("One two", live=True)
    tab.until(lambda: sum(len(each.followed) for each in tabs) <= 3)
    tab.button("Stop").click()
    for each in tabs:
        expect(each.notices).to_have_text([STOPPED])


def test_without_events_the_answer_still_arrives(tab, model):
    seen = model.gate()
    model.script.append(Reply("One", seen.wait, " two"))
    tab.page.route("**/events/*", lambda route: route.fulfill(status=502))
    tab.ask("Count")
    tab.expect("One", live=True)
    seen.set()
    tab.expect("One two")
    tab.expect_problem("")


def test_an_answer_that_waits_in_a_queue_says_so_and_can_be_stopped(visit, url, model):
    model.script.append("Late")
    tab = visit(f"{url}/queued/")
    expect(tab.button("Attach")).to_be_hidden()
    tab.ask("Hi")
    tab.button("Stop").click()
    tab.button("Try again").click()
    tab.expect("", live=True)
    expect(tab.notices).to_have_text(["Still waiting…"])
    requests.get(f"{url}/work/")
    tab.expect("Late")
    expect(tab.notices).to_have_text([""])


def test_an_answer_that_other_code_writes_is_shown_as_it_grows(member, model):
    seen = model.gate()
    model.script += ["Hello", Reply("One", seen.wait, " two")]
    member.ask("Hi")
    member.expect("Hello")
    requests.get(member.page.url.replace("/members/", "/shell/"))
    eventually(lambda: len(model.requests) == 2)
    member.page.reload()
    member.expect("Hello", "One", live=True)
    seen.set()
    member.expect("Hello", "One two")


def test_each_call_is_approved_or_refused_and_the_focus_is_never_lost(tab, model):
    seen = model.gate()
    calls = [CallTool("refund", {"order": order, "euros": 5}) for order in ("<b>A</b>", "B")]
    model.script += [Reply("Let me see.", *calls), Reply("One", Stall()), Reply(" two", seen.wait)]
    tab.ask("Refund both")
    waiting = tab.page.get_by_role("group", name="refund")
    expect(waiting).to_contain_text(['"order": "<b>A</b>"', '"order": "B"'])
    tab.button("Approve").first.click()
    expect(waiting).to_contain_text(['"order": "B"'])
    expect(waiting).to_have_count(1)
    tab.button("Approve").dispatch_event("click", {"detail": 2})  # the late half of a double click
    for name, text in [("Refuse", "One"), ("Stop", "One"), ("Continue", "One two")]:
        tab.press(name)
        expect(tab.button(name)).to_be_hidden()
        expect(tab.answers.locator("p")).to_have_text(["Let me see.", text])
        expect(tab.page.locator(".sf-call, .sf-result")).to_have_count(4)
        expect(tab.input).to_be_focused()
    tab.button("Stop").focus()
    seen.set()
    expect(tab.input).to_be_focused()
    approved, refused = (turn["content"] for turn in model.requests[1].json["messages"][-2:])
    assert approved == "Refunded 5.00 euros for order <b>A</b>." and "Refunded" not in refused
    assert "Refunded" not in tab.page.content()


def test_files_are_checked_before_they_are_sent(member, model):
    model.script.append("Read")
    member.attach(a=b"1", b=b"2", c=b"3")
    member.expect_problem("A message can have at most 2 files.")
    member.attach(a=b"1" * 2049)
    member.expect_problem("The files of a message can be 2.0 KB in all.")
    member.attach(notes=b"Some notes", program=b"\xff\xfe\0\x80")
    member.ask("Read these")
    expect(member.problem).to_contain_text("The model cannot read the file program.")
    member.button("Remove program").click()
    member.page.route("**/send/", lambda route: route.fulfill(status=413), times=1)
    member.button("Send").click()
    member.expect_problem("The message is too large for this site.")
    member.button("Send").click()
    member.expect("Read")
    expect(member.page.locator(".sf-files li")).to_have_text(["notes"])
    assert "Some notes" in str(model.last_history())


def test_a_site_extends_the_page_and_long_lists_have_a_link_to_the_rest(member, url):
    expect(member.page.get_by_role("heading", level=1)).to_have_text("Members")
    member.page.goto(f"{url}/fill/")
    for link in ("Show earlier messages", "Show all chats"):
        expect(member.page.locator(".number").first).to_have_text("No. 2")
        member.link(link).click()
        expect(member.questions).to_have_count(51)
        expect(member.chats).to_have_count(51)
        member.page.go_back()


def test_line_breaks_maths_and_arabic(tab, model):
    def direction(element):
        return element.evaluate("element => getComputedStyle(element).direction")

    model.script.append("One\ntwo \\(a^2\\)\n\nمرحبا بك")
    tab.input.press_sequentially("سؤال")
    assert direction(tab.input) == "rtl"
    tab.input.press("Shift+Enter")
    tab.input.press_sequentially("ثان")
    for composing in ({"isComposing": True}, {"keyCode": 229}):
        tab.input.dispatch_event("keydown", {"key": "Enter", **composing})
    tab.input.press_sequentially("!")
    tab.input.press("Enter")
    for _ in ("live", "after a reload"):
        first, arabic = (tab.answers.locator("p").nth(number) for number in (0, 1))
        expect(arabic).to_have_text("مرحبا بك")
        expect(first.locator(".sf-math")).to_have_text(r"\(a^2\)")
        assert first.inner_text().startswith("One\ntwo") and tab.questions.inner_text() == "سؤال\nثان!"
        shown = (first, arabic, tab.questions.locator("span"), tab.chats)
        assert list(map(direction, shown)) == ["ltr", "rtl", "rtl", "rtl"]
        tab.page.reload()


def test_markdown_and_sources_are_rendered_and_inert(tab, model):
    html = '"><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
    links = "[good](https://example.com/a) [bad](javascript:window.ran=1) [own](/new/) ![x](/leak.png)"
    sources = (
        Cite(" ", url="https://example.com/b", title=html),
        Cite(" ", url="javascript:window.ran=1", title="Bad"),
    )
    model.script.append(Reply(f"**Bold** {links}\n\n```html\n{html}\n```\n\n{html}", *sources))
    tab.ask(html)
    for _ in ("live", "after a reload"):
        expect(tab.page.locator(".sf-sources > *")).to_contain_text([html, "Bad"])
        expect(tab.answers.locator("strong")).to_have_text("Bold")
        expect(tab.answers.locator("pre code")).to_have_text(html)
        expect(tab.chats).to_have_text([html])
        expect(tab.page.locator("body :is(script, img)")).to_have_count(0)
        hrefs = tab.page.locator("article a").evaluate_all("links => links.map(link => link.href)")
        assert hrefs == ["https://example.com/a", "https://example.com/b"]
        assert tab.page.evaluate("window.ran") is None
        tab.page.reload()


def test_on_a_phone_nothing_is_too_wide_and_the_last_notice_is_in_view(visit, url, model):
    tab = visit(url, **PHONE)
    table = "|" + " column |" * 12 + "\n|" + "---|" * 12
    text = "Line\n\n" * 30 + f"```\n{'code ' * 60}\n```\n\n{table}\n\n{'word' * 60}"
    model.script.append(Reply(text, Cite(".", url="https://example.com/" + "a" * 200), End("length")))
    tab.input.fill("q" * 200)
    tab.input.press("Enter")  # a phone has no Shift+Enter
    expect(tab.input).to_have_value("q" * 200 + "\n")
    tab.button("Send").tap()
    for _ in ("live", "after a reload"):
        for element in (tab.button("Continue"), tab.notices):
            expect(element).to_be_in_viewport(ratio=1)
        widths = tab.page.locator("html, #sf-scroller").evaluate_all("all => all.map(one => one.scrollWidth)")
        assert widths == [360] * 2
        tab.page.reload()
    tab.input.fill("A long question\n" * 8)
    expect(tab.button("Continue")).to_be_in_viewport(ratio=1)
    expect(tab.chats).to_be_hidden()
    tab.button("Chats").tap()
    expect(tab.chats).to_be_in_viewport(ratio=1)


def test_a_killed_answer_is_still_there_a_day_later(visit, serve, tmp_path):
    provider, port = serve(Reply("One", Stall()), " two"), free_port()
    with example_site(tmp_path, port, provider):
        tab = visit(f"http://127.0.0.1:{port}")
        tab.ask("Count")
        tab.expect("One", live=True)
        tab.until(lambda: ">One<" in tab.page.request.get(tab.page.url).text())
    tab.expect_problem(UNREACHABLE)
    let_a_day_pass(tmp_path)
    with example_site(tmp_path, port, provider):
        tab.expect_problem("")
        expect(tab.notices).to_have_text([CUT_OFF])
        tab.page.reload()
        tab.expect("One")
        tab.button("Continue").click()
        tab.expect("One two")


@pytest.mark.parametrize(
    ("model_name", "cause"), [("antropic:claude", "antropic"), ("anthropic:claude", "ANTHROPIC_API_KEY")]
)
def test_a_wrong_setting_is_reported_at_the_start(model_name, cause, tmp_path):
    command = [*SERVE, model_name, "--port", str(free_port()), "--database", tmp_path / "db"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


def test_the_scripted_model_continues_with_the_true_rest_from_anywhere(soak):
    script = runpy.run_path(str(EXAMPLE / "chat" / "scripted.py"))
    script["answer"].__globals__["PACE"] = 0
    whole = script["INTRODUCTION"]
    with ScriptedProvider(script["answer"]) as provider:
        client = provider.client("openai-chat")
        for length in range(len(whole), 0, -1 if soak else -7):
            stopped = sf.Response([sf.Text(whole[:length])], finish_reason="cancelled")
            assert client.complete("Hi", continue_from=stopped).text == whole


def test_the_example_runs_under_asgi_on_the_scripted_model(visit, tmp_path):
    port, variables = free_port(), environment(tmp_path)
    subprocess.run([sys.executable, EXAMPLE / "manage.py", "migrate"], env=variables, check=True)
    with server_process(port, "-m", "uvicorn", "chat.asgi:application", "--port", port, env=variables) as url:
        tab = visit(url)
        tab.ask("Why?")
        expect(tab.answers).to_contain_text("This answer is scripted")
        tab.button("Stop").click()
        tab.button("Continue").click()
        expect(tab.page.locator(".sf-sources")).to_be_visible()
        expect(tab.button("Stop")).to_be_hidden()
        expect(tab.answers.locator("pre")).to_have_count(1)
        expect(tab.answers.locator("p").last).to_have_text("For a real model, start the site with its name.")
        for word, action, text in [
            ("limit", "Continue", "An answer can reach the output limit in the middle of a sentence."),
            ("refund", "Approve", "Refunded 19.90 euros for order A-1042."),
        ]:
            tab.ask(word)
            tab.button(action).click()
            expect(tab.answers.last).to_contain_text(text)
            expect(tab.button("Stop")).to_be_hidden()
        tab.ask("full")
        expect(tab.link("Ask in a new chat")).to_be_visible()


def holding_proxy(serve, root, mark):
    """Passes requests on, and holds the first two answers a few tokens past `mark`."""
    texts = []  # the whole answer after each request
    held = threading.Semaphore(0)

    def relay(request):
        sent = texts[-1] if texts else ""
        texts.append(sent)
        parser, text, tokens = sf.StreamParser("openai-chat"), "", 0
        with requests.post(root + request.path, json=request.json, stream=True) as response:
            for line in response.iter_lines(chunk_size=None):
                if len(texts) <= 2 and tokens >= 4 and line.startswith(b"data:") and texts[-1][-1].isalnum():
                    break
                deltas = of_type(parser.feed(line + b"\n"), sf.TextDelta)
                text += "".join(delta.text for delta in deltas)
                if deltas and not sent.startswith(text):  # llama.cpp echoes a prefill
                    texts[-1] = sent + text.removeprefix(sent)
                    tokens += mark in texts[-1]
                yield line + b"\n"
            else:
                return
        held.release()
        yield Stall()

    return serve(lambda request: HttpReply(relay(request))), texts, held


@pytest.mark.model
@pytest.mark.parametrize(
    ("question", "fence"),
    [("Explain at length why the sky is blue.", ""), ("Write a Python function that sorts a list.", "```")],
    ids=["prose", "code"],
)
def test_a_real_model_goes_on_after_stop_and_after_a_kill(visit, serve, tmp_path, question, fence):
    def words(text):
        return re.findall(r"[^\W\d_]+", re.sub(r"```\w*", "", text))

    def expect_so_far():
        tab.until(lambda: words(tab.answers.inner_text()) == words(texts[-1]))

    root = os.environ.get("STREAMFOLD_REAL_SERVER") or missing("STREAMFOLD_REAL_SERVER is not set")
    proxy, texts, held = holding_proxy(serve, root.strip().rstrip("/").removesuffix("/v1"), fence)
    port, name = free_port(), "llama.cpp:" + os.environ.get("STREAMFOLD_REAL_MODEL", "smol")
    with extended_site(tmp_path, port, proxy, name):
        tab = visit(f"http://127.0.0.1:{port}/short/")
        tab.ask(question)
        assert held.acquire(timeout=SLOW)
        expect_so_far()
        tab.button("Stop").click()
        tab.button("Continue").click()
        assert held.acquire(timeout=SLOW)
        stored = tab.another()
        stored.page.route("**/events/*", lambda route: route.abort())
        stored.page.reload()
        stored.until(lambda: words(stored.answers.inner_text()) == words(texts[-1]))
    let_a_day_pass(tmp_path)
    with extended_site(tmp_path, port, proxy, name):
        expect(tab.notices).to_have_text([CUT_OFF])
        expect_so_far()
        tab.button("Continue").click()
        expect(tab.notices).not_to_have_text([CUT_OFF])
        expect(tab.button("Stop")).to_be_hidden(timeout=SLOW * 1000)
        expect_so_far()
    assert len(texts) == 3 and len(texts[0]) < len(texts[1]) < len(texts[2])
    if fence:  # both cuts were inside the block, which goes on as one
        assert texts[1].count(fence) == 1
        assert words(tab.answers.locator("pre").first.inner_text()) == words(fence + texts[2].split(fence)[1])
