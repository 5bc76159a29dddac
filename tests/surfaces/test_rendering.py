"""What a model wrote reaches the page, and nothing in it runs."""

import io
import json
import random
import re
import sys
from html.parser import HTMLParser

import pytest
from support import chat, sse

from streamfold import Citation, Reasoning, Response, Text, ToolCall, Usage, make_tool
from streamfold.testing import CallTool, HttpReply, Reply, ScriptedProvider

ASCII = [chr(code) for code in range(33, 127)]


class Shown(HTMLParser):
    """The page's text, with a formula as `«its TeX»`, and the glyphs that each formula shows."""

    def __init__(self, answer):
        super().__init__()
        self.text, self.tags, self.attributes, self.glyphs, self._inside = "", [], [], [], None
        response = Response((Text(answer),), finish_reason="stop") if isinstance(answer, str) else answer
        self.html = response._repr_html_()
        self.feed(self.html)
        self.text = self.text.strip()

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag in ("math", "annotation"):
            self._inside = tag
            self.glyphs += [""] * (tag == "math")
            self.text += "«" * (tag == "annotation")

    def handle_endtag(self, tag):
        if tag == "math":
            self._inside = None
            self.text += "»"

    def handle_data(self, data):
        if self._inside == "math":
            self.glyphs[-1] += data
        elif self._inside == "annotation":
            self.text += data.removeprefix(" [TeX: ").removesuffix("]")
        else:
            self.text += data


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("$a*b*c$", "«a*b*c»"),
        (r"so \(a_1 + b_1\), \[a\] and $$b$$ too", "so «a_1 + b_1», «a» and «b» too"),
        ("So:\n$$\na\n=\nb\n$$\nthen", "So:\n«a\n=\nb»\nthen"),
        ("\\[\na\n\n- b\n\\] (1)", "«a\n\n- b» (1)"),
        ("> $$\n> a\n> $$", "«a»"),
        ("the $n$th, H$_2$O, $ x^2 $ and $ y $", "the «n»th, H«_2»O, «x^2» and «y»"),
        ("设$x$为", "设«x»为"),
        ("$5 for $x$ or $6", "$5 for «x» or $6"),
        (r"\begin{align}a&=b\\c&=d\end{align}", r"«\begin{align}a&=b\\c&=d\end{align}»"),
        ("$5 or `a$b`", "$5 or a$b"),
        (r"\$5 and \*x\*", "$5 and *x*"),
    ],
)
def test_formulas_are_typeset(written, shown):
    assert Shown(written).text == shown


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
        # Formulas that cannot be typeset, or have not ended.
        r"$\nosuchcommand{a*b*c}$ $\frac{a}$ $a_{b$ $a & b$ $\begin{tikzpicture}a\end{tikzpicture}$",
        r"$\href{javascript:alert(1)}{x}$ $\style{position:fixed}{x}$ $\def\a{\a\a}\a$ $\phantom{x}$",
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
        if shown.glyphs:
            typeset += 1
            assert f"«{tex}»" in shown.text
            glyphs = shown.glyphs[0].translate({0x2212: "-", 0x2217: "*"})
            for sign in "0123456789+-*/=<>!%":
                assert glyphs.count(sign) >= re.sub(r"\\[^%]", "", tex).count(sign), tex
        else:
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
    assert not {"script", "img", "a"} & set(shown.tags)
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


def test_a_mark_never_alters_code_or_a_formula():
    text = "A $x+y$ and `a b` [c](https://c.example/d)\n```python\nimport os\n```"
    for end in range(1, len(text) + 1):
        response = Response(
            (Text(text),), citations=(Citation(title="T", start=0, end=end),), finish_reason="stop"
        )
        shown = Shown(response).text
        assert shown.replace("[1]", "") == Shown(text).text + "\n T"
        assert all(whole in shown for whole in ("«x+y»", "a b", "import os"))


def test_a_terminal_lists_sources_and_waiting_calls(serve, capsys):
    def pay():
        pass

    cited = {"type": "url_citation", "url_citation": {"url": "https://a.example", "title": "A\x1b[2J"}}
    body = sse(chat({"content": "So.", "annotations": [cited]}, "stop"), "[DONE]")
    client = serve(HttpReply(body), Reply(CallTool("pay", {}, id="c1"))).client()
    client.stream("Hi").display()
    assert capsys.readouterr() == ("So.\n", "[1] A [2J https://a.example\n")
    client.run("Hi", tools=[make_tool(pay, approval=True)]).display()
    assert capsys.readouterr().err == "tool call: pay({})\nWaiting for approval: pay (id c1)\n"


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
