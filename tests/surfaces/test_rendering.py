"""What a model wrote reaches the page, and nothing in it runs."""

import io
import json
import random
import re
import sys
from html.parser import HTMLParser
from itertools import accumulate

import pytest
from support import chat, sse

from streamfold import Citation, Reasoning, Response, Text, ToolCall, Usage, make_tool
from streamfold.testing import CallTool, HttpReply, Reply, ScriptedProvider

ASCII = [chr(code) for code in range(33, 127)]


class Shown(HTMLParser):
    """The page's text, with `«` and `»` around what the front end may typeset."""

    def __init__(self, answer):
        super().__init__()
        self.text, self.tags, self.attributes, self._in_formula = "", [], [], False
        response = Response((Text(answer),), finish_reason="stop") if isinstance(answer, str) else answer
        self.html = response._repr_html_()
        self.feed(self.html)
        self.text = self.text.strip()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if ("class", "tex2jax_process mathjax_process") in attributes:
            self._in_formula = True
            self.text += "«"

    def handle_endtag(self, tag):
        self.text += "»" * self._in_formula
        self._in_formula = False

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "shown",
    [
        "«$a*b*c$»",
        r"so «\(a_1 + b_1\)», «\[a\]» and «$$b$$» too",
        "So:\n«$$\na\n=\nb\n$$»\nthen",
        "«\\[\na\n\n- b\n\\]» (1)",
        "«\\begin{align*}\na\n\n- b\n\\end{align*}»",
        "the «$n$»th, H«$_2$»O, «$ x^2 $» and «$ y $»",
        r"At 25«$^\circ$»C, H«$_2$»O fills a 3«$\times$»3 grid, so «$x$» is 10«$^{-3}$».",
        r"«$\sim$»5 of 2«$x^2$», 5«$\mu$»m, «$5\,\mu$»M, p«$<$»0.05 and SO«$_4$»«$^{2-}$»",
        "设«$x$»为",
        r"A $5 bottle of H«$_2$»O costs $10 at 25«$^\circ$»C, or $2.50 if p«$<$»0.05",
        r"Pay $20 for a 3«$\times$»3 grid of «$2$»^n or «$2 x$» cells",
        "2«$x$» + 3«$y$» = «$z$»",
        "$5 for «$x$» or $6",
        r"«\begin{align}a&=b\\c&=d\end{align}»",
        r"«$\overline{A + B}$» «$$y = 3x + 5 \tag{2}$$» «$x \not= y$» «$\arg\max_x 5\%$»",
        r"«$\left(a\right) \newline \colon \cancel{b} \begin{bmatrix}1\\[2pt]2\end{bmatrix}^2$»",
    ],
)
def test_formulas_go_to_the_front_end_as_written(shown):
    assert Shown(re.sub("[«»]", "", shown)).text == shown


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("> $$\n> a\n> $$", "«$$\n a\n $$»"),
        ("$5 or `a$b`", "$5 or a$b"),
        (r"\$5, \*x\* and my\_own\_name", "$5, *x* and my_own_name"),
        (r"**C:\temp\**, **D:\** or *E:\a b\c\*.txt*", r"C:\temp\, D:\ or E:\a b\c\*.txt"),
        (r"~~C:\old~~ 'C:\new'", r"C:\old 'C:\new'"),
        (r"**C:\Users\me\_tmp** or _D:\a\b_", r"C:\Users\me\_tmp or D:\a\b"),
        (
            r"_See https://a.example/_b/c\_d_ or [it](https://a.example/__e__)",
            "See https://a.example/_b/c_d or it",
        ),
    ],
)
def test_markup_beside_a_formula_or_a_path_is_still_read(written, shown):
    assert Shown(written).text == shown


UNSAFE_TEX = r"""
\href{javascript:alert(1)}{x} \url{a} \ref{a} \eqref{a} \label{a} \require{html} \includegraphics{a}
\unicode[a]{41} \mmlToken{mi}[href="a"]{x} \def\a{\a\a}\a \gdef\a{b} \let\sin\cos \newcommand{\a}{b}
\renewcommand{\sin}{b} \newenvironment{a}{}{} \DeclareMathOperator{\a}{b} \DeclarePairedDelimiterX\a
\definecolor{a}{b}{c} \newtagform{a} \Newextarrow \newcolumntype{a} \MakeAboxedCommand \mathtoolsset{a}
\style{position:fixed}{x} \class{a}{b} \cssId{a}{b} \htmlStyle{a}{b} \bbox[a]{b} \color{white}x
\textcolor{a}{b} \fcolorbox{a}{b}{c} \enclose{a}{b} \cancel[color=a]{b} \cancelto{0}[color=a]{b}
\phantom{x} \toggle \rlap{a} \raise9em \rule{9em}{9em} a\\[-9em]b \text{\href{a}{b}} a\\\href
\begin{tikzpicture}a\end{tikzpicture} a=5%+b
"""


