"""The README, the docs and the examples, run against the scripted provider."""

import os
import re
import subprocess
import sys

import attrs
import pytest
from forks import PIPES
from support import DATA, ROOT, outcome_of, python_process

import streamfold as sf
from streamfold._providers.host_table import HOST_TABLE
from streamfold.testing import CallTool, Reply

HOSTS = [sf.Host.named(name) for name in HOST_TABLE]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    "history": "gemini: Then try Pickle.",
    "tools": "Snow in Oslo, -3 C]\nIt is snowing",
    "schema": "Ingredient(name='salt', grams=None)])\nNo recipe",
    "batch": "of 200 reviews are labelled",
    "approval": "Refunding $250 for order 1041\nI have refunded",
    "sources": "you have 30 days[1], and from Spain the postage is free[2]. Your card is refunded[1].",
    "fallback": "openai answered",
}


def text_of(page):
    return (ROOT / "docs" / page).read_text("utf-8")


def pages_with(pattern):
    return [pytest.param(page, id=page.name) for page in PAGES if re.search(pattern, text_of(page))]


def answer(request):
    if b'"weather"' in request.body and b"Snow in" not in request.body:
        return Reply(CallTool("weather", {"city": "Oslo"}))
    return '{"city": "Oslo"}' if b'"population"' in request.body else "Air scatters blue light."


@pytest.fixture
def vendors(serve, tmp_path):
    """The variables that point the vendors at the scripted provider. It also leaves the files of the docs."""
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "report.pdf").write_bytes(b"%PDF-1.7")
    (tmp_path / "captured.sse").write_bytes(Reply("Hello").body("anthropic"))
    url = serve(answer).url
    hosts = [host for host in HOSTS if host.base_url_env]
    return {host.base_url_env: url for host in hosts} | {
        name: "docs-key" for host in hosts for name in host.key_env[:1]
    }


def printed_by(process):
    status, output, errors = outcome_of(process)
    assert status == 0 and "Traceback" not in errors, errors
    return output


@pytest.mark.parametrize("page", pages_with("```python"))
def test_the_python_snippets(page, vendors, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    settings = (f"{name}={value}" for name, value in vendors.items())
    printed_by(
        python_process(ROOT / "tests/docs/run_page.py", page, *settings, cwd=tmp_path, env=environment)
    )


@pytest.mark.parametrize("page", pages_with(r"(?m)^streamfold (ask|fold)"))
def test_the_command_lines(page, vendors, tmp_path):
    for line in re.findall(r"(?m)^(?:echo .*\| )?streamfold (?:ask|fold) .*", text_of(page)):
        line = line.replace("streamfold ", f"'{sys.executable}' -m streamfold ", 1)
        shell = subprocess.Popen(
            ["sh", "-c", line], cwd=tmp_path, env=os.environ | vendors, text=True, **PIPES
        )
        assert re.search("scatters|Hello", printed_by(shell))


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "examples").glob("*.py")))
def test_an_example(name, tmp_path):
    assert EXAMPLES[name] in printed_by(python_process(ROOT / "examples" / f"{name}.py", cwd=tmp_path))


@pytest.mark.parametrize("page", pages_with(r"\]\("))
def test_the_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name_and_host_field():
    names = [name.rpartition(".")[2] for name in (DATA / "public-names.txt").read_text().split()]
    words = set(re.findall(r"\w+", text_of("reference.md")))
    assert {*names, *attrs.fields_dict(sf.Host)} - words == set()


def test_the_table_of_hosts():
    rows = dict(re.findall(r"(?m)^\| `([^`]+)` (.*)", text_of("hosts.md")))
    assert rows.keys() == {host.name for host in HOSTS}
    for host in HOSTS:
        assert all(name in rows[host.name] for name in (*host.key_env, host.base_url_env or ""))
