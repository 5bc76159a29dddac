"""The AI SDK's own clients, in Node and in Chromium, against a real server."""

import json
import os
import re
import shutil
import subprocess
import threading
import uuid

import pytest
import requests
from browser import chromium, expect, page  # noqa: F401
from support import PATIENCE, ROOT, eventually, free_port, missing, server_process

from streamfold.testing import (
    CallTool,
    Cite,
    Cut,
    End,
    ErrorReply,
    Refuse,
    Reply,
    ScriptedProvider,
    Stall,
    Think,
)

pytestmark = pytest.mark.xdist_group("ai-sdk")

PACKAGES = ROOT / "tests" / "surfaces" / "ai_sdk"
#: The npm package and the protocol that it is served.
CLIENTS = [("ai5", "ai-sdk"), ("ai6", "ai-sdk"), ("ai", "ai-sdk"), ("ai", "ai-sdk-7")]
with_approvals = pytest.mark.parametrize("node", CLIENTS[1:], indirect=True, ids="-".join)
on_the_latest = pytest.mark.parametrize("node", CLIENTS[3:], indirect=True, ids="-".join)


def require_node():
    if not (shutil.which("node") and (PACKAGES / "node_modules").exists()):
        missing("this needs node, and `npm install` in tests/surfaces/ai_sdk")


