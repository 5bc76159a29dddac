"""The example site in headless Chromium."""

import shutil
import threading

import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from support import PATIENCE, ROOT, eventually, free_port, missing, server_process

from streamfold.testing import Cut, ErrorReply, Reply, Stall, Think

pytestmark = pytest.mark.xdist_group("chromium")

HOSTILE = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    chromium = (
        shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium is not on PATH")
    )
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY).new_page()


def chat_site(tmp_path, *arguments):
    port, script = free_port(), ROOT / "examples" / "chat_site" / "serve.py"
    return server_process(port, script, *arguments, "--port", port, "--database", tmp_path / "chat.sqlite3")


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.keyboard.press("Enter")
    return page.locator("article").last


def test_a_conversation(page, serve, tmp_path):
    seen = threading.Event()
    provider = serve(
        ErrorReply(529, headers={"retry-after": "2"}),
        Reply(Think("Void"), Cut()),
        Reply(Think("A thought"), "Look:", seen.wait, HOSTILE),
        Reply("So far", Stall()),
        Reply("Half", Cut(clean=True)),
    )
    with chat_site(tmp_path, "anthropic:m", "--base-url", provider.url) as url:
        page.goto(url)
        first = ask(page, "First")
        expect(first.locator(".notice")).to_contain_text("Retrying (1 of 10)")
        expect(first.locator(".answer")).to_have_text("Look:")
        seen.set()
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        expect(first.locator(".reasoning p")).to_be_hidden()

        expect(ask(page, "Second").locator(".answer")).to_have_text("So far")
        page.get_by_role("button", name="Stop").click()
        assert provider.requests[-1].hung_up.wait(PATIENCE)
        eventually(lambda: "So far" in page.request.get(url).text())

        ask(page, "Third")
        for _ in ("live", "after a reload"):
            expect(page.locator(".answer")).to_have_text([f"Look:{HOSTILE}", "So far", "Half"])
            expect(page.locator(".notice")).to_have_text(
                ["", "The answer was stopped.", "The answer was cut off."]
            )
            expect(page.locator(".reasoning p")).to_have_text(["A thought", "", ""])
            assert page.evaluate("window.ran") is None
            page.reload()
        assert [turn["role"] for turn in provider.requests[-1].json["messages"]] == [
            "user",
            "assistant",
        ] * 2 + ["user"]

        assert requests.post(f"{url}/ask", {"question": "No token"}).status_code == 403
        page.get_by_role("button", name="New chat").click()
        expect(page.locator("article")).to_have_count(0)


def test_it_starts_on_the_scripted_provider(page, tmp_path):
    with chat_site(tmp_path) as url:
        page.goto(url)
        expect(page.locator(".model")).to_have_text("scripted provider")
        expect(ask(page, "Why?").locator(".answer")).to_contain_text("You asked: Why?")