@pytest.mark.parametrize("tex", UNSAFE_TEX.split())
def test_a_formula_that_could_do_more_than_show_itself_stays_source(tex):
    assert Shown(f"$${tex}$$ and \\({tex}\\)").text == f"$${tex}$$ and \\({tex}\\)"


@pytest.mark.parametrize(
    "written",
    [
        "2*3*4 = 24, x**2 + y**2, (a+b)*(c+d)*e and a[i]*b[j]*c",
        "COUNT(*) and SUM(*) in src/**/*.py, lib/**/*.js and __init__",
        r"\{1, 2\}, \\server\share, \d+\.\d+ and a lone \(",
        "It costs $5 and $10, or $5-$10, US$5 and US$6, 5$ or 6$, 5 $ or 6 $.",
        "$5 per item, or six$",
        "Price ($) and cost ($)",
        "Cheap is $, fair is $$ and dear is $$ or $$$.",
        'echo "$HOME" "$PATH" $HOME/$USER $A$B ${a}_${b} $my_var and $other',
        "[x]: 5",
        "[a](x*y*z)",
        "$_GET[$a]",
        "5$ for x^2 and 6$",
        r"C:\Users\me\_tmp, C:\_a_\__init__.py, C:\Program Files\My App\_b and C:\$Recycle.Bin\*.txt",
        r"%TEMP%\_a, ..\_b, \\server\_c, src\pkg\_d and D:\#e",
        r"C:\Users\RUNNER~1\_tmp, C:\Users\O'Neil\_tmp, .\c++\_build, C:\R&D Team\_a and $env:TEMP\_x",
        r"docs\_build\html and src\__init__.py",
        "https://a.example/pkg/__init__.py, https://a.example/_x_/#object.__eq__",
        # Formulas that have not ended, or are too long.
        "$$\na*b*c\n=\n\\{",
        "$" + "a_1*" * 2000 + "b$",
        ">" * 200 + " deep",
        "|a|b|\n|-|-|\n|1|2|3|",
    ],
    ids=lambda written: written[:30],
)
def test_text_that_only_looks_like_markup_is_shown_as_written(written):
    assert Shown(written).text == written


@pytest.mark.parametrize(
    ("written", "html"),
    [
        ("**Paris**[1] is *big*", "<strong>Paris</strong>[1] is <em>big</em>"),
        ("**R**etrieval **2*3*4**", "<strong>R</strong>etrieval <strong>2*3*4</strong>"),
        ("这是**重要**的", "<strong>重要</strong>"),
        ("one\ntwo\r\nthree", "one<br>\ntwo<br>\nthree"),
        ("1. a\n3. b", '<li value="3">b'),
        ("[a](https://example.com/$a$/b__c__)", 'href="https://example.com/$a$/b__c__"'),
        ("|a|b|\n|-|-:|\n|x|1|", '<td style="text-align:start">x</td>\n<td style="text-align:right">1'),
        ("```python\nimport os\n```", 'keyword-color,#2e9b4e)">import</span>'),
    ],
)
def test_markdown_becomes_html(written, html):
    assert html in Shown(written).html


def test_dollar_ratings_stay_in_their_cells():
    shown = Shown("|a|b|c|\n|-|-|-|\n| $$ | $$ | $ |\n| $ | x | $ |\n|$$|$5|$6|")
    assert shown.text.split() == ["a", "b", "c", "$$", "$$", "$", "$", "x", "$", "$$", "$5", "$6"]


