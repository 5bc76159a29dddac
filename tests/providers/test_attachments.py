"""Images, documents, cache marks, and a format's own parts."""

import base64
import json
import logging
import pickle
import re

import pytest
from request_rules import CHECKERS, check_request
from support import strings_under

import streamfold as sf
from streamfold.testing import CallTool, ErrorReply, Reply

JPEG, DOCX, MARK = b"\xff\xd8\xff\xe0" + bytes(16), b"PK\x03\x04\xff", {"type": "ephemeral"}


def data_url(label, content):
    return f"data:{label};base64,{base64.encodebytes(content).decode()}"


def user(*parts, **fields):
    return {"role": "user", "content": list(parts), **fields}


@pytest.fixture
def sent(serve):
    """The body for messages that were saved and loaded, once it has passed the host's rules."""
    provider = serve("Ok")

    def send(host, *messages, **options):
        client = provider.client(host).with_options(model=f"{host}:anthropic.claude")
        client.complete(pickle.loads(pickle.dumps(sf.loads(sf.dumps(messages)))), **options)
        check_request(host, provider.requests[-1].json)
        return provider.requests[-1].json

    return send


@pytest.mark.parametrize(
    ("attachment", "media_type"),
    [
        (sf.Image(data_url("image/jpg", JPEG)), "image/jpeg"),
        (sf.Image(data_url("IMAGE/PNG", JPEG * 9)), "image/jpeg"),
        (sf.Image(data_url("application/octet-stream", JPEG)), "image/jpeg"),
        (sf.Image(JPEG, media_type="image/png"), "image/jpeg"),
        (sf.Image("https://files.test/a", media_type="image/jpg"), "image/jpeg"),
        (sf.Document(b"%PDF-1.7", filename="scan.txt"), "application/pdf"),
        (sf.Document("é".encode()), "text/plain"),
        (sf.Document(b"let a", filename="main.ts"), "text/"),
        (sf.Document(b"# A", filename="README.MD"), "text/markdown"),
        (sf.Document(b"a", media_type="text/csv; charset=utf-8"), "text/csv"),
        (sf.Document(b"HTTP/1.1 200 OK\r\n\r\n%PDF-1.4\n\xe2\xe3"), "application/pdf"),
        (sf.Document(DOCX, filename="plan.docx"), "application/vnd.openxmlformats-officedocument.word"),
        (sf.Document("https://files.test/pdf/2301.00001v2"), "application/pdf"),
        (sf.Document("https://files.test/get.php?id=1"), "application/pdf"),
        (sf.Document("https://files.test/notes.txt"), "text/plain"),
    ],
)
def test_the_media_type_follows_the_content(attachment, media_type):
    assert attachment.media_type.startswith(media_type) and "\n" not in attachment.url
    assert attachment.base64 is None or attachment.url.startswith(f"data:{attachment.media_type};base64,")


@pytest.mark.parametrize("host", CHECKERS)
def test_a_text_file_goes_as_text(sent, host, tmp_path):
    (tmp_path / "notes.txt").write_bytes("\ufeffCafé\r\nopens".encode())
    document = sf.Document(tmp_path / "notes.txt", title="Hours", cite=True)
    call = sf.Message("assistant", [sf.ToolCall("c1", "read", "{}")])
    history = [sf.Message("user", ["When?", document]), call, sf.ToolResult("c1", [document])]
    body = sent(host, *history, tools=[{"name": "read"}])
    texts = [text for text in strings_under(body, {"text", "data", "output"}) if "Café\nopens" in text]
    assert len(texts) == 2 and "\ufeff" not in texts[0]
    assert json.dumps(body).count("Hours") == 2 and "pdf" not in json.dumps(body)


