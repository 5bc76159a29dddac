"""Real servers behind a proxy that cuts twice. The small model varies, so no two runs are compared."""

import os

import pytest
import requests
from support import missing, of_type, strings_under

import streamfold as sf
from streamfold.testing import Cut, HttpReply

pytestmark = pytest.mark.model

MODEL = os.environ.get("STREAMFOLD_REAL_MODEL", "smol")
SERVERS = {"llama.cpp": "STREAMFOLD_REAL_SERVER", "ollama": "STREAMFOLD_REAL_OLLAMA"}
GROUPS = {"llama.cpp": "real-server", "ollama": "real-ollama"}


def cutting_proxy(serve, root, format):
    """Passes requests on, and cuts the first two answers inside an event, a few words past their prefill."""
    pieces = []

    def relay(request, number):
        sent = "".join(list(strings_under(request.json, ("text", "content")))[1:2])
        parser, text = sf.StreamParser(format), ""
        headers = {"content-type": "application/json"}
        with requests.post(root + request.path, request.body, headers=headers, stream=True) as response:
            for line in response.iter_lines(chunk_size=None):
                if number <= 2 and len(pieces[number - 1].split()) >= 4 and line.startswith(b"data:"):
                    yield from (line[: len(line) // 2], Cut())
                text += "".join(delta.text for delta in of_type(parser.feed(line + b"\n"), sf.TextDelta))
                pieces[number - 1] = "" if sent.startswith(text) else text.removeprefix(sent)
                yield line + b"\n"

    def answer(request):
        pieces.append("")
        return HttpReply(relay(request, len(pieces)))

    return serve(answer), pieces


@pytest.mark.parametrize("format", ["openai-chat", "openai-responses", "anthropic"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(GROUPS[name])) for name in SERVERS]
)
def test_an_answer_that_is_cut_twice_arrives_whole(serve, name, format):
    root = os.environ.get(SERVERS[name]) or missing(f"{SERVERS[name]} is not set")
    proxy, pieces = cutting_proxy(serve, root.strip().rstrip("/").removesuffix("/v1"), format)
    client = sf.Client(MODEL, host=sf.Host.named(name, format=format), base_url=proxy.url, resume=True)
    stream = client.stream("Explain at length why the sky is blue.", temperature=0, max_tokens=24)
    text, response = "".join(stream.iter_text()), stream.result()
    assert (response.resumes, response.partial, len(pieces)) == (("prefill", "prefill"), False, 3)
    assert text == response.text and "".join(text.split()) == "".join("".join(pieces).split())
    assert text.count(pieces[0].strip()) == 1
