"""The command line. Installed scripts import `main` from here."""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import get_args

from ..._client.chat import WhenFull
from ..._client.client import Client
from ..._client.display.terminal import TerminalView
from ..._client.options import CallOptions
from ..._pipeline.accumulator import fold
from ..._providers.adapter import FORMATS
from ..._providers.response.parser import parse_stream
from ..._vocabulary.chunks import Chunk
from ..._vocabulary.errors import ConfigError, SavedDataError
from ..._vocabulary.response import Response
from ..._vocabulary.settings import Timeouts
from ..._vocabulary.version import VERSION

WHOLE, FAILED, MISUSED, PARTIAL, INTERRUPTED, BROKEN_PIPE = 0, 1, 2, 3, 130, 141


def _add_call_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="host:name, such as anthropic:claude-opus-5-6")
    command.add_argument("--base-url", metavar="URL", help="another server than the host's own")
    command.add_argument("--region", metavar="NAME", help="for Bedrock and Vertex")
    command.add_argument("--project", metavar="ID", help="for Vertex")
    command.add_argument("--system", metavar="TEXT", help="the system prompt")
    command.add_argument("--max-tokens", metavar="N", type=int, help="the output cap")
    command.add_argument("--temperature", metavar="T", type=float)
    command.add_argument("--reasoning", metavar="EFFORT", help="an effort word or a token budget")
    command.add_argument("--max-retries", metavar="N", type=int, help="lower the retry budget")
    command.add_argument("--timeout", metavar="SECONDS", type=float, help="for all attempts together")
    command.add_argument("--resume", action="store_true", help="finish the answer if it is cut")


def _parser() -> argparse.ArgumentParser:
    statuses = "exit status: 0 whole answer, 3 partial answer, 1 failed, 2 wrong usage, 130 Ctrl-C"
    parser = argparse.ArgumentParser(
        prog="streamfold", description="Stream a model's answer.", epilog=statuses
    )
    parser.add_argument("--version", action="version", version=f"streamfold {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    ask = commands.add_parser(
        "ask", help="stream an answer to stdout, and statuses to stderr", epilog=statuses
    )
    _add_call_arguments(ask)
    ask.add_argument("prompt", metavar="PROMPT", nargs="?", help="read from stdin if left out or -")
    ask.add_argument("--json", action="store_true", help="print the chunks as JSON lines")
    ask.set_defaults(command=_ask)

    chat = commands.add_parser("chat", help="talk with a model; Ctrl-C stops an answer", epilog=statuses)
    _add_call_arguments(chat)
    chat.add_argument("store", metavar="FILE", nargs="?", help="keeps the conversation between runs")
    chat.add_argument(
        "--when-full",
        choices=get_args(WhenFull),
        default="trim",
        help="once it outgrows the context; default: trim",
    )
    chat.add_argument("--max-input-tokens", metavar="N", type=int, help="it counts as full above this")
    chat.set_defaults(command=_chat)

    folding = commands.add_parser(
        "fold", help="fold a captured body into a response, as JSON", epilog=statuses
    )
    folding.add_argument("format", metavar="FORMAT", help=", ".join(FORMATS))
    folding.add_argument("file", metavar="FILE", help="the body, or - for stdin")
    output = folding.add_mutually_exclusive_group()
    output.add_argument("--text", action="store_true", help="print only the answer's text")
    output.add_argument("--json", action="store_true", help="print the chunks as JSON lines")
    folding.set_defaults(command=_fold)

    commands.add_parser("demo", help="watch faults and recovery; needs no key").set_defaults(command=_demo)
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse gives up on an optional positional once an option has come ahead of it.
    for name in ("prompt", "store"):
        if len(rest) == 1 and vars(arguments).get(name, "") is None and not re.match(r"--?\w\S*$", rest[0]):
            setattr(arguments, name, rest.pop())
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments


def _shown(chunks: Iterable[Chunk], view: TerminalView, *, as_json: bool) -> Iterator[Chunk]:
    for chunk in chunks:
        if as_json:
            print(json.dumps(chunk.to_dict()), flush=True)
        else:
            view.note(chunk)
        yield chunk


def _conclude(response: Response, view: TerminalView) -> int:
    view.close(response)
    return _status_of(response)


def _status_of(response: Response) -> int:
    return FAILED if response.finish_reason == "error" else PARTIAL if response.partial else WHOLE


def _read_prompt(prompt: str | None) -> str:
    if prompt is None or prompt == "-":
        if sys.stdin.isatty():
            keys = "Ctrl-Z and Enter on a new line" if sys.platform == "win32" else "Ctrl-D"
            print(f"Type the prompt, then {keys}:", file=sys.stderr)
        try:
            prompt = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig").read().rstrip("\n")
        except UnicodeDecodeError:
            raise ConfigError("the prompt on stdin is not UTF-8 text") from None
    if not prompt.strip():
        raise ConfigError("the prompt is empty")
    return prompt


def _client(arguments: argparse.Namespace, view: TerminalView) -> Client:
    return Client(
        arguments.model,
        base_url=arguments.base_url,
        region=arguments.region,
        project=arguments.project,
        timeouts=Timeouts(total=arguments.timeout),
        on_status=view.say,
    )


def _call_options(arguments: argparse.Namespace) -> CallOptions:
    effort = arguments.reasoning
    return CallOptions(
        system=arguments.system,
        max_tokens=arguments.max_tokens,
        temperature=arguments.temperature,
        reasoning=int(effort) if effort and effort.isdecimal() else effort,
        max_retries=arguments.max_retries,
        resume=arguments.resume,
    )


def _ask(arguments: argparse.Namespace, view: TerminalView) -> int:
    client = _client(arguments, view)
    with client.stream(_read_prompt(arguments.prompt), **_call_options(arguments)) as stream:
        for _ in _shown(stream.events(), view, as_json=arguments.json):
            pass
    return _conclude(stream.snapshot(), view)


def _chat(arguments: argparse.Namespace, view: TerminalView) -> int:
    from .chat import talk

    chat = _client(arguments, view).chat(
        arguments.store,
        when_full=arguments.when_full,
        max_input_tokens=arguments.max_input_tokens,
        **_call_options(arguments),
    )
    try:
        last = talk(chat, view)
    except SavedDataError as error:
        view.say(f"streamfold: {error}")
        return FAILED
    return _status_of(last) if last else WHOLE


def _fold(arguments: argparse.Namespace, view: TerminalView) -> int:
    try:
        source = nullcontext(sys.stdin.buffer) if arguments.file == "-" else open(arguments.file, "rb")  # noqa: SIM115
    except OSError as error:
        raise ConfigError(f"cannot read {arguments.file}: {error.strerror}") from None
    with source as body:
        chunks = parse_stream(arguments.format, body)
        live = arguments.text or arguments.json
        response = fold(_shown(chunks, view, as_json=arguments.json) if live else chunks)
    if not live:
        print(json.dumps(response.to_dict(), indent=2), flush=True)
    return _conclude(response, view)


def _demo(arguments: argparse.Namespace, view: TerminalView) -> int:
    from .demo import run_demo

    run_demo()
    return WHOLE


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    view = TerminalView(sys.stdout, sys.stderr)
    try:
        status: int = arguments.command(arguments, view)
    except ConfigError as error:
        view.say(f"streamfold: {error}")
        return MISUSED
    except KeyboardInterrupt:
        view.end_line()
        return INTERRUPTED
    except BrokenPipeError:
        # Otherwise Python reports the error again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    return status
