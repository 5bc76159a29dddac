"""`protocol="html"`: what a page shows once it has applied the changes."""

import json
import random
import re
import threading
from collections import Counter
from html import unescape

import pytest
from markdown_it import MarkdownIt
from support import PATIENCE, ROOT, pieces, recordings, run_python

import streamfold as sf
from streamfold._rendering.styles import STYLES
from streamfold._surfaces.web.event_stream import create_encoder
from streamfold._surfaces.web.events import BEGIN, end_event, to_events
from streamfold._surfaces.web.html.blocks import answer_blocks
from streamfold.django import Answers
from streamfold.testing import CallTool, Cite, Cut, End, ErrorReply, Reply, Stall, Think
from streamfold.web import EventStream

END = end_event(sf.Response(finish_reason="stop"))
SAMPLES = [
    "Some **bold** and *slanted* words, `a|b`, [a link](https://example.com/?a=1&b=2) and 2*3*4 < 25.",
    "One line\nand the next\r\nand " + "a long third " * 30,
    "# Title",
    "Title\n---",
    "---",
    "- one\n- two\n  - deep\n\n- late",
    "1. a\n\n   more\n\n   ```sh\n   ls -l\n   ```\n3. b",
    "> quoted\n>\n> - item",
    '```python\nimport os\n\n\ndef f():\n    """a\n\nb"""\n    return 1  # <b>\n```',
    "```\nnever closed",
    "    indented",
    "| a | b |\n|---|--:|\n| $|x|$ | 2 |\n| 3 |",
    "|a|\n|-|\n|1|2|",
    "$$\na\n\nbcdefghijklmnopqrstuvwxyz\n\n= \\frac{1}{2}\n$$",
    r"So \(a^2\) costs $5, and $\boxed{\mathbf{x}} \sin y$ $6.",
    "مرحبا بالعالم 😀 \x1b[2J",
    "<script>alert(1)</script> &amp; ![x](https://example.com/x.png)",
    '\n\nevent: end\ndata: {}\r\rid: 1 <p hx-swap-oob="delete:body" class="sf-code" style="color:red">',
]


class Node:
    def __init__(self, opening="", html=""):
        self.opening, self.closing, self.content = opening, "", []
        stack = [self]
        for token in re.findall(r"""<(?:"[^"]*"|[^>])*>|[^<]+""", html):
            if token.startswith("</"):
                stack.pop().closing = token
            elif token.startswith("<"):
                stack[-1].content.append(node := Node(token))
                stack += [node] * (token not in ("<br>", "<hr>"))
            else:
                stack[-1].content.append(token)

    @property
    def children(self):
        return [each for each in self.content if isinstance(each, Node)]

    def __str__(self):
        return self.opening + "".join(map(str, self.content)) + self.closing


class Page:
    """Applies events as the documented script does. tests/docs runs that one, and htmx, in a browser."""

    def __init__(self, *chunks):
        self.names, self.notices, self.last_id = [], [], None
        for chunk in chunks:
            self.feed(chunk)

    def feed(self, chunk):
        for event in sf.parse_event_stream([chunk]):
            self.names.append(event.event)
            self.last_id = event.id or self.last_id
            if event.event == "begin":
                self.answer, self._notice = Node(html=event.data).children
            elif event.event == "change":
                self._change(*Node(html=event.data.replace("&#10;", "\n")).children)
            else:
                self.end = json.loads(event.data)
        return self

    def _change(self, change):
        how, root, steps = re.search(r'hx-swap-oob="(\w+):#([\w-]+)(.*)"', change.opening).groups()
        [target] = [node for node in (self.answer, self._notice) if f'id="{root}"' in node.opening]
        for step in steps.split(">")[1:]:
            numbers = [int(number) for number in re.findall(r"\d+", step)]
            parent, matches = target, target.children[numbers[0] - 1 : numbers[-1]]
            target = matches[0]
        if how == "delete":
            parent.content = [each for each in parent.content if each not in matches]
        elif how == "beforebegin":
            parent.content[(at := parent.content.index(target)) : at] = change.content
        else:
            target.content = {"beforeend": target.content, "innerHTML": []}[how] + change.content
        if target is self._notice:
            self.notices.append("".join(change.content))

    @property
    def blocks(self):
        return list(map(str, self.answer.children))

    @property
    def texts(self):
        return [unescape(re.sub("<[^>]*>", "", block)) for block in self.blocks]


def blocks_of(text):
    return answer_blocks([sf.Message("assistant", text)])


def encoded(deltas, kind="text_delta"):
    encoder = create_encoder(protocol="html")
    for event in [BEGIN, *({"type": kind, "index": 0, "text": delta} for delta in deltas), END]:
        yield encoder.encode([event])


def shown(stream, **options):
    return Page(*EventStream(stream, protocol="html", **options))


