"""`streamfold chat`: each line is a message."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from contextlib import suppress

from ..._client.chat import Chat
from ..._client.display.terminal import TerminalView
from ..._client.stream import Run
from ..._rendering.text import pending_note, shortened
from ..._vocabulary.errors import AnswerInProgressError, ConfigError, SavedDataError
from ..._vocabulary.messages import Message
from ..._vocabulary.response import Response

_HELP = "Ctrl-C stops an answer. /continue finishes it, /undo takes it back, and /quit leaves."
_RECALLED_MESSAGES = 6


def talk(chat: Chat, view: TerminalView) -> Response | None:
    """Returns the last answer, if there was one."""
    messages, last = chat.messages, None  # a file that is no chat fails here, before anything is typed
    if sys.stdin.isatty():
        view.say(_HELP)
        if earlier := messages[:-_RECALLED_MESSAGES]:
            view.say(f"[{len(earlier):,} earlier messages]")
        for entry in messages[-_RECALLED_MESSAGES:]:
            if isinstance(entry, Response):
                view.write(entry.text)
                view.close(entry)
            elif isinstance(entry, Message):
                view.say(f"\n> {shortened(entry.text, 1000)}" if entry.role == "user" else entry.text)
        if pending := chat.pending:
            view.say(pending_note(pending))
    for line in _lines():
        try:
            if line == "/quit":
                break
            if line == "/undo":
                view.say(f"Took back: {shortened(chat.undo().text, 200)}")
            elif line[1:].isalpha() and line.startswith("/") and line != "/continue":
                view.say(_HELP)
            elif line:
                last = _answer(chat.proceed() if line == "/continue" else chat.stream(line), view)
        except (AnswerInProgressError, ConfigError) as error:
            view.say(error)
    return last


def _lines() -> Iterator[str]:
    is_terminal = sys.stdin.isatty()
    if is_terminal:
        with suppress(ImportError):  # Windows' console edits lines by itself
            import readline  # noqa: F401
    elif isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    try:
        while True:
            yield input("\n> " if is_terminal else "").strip()
    except UnicodeDecodeError:
        raise ConfigError("the input is not UTF-8 text") from None
    except (EOFError, KeyboardInterrupt) as ending:
        if is_terminal:
            print()
        if isinstance(ending, KeyboardInterrupt):
            raise


def _answer(run: Run, view: TerminalView) -> Response:
    try:
        with run:
            for item in run.events():
                view.note(item)
    except KeyboardInterrupt:
        if not sys.stdin.isatty():  # the lines that follow were written for a whole answer
            raise
    response = run.snapshot()
    if isinstance(response.error, SavedDataError):
        raise response.error
    view.close(response)
    if not (run.new_messages or run.pending or response.error):
        view.say("There is nothing to continue.")
    return response
