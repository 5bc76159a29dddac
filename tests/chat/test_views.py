"""A chat in a notebook and in a terminal."""

import os
import select
import signal
import subprocess
import sys
from html import escape

import pytest
from chats import PNG, make_refund, refunder, sent, told
from support import PATIENCE, run_cli

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, Reply, Stall


def test_the_transcript_shows_each_part_and_sends_nothing(serve, ledger):
    provider = serve(Reply("**Half**", Cut()), refunder)
    seed = [sf.Message("system", "Be kind."), "Hello", sf.Message("assistant", "*Hi*")]
    chat = provider.client().chat(messages=seed, tools=[make_refund(ledger, approval=True)])
    list(chat.stream(["Look", sf.Image(PNG, filename="jar.png")]).events())
    chat.complete("Refund both")
    chat.proceed({"call_1": True}).result()
    html = chat._repr_html_()
    parts = [
        "Be kind.",
        "Hello",
        "<em>Hi</em>",
        "jar.png",
        "<strong>Half</strong>",
        "The answer is incomplete",
    ]
    parts += ["Refund both", "Refunded 1", "Waiting for approval: refund (id call_2)"]
    parts += [escape("chat.proceed({'call_2': True})")]
    places = list(map(html.index, parts))
    assert (places, len(provider.requests)) == (sorted(places), 2)


def test_nothing_in_the_transcript_is_markup(serve):
    markup = "<script>alert(1)</script>"
    seed = [sf.Message(role, markup) for role in ("system", "assistant")]
    chat = serve(markup).client().chat(messages=seed)
    chat.complete([markup, sf.Image(PNG, filename=markup)])
    html = chat._repr_html_()
    assert ("<script" in html, html.count("&lt;script&gt;")) == (False, 5)


def test_a_long_transcript_shows_its_end_and_an_empty_one_says_so(serve):
    client = serve().client()
    html = client.chat(messages=[f"Message {number}." for number in range(250)])._repr_html_()
    assert "50 earlier messages" in html and "Message 49." not in html and "Message 50." in html
    assert "no messages yet" in client.chat()._repr_html_()


def test_piped_lines_are_messages_and_the_file_is_kept(serve, path):
    provider = serve(ErrorReply(401), "\x1b[2JOne", "Two", "Three")
    command = ("chat", "llama.cpp:m", "--base-url", provider.url, path)
    lines = "\ufeffBlå\r\n\n/continue\n/continue\nSecond\n/undo\n/what\n/quit\nNever\n"
    status, out, err = run_cli(*command, stdin=lines.encode())
    assert (status, out) == (0, "\\x1b[2JOne\nTwo\n")
    assert all(
        note in err for note in ("AuthenticationError", "nothing to continue", "Took back: Second", "/undo")
    )
    assert run_cli(*command, stdin=b"/etc/hosts?")[:2] == (0, "Three\n")
    assert sent(provider.requests[-1]) == ["Blå", "\x1b[2JOne", "/etc/hosts?"]


def test_the_terminal_chat_refuses_a_file_that_is_no_chat(serve, path):
    path.write_text("My notes")
    status, _, err = run_cli("chat", "llama.cpp:m", path, "--base-url", serve().url, stdin=b"Hi")
    assert (status, "cannot read line 1" in err, path.read_text()) == (1, True, "My notes")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_ctrl_c_stops_an_answer_and_the_terminal_chat_goes_on(serve, path):
    provider = serve(Reply("Half", Stall()), " and the rest")
    ours, theirs = os.openpty()

    def read_until(text):
        shown = b""
        while text not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 1)

    command = [sys.executable, "-m", "streamfold", "chat", "llama.cpp:m", path, "--base-url", provider.url]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            read_until(b"> ")
            os.write(ours, b"Hi\n")
            read_until(b"Half")
            process.send_signal(signal.SIGINT)
            read_until(b"Stopped.")
            read_until(b"> ")
            os.write(ours, b"/continue\n")
            read_until(b" and the rest")
            read_until(b"> ")
            os.write(ours, b"/quit\n")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert told(provider.client().chat(path).messages) == ["Hi", "Half and the rest"]
