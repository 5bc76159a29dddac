"""The test project on gunicorn and uvicorn, which share only its database, and its visitors."""

import json
import os
import subprocess
import sys
import textwrap
import threading
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests
from support import PATIENCE, ROOT, browser_events, eventually, free_port, server_process

from streamfold.testing import ScriptedProvider

HERE = Path(__file__).parent
CSRF_TOKEN = "t" * 32


class Site:
    """Its provider tells the tests' conversations apart by their first question."""

    def __init__(self, folder, database, stack):
        self.folder, self.database, self._stack = folder, database, stack
        self._scripts, self.asked, self._gates = {}, {}, []
        provider = stack.enter_context(ScriptedProvider(self._answer))
        stack.callback(self.open_gates)
        variables = {
            "SITE_FOLDER": folder,
            "SITE_DATABASE": json.dumps(database),
            "SITE_PROVIDER": provider.url,
        }
        variables["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, ROOT / "tests", HERE)))
        self._options = {"env": os.environ | {name: str(value) for name, value in variables.items()}}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._shell = stack.enter_context(
            subprocess.Popen([sys.executable, HERE / "project.py"], **pipes, **self._options)
        )
        stack.callback(self._shell.kill)
        self.shell("")  # it migrates first
        self.gunicorn, self.uvicorn = map(self.start_server, ("gunicorn", "uvicorn"))

    def start_server(self, server):
        port = free_port()
        command = {
            "gunicorn": ["project:wsgi", "--threads", 16, "--bind", f"127.0.0.1:{port}"],
            "uvicorn": ["project:asgi", "--port", port, "--no-access-log"],
        }[server]
        return self._stack.enter_context(server_process(port, "-m", server, *command, **self._options))

    def shell(self, code, **names):
        """Runs code with the names of project.py, and returns its `result`."""
        print(json.dumps([textwrap.dedent(code), names]), file=self._shell.stdin, flush=True)
        reply = json.loads(self._shell.stdout.readline())
        assert "result" in reply, reply["failure"]
        return reply["result"]

    def script(self, *answers):
        """A new question, which gets these answers in order. `asked` has the requests for it."""
        question = f"Question {uuid.uuid4().hex[:8]}"
        self._scripts[question], self.asked[question] = answers, []
        return question

    def _answer(self, request):
        question = next(each for each in list(self._scripts) if each.encode() in request.body)
        asked, answers = self.asked[question], self._scripts[question]
        asked.append(request)
        answer = answers[min(len(asked), len(answers)) - 1]
        return answer(request) if callable(answer) else answer

    def gate(self):
        self._gates.append(threading.Event())
        return self._gates[-1]

    def open_gates(self):
        for gate in self._gates:
            gate.set()

    def refunds(self, order):
        ledger = self.folder / "refunds"
        return ledger.read_text().split().count(str(order)) if ledger.exists() else 0

    def visitor(self, email=None, *, root="/support/", logs_in=True):
        visitor = Visitor(self, root)
        if logs_in:
            visitor.log_in(email or f"{uuid.uuid4().hex}@example.com")
        return visitor


@contextmanager
def running_site(folder, database):
    with ExitStack() as stack:
        yield Site(folder, database, stack)


class Visitor:
    """A path is relative to the visitor's current conversation, or to the root if there is none yet."""

    def __init__(self, site, root):
        self.site, self.root, self.path, self.id = site, root, root, None
        self.cookies = {"csrftoken": CSRF_TOKEN}

    def request(self, method, path, on=None, **options):
        url = (on or self.site.gunicorn) + (path if path.startswith("/") else self.path + path)
        options = {"headers": {"X-CSRFToken": CSRF_TOKEN}, "allow_redirects": False, **options}
        response = requests.request(method, url, cookies=self.cookies, timeout=2 * PATIENCE, **options)
        self.cookies = {**self.cookies, **response.cookies, "csrftoken": CSRF_TOKEN}
        return response

    def get(self, path="", on=None, **options):
        return self.request("GET", path, on, **options)

    def post(self, path, on=None, files=None, **form):
        return self.request("POST", path, on, data=form, files=files)

    def log_in(self, email):
        assert self.get(f"/login/{email}/").ok

    def new(self):
        self.path = self.post(f"{self.root}new/").headers["location"]
        self.id = self.path.removeprefix(self.root).removesuffix("/")
        return self

    def send(self, message, on=None, **form):
        response = self.post("send/", on, message=message, **form)
        assert response.status_code == 202, response.text
        return self

    def follow(self, on=None):
        return Tab(self.get("events/", on, stream=True))

    def history(self):
        code = "from chats import told; result = told(client.chat(Conversation.objects.get(pk=id)).messages)"
        return self.site.shell(code, id=self.id)

    def wait_until_stored(self, text):
        eventually(lambda: text in self.history()[-1])


class Tab:
    def __init__(self, response):
        assert response.status_code == 200
        self.close, self.text, self.events = response.close, "", []
        self._unread = browser_events(response)

    def _read_one(self):
        self.events.append(event := next(self._unread))
        self.text += event["text"] if event["type"] == "text_delta" else ""
        return event

    def read_text(self, text):
        while text not in self.text:
            self._read_one()
        return self

    def outcome(self):
        """The text and the finish reason."""
        while (event := self._read_one())["type"] != "end":
            pass
        self.close()
        return self.text, event["finish_reason"]