PLACES = [
    "{}",
    "Some *words* {} and more.",
    "A line\n{}\nand a line",
    "# Title {}",
    "- one\n- two {}\n  - three",
    "> It is **so: {} here**",
    "| a | b |\n|---|---|\n| {} | 2 |",
]
ATOMS = [
    *"abxyz0123456789+-*/=<>|!,'[]()",
    "**",
    r"\{",
    r"\}",
    r"\|",
    r"\,",
    r"\%",
    "%",
    r"\alpha ",
    r"\cdot ",
]
SHAPES = [
    r"\frac{{{}}}{{{}}}",
    "{{{}}}_{{{}}}",
    "{{{}}}^{{{}}}",
    r"\sqrt{{{}}}{}",
    r"\left({}\right){}",
    "{} {}",
]
SHAPES += [r"\begin{{matrix}}q{}&k\\q{}\end{{matrix}}", r"\mathbf{{{}}}{}", "{}{}"]


def random_tex(chance, depth=3):
    if not depth or chance.random() < 0.3:
        return chance.choice(ATOMS)
    return chance.choice(SHAPES).format(random_tex(chance, depth - 1), random_tex(chance, depth - 1))


@pytest.mark.parametrize("seed", range(4))
def test_no_character_of_a_formula_is_lost(seed):
    chance, typeset = random.Random(seed), 0
    for _ in range(200):
        opener, closer = chance.choice([("$", "$"), ("$$", "$$"), (r"\(", r"\)"), (r"\[", r"\]")])
        tex, place = f"f={random_tex(chance)}g", chance.choice(PLACES)
        if chance.random() < 0.3:  # most of these are not valid TeX
            tex = f"f={''.join(chance.choices([c for c in ASCII if c not in '$`'], k=8))} g"
        if place in PLACES[:3] and opener != "$":
            tex = tex.replace("=", chance.choice(["=", "\n=\n", "\n- ", "\n# ", "\n---\n"]) + "=", 1)
        if re.search(r"\\[][()]", tex):
            continue
        shown = Shown(place.format(opener + tex + closer))
        typeset += f"«{opener}{tex}{closer}»" in shown.text
        assert opener + tex + closer in shown.text
    assert typeset > 100


@pytest.mark.parametrize("seed", range(4))
def test_no_character_of_code_is_lost(seed):
    chance = random.Random(seed)
    pieces = [
        *ASCII,
        " ",
        "  ",
        "é",
        "😀",
        "$a$",
        "$$",
        r"\(",
        "a*b*c",
        "&amp;",
        "<b>",
        '"""',
        "\n",
        "\n\n",
        "\t",
    ]
    for _ in range(100):
        code = "".join(chance.choices(pieces, k=40)).replace("~~~", "~")
        language = chance.choice(["", "python", "bash", "json", "html", "console", "latex", "nosuch"])
        margin, lead = chance.choice([("", "Run $5:\n"), ("> ", ""), ("   ", "1. $$ then\n\n")])
        lines = f"~~~~{language}\nx{code}\n~~~~".split("\n")[: chance.choice([None, -1])]  # or still open
        written = lead + "".join(f"{margin}{line}\n" for line in lines)
        assert f"x{code}".rstrip() in Shown(written).text

        # In a table, Markdown itself reads `\|` as a bar.
        span = re.sub(r"[`\n]|\\+(?=[`\n]*\|)", "", code).replace("\\|", "|")
        assert f"x{span}x" in Shown(chance.choice(PLACES).format(f"`x{span}x`")).text


def test_every_prefix_of_an_answer_keeps_its_letters():
    answer = (
        "**So** $a*b$ is \\(c_1\\):\n\n$$\nd\n=\n\\frac{e}{f}\n$$\n|g|h|\n|-|-|\n|$|i|$|`j|k`|\n```\nl\n```"
    )
    for end in range(len(answer) + 1):
        assert re.findall("[a-z]", Shown(answer[:end]).text) == re.findall("[a-z]", answer[:end])


@pytest.mark.parametrize(
    "written",
    [
        r"$\text{<img src=x onerror=alert(1)>}$ $\text{&lt;script&gt;}$ $<script>alert(1)</script>$",
        r'$\color{red" onclick="alert(1)}x$ $\hspace{9999em}x$ $\class{a}{b}$ $\href{https://a.example}{x}$',
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](/api/shutdown) <script>x</script>",
        '```"><script>\n</pre><script>\n```',
        "\ufdd00\ufdd1 $x$ &#xFDD0;0&#xFDD1; \ud800 \x1b[2J",
    ],
)
def test_hostile_model_text_neither_runs_nor_links(written):
    shown = Shown(written)
    assert not {"script", "img", "a"} & set(shown.tags) and not re.search(r"«[^»]*\\(href|class)", shown.text)
    assert not [
        name for name, value in shown.attributes if name.startswith(("on", "href")) or "9999" in value
    ]
    assert b"\x1b" not in shown.html.encode()


