"""The command line, in real processes."""

import io
import json
import signal
import subprocess
import sys

import pytest
from support import PATIENCE, SSE_ONLY, run_cli

import streamfold as sf
from streamfold._surfaces.cli import main
from streamfold.testing import CallTool, Cut, ErrorReply, Reply, Stall


def ask(provider, *arguments, **options):
    return run_cli("ask", "anthropic:m", *arguments, "--base-url", provider.url, **options)


@pytest.mark.parametrize(
    ("answers", "status", "out", "err"),
    [
        (["Whole"], 0, "Whole\n", ""),
        ([ErrorReply(529, "Busy"), "Whole"], 0, "Whole\n", "retry 1 of 10"),
        ([Reply("Half", Cut())], 3, "Half\n", "The answer is incomplete."),
        (
            [ErrorReply(401, "Bad key")],
            1,
            "",
            "Failed. AuthenticationError: anthropic: Bad key (HTTP 401, http://",
        ),
        (["\x1b]52;c;eA==\x07Red\r"], 0, "\\x1b]52;c;eA==\\x07Red\n", ""),
    ],
)
def test_ask_prints_the_answer_and_its_exit_status_says_how_it_ended(serve, answers, status, out, err):
    result = ask(serve(*answers), "Hi")
    assert result[:2] == (status, out) and result[2].startswith(err) and bool(result[2]) == bool(err)


def test_the_prompt_from_stdin_and_chunks_as_json(serve):
    provider = serve("Whole")
    _, out, _ = ask(provider, "--json", "--system", "Be brief", stdin="\ufeffGrüße\r\nan dich\r\n".encode())
    chunks = [json.loads(line) for line in out.splitlines()]
    assert {"type": "text_delta", "index": 0, "text": "Whole"} in chunks and chunks[-1]["reason"] == "stop"
    body = json.dumps(provider.requests[0].json, ensure_ascii=False)
    assert '"Grüße\\nan dich"' in body and "Be brief" in body


@pytest.mark.parametrize(
    ("platform", "keys"), [("linux", "Ctrl-D"), ("win32", "Ctrl-Z and Enter on a new line")]
)
def test_ask_names_the_keys_that_end_a_typed_prompt(monkeypatch, capsys, platform, keys):
    terminal = io.TextIOWrapper(io.BytesIO())
    terminal.isatty = lambda: True
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", terminal)
        patch.setattr(sys, "platform", platform)
        main(["ask", "anthropic:m", "--base-url", "http://127.0.0.1:1"])
    hint, refusal = capsys.readouterr().err.splitlines()
    assert hint == f"Type the prompt, then {keys}:" and "the prompt is empty" in refusal


def test_ask_prints_live_and_ctrl_c_hangs_up(serve):
    provider = serve(Reply("One", Stall()))
    command = [sys.executable, "-m", "streamfold", "ask", "gemini:m", "Hi", "--base-url", provider.url]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.read(3) == b"One"
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), process.stderr.read()) == (130, b"")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["ask", "anthropic:m", "Hi"], "set ANTHROPIC_API_KEY"),
        (["ask", "gpt", "Hi"], "host:name"),
        (["ask", "ollama:m"], "the prompt is empty"),
        (["fold", "anthropic", "absent.sse"], "cannot read absent.sse"),
        (["fold", "soap", "-"], "openai-chat"),
        ([], "usage:"),
    ],
)
def test_wrong_usage_exits_with_2_and_gives_advice(arguments, advice):
    status, out, err = run_cli(*arguments)
    assert (status, out) == (2, "") and advice in err and "Traceback" not in err


@SSE_ONLY
@pytest.mark.any_one("wire")
def test_fold_prints_a_captured_body_as_a_response_or_as_text(wire, tmp_path):
    body, path = Reply("Wörds", CallTool("tool", {"a": 1})).body(wire), tmp_path / "capture.sse"
    path.write_bytes(b"\xef\xbb\xbf" + body.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    status, out, _ = run_cli("fold", wire, path)
    assert (status, sf.Response.from_dict(json.loads(out))) == (0, sf.fold(sf.parse_stream(wire, body)))
    status, out, err = run_cli("fold", wire, "-", "--text", stdin=Reply("Half", Cut()).body(wire))
    assert (status, out) == (3, "Half\n") and "truncated" in err


def test_the_demo_runs_its_scenes_without_a_key():
    status, out, err = run_cli("demo")
    assert (status, err) == (0, "")
    assert all(
        part in out for part in ("scripted provider", "Overloaded", "restart:", "after 3 requests", "77")
    )


def test_options_may_come_ahead_of_the_prompt(serve):
    provider = serve("Whole")
    assert ask(provider, "--max-tokens", 6, "Hi")[:2] == (0, "Whole\n")
    assert provider.requests[0].json["messages"][0]["content"][0]["text"] == "Hi"
    assert ask(provider, "--unknown")[0] == 2