def test_citations_are_asked_for_every_document_or_for_none(sent):
    cited, other = sf.Document(b"Notes", title="Diary", cite=True), sf.Document(b"%PDF", filename="a.pdf")
    first, second = sent("anthropic", user(cited, other))["messages"][0]["content"]
    source = {"type": "text", "media_type": "text/plain", "data": "Notes"}
    assert first == {"type": "document", "source": source, "title": "Diary", "citations": {"enabled": True}}
    assert (second["title"], second["citations"]) == ("a.pdf", {"enabled": True})
    assert "citations" not in json.dumps(sent("anthropic", user(sf.Document(b"Notes"), other)))
    assert sent("bedrock", user(cited))["messages"][0]["content"][0]["document"]["citations"]["enabled"]
    with pytest.raises(sf.ConfigError, match="schema together with cite"):
        sent("anthropic", user(cited), schema={"type": "object", "properties": {}})


def test_other_documents_keep_their_type(sent, serve):
    document = sf.Document(DOCX, filename="plan.docx")
    assert document.media_type in json.dumps(sent("gemini", user(document)))
    gateway = serve("Ok")
    for file in (document, sf.Image(b"%PDF-1.7")):
        gateway.client("openai-chat").complete(user(file))
        assert file.url.encode() in gateway.requests[-1].body
    nameless = sf.Document(DOCX, media_type=document.media_type)
    assert sent("openai", user(nameless))["input"][0]["content"][0]["filename"] == "document.docx"
    part = {"type": "document_url", "document_url": "https://files.test/a.pdf", "document_name": "A"}
    assert sent("mistral", user(sf.Document(part["document_url"], title="A")))["messages"][0]["content"] == [
        part
    ]


@pytest.mark.parametrize(
    ("host", "make", "said"),
    [
        ("openai", lambda: sf.Document(b"\x00\xff"), "neither a PDF nor UTF-8"),
        ("gemini", lambda: sf.Document("é".encode("cp1252"), filename="a.txt"), "a.txt.* is not UTF-8"),
        ("anthropic", lambda: sf.Document(DOCX, filename="a.docx"), "wordprocessingml"),
        ("xai", lambda: sf.Document(DOCX, filename="a.docx"), "wordprocessingml"),
        ("openai", lambda: sf.Document(JPEG), "as an Image"),
        ("openai", lambda: sf.Image(b"%PDF"), "as a Document"),
        ("anthropic", lambda: sf.Document("https://files.test/a.txt"), "text document by URL"),
        ("anthropic", lambda: sf.Image(b"BM", filename="a.bmp"), "JPEG, PNG, GIF or WebP"),
        *((host, lambda: sf.Document(b"%PDF"), "a PDF") for host in ("groq", "cerebras", "together", "vllm")),
    ],
)
def test_an_attachment_that_cannot_be_sent(serve, host, make, said):
    with pytest.raises(sf.ConfigError, match=said):
        serve().client(host).stream(sf.Message("user", make()))


@pytest.mark.parametrize(
    ("host", "kind", "name", "content", "said"),
    [
        ("anthropic", sf.Document, "scan.pdf", b"", "is empty"),
        ("anthropic", sf.Image, "photo.png", b"", "is empty"),
        ("anthropic", sf.Document, ".DS_Store", b"\0\xff", "neither a PDF nor UTF-8"),
        ("anthropic", sf.Document, "NOTES", "é".encode("cp1252"), "neither a PDF nor UTF-8"),
        ("anthropic", sf.Document, "letter.docx", DOCX, "convert it"),
        ("anthropic", sf.Image, "photo", b"BM", "is not PNG"),
        ("anthropic", sf.Image, "photo.bmp", b"BM", "use JPEG"),
        ("openai", sf.Image, "scan.pdf", b"%PDF", "as a Document"),
        ("ollama", sf.Document, "scan.pdf", b"%PDF", "send its text"),
    ],
)
def test_a_file_that_cannot_be_sent_is_named(serve, tmp_path, host, kind, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sf.ConfigError, match=f"{name}.*{said}"):
        serve().client(host).stream(sf.Message("user", kind(tmp_path / name)))