@pytest.mark.parametrize("seed", range(30))
def test_however_the_text_is_cut_the_blocks_are_those_of_the_whole(seed):
    chance = random.Random(seed)
    text = "".join(each + chance.choice(["\n\n", "\n\n", "\n", " "]) for each in chance.sample(SAMPLES, 7))
    cuts = sorted(chance.sample(range(len(text)), len(text) // chance.choice([2, 5, 40])))
    page = Page(*encoded(text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)))
    assert page.blocks == blocks_of(text)
    assert page.names == ["begin", *["change"] * (len(page.names) - 2), "end"], "no event is forged"


@pytest.mark.parametrize("path", recordings("*/*.sse"))
def test_a_recording_ends_as_its_stored_form(path):
    chunks = list(sf.parse_stream(path.parent.name, path.read_bytes()))
    response, encoder = sf.fold(chunks), create_encoder(protocol="html")
    page = Page(*(encoder.encode([event]) for event in [BEGIN, *to_events(chunks), end_event(response)]))
    assert page.blocks == answer_blocks([sf.Response.from_dict(response.to_dict())])


@pytest.mark.parametrize(
    ("kind", "start", "unit"),
    [
        ("text_delta", "", "A paragraph with **bold** in it, number {}.\n\n"),
        ("text_delta", "", "One paragraph with **bold** in it, number {}. "),
        ("text_delta", "", "x" * 40),
        ("text_delta", "Items:\n", "- item {} has `code` and some words\n"),
        ("text_delta", "", "1. item {} stands apart from the others\n\n"),
        ("text_delta", "| a | b |\n|---|---|\n", "| row {} | **bold** and some words |\n"),
        ("text_delta", "```python\n", "def f{}():\n    return 'a'  # so\n\n"),
        ("reasoning_delta", "", "A thought that goes on, number {}.\n\n"),
    ],
    ids=["paragraphs", "paragraph", "word", "list", "loose list", "table", "code", "reasoning"],
)
def test_the_work_is_linear_and_earlier_text_is_left_alone(kind, start, unit, monkeypatch):
    text = start + "".join(map(unit.format, range(120)))
    work, render = Counter(), MarkdownIt.render

    def counted(parser, source, *arguments):
        work["rendered"] += len(source)
        return render(parser, source, *arguments)

    chunks = encoded(pieces(text, 10), kind)
    page = Page(next(chunks))
    while len("".join(page.texts)) < 1000:
        page.feed(next(chunks))

    def first_text(node):
        return node if isinstance(node.content[0], str) else first_text(node.children[0])

    leaf = first_text(page.answer.children[-1 if start else 0])
    selected = leaf.content[0]
    with monkeypatch.context() as patch:
        patch.setattr(MarkdownIt, "render", counted)
        rest = list(chunks)
    for chunk in rest:
        page.feed(chunk)
    assert first_text(page.answer.children[-1 if start else 0]).content[0] is selected
    assert sum(map(len, rest)) < 3 * len(str(page.answer)) + 250 * len(rest)
    # Rendering the open block at each delta would take over 200 times the text.
    assert work["rendered"] < 100 * len(text)


def test_the_html_is_inert_and_needs_only_the_stylesheet():
    html = "".join(block for sample in SAMPLES for block in blocks_of(sample))
    tags = " ".join(re.findall("<[^>]*>", html))
    assert not re.search(r"style=|<script|<img| on\w+=|hx-", tags)
    assert re.findall("<a [^>]*>", html)[0].endswith('&amp;b=2" rel="noopener noreferrer">')
    stylesheet = (ROOT / "streamfold/django/static/streamfold/answer.css").read_text()
    assert set(" ".join(re.findall('class="([^"]*)"', tags)).split()) <= STYLES.keys()
    assert STYLES.keys() <= set(re.findall(r"\.(sf-[\w-]+)", stylesheet))


def test_each_block_has_its_own_direction_and_code_runs_left_to_right():
    text = "مرحبا\nبالعالم `x`\n\n- بند\n\n```\nمرحبا\n```\n\\(a^2\\)"
    notebook = sf.Response([sf.Text(text)])._repr_html_()
    for html in ("".join(blocks_of(text)), notebook):
        directions = re.findall(r'<(\w+)[^>]* dir="(\w+)"', html)
        assert directions == [
            ("p", "auto"),
            ("code", "ltr"),
            ("ul", "auto"),
            ("pre", "ltr"),
            ("p", "auto"),
            ("span", "ltr"),
        ]
        assert "مرحبا<br>" in html and r">\(a^2\)</span>" in html
    assert 'class="sf-' not in notebook


def test_long_code_keeps_the_colours_of_its_start():
    short, long = (blocks_of("```python\n" + "import os\n" * count)[0] for count in (100, 2500))
    assert long.startswith(short[:2000])


def test_deeply_nested_emphasis_keeps_its_text():
    assert re.sub("<[^>]*>| ", "", blocks_of("*a " * 1500 + "b* " * 1500)[0]) == "a" * 1500 + "b" * 1500


def test_a_stopped_tool_is_not_called_a_failure(serve):
    def stop():
        run.cancel()
        raise OSError

    run = serve(Reply(CallTool("stop", {}))).client().run("Hi", tools=[stop])
    list(run.events())
    label = "stop was stopped, but may have had an effect"
    assert answer_blocks(run.new_messages)[-1] == f'<div class="sf-result sf-stopped">{label}</div>'


def weather(city: str) -> str:
    if city == "Nowhere":
        raise LookupError("password=hunter2")
    return "<b>Snow</b>"


@pytest.mark.parametrize("tool_results", [False, True])
def test_a_run_shows_its_reasoning_calls_and_sources_as_its_history_does(serve, tool_results):
    calls = CallTool("weather", {"city": "Oslo"}), CallTool("weather", {"city": "Nowhere"})
    cited = (
        Cite("**Snow", url="https://example.com/a", title="A"),
        Cite(" falls**", url="javascript:a", title="B"),
    )
    run = (
        serve(Reply(Think("**Hm**"), "Let me see.", *calls), Reply(*cited))
        .client()
        .run("Hi", tools=[weather])
    )
    page = shown(run, tool_results=tool_results)
    assert page.texts == [
        "ReasoningHm",
        "Let me see.",
        'weather({"city": "Oslo"})',
        'weather({"city": "Nowhere"})',
        "weather returned" + "<b>Snow</b>" * tool_results,
        "weather failed",
        "Snow falls",
        "[1] A[2] B",
    ]
    assert page.blocks[0].startswith('<details class="sf-reasoning">') and "javascript" not in page.blocks[-1]
    assert page.blocks == answer_blocks(sf.loads(sf.dumps(run.new_messages)), tool_results=tool_results)


def test_commentary_is_not_joined_to_the_answer():
    commentary = sf.Text("I will look.", replay=sf.Replay("openai-responses", {"phase": "commentary"}))
    assert len(answer_blocks([sf.Response([commentary, sf.Text("Snow.")])])) == 2


def test_a_restart_is_taken_back_and_a_notice_lasts_while_it_is_true(serve):
    shown_void, shown_notice, cleared = (threading.Event() for _ in range(3))
    provider = serve(
        Reply(Think("Void"), shown_void.wait, Cut()),
        lambda request: shown_notice.wait() and ErrorReply(529, "org-4711"),
        Reply("Half", cleared.wait, End("length")),
    )
    page = Page()
    for chunk in EventStream(provider.client().stream("Hi"), protocol="html"):
        assert b"org-4711" not in chunk
        if page.feed(chunk).texts == ["ReasoningVoid"]:
            shown_void.set()
        if page.notices[-1:] == ["The request failed. Trying again…"]:
            shown_notice.set()
        if page.texts == ["Half"] and page.notices[-1] == "":
            cleared.set()
    assert page.texts == ["Half"]
    assert page.notices[-1] == page.end["notice"] == "The answer reached the length limit."


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("in_a_chat", [False, True])
def test_a_continued_answer_is_one_text(serve, tmp_path, stored, in_a_chat):
    start, rest = "So:\n```python\nx = [1,", " 2]\n```\nDone."
    seen = threading.Event()
    client = serve(Reply(start, Stall()), Reply(Think("Hm"), rest, lambda: seen.wait(PATIENCE))).client()
    chat = client.chat()
    with chat.stream("Hi") if in_a_chat else client.stream("Hi") as first:
        next(chunk for chunk in first if first.snapshot().text == start)
    stream = chat.proceed() if in_a_chat else client.stream("Hi", continue_from=first.snapshot())
    if stored:
        answers = Answers(tmp_path / "answers.sqlite3")
        answers.start("key", stream)
    page = Page()
    for chunk in EventStream(answers.follow("key") if stored else stream, protocol="html"):
        if "Done." in "".join(page.feed(chunk).texts):  # also before the block's end brings its whole text
            assert page.texts == ["ReasoningHm", "So:", "x = [1, 2]\n", "Done."]
            seen.set()
    assert seen.is_set()
    assert page.blocks == answer_blocks(chat.messages[1:] if in_a_chat else [stream.snapshot()])


def test_a_follower_that_reconnects_starts_over_unless_it_saw_the_end(serve, tmp_path):
    answers = Answers(tmp_path / "answers.sqlite3")
    answers.record("key", serve("One two").client().stream("Hi"))
    last_id = shown(answers.follow("key")).last_id
    assert EventStream(answers.follow("key"), protocol="html", last_event_id=last_id).status == 204
    assert shown(answers.follow("key"), last_event_id=last_id.replace("end", "0")).texts == ["One two"]


def test_without_the_extra_it_is_a_config_error():
    code = """
        import sys, streamfold.web
        sys.modules["markdown_it"] = None
        try:
            streamfold.web.EventStream(streamfold.Client("ollama:m").stream("Hi"), protocol="html")
        except streamfold.ConfigError as error:
            print(error)
    """
    assert "streamfold[html]" in run_python(code, fresh=True)