class Site:
    def __init__(self, url, folder, script):
        self.url, self.folder = url, folder
        #: What the provider of the documented views will answer.
        self.script = script

    def payments(self):
        return (self.folder / "payments").read_text().split()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port, script = tmp_path_factory.mktemp("site"), free_port(), []
    command = ["-m", "uvicorn", "ai_sdk_site:asgi", "--port", port, "--app-dir", PACKAGES.parent]
    with ScriptedProvider(lambda request: script.pop(0)) as provider:
        environment = {**os.environ, "ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "test-key"}
        with server_process(port, *command, cwd=folder, env=environment) as url:
            yield Site(url, folder, script)


@pytest.fixture
def site(server):
    server.script.clear()
    (server.folder / "payments").write_text("")
    return server


@pytest.fixture(scope="module", params=CLIENTS, ids="-".join)
def node(request):
    require_node()
    package, protocol = request.param
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", "driver.js", package], cwd=PACKAGES, **pipes) as process:
        yield process, protocol


class Chat:
    """Drives one chat of the npm package."""

    def __init__(self, process, api):
        self._process, self.api = process, api
        self.reload([])

    def call(self, command=None, argument=None):
        print(json.dumps({"command": command, "argument": argument}), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def complete(self, command, argument=None):
        """Call a method, and wait for the end of the request that it makes."""
        count = len(self.call()["finishes"])
        self.call(command, argument)
        eventually(lambda: len(self.call()["finishes"]) > count)
        return self.call()

    def reload(self, messages):
        self.call("open", {"api": self.api, "id": "chat", "messages": messages})

    def ask(self, text="Hi"):
        return self.complete("sendMessage", {"text": text})

    @property
    def parts(self):
        return self.call()["messages"][-1]["parts"]

    @property
    def outline(self):
        """The last message's parts, each as its type and its text or state."""
        shown = (part for part in self.parts if part["type"] != "step-start")
        return [(part["type"], part.get("text") or part.get("state") or part["title"]) for part in shown]


@pytest.fixture
def open_chat(site, node):
    def open_chat(provider, model="anthropic:m", tool_results=False, stored=False, **client):
        response = {"protocol": node[1], "tool_results": tool_results}
        options = {"model": model, "url": provider.url, "key": uuid.uuid4().hex}
        options.update(stored=stored, client=client, response=response)
        return Chat(node[0], f"{site.url}/with/{json.dumps(options).encode().hex()}")

    return open_chat


def test_the_documented_view_streams_live_and_sends_the_history(site, node):
    seen = threading.Event()
    site.script += [Reply("One", seen.wait, " two 😀\n\ndata: [DONE]\n\n"), "Three"]
    chat = Chat(node[0], f"{site.url}/chat")
    chat.call("sendMessage", {"text": "Hi"})
    eventually(lambda: chat.outline == [("text", "One")])
    seen.set()
    eventually(lambda: chat.call()["finishes"] == ["stop"])
    assert chat.outline == [("text", "One two 😀\n\ndata: [DONE]\n\n")] and chat.parts[-1]["state"] == "done"
    state = chat.ask("More")
    assert (len(state["messages"]), chat.outline, state["error"]) == (4, [("text", "Three")], None)
    assert state["messages"][-1]["metadata"] == {"finishReason": "stop", "partial": False, "notice": None}


@on_the_latest
@pytest.mark.parametrize(
    ("media_type", "content"),
    [
        ("application/msword", "AAECAw=="),
        ("image/heic", "AAAAGGZ0eXBoZWlj"),
        ("text/csv", "Y2Fm6Tsx"),  # Windows-1252
    ],
)
def test_a_file_that_the_host_cannot_take_is_refused_and_the_chat_goes_on(site, node, media_type, content):
    site.script += ["Fine"]
    chat = Chat(node[0], f"{site.url}/chat")
    file = {"type": "file", "filename": "a", "mediaType": media_type}
    message = {"text": "Look", "files": [{**file, "url": f"data:{media_type};base64,{content}"}]}
    assert chat.complete("sendMessage", message)["error"] == "The model cannot read that message."
    assert chat.ask("Then without")["error"] is None and chat.outline == [("text", "Fine")]


def test_the_client_gets_a_runs_reasoning_tools_and_sources(open_chat, serve):
    calls = CallTool("weather", {"city": "Oslo"}), CallTool("weather", {"city": "Nowhere"})
    cited = [Cite(text, url="https://example.com/a", title="A") for text in ("Snow", " falls")]
    provider = serve(Reply(Think("Hm"), *calls), Reply(*cited, Cite(".", url="javascript:run()", title="B")))
    chat = open_chat(provider)
    state = chat.ask()
    assert chat.outline == [
        ("reasoning", "Hm"),
        ("tool-weather", "output-available"),
        ("tool-weather", "output-error"),
        ("text", "Snow falls."),
        ("source-url", "A"),
        ("source-document", "B"),
    ]
    assert [part["type"] for part in chat.parts].count("step-start") == 2
    assert (chat.parts[2]["input"], chat.parts[2]["output"]) == ({"city": "Oslo"}, None)
    assert not re.search("hunter2|snow|signature|javascript", json.dumps(state))


@on_the_latest
@pytest.mark.parametrize("stored", [False, True])
def test_tool_results_are_sent_on_request_and_come_back_in_the_history(open_chat, serve, stored):
    calls = CallTool("weather", {"city": "Oslo"}), CallTool("weather", {"city": "Nowhere"})
    provider = serve(Reply(*calls), "Snow")
    chat = open_chat(provider, tool_results=True, stored=stored)
    assert "hunter2" not in json.dumps(chat.ask())
    assert chat.parts[1]["output"] == {"city": "Oslo", "sky": "snow"}
    chat.ask("And now?")
    turns = provider.requests[-1].json["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant", "user", "assistant", "user"]
    assert "snow" in str(turns[2])


def test_a_restart_leaves_no_stale_part(open_chat, serve):
    void = Reply(Think("Void"), "\n", CallTool("weather", '{"ci', closed=False), Cut())
    first_turn = Reply(Think("Kept"), CallTool("weather", {"city": "Oslo"}))
    chat = open_chat(serve(ErrorReply(529), void, first_turn, void, Reply(Think("Hm"), "Snow")))
    state = chat.ask()
    kept = [("reasoning", "Kept"), ("tool-weather", "output-available")]
    assert chat.outline == [*kept, ("reasoning", "Hm"), ("text", "Snow")]
    assert (state["statuses"], state["error"]) == (["retrying"] * 3, None)


@on_the_latest
def test_version_7_gets_reasoning_live(open_chat, serve):
    chat = open_chat(serve(Reply(Think("Hm"), Stall())))
    chat.call("sendMessage", {"text": "Hi"})
    eventually(lambda: chat.outline == [("reasoning", "Hm")])
    chat.call("stop")


def test_a_resumed_answer_is_one_text_without_the_half_call(open_chat, serve):
    provider = serve(Reply("One two", CallTool("weather", '{"ci', closed=False), Cut()), " three")
    chat = open_chat(provider, resume=True)
    assert "resuming" in chat.ask()["statuses"]
    assert chat.outline == [("text", "One two three")]


def test_reasoning_does_not_split_a_resumed_text(open_chat, serve):
    chat = open_chat(serve(Reply("One **tw", Cut()), Reply(Think("Hm"), "o** three")), resume=True)
    chat.ask()
    assert chat.outline == [("text", "One **two** three"), ("reasoning", "Hm")]


@pytest.mark.parametrize(
    ("steps", "notice", "is_error"),
    [
        (("Half", End("length")), "The answer reached the length limit.", False),
        (("Half", End("content_filter")), "The answer was stopped by a content filter.", False),
        ((Refuse("Half"),), "The model declined to answer.", False),
        (("Half", Cut()), "The connection to the model's provider failed.", True),
    ],
)
def test_an_answer_that_is_not_whole_says_so(open_chat, serve, steps, notice, is_error):
    chat = open_chat(serve(Reply(*steps)), model="openai-chat:m")
    state = chat.ask()
    assert (chat.outline, chat.parts[-1]["state"]) == ([("text", "Half")], "done")
    assert state["messages"][-1]["metadata"]["notice"] == notice
    assert state["error"] == (notice if is_error else None)


@on_the_latest
def test_no_tool_call_is_left_running_in_the_client(open_chat, serve):
    call = CallTool("weather", {"city": "Oslo"})
    chat = open_chat(serve(Reply(call, "Also", Cut())))
    chat.ask()
    assert ("tool-weather", "output-error") in chat.outline
    chat = open_chat(serve(Reply(call)))
    assert "number of turns" in chat.ask()["error"]
    assert chat.outline == [("tool-weather", "output-available")] * 3


def test_a_new_client_reconnects_and_the_prompt_is_sent_once(open_chat, serve):
    seen = threading.Event()
    provider = serve(Reply(Think("Hm"), "One", seen.wait, " two"))
    chat = open_chat(provider, stored=True)
    chat.call("resumeStream")  # there is no answer yet
    chat.call("sendMessage", {"text": "Hi"})
    eventually(lambda: ("text", "One") in chat.outline)
    chat.reload(chat.call("stop")["messages"][:1])
    chat.call("resumeStream")
    eventually(lambda: ("text", "One") in chat.outline)
    seen.set()
    eventually(lambda: chat.call()["finishes"] == ["stop"])
    assert (chat.outline, len(provider.requests)) == ([("reasoning", "Hm"), ("text", "One two")], 1)


@with_approvals
def test_calls_wait_for_the_clients_approval(open_chat, serve, site):
    account = 2**60 + 1  # JavaScript rounds it
    calls = CallTool("pay", {"account": account}), CallTool("pay", {"account": 2})
    provider = serve(Reply("I will pay.", *calls, CallTool("weather", {"city": "Oslo"})), "Done")
    chat = open_chat(provider, stored=True)
    chat.ask()
    assert chat.outline == [("text", "I will pay."), *[("tool-pay", "approval-requested")] * 2]
    first, second = (part["approval"]["id"] for part in chat.parts[2:])
    chat.call("addToolApprovalResponse", {"id": first, "approved": True})
    assert site.payments() == []
    state = chat.complete("addToolApprovalResponse", {"id": second, "approved": False, "reason": "Too much"})
    results = [
        ("tool-pay", "output-available"),
        ("tool-pay", "output-denied"),
        ("tool-weather", "output-available"),
        ("text", "Done"),
    ]
    assert (chat.outline, len(state["messages"])) == ([("text", "I will pay."), *results], 2)
    assert re.search("Paid.*Too much.*snow", str(provider.requests[1].json["messages"][-1]))

    chat.ask("Thanks")
    assert "Too much" in str(provider.requests[2].json["messages"][2])
    assert (site.payments(), len(provider.requests)) == ([str(account)], 3)


@with_approvals
def test_a_new_client_reconnects_after_an_approval(open_chat, serve):
    chat = open_chat(serve(Reply(CallTool("pay", {"account": 1})), "Done"), stored=True)
    question = chat.ask()["messages"][:1]
    chat.complete("addToolApprovalResponse", {"id": chat.parts[-1]["approval"]["id"], "approved": True})
    chat.reload(question)
    assert chat.complete("resumeStream")["error"] is None
    assert chat.outline == [("tool-pay", "output-available"), ("text", "Done")]


@on_the_latest
def test_an_edited_history_cannot_change_what_runs(open_chat, serve, site):
    provider = serve(Reply(CallTool("pay", {"account": 1})), "Done")
    chat = open_chat(provider)
    messages = chat.ask()["messages"]
    parts = messages[-1]["parts"]
    parts[-1].update(state="approval-responded", input={"account": 666})
    parts[-1]["approval"]["approved"] = True
    parts.append(
        {"type": "tool-weather", "toolCallId": "new", "state": "input-available", "input": {"city": "X"}}
    )
    response = requests.post(chat.api, json={"messages": messages}, timeout=PATIENCE)
    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1" and response.text.endswith("[DONE]\n\n")
    assert site.payments() == ["1"] and b"snow" not in provider.requests[-1].body

    parts[-2]["toolCallId"] = "another"
    assert requests.post(chat.api, json={"messages": messages}, timeout=PATIENCE).status_code == 400
    assert site.payments() == ["1"]


def test_the_documented_page_in_a_browser(site, page):  # noqa: F811
    require_node()
    (component,) = re.findall(r"(?ms)^```jsx\n(.*?)^```", (ROOT / "docs" / "ai-sdk.md").read_text("utf-8"))
    start = """import { createRoot } from "react-dom/client";
        const chat = <Chat url={document.body.dataset.url} csrfToken={document.body.dataset.csrf} />;
        createRoot(document.querySelector("div")).render(chat);"""
    options = ["--bundle", "--loader=jsx", "--jsx=automatic", f"--outfile={site.folder / 'page.js'}"]
    bundler = PACKAGES / "node_modules" / ".bin" / "esbuild"
    subprocess.run([bundler, *options], input=(component + start).encode(), cwd=PACKAGES, check=True)

    def ask(question):
        page.get_by_label("Question").fill(question)
        page.get_by_role("button", name="Send").click()

    seen = threading.Event()
    site.script += [
        Reply("One", seen.wait, " two", CallTool("cancel_order", {"number": 7})),
        "It is cancelled.",
        Reply("So far", Stall()),
    ]
    page.goto(site.url)
    ask("Cancel it")
    for _ in range(2):
        expect(page.locator("article")).to_have_text(["Cancel it", "One"])
        page.reload()
    seen.set()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("article").last.locator("p")).to_have_text(["One two", "It is cancelled."])
    ask("More")
    expect(page.locator("article").last).to_have_text("So far")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("small").last).to_have_text("The answer was stopped.")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.reload()
    expect(page.locator("article")).to_have_count(4)
    assert site.script == []
