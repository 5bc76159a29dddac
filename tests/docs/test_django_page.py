"""The views and the script of the Django pages, under gunicorn and in Chromium."""

import os
import sqlite3
import threading
from contextlib import closing

import pytest
import requests
from browser import chromium, expect, page  # noqa: F401
from support import PATIENCE, ROOT, free_port, server_process

import streamfold as sf
from streamfold.testing import CallTool, Reply, Stall

pytestmark = pytest.mark.xdist_group("chromium")
CALL = Reply(CallTool("weather", {"city": "Oslo"}))


@pytest.fixture
def start_site(tmp_path):
    def start(provider):
        port, paths = free_port(), [ROOT / "tests" / "docs", ROOT / "examples" / "chat_site"]
        variables = {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "docs-key"}
        environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        command = ["-m", "gunicorn", "django_page_site:wsgi", "--threads", 8, "--bind", f"127.0.0.1:{port}"]
        return server_process(port, *command, cwd=tmp_path, env=environment)

    return start


def saved(folder):
    with closing(sqlite3.connect(folder / "site.sqlite3")) as db:
        return [entry.text for entry in sf.loads(db.execute("select messages from myapp_chat").fetchone()[0])]


def post(url, user="owner", **form):
    token = "t" * 32
    cookies = {"csrftoken": token, "user": user}
    return requests.post(url, {"csrfmiddlewaretoken": token, **form}, cookies=cookies, timeout=4 * PATIENCE)


def test_the_script_goes_on_after_a_reload_and_after_a_stop(start_site, serve, page, tmp_path):  # noqa: F811
    gate, last_gate = threading.Event(), threading.Event()
    provider = serve(CALL, Reply("It is", gate.wait, " snowing", Stall()), Reply(" hard", last_gate.wait))
    with start_site(provider) as url:
        page.goto(f"{url}/1/page", timeout=0)
        page.get_by_role("textbox").fill("Weather?")
        page.get_by_text("Send").click()
        expect(page.locator("#answer")).to_have_text("It is")
        assert saved(tmp_path) == ["Weather?"] and post(f"{url}/1/send", question="Twice").status_code == 409
        page.reload()
        gate.set()
        expect(page.locator("#answer")).to_have_text("It is snowing")
        page.get_by_text("Stop").click()
        expect(page.locator("#notice")).to_have_text("The answer was stopped.")
        page.get_by_text("Continue").click()
        expect(page.locator("#answer")).to_have_text("hard")
        page.reload()
        expect(page.locator("#saved p, #answer")).to_have_text(["Weather?", "", "It is snowing", "hard"])
        last_gate.set()
        expect(page.locator("#saved p, #answer")).to_have_text(["Weather?", "", "It is snowing hard", ""])
        assert post(f"{url}/1/go_on").status_code == post(f"{url}/1/send", question=" ").status_code == 400
    assert saved(tmp_path) == ["Weather?", "", "Snow in Oslo", "It is snowing hard"]
    assert len(provider.requests) == 3


def test_a_run_is_saved_whole_and_only_the_owner_reaches_it(start_site, serve, tmp_path):
    provider = serve(CALL, "It is snowing", "Still")
    with start_site(provider) as url:
        assert '"partial":false' in post(f"{url}/1/ask_with_tools", question="Weather?").text
        assert post(f"{url}/1/send_to_celery", question="Now?").status_code == 202
        assert "Still" in post(f"{url}/1/follow").text
        for view in ("ask_with_tools", "send", "send_to_celery", "follow", "stop", "go_on", "state"):
            assert post(f"{url}/1/{view}", user="stranger", question="Mine?").status_code == 404
    assert saved(tmp_path) == ["Weather?", "", "Snow in Oslo", "It is snowing", "Now?", "Still"]
