"""The Django page's recipes, as a site's own tests would use them."""

import os
import re
import subprocess
import sys

import requests
from support import ROOT, browser_events, free_port, server_process

SITES_TESTS = """
import os
from unittest.mock import patch

from celery import Celery
from celery.contrib.testing.worker import start_worker
from django.contrib.auth.models import User
from django.test import TestCase, TransactionTestCase
from django.urls import include, path, reverse

import page

with patch.dict(os.environ):  # the guard would take the scripted provider's address away
    import offline

page.urlpatterns.append(path("queued/", include(page.QueuedSupport.urls())))


class InATransaction(TestCase):
    def test_a_chat(self):
        conversation = page.Conversation.objects.create()
        page.client.chat(conversation).complete("Why?")
        self.assertEqual(page.client.chat(conversation).messages[-1].text, "Air scatters blue light.")


class Views(TransactionTestCase):
    def ask(self, namespace):
        self.client.force_login(User.objects.create(username="ann"))
        url = self.client.post(reverse(f"{namespace}:new")).url
        self.assertEqual(self.client.post(f"{url}send/", {"message": "Why?"}).status_code, 202)
        self.assertIn(b'"finish_reason":"stop"', b"".join(self.client.get(f"{url}events/")))
        self.assertContains(self.client.get(url), "Air scatters blue light.")

    def test_on_a_thread(self):
        self.ask("support")

    def test_in_celery(self):
        app = Celery(broker="memory://", broker_transport_options={"polling_interval": 0.05})
        with start_worker(app, perform_ping_check=False):
            self.ask("queuedsupport")
"""


def test_the_recipes_work_in_a_sites_own_tests(serve, tmp_path):
    provider, text = serve("Air scatters blue light."), (ROOT / "docs" / "django.md").read_text("utf-8")
    snippets = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    # The one that queries at once is run with the other pages' snippets.
    definitions = [each for each in snippets if "objects.create" not in each]
    (tmp_path / "page.py").write_text("\n".join([*definitions, "from streamfold.django.models import *"]))
    (tmp_path / "test_site.py").write_text(SITES_TESTS)
    variables = {
        "ANTHROPIC_BASE_URL": provider.url,
        "ANTHROPIC_API_KEY": "docs-key",
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests", ROOT / "tests" / "docs"))),
    }
    command = [sys.executable, "-m", "django", "test", "--settings=doc_settings"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0 and "Ran 3 tests" in done.stderr, done.stderr
    assert len(provider.requests) == 3


def test_the_tutorial_as_it_is_printed(tmp_path):
    text, site = (ROOT / "docs" / "tutorial-django.md").read_text("utf-8"), tmp_path / "shop"
    environment, port = os.environ | {"PYTHONPATH": str(ROOT)}, free_port()
    subprocess.run([sys.executable, "-m", "django", "startproject", "shop"], cwd=tmp_path, check=True)
    for name, addition in re.findall(r"(?ms)^```python (\S+)\n(.*?)^```", text):
        (site / name).write_text((site / name).read_text("utf-8") + addition, "utf-8")
    subprocess.run([sys.executable, "manage.py", "migrate", "-v0"], cwd=site, env=environment, check=True)
    command = ["manage.py", "runserver", "--noreload", port]
    with server_process(port, *command, cwd=site, env=environment) as url, requests.Session() as visitor:
        visitor.get(url)
        visitor.headers["X-CSRFToken"] = visitor.cookies["csrftoken"]
        chat = visitor.post(f"{url}/new/").url
        visitor.post(f"{chat}send/", {"message": "Cancel my order"}).raise_for_status()
        events = browser_events(visitor.get(f"{chat}events/", stream=True))
        [[call]] = [event["pending"] for event in events if event["type"] == "finish"]
        visitor.post(f"{chat}proceed/", {"approve": call["id"]}).raise_for_status()
        assert '"finish_reason":"stop"' in visitor.get(f"{chat}events/").text
        assert "Order 1041 is cancelled." in visitor.get(chat).text
        assert "Django administration" in visitor.get(f"{url}/admin/").text
