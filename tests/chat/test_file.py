"""The file: its variants, its damage, and stores that fail."""

import json
import os
import sys
from contextlib import closing

import pytest
from chats import (
    ANSWER,
    PNG,
    WatchedStore,
    check_for_every_format,
    make_refund,
    refunder,
    refunds,
    sent,
    told,
)
from support import DATA, eventually, run_python

import streamfold as sf
from streamfold._client.chat import store as stores
from streamfold._client.jsonl import JsonLines
from streamfold._vocabulary.messages import INTERRUPTED
from streamfold.testing import CallTool, Cut, ErrorReply, Reply

SAMPLE = (DATA / "saved" / "chat-version-1.jsonl").read_bytes()
LINES = SAMPLE.splitlines(keepends=True)


def write_long_ago(path, content):
    """The sample ends in a run that was killed, which counts as live while the file is new."""
    path.write_bytes(content)
    os.utime(path, (1e9, 1e9))


def test_the_sample_of_version_1_opens_and_goes_on(serve, path, ledger):
    """Never edit the sample: every release must open it."""
    write_long_ago(path, SAMPLE)
    provider = serve("Done.")
    chat = provider.client().chat(path, tools=[make_refund(ledger, approval=True)])
    assert told(chat.messages) == [
        "You are a shop's assistant.",
        "Hello",
        "Hello!",
        "Is this blåbær jam broken?",
        "It is cracked.",
        "Poison",
        "Refund both",
        "Let me see. [tool_calls]",
        INTERRUPTED,
    ]
    assert chat.messages[3].content[1] == sf.Image(PNG[:16], filename="jar.png")
    assert chat.billed_usage == sf.Usage(638, 17)
    assert (chat.pending, path.read_bytes()) == ([], SAMPLE)
    check_for_every_format(chat.messages, serve())
    assert (chat.proceed().result().text, refunds(ledger)) == ("Done.", ["2"])
    system, question = sent(provider.requests[0])[:2]
    assert system == "You are a shop's assistant." and "The jam is cracked." in question


