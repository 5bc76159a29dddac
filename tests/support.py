"""Helpers that several test modules share."""

import gc
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from importlib import metadata
from pathlib import Path

import pytest
from forks import PIPES, Fork

import streamfold

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
SHARED = ROOT.parent / "shared"
SSE_FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini", "gemini-interactions")
FORMATS = (*SSE_FORMATS, "bedrock-converse")
#: Narrows the `wire` fixture, for a test that writes or edits a body as text.
SSE_ONLY = pytest.mark.parametrize("wire", SSE_FORMATS)
#: Seconds after which something that should be prompt counts as hung. It measures no speed.
PATIENCE = 20
ON_WINDOWS = sys.platform == "win32"
# Like the console's handler, it only sets a flag from another thread, and interrupts no system call.
_CTRL_C_ON_WINDOWS = """
import os, signal, threading, time
def press_ctrl_c():
    while not os.path.exists({path!r}):
        time.sleep(0.01)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=press_ctrl_c, daemon=True).start()
"""


class _ResetUnderWine:
    """Wine tells only a blocked `recv` of a reset. To any other it may look like the connection's end."""

    def __eq__(self, kind):
        return kind in (streamfold.ProviderConnectionError, streamfold.TruncatedStreamError)


#: Equal to the class of the error that a reset in a body gives.
RESET_ERROR = _ResetUnderWine() if ON_WINDOWS else streamfold.ProviderConnectionError


def windows_lacks(what):
    return pytest.mark.skipif(ON_WINDOWS, reason=f"Windows has no {what}")


def needs(package, *release):
    """For a comparison with a peer, whose current release needs a later Python than our oldest."""
    found = tuple(map(int, metadata.version(package).split(".")[: len(release)]))
    if found < release:
        (pytest.skip if sys.version_info < (3, 11) else missing)(f"{package} is older than {release}")


def missing(reason):
    """Skip for want of something optional, which CI must have."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def recordings(pattern):
    """Parameters for the files that match in ../shared/streams, or one that says why there are none."""
    paths = sorted((SHARED / "streams").glob(pattern))
    if paths or os.environ.get("CI"):
        assert paths, f"CI needs the recordings in {SHARED}"
        return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]
    return [
        pytest.param(None, marks=pytest.mark.skip(reason="the recordings in ../shared/streams are absent"))
    ]


def host_of(wire):
    return streamfold.Host.named(wire).name


def read_json(path):
    return json.loads(path.read_bytes())


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def sse(*payloads):
    texts = (payload if isinstance(payload, str) else json.dumps(payload) for payload in payloads)
    return "".join(f"data: {text}\n\n" for text in texts).encode()


def chat(delta=None, finish=None, **fields):
    return {"id": "c1", "choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **fields}


def of_type(items, kind):
    return [item for item in items if isinstance(item, kind)]


def eventually(condition, patience=PATIENCE):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < patience, "the condition never came true"
        time.sleep(min(0.002 + waited / 20, 0.05))  # a long wait must not keep a core busy
    return value


def in_thread(function, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("streamfold")]


def open_descriptors():
    """Windows does not list them, so there it counts the sockets made since the module's `gc.freeze()`."""
    if ON_WINDOWS:
        return sum(issubclass(type(each), socket.socket) and each.fileno() != -1 for each in gc.get_objects())
    return len(os.listdir("/dev/fd"))


@contextmanager
def nothing_left_behind():
    """No thread of ours and no descriptor outlasts the block, and none is left for the collector to find."""
    eventually(lambda: not our_threads())
    gc.collect()
    before = open_descriptors()
    gc.disable()
    try:
        yield
        eventually(lambda: not our_threads())
        eventually(lambda: open_descriptors() <= before)
    finally:
        gc.enable()


def free_port():
    """It is left in TIME_WAIT, so that no other test is given it while its server starts."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if not ON_WINDOWS:
            with socket.create_connection(listener.getsockname()):
                listener.accept()[0].close()
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def python_process(*command, fresh=False, text=True, cwd=None, env=None):
    """It starts with streamfold imported, so a test of what comes ahead of that needs a `fresh` one."""
    command, options = list(map(str, command)), {"text": text, "cwd": cwd, "env": env}
    if fresh or sys.platform != "linux":
        return subprocess.Popen([sys.executable, "-u", *command], **PIPES, **options)
    return Fork(command, **options)


def start_python(code, *arguments, fresh=False):
    return python_process("-c", textwrap.dedent(code), *arguments, fresh=fresh)


def outcome_of(process, stdin=None):
    """Its exit status, stdout and stderr."""
    with process:
        try:
            output, errors = process.communicate(stdin, timeout=6 * PATIENCE)
        finally:
            process.kill()
    return process.returncode, output, errors


def interrupt(process):
    """Ctrl-C, once it waits. CPython misses a signal that comes just as it is about to block in a call."""
    status = Path(f"/proc/{process.pid}/stat")
    eventually(lambda: not status.exists() or status.read_text().rpartition(")")[2].split()[0] != "R")
    process.send_signal(signal.SIGINT)


@contextmanager
def interruptible_python(code, *arguments):
    """Gives the process, and a function that presses Ctrl-C in it."""
    with tempfile.TemporaryDirectory() as folder:
        pressed = Path(folder, "pressed")
        prelude = _CTRL_C_ON_WINDOWS.format(path=str(pressed)) if ON_WINDOWS else ""
        with start_python(prelude + textwrap.dedent(code), *arguments) as process:
            try:
                yield process, pressed.touch if ON_WINDOWS else lambda: interrupt(process)
            finally:
                process.kill()


def run_python(code, *arguments, fresh=False):
    """What a program prints. It must succeed."""
    status, output, errors = outcome_of(start_python(code, *arguments, fresh=fresh))
    assert status == 0, errors
    return output


def run_cli(*arguments, stdin=b"", **options):
    process = python_process("-m", "streamfold", *arguments, text=False, **options)
    status, *outputs = outcome_of(process, stdin)
    return status, *(data.decode().replace(os.linesep, "\n") for data in outputs)


def strings_under(value, names):
    """Every non-empty string at one of these keys, however deep."""
    if isinstance(value, dict):
        for name, member in value.items():
            if name in names and isinstance(member, str) and member:
                yield member
            else:
                yield from strings_under(member, names)
    elif isinstance(value, list):
        for member in value:
            yield from strings_under(member, names)


@contextmanager
def server_process(port, *command, **options):
    """A Python program that listens on `port`, for the length of the block."""
    with subprocess.Popen([sys.executable, *map(str, command)], start_new_session=True, **options) as process:
        try:
            eventually(lambda: is_listening(port) or process.poll() is not None, patience=90)
            assert process.poll() is None, f"{command} did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def django_site(server, database):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("create table answers (url, text, finish_reason)")
    port = free_port()
    command = (
        ["gunicorn", "django_site:wsgi", "--threads", 4, "--bind", f"127.0.0.1:{port}"]
        if server == "gunicorn"
        else ["uvicorn", "django_site:asgi", "--port", port]
    )
    environment = {**os.environ, "SITE_DATABASE": str(database)}
    with server_process(port, "-m", *command, cwd=ROOT / "tests" / "surfaces", env=environment) as url:
        yield url


def browser_events(response):
    for event in streamfold.parse_event_stream(response.raw):
        fields = json.loads(event.data)
        assert fields["type"] == event.event
        yield fields