@pytest.mark.parametrize("name", ["notes.txt", "NOTES"])
def test_an_empty_text_file_is_sent(serve, tmp_path, name):
    (tmp_path / name).touch()
    provider = serve()
    provider.client("anthropic").complete(sf.Message("user", [sf.Document(tmp_path / name), "Hi"]))
    assert name.encode() in provider.requests[0].body


def test_a_bare_file_in_a_message(tmp_path):
    for file in (tmp_path / "notes.txt", b"Notes"):
        with pytest.raises(sf.ConfigError, match="wrap it in a Document"):
            sf.Message("user", [file, "Hi"])


MARKED = [
    {"role": "system", "content": "Rules", "cache_control": MARK},
    user(
        {"type": "image_url", "image_url": {"url": data_url("image/jpeg", JPEG)}, "cache_control": MARK}, "Hi"
    ),
    {
        "role": "assistant",
        "content": "Hm",
        "tool_calls": [{"id": "c1", "function": {"name": "look"}}],
        "cache_control": MARK,
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Seen", "cache_control": MARK},
]


def test_a_cache_mark_goes_on_the_block_that_it_ends(sent):
    body = sent("anthropic", *MARKED)
    blocks = body["system"] + [block for message in body["messages"] for block in message["content"]]
    marked = [block["type"] for block in blocks if block.get("cache_control") == MARK]
    assert marked == ["text", "image", "tool_use", "tool_result"]
    assert json.dumps(sent("openrouter", *MARKED)).count("cache_control") == 4
    assert json.dumps(sent("bedrock", *MARKED, tools=[{"name": "look"}])).count("cachePoint") == 4


@pytest.mark.parametrize("host", ["anthropic", "openrouter", "bedrock"])
def test_of_too_many_marks_the_newest_stay(sent, host, caplog):
    text = json.dumps(sent(host, *(user(f"Turn {n}", cache_control=MARK) for n in range(6))))
    assert re.findall(r"Turn \d|cache", text) == ["Turn 0", "Turn 1"] + [
        word for n in range(2, 6) for word in (f"Turn {n}", "cache")
    ]
    assert "the 2 oldest cache marks" in caplog.text


@pytest.mark.parametrize("host", ["openai", "openai-chat", "gemini", "gemini-interactions", "groq"])
def test_a_host_without_cache_marks_gets_the_same_request_as_without_them(sent, host):
    unmarked = json.loads(json.dumps(MARKED).replace("cache_control", "ignored"))
    assert sent(host, *MARKED, cache=True) == sent(host, *unmarked)


def test_cache_true_marks_the_request_in_the_hosts_own_way(sent):
    assert sent("anthropic", "Hi", cache=True)["cache_control"] == MARK
    assert sent("openrouter", "Hi", cache=True)["cache_control"] == MARK
    assert "cache_control" not in sent("anthropic", *MARKED, "More", cache=True)  # it would be a fifth
    assert sent("bedrock", "Hi", cache=True)["messages"][0]["content"][-1] == {
        "cachePoint": {"type": "default"}
    }
    keys = [sent("mistral", *texts, cache=True)["prompt_cache_key"] for texts in ("A", "AB", "B")]
    assert keys[0] == keys[1] != keys[2]


OWN_PARTS = [
    ("anthropic", {"type": "document", "source": {"type": "file", "file_id": "f1"}, "cache_control": MARK}),
    (
        "anthropic",
        {"type": "search_result", "source": "s", "title": "t", "content": [{"type": "text", "text": "x"}]},
    ),
    ("openai-chat", {"type": "file", "file": {"file_id": "f1"}}),
    ("openai-chat", {"type": "video_url", "video_url": {"url": "https://files.test/a.mp4"}}),
    ("openai-responses", {"type": "input_file", "file_id": "f1"}),
    ("gemini", {"fileData": {"fileUri": "https://files.test/a"}, "videoMetadata": {"fps": 2}}),
    ("bedrock-converse", {"guardContent": {"text": {"text": "Check"}}}),
]


@pytest.mark.parametrize(("owner", "part"), OWN_PARTS)
def test_a_formats_own_part_goes_to_it_and_to_no_other(serve, owner, part):
    provider = serve("Ok")
    messages = sf.loads(sf.dumps([user(sf.Image(JPEG), part)]))  # the Image makes it a saved Message
    provider.client(owner).complete(messages)
    assert json.dumps(part) in json.dumps(provider.requests[0].json)
    for other in CHECKERS.keys() - {owner}:
        with pytest.raises(sf.ConfigError, match=f"'{part.get('type') or next(iter(part))}'.*{owner}"):
            provider.client(other).stream(messages)


def test_a_malformed_part(sent):
    assert sent("anthropic", user({"type": "text", "text": None}, "Hi")) == sent("anthropic", "Hi")
    for part in ({"thinking": "Hm"}, {"type": "picture"}, {}):
        with pytest.raises(sf.ConfigError, match="not supported"):
            sent("anthropic", user(part))


def test_a_history_in_the_vendors_own_words_goes_out_unchanged(sent):
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "s"}
    claude = [
        user({"type": "text", "text": "Hi"}),
        {
            "role": "assistant",
            "content": [thinking, {"type": "tool_use", "id": "t1", "name": "look", "input": {}}],
        },
        user(
            {"type": "tool_result", "tool_use_id": "t1", "content": "Seen", "is_error": False},
            {"type": "text", "text": "So?"},
        ),
    ]
    assert sent("anthropic", *claude)["messages"] == claude
    gemini = [
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "s"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"seen": True}}}]},
    ]
    assert sent("gemini", *gemini)["contents"] == gemini