VARIANTS = {
    "BOM": b"\xef\xbb\xbf" + SAMPLE,
    "CRLF": SAMPLE.replace(b"\n", b"\r\n"),
    "CR": SAMPLE.replace(b"\n", b"\r"),
    "blank lines": b"\n" + SAMPLE.replace(b"\n", b"\n \n") + b"\t",
    "no last line break": SAMPLE.rstrip(),
    "torn": SAMPLE + LINES[1][:40],
    "reformatted": "".join(
        f"{json.dumps(json.loads(line), ensure_ascii=False, sort_keys=True)}\n" for line in LINES
    ).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_of_the_file_opens_and_goes_on(serve, path, variant):
    client = serve("Yes").client()
    write_long_ago(path, SAMPLE)
    expected = client.chat(path).messages
    write_long_ago(path, VARIANTS[variant])
    chat = client.chat(path)
    assert (chat.messages, path.read_bytes()) == (expected, VARIANTS[variant])
    chat.complete("More?")
    assert told(client.chat(path).messages) == [*told(expected), "More?", "Yes"]


def test_a_file_that_is_cut_at_any_byte_opens(serve, path, request):
    client, counts = serve().client(), set()
    for length in range(len(SAMPLE), 0, -1 if request.config.getoption("--soak") else -23):
        write_long_ago(path, SAMPLE[:length])
        counts.add(len(client.chat(path).messages))
    assert counts == {0, *range(3, 10)}


DAMAGE = {
    "a torn line in the middle": (
        b"".join([*LINES[:2], LINES[2][:30], b"\n", *LINES[3:]]),
        "line 3 .*not JSON",
    ),
    "a missing line": (b"".join(LINES[:2] + LINES[3:]), "line 3 .*row 3 should come here"),
    "two files joined": (SAMPLE * 2, "this is row 1"),
    "zeros at the end": (SAMPLE + bytes(50), "not JSON"),
    "a newer version": (SAMPLE.replace(b'"version":1,"n":3', b'"version":2,"n":3'), "upgrade streamfold"),
    "an unknown step": (SAMPLE.replace(b'"step":"undo"', b'"step":"redo"'), "no step 'redo'"),
    "a mark for no call": (SAMPLE.replace(b'"call":"call_1"', b'"call":"x"'), "no call with the id 'x'"),
    "a lost attachment": (SAMPLE.replace(b'"files"', b'"other"'), "is missing"),
    "UTF-16": (SAMPLE.decode().encode("utf-16"), "line 1 .*not JSON"),
    "prose": (b"My notes", "line 1 .*not JSON"),
    "other JSON": (b"[1, 2]\n", "not a row of a chat"),
    "a checkpoint": (b'{"type":"checkpoint_row","version":2}\n', "not a row of a chat"),
    "what dumps wrote": (sf.dumps(["Hi"]).encode(), "messages=loads"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_gives_a_clear_error_and_stays_as_it_is(serve, path, kind):
    content, problem = DAMAGE[kind]
    path.write_bytes(content)
    provider = serve()
    chat = provider.client().chat(path)
    for use in (lambda: chat.messages, lambda: chat.complete("Hi"), chat.undo, chat.fork):
        with pytest.raises(sf.SavedDataError, match=problem) as caught:
            use()
        assert path.name in str(caught.value)
    assert (path.read_bytes(), provider.requests) == (content, [])


def test_a_member_of_the_wrong_type_is_a_saved_data_error_or_harmless(serve, path):
    client, errors = serve().client(), 0
    for number, line in enumerate(LINES):
        for name in json.loads(line):
            for value in (None, [[]], {"a": []}, -1):
                changed = json.dumps({**json.loads(line), name: value}).encode() + b"\n"
                path.write_bytes(b"".join([*LINES[:number], changed, *LINES[number + 1 :]]))
                try:
                    client.chat(path).fork()
                except sf.SavedDataError:
                    errors += 1
    assert errors > 4 * len(LINES)


def test_a_path_that_cannot_be_a_file_is_a_config_error(serve, tmp_path):
    provider = serve()
    for path in (tmp_path, tmp_path / "missing" / "chat.jsonl"):
        with pytest.raises(sf.ConfigError, match="cannot open the chat"):
            provider.client().chat(path).complete("Hi")
    assert provider.requests == []


def test_a_relative_path_stays_where_it_was_given(serve, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    chat = serve().client().chat(path.name)
    monkeypatch.chdir(path.parent.parent)
    chat.complete("Hi")
    assert path.exists()


@pytest.mark.parametrize("change", ["deleted", "emptied", "cut", "replaced", "overwritten"])
def test_a_file_that_was_changed_between_runs_is_read_again(serve, path, tmp_path, change):
    provider, other = serve("Yes"), tmp_path / "other.jsonl"
    chat = provider.client().chat(path)
    chat.complete("One")
    first = path.read_bytes()
    chat.complete("Two")
    provider.client().chat(other, messages=["Long " * 1000])
    act, expected = {
        "deleted": (path.unlink, []),
        "emptied": (lambda: path.write_bytes(b""), []),
        "cut": (lambda: path.write_bytes(first), ["One", "Yes"]),
        "replaced": (
            lambda: other.write_bytes(path.read_bytes().replace(b"One", b"Uno")) and other.replace(path),
            ["Uno", "Yes", "Two", "Yes"],
        ),
        "overwritten": (lambda: path.write_bytes(other.read_bytes()), ["Long " * 1000]),
    }[change]
    act()
    chat.complete("Three")
    assert sent(provider.requests[-1]) == [*expected, "Three"]


def test_a_file_that_is_deleted_in_a_run_stays_deleted(serve, path):
    run = serve("Whole").client().chat(path).stream("Hi")
    with pytest.raises(sf.SavedDataError, match="changed during this run") as caught:
        for _ in run.iter_text():
            path.unlink()
    assert (caught.value.response.text, path.exists()) == ("Whole", False)


def test_a_held_lock_stops_a_writer_but_no_reader(serve, path, monkeypatch):
    monkeypatch.setattr(stores, "LONGEST_LOCK_WAIT", 0.05)
    chat = serve().client().chat(path, messages=["Hi"])
    with closing(JsonLines(path, "chat", stores.ROW_TYPE)) as holder:
        assert holder.lock()
        assert told(serve().client().chat(path).messages) == ["Hi"]
        with pytest.raises(sf.AnswerInProgressError, match="locked by another process"):
            chat.complete("More")


def test_an_attachment_is_stored_once(serve, path):
    def look() -> list:
        return ["Here", sf.Image(PNG, filename="again.png")]

    client = serve("Seen", Reply(CallTool("look"), CallTool("look")), "Seen").client("anthropic")
    client.chat(path).complete(question := sf.Message("user", ["See", sf.Image(PNG), sf.Image(PNG)]))
    chat = client.chat(path, tools=[look])
    chat.complete(chat.undo())
    assert path.read_text().count(sf.Image(PNG).base64) == 1
    messages = client.chat(path).messages
    assert (messages[0], messages[2].attachments) == (question, (sf.Image(PNG, filename="again.png"),))


def test_the_file_holds_no_key(serve, path):
    key = "sk-secret-0123456789"
    provider = serve(ErrorReply(401, f"Wrong key {key}"), Reply("Hi", headers={"x-request-id": key}))
    chat = provider.client(api_key=key).chat(path, extra_headers={"x-api-key": key})
    list(chat.stream("Hi").events())
    chat.proceed().result()
    assert b"Wrong key" in path.read_bytes() and key.encode() not in path.read_bytes()


def test_a_message_that_could_not_be_read_back_is_not_stored(serve, path):
    chat = serve().client().chat(path, messages=["Hi"])
    with pytest.raises(sf.SavedDataError, match="'name' should be str"):
        chat.complete(sf.Message("user", "More", name=7))
    assert told(chat.messages) == ["Hi"]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of a file")
@pytest.mark.parametrize(("room", "printed"), [(50, "0 ''"), (600, "1 'Whole'")])
def test_a_full_disk_leaves_only_whole_rows_and_the_chat_goes_on_later(serve, path, room, printed):
    provider = serve("Whole")
    provider.client().chat(path, messages=["Hi", sf.Message("assistant", "Hello")])
    code = """
        import os, resource, sys, streamfold as sf
        url, path, room = sys.argv[1:]
        sys.dont_write_bytecode = True
        chat = sf.Client("llama.cpp:m", base_url=url).chat(path)
        before = open(path, "rb").read()
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + int(room), -1))
        try:
            chat.complete("More")
        except sf.SavedDataError as error:
            assert "File too large" in str(error) and open(path, "rb").read().endswith(b"}\\n")
            print(int(open(path, "rb").read() != before), repr(error.response.text))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(chat.complete("Again").text)
    """
    assert run_python(code, provider.url, path, str(room)).splitlines() == [printed, "Whole"]


def failing_from(step):
    """A store that fails from the first append with that step on, until its `is_down` is cleared."""

    def fail(names):
        if step in names and not hasattr(store, "is_down"):
            store.is_down = True
        if getattr(store, "is_down", False):
            raise RuntimeError("the database is down")

    store = WatchedStore(before=fail)
    return store


@pytest.mark.parametrize("parallel_tools", [1, 2])
@pytest.mark.parametrize(
    ("step", "requests", "text"),
    [("question", 0, ""), ("turn", 1, "Let me see."), ("started", 1, "Let me see."), ("end", 2, ANSWER)],
)
def test_a_step_that_cannot_be_stored_stops_the_run(serve, ledger, step, requests, text, parallel_tools):
    provider, store = serve(refunder), failing_from(step)
    chat = provider.client("llama.cpp").chat(
        store, tools=[make_refund(ledger)], parallel_tools=parallel_tools
    )
    with pytest.raises(sf.SavedDataError, match="the database is down") as caught:
        chat.complete("Refund both")
    assert (caught.value.response.text, len(provider.requests)) == (text, requests)
    assert len(refunds(ledger)) == (2 if step == "end" else 0)
    store.is_down = False
    (chat.proceed() if chat.messages else chat.stream("Refund both")).result()
    assert (chat.messages[-1].text, sorted(refunds(ledger))) == (ANSWER, ["1", "2"])


def test_a_result_that_cannot_be_stored_stops_the_next_tool_and_reads_as_interrupted(serve, ledger):
    chat = serve(refunder).client().chat(failing_from("result"), tools=[make_refund(ledger)])
    with pytest.raises(sf.SavedDataError):
        (run := chat.stream("Refund both")).result()
    assert (refunds(ledger), run.new_messages[-1].text, chat.messages[-1].text) == (
        ["1"],
        "Refunded 1",
        INTERRUPTED,
    )


def test_allow_partial_does_not_hide_a_failing_store(serve):
    chat = serve(Reply("Half", Cut())).client(allow_partial=True).chat(failing_from("turn"))
    with pytest.raises(sf.SavedDataError) as caught:
        chat.complete("Hi")
    assert caught.value.response.text == "Half"


def test_a_store_that_fails_only_while_the_text_arrives_loses_nothing(serve, quick_writer):
    store = failing_from("text")

    def recover():
        eventually(lambda: getattr(store, "is_down", False))
        store.is_down = False

    chat = serve(Reply("Half", recover, " and the rest")).client().chat(store)
    chat.complete("Hi")
    assert told(chat.messages) == ["Hi", "Half and the rest"]