@pytest.mark.parametrize(
    "make",
    [
        lambda n: "[a]: http://127.0.0.1/" + "y" * n + "\n\n" + "[a] " * (n // 4),
        lambda n: "|a" * (n // 8) + "\n" + "|-" * (n // 8) + "\n" + "x\n" * (n // 8),
        lambda n: "[" * n,
    ],
)
def test_the_page_grows_linearly(make):
    assert len(Shown(make(10_000)).html) < 12 * len(Shown(make(1000)).html)


def test_a_path_of_many_escapes_is_shown():
    assert Shown("C:" + "\\_" * 100_000).text == "C:" + "_" * 100_000


def test_a_schema_answer_shows_as_the_same_json():
    text = r'{"a":"2*3*4 \"q\" \\ <b> \u00e9\ud83d\ude00\u202e, [x]","n":[1.10,{}],"u":"\\u00e9"}'
    with ScriptedProvider(text) as provider:
        response = provider.client().stream("Hi", schema={"type": "object"}).result()
    for each in (response, Response.from_dict(response.to_dict())):
        shown = Shown(each).text
        assert json.JSONDecoder().raw_decode(shown)[0] == json.loads(text)
        assert "é😀\\u202e" in shown and '"n": [\n    1.10,' in shown


def test_the_footer_claims_only_what_is_known():
    assert Shown(Response(usage=Usage(12, 0), finish_reason="stop")).text == "12 tokens in"
    assert Shown(Response(usage=Usage(1200, 3), finish_reason="stop")).text == "1,200 tokens in, 3 out"
    assert Shown(Response()).text == "not read to the end"


def test_reasoning_is_folded_unless_it_is_all_there_is():
    assert ("open", None) in Shown(Response((Reasoning("Hm"),), finish_reason="length")).attributes
    assert ("open", None) not in Shown(Response((Reasoning("Hm"), Text("So")))).attributes


def test_reasoning_is_markdown():
    shown = Shown(Response((Reasoning("**Plan**\n\n- find $x$"), Text("So"))))
    assert "<strong>Plan</strong>" in shown.html and "find «$x$»" in shown.text


@pytest.mark.parametrize(
    ("text", "note"), [('{"n": "x"}', "n should be"), ("Sure!", "it is not JSON"), ('{"n": 1}', None)]
)
def test_an_answer_that_does_not_fit_its_schema_says_so(serve, capsys, text, note):
    client, schema = serve(text).client(), {"type": "object", "properties": {"n": {"type": "integer"}}}
    stream, chats = client.stream("Hi", schema=schema), [client.chat(schema=schema)]
    chats.append(client.with_options(schema=schema).chat())
    stream.display()
    for each in chats:
        each.complete("Hi")
    for shown in (capsys.readouterr().err, *(Shown(each).text for each in (stream.result(), *chats))):
        assert re.search(f"does not fit the schema: .*{note}", shown) if note else "not fit" not in shown
    assert ("parse_error=" in repr(client.map(["Hi"], schema=schema))) == bool(note)


def test_an_answer_that_ends_with_calls_says_how_to_approve_them():
    assert "chat.proceed(" in Shown(Response((ToolCall("1", "f", "{}"),), finish_reason="tool_calls")).text


def test_unclosed_environments_take_linear_work():
    def lines(count):
        names = ("".join(chr(97 + int(digit)) for digit in str(number)) for number in range(count))
        events = []

        def trace(frame, event, argument):
            events.append(event)
            return trace if frame.f_globals["__name__"].startswith("streamfold.") else None

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            Shown("".join(f"\\begin{{{name}}}\n\n" for name in names))
        finally:
            sys.settrace(before)
        return events.count("line")

    assert lines(300) < 12 * lines(30)


def test_colouring_ends_at_a_run_of_blanks_that_would_slow_the_lexer():
    code = "int a;" + "\n" * 300 + "int b;"
    shown = Shown(f"```c\n{code}\n```")
    assert shown.text == code and shown.html.count(">int</span>") == 1


def test_arguments_show_their_characters():
    assert 'f({"city": "Tromsø"})' in Shown(Response((ToolCall("1", "f", r'{"city": "Troms\u00f8"}'),))).text


def test_sources_are_marked_and_listed():
    citations = (
        Citation("https://a.example/?x=1&y=2", "<b>A</b>", start=0, end=10),
        Citation("javascript:alert(1)", "B", start=11, end=15),
        Citation(title="C"),
    )
    shown = Shown(Response((Text("**Été"), Text(" ok** Two.")), citations=citations, finish_reason="stop"))
    assert shown.text == "Été ok[1] Two.[2]\n[1] <b>A</b>[2] B[3] C" and "strong" in shown.tags
    assert [value for name, value in shown.attributes if name == "href"] == ["https://a.example/?x=1&y=2"]


@pytest.mark.parametrize(
    "expected",
    [
        "It is big (very)¹ and old.²",
        "Call `f(x)`¹, or `g`² now",
        "So $x^2$¹ and \\(y\\)² and a[0]³ hold",
        "See [it](https://a.example/b)¹ and **this (too)**² here",
        "- one (1)¹\n- `two`²\n\nEnd",
        "|a|b|\n|-|-|\n|(c)¹|`d`²|",
        "```python\nimport os\n```¹\nThen² more",
        "$$\na\n$$¹\nThen² more",
        '{"a": 1}¹',
    ],
)
def test_a_sources_number_follows_its_passage(expected):
    *passages, rest = re.split("[¹²³]", expected)
    ends = accumulate(map(len, passages))
    citations = [Citation(title=f"Source {end}", start=0, end=end) for end in ends]
    text = "".join(passages) + rest
    shown = Shown(Response((Text(text),), citations=citations, finish_reason="stop")).text
    for number, end in enumerate(accumulate(map(len, passages)), 1):
        before = re.sub(r"\[[1-3]\]", "", shown.partition(f"[{number}]")[0])
        assert re.findall(r"\w", before) == re.findall(r"\w", Shown(text[:end]).text)
        assert shown.count(f"[{number}]") == 2


def test_a_mark_never_alters_code_or_a_formula():
    text = "A $x+y$ and `a b` [c](https://c.example/d)\n```python\nimport os\n```"
    for end in range(1, len(text) + 1):
        response = Response(
            (Text(text),), citations=(Citation(title="T", start=0, end=end),), finish_reason="stop"
        )
        shown = Shown(response).text
        assert shown.replace("[1]", "") == Shown(text).text + "\n T"
        assert shown.count("[1]") == 2
        assert all(whole in shown for whole in ("«$x+y$»", "a b", "import os"))


@pytest.mark.parametrize(("given", "named"), [("Hi", "prompt"), (["Hi"], "*messages")])
def test_a_terminal_lists_sources_and_waiting_calls(serve, capsys, given, named):
    def pay():
        pass

    cited = {"type": "url_citation", "url_citation": {"url": "https://a.example", "title": "A\x1b[2J"}}
    body = sse(chat({"content": "So.", "annotations": [cited]}, "stop"), "[DONE]")
    client = serve(HttpReply(body), Reply(CallTool("pay", {}, id="c1"))).client()
    client.stream("Hi").display()
    assert capsys.readouterr() == ("So.\n", "[1] A [2J https://a.example\n")
    client.run(given, tools=[make_tool(pay, approval=True)]).display()
    assert capsys.readouterr().err.splitlines() == [
        "tool call: pay({})",
        "Waiting for approval: pay (id c1)",
        f"To approve: client.run([{named}, *run.new_messages], tools=tools, decisions={{'c1': True}})",
        "To refuse, put False or a reason in place of True.",
    ]


def test_a_terminal_gets_what_its_encoding_lacks_as_escapes(monkeypatch):
    out, err = (io.TextIOWrapper(io.BytesIO(), "cp1252", newline="") for _ in range(2))
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", err)

    def sun():
        return "☀" * 201

    with ScriptedProvider(Reply(CallTool("sun", {})), "Café ☀") as provider:
        provider.client().run("Hi", tools=[sun]).display()
    assert out.buffer.getvalue() == b"Caf\xe9 \\u2600\n"
    assert err.buffer.getvalue().endswith(b"\\u2600... [1 more characters]\n")
