"""Sources reach the caller in one form, with passages that are right in Python's indexes."""

import json
import pickle

import pytest
from support import FORMATS, chat, in_thread, pieces, recordings, run_cli, sse

import streamfold as sf
from streamfold._rendering.sources import SourceList
from streamfold.testing import CallTool, Cite, Cut, HttpReply, Reply, Stall, Think

EVERY_FORMAT = pytest.mark.parametrize("format", FORMATS)
OTTERS = Cite("🦦 海獺 float.", url="https://example.org/otters", title="Otters", quote="They float.")
NOTES = Cite("Ça dort.", title="notes.txt")
ANSWER = (
    Think("Ünrelated."),
    "Größe: ",
    OTTERS,
    CallTool("look"),
    Think("More."),
    " Año 🌊 ",
    NOTES,
    " Fin.",
)


def folded(format, body):
    return sf.fold(sf.parse_stream(format, body))


def passages(response):
    return [
        (each.title or each.url, None if each.start is None else response.text[each.start : each.end])
        for each in response.citations
    ]


def gemini(text="", **fields):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, **fields}]}


def grounding(titles, *supports):
    return {
        "groundingChunks": [{"web": {"uri": f"https://{title}", "title": title}} for title in titles],
        "groundingSupports": [
            {"segment": {"startIndex": start or None, "endIndex": end}, "groundingChunkIndices": indexes}
            for start, end, indexes in supports
        ],
    }


@EVERY_FORMAT
def test_passages_are_right_across_blocks_and_non_ascii_text(format, serve):
    stream = serve(Reply(*ANSWER)).client(format).stream("Otters?")
    response = sf.fold(stream.events())
    assert passages(response) == [("Otters", OTTERS.text), ("notes.txt", NOTES.text)]
    web, document = response.citations
    assert (web.url, web.quote, document.url) == (OTTERS.url, OTTERS.quote, None)
    assert OTTERS.url in json.dumps(web.data)
    assert stream.snapshot().citations == response.citations
    assert folded(format, pieces(Reply(*ANSWER).body(format), 3)).citations == response.citations
    assert sf.loads(sf.dumps([response]))[0].citations == response.citations
    assert pickle.loads(pickle.dumps(response)).citations == response.citations


@EVERY_FORMAT
def test_a_cut_answer_keeps_the_citations_that_had_arrived(format, serve):
    client = serve(Reply("So ", OTTERS, Cut(), NOTES)).client(format, allow_partial=True)
    with pytest.warns(sf.PartialResponseWarning):
        assert passages(client.complete("Otters?")) == [("Otters", OTTERS.text)]


@EVERY_FORMAT
def test_a_cancelled_answer_keeps_the_citations_that_had_arrived(format, serve):
    stream = serve(Reply("So ", OTTERS, " and", Stall())).client(format).stream("Otters?")
    for text in stream.iter_text():
        if text == " and":
            stream.cancel()
    assert passages(stream.snapshot()) == [("Otters", OTTERS.text)]


def test_a_cancel_keeps_a_citation_that_no_chunk_has_carried_yet(serve):
    provider = serve(Reply(OTTERS, Think("Hm"), Stall()))
    stream = provider.client().stream("Otters?")
    for chunk in stream:
        if isinstance(chunk, sf.ReasoningDelta):
            in_thread(stream.cancel).result()
    assert passages(stream.snapshot()) == [("Otters", OTTERS.text)]


def test_a_passage_that_is_a_whole_block_ends_where_the_cut_fell():
    body = Reply("So ", Cite("one two three", title="T")).body("anthropic")
    assert passages(folded("anthropic", body[: body.index(b" three")])) == [("T", "one two")]


@EVERY_FORMAT
def test_a_source_without_a_passage_is_listed_once(format):
    listed = Cite("", url="https://example.org/a")
    response = folded(format, Reply(listed, "Text.", listed).body(format))
    assert (response.text, passages(response)) == ("Text.", [("https://example.org/a", None)])


def test_a_restart_and_a_new_turn_void_the_citations(serve):
    def look():
        """Look."""

    provider = serve(
        Reply(Cite("", url="https://void"), " ", Cut()), Reply(OTTERS, CallTool("look")), Reply(NOTES)
    )
    run = provider.client().run("Otters?", tools=[look])
    assert passages(run.result()) == [("notes.txt", NOTES.text)]
    assert passages(run.new_messages[0]) == [("Otters", OTTERS.text)]