def test_an_own_result_answers_a_responses_call(serve, sent):
    turn = serve(Reply(CallTool("look", id="a|b"), CallTool("skip"))).client().complete("Hi")
    body = sent(
        "anthropic", "Hi", turn, user({"type": "tool_result", "tool_use_id": "a|b", "content": "Seen"})
    )
    assert [block["content"] for block in body["messages"][-1]["content"]] == [
        "Seen",
        "The tool was not run.",
    ]
    body = sent("gemini", "Hi", turn, user({"functionResponse": {"name": "skip", "response": {"seen": 1}}}))
    assert body["contents"][-1]["parts"][1]["functionResponse"]["response"] == {"seen": 1}


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (
            {"messages": "Hi", "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            "web_search_2025",
        ),
        ({"messages": [user(OWN_PARTS[1][1])]}, "search_result"),
    ],
)
def test_a_fallback_that_cannot_take_the_request_is_skipped(serve, caplog, call, named):
    first, other, same = serve(ErrorReply(503)), serve("Wrong"), serve("Whole")
    client = first.client("anthropic", fallbacks=[other.client("gemini"), same.client("anthropic")])
    with caplog.at_level(logging.WARNING, "streamfold"):
        assert client.complete(**call, max_retries=0).text == "Whole"
    assert other.requests == [] and named in caplog.text and named.encode() in same.requests[0].body


@pytest.mark.parametrize("host", ["openai", "openai-chat", "gemini", "openrouter"])
def test_a_tools_own_keys_stay_with_the_first_format(serve, host):
    fallback = serve("Whole")
    client = serve(ErrorReply(503)).client("anthropic", fallbacks=[fallback.client(host)])
    client.complete(
        "Hi", tools=[{"name": "look", "cache_control": MARK, "defer_loading": True}], max_retries=0
    )
    body = fallback.requests[0].body
    assert b"defer_loading" not in body and (b"cache_control" in body) == (host == "openrouter")


def test_a_tools_cache_mark_reaches_a_fallback_whose_rules_ask_for_it(serve):
    fallback, host = serve("Whole"), sf.Host("acme", rules={"marks": ["cache_control"]})
    fallbacks = [sf.Client("m", host=host, base_url=fallback.url)]
    client = serve(ErrorReply(503)).client("anthropic", fallbacks=fallbacks)
    client.complete("Hi", tools=[{"name": "look", "cache_control": MARK}], max_retries=0)
    assert fallback.requests[0].json["tools"][0]["cache_control"] == MARK