@pytest.mark.parametrize("streamed", [True, False])
def test_responses_offsets_count_from_the_start_of_their_part(streamed):
    note = {"type": "url_citation", "url": "https://a", "start_index": 2, "end_index": 5}
    parts = [{"type": "output_text", "text": text, "annotations": [note]} for text in ("é one.", "ü two.")]
    events = []
    for index, part in enumerate(parts if streamed else ()):
        place = {"output_index": 0, "content_index": index}
        events.append({"type": "response.output_text.delta", **place, "delta": part["text"]})
        events.append({"type": "response.output_text.annotation.added", **place, "annotation": note})
    ending = {"type": "response.completed", "response": {"output": [{"type": "message", "content": parts}]}}
    for body in [sse(*events, ending)] + [sse(*events)] * streamed:
        assert passages(folded("openai-responses", body)) == [("https://a", "one"), ("https://a", "two")]


def test_gemini_offsets_in_a_long_text_and_ahead_of_it():
    body = sse(
        gemini("é" * 3000, groundingMetadata=grounding("ab", (0, 4, [0]), (6000, 6006, [1, 0]))),
        gemini("海獺!", groundingMetadata=grounding("cd", (6006, 6007, [2]), (9000, 9001, [2]))),
        gemini(finishReason="STOP"),
    )
    expected = [("a", "éé"), ("c", "!"), ("b", "海獺"), ("a", "海獺"), ("c", None), ("d", None)]
    assert passages(folded("gemini", body)) == expected


def test_perplexity_lists_keep_their_order_and_gain_titles():
    urls = ["https://b", "https://a"]
    results = [{"url": "https://a", "title": "A", "snippet": "Said."}]
    body = sse(
        chat({"content": "x"}, citations=urls[:1]),
        chat({"content": "[1]"}, citations=urls),
        chat(finish="stop", citations=urls, search_results=results),
    )
    citations = folded("openai-chat", body).citations
    assert [(each.url, each.title, each.quote) for each in citations] == [
        ("https://b", None, None),
        ("https://a", "A", "Said."),
    ]


@pytest.mark.parametrize(
    "junk", [3, "x", [3], [None], {"url": 3}, [{"type": "url_citation", "url_citation": 3}]]
)
def test_a_malformed_source_never_fails_the_answer(junk):
    body = sse(chat({"content": "Hi", "annotations": junk}, "stop", citations=junk, search_results=junk))
    assert folded("openai-chat", body).finish_reason == "stop"
    metadata = dict.fromkeys(("groundingChunks", "groundingSupports", "citationSources"), junk)
    body = sse(gemini("Hi", finishReason="STOP", groundingMetadata=metadata, citationMetadata=metadata))
    assert folded("gemini", body).finish_reason == "stop"


@pytest.mark.parametrize("path", recordings("gemini/*.sse"))
def test_gemini_passages_are_those_that_the_host_quotes(path):
    response = folded("gemini", path.read_bytes())
    quoted = [each for each in response.citations if "segment" in each.data]
    assert bool(quoted) == (b"groundingSupports" in path.read_bytes())
    for citation in quoted:
        assert response.text[citation.start : citation.end] == citation.data["segment"]["text"]


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("HTTPS://example.org/a b", "HTTPS://example.org/a%20b"),
        ("javascript:alert(1)//http://x", None),
        ("file:///notes.txt", None),
        ("//example.org", None),
        ("http://a\x1b[2J", None),
    ],
)
def test_only_web_urls_become_links(url, link):
    (source,) = SourceList([sf.Citation(url, "Two\nlines"), sf.Citation(url)])
    assert (source.number, source.label, source.link) == (1, "Two lines", link)


def test_untitled_documents_stay_apart():
    body = Reply(Cite("One.", title="0"), Cite("Two.", title="1")).body("anthropic")
    untitled = body.replace(b'"document_title":"0"', b'"x":0').replace(b'"document_title":"1"', b'"x":0')
    sources = SourceList(folded("anthropic", untitled).citations)
    assert [source.label for source in sources] == ["document 1", "document 2"]


def test_the_command_line_lists_the_sources_apart_from_the_text(serve):
    provider = serve(Reply(OTTERS, " ", NOTES, " ", OTTERS))
    status, out, err = run_cli("ask", "ollama:m", "Otters?", "--base-url", provider.url)
    assert (status, "example.org" in out) == (0, False)
    first, second = err.splitlines()
    assert first.startswith("[1] Otters") and OTTERS.url in first and second == "[2] notes.txt"


def test_azures_own_data_is_cited(serve):
    sources = [{"content": "At nine.", "title": "Hours", "url": "https://a.test"}, {"filepath": "b.pdf"}]
    body = sse(chat({"context": {"citations": sources}}), chat({"content": "Nine [doc1]."}, "stop"))
    citations = serve(HttpReply(body)).client("azure").complete("When?").citations
    assert [(each.source_id, each.title, each.url, each.quote) for each in citations] == [
        ("doc1", "Hours", "https://a.test", "At nine."),
        ("doc2", "b.pdf", None, None),
    ]
