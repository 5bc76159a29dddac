"""The blocking client, and the functions `stream` and `complete`, which create one for each call."""

from __future__ import annotations

import inspect
import queue
import re
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import requests

from .._engine.spec import Listener
from .._engine.transport.pool import SessionProvider
from .._providers.adapter import Host, ThinkTags
from .._vocabulary.conversation import Messages
from .._vocabulary.errors import ConfigError
from .._vocabulary.hints import Self, Unpack
from .._vocabulary.response import Response
from .._vocabulary.settings import Failover, Limits, Rate, Retry, Timeouts
from .base import BaseClient
from .batch import BatchInterrupted, OnResult, Progress
from .chat import Chat, RunOptions, StoreLike, WhenFull
from .connect.access import ApiKey
from .connect.accounts import Accounts
from .display import Stopped, in_notebook
from .options import CallOptions, Function
from .stream import Run, Stream


class ClientAndCallOptions(CallOptions, total=False):
    """The keywords of `Client`, with those of `Client.stream`."""

    api_key: ApiKey | None
    base_url: str | None
    region: str | None
    project: str | None
    host: Host | None
    headers: Mapping[str, str] | None
    retry: Retry
    timeouts: Timeouts
    limits: Limits
    on_status: Listener | None
    allow_partial: bool
    session: requests.Session | None
    fallbacks: Iterable[BaseClient[Any, Any] | str]
    failover: Failover
    rate: bool | Rate
    think_tags: ThinkTags | None


#: One argument of a docstring's `Args:`, and its name.
_ENTRY = re.compile(r"^(    \**(\w+): .*\n(?:     .*\n)*)", re.MULTILINE)


def _read_keywords() -> tuple[list[inspect.Parameter], str]:
    """The parameters and their docstring entries. `resume` is in both places, and the client's is kept."""
    parameters: dict[str, inspect.Parameter] = {}
    entries = ""
    for method in (BaseClient.__init__, BaseClient.stream):
        explained = {name: entry for entry, name in _ENTRY.findall(inspect.getdoc(method) or "")}
        for name, parameter in inspect.signature(method).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and name not in parameters:
                parameters[name] = parameter
                entries += explained.get(name, "")  # `python -OO` has no docstrings
    return list(parameters.values()), entries


_PARAMETERS, _ENTRIES = _read_keywords()


def spelled_out(function: Function) -> Function:
    """Replace `**options` with the keywords that it stands for, in the signature and the docstring."""
    signature = inspect.signature(function)
    *leading, _ = signature.parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=[*leading, *_PARAMETERS])
    function.__doc__ = _ENTRY.sub(
        lambda entry: _ENTRIES if entry[2] == "options" else entry[0], inspect.getdoc(function) or ""
    )
    return function


_SHARED_SESSIONS, _SHARED_ACCOUNTS = SessionProvider(), Accounts()


class Client(BaseClient[Stream, Run]):
    """A client for one model at one host. `__init__` explains its arguments.

    Make one and keep it: it reuses connections. It is thread-safe, survives `fork` and can be pickled.

    Attributes:
        last_batch: The responses of the latest `map` that an exception or Ctrl-C ended, or `None`.
    """

    _stream_class = Stream
    _run_class = Run

    def complete(self, messages: Messages, **options: Unpack[CallOptions]) -> Response:
        """Ask for one answer and wait for all of it: `stream(...).result()`.

        Args:
            messages: A prompt, or a conversation.
            **options: The keywords of `stream`.

        Returns:
            The finished answer.

        Raises:
            ConfigError: An argument is wrong.
            PartialResponseError: The answer was cut, and `allow_partial` is off. Its `response` has what
                arrived.
            StreamfoldError: The call failed in another way, after any retries and fallbacks.
        """
        return self.stream(messages, **options).result()

    def chat(
        self,
        store: StoreLike = None,
        *,
        messages: Messages = (),
        when_full: WhenFull = "raise",
        max_input_tokens: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Chat:
        """Open a conversation that keeps itself, or begin one.

        Args:
            store: The path of its JSON Lines file, which the first message creates, or a Django
                `Conversation`. By default it lives in memory.
            messages: A history to begin with. It is stored now, unless the store already has one.
            when_full: What happens once it outgrows the context. `"trim"` leaves the oldest exchanges out
                of the requests, and `"summarize"` has the model sum them up first.
            max_input_tokens: It counts as full above this, for a server that drops turns in silence.
            **options: The keywords of `run`, for every answer. They are not stored.

        Returns:
            The chat.

        Raises:
            ConfigError: An argument is wrong.
            SavedDataError: There are `messages`, and the file is damaged or cannot be written.
        """
        return Chat(self, store, when_full, max_input_tokens, options)._seeded(messages)

    def map(
        self,
        prompts: Iterable[Messages],
        *,
        concurrency: int = 8,
        progress: Progress | Any = None,
        on_result: OnResult | None = None,
        checkpoint: str | PathLike[str] | None = None,
        **options: Unpack[CallOptions],
    ) -> list[Response]:
        """Answer many prompts, `concurrency` at a time.

        Args:
            prompts: A list, a generator or a table's column. Each item is anything that `messages` can be.
            concurrency: The most requests in flight.
            progress: `True` or `False` for a bar or none, a tqdm bar, or a function of `(done, total)`.
                By default a bar shows in a terminal or a notebook.
            on_result: Called with `(position, response)` once for each row, on the calling thread.
            checkpoint: A JSON Lines file. Each finished row is appended to it, and rows that it already
                holds are not sent again, unless they failed.
            **options: The keywords of `stream`. No tool is run: a row's calls are in its `tool_calls`.

        Returns:
            One response a prompt, in order. A failure is in its response's `error`, and is not raised.

        Raises:
            ConfigError: An argument or a prompt is wrong, or another batch is using the checkpoint.
            SavedDataError: The checkpoint is damaged, or cannot be written.
            BatchInterrupted: Ctrl-C was pressed. Like any exception that stops the batch, it has
                the `responses`, which are also in `last_batch`.
        """
        from .batch.runner import LONGEST_WAIT, WAIT

        if any(map(inspect.iscoroutinefunction, (progress, on_result))):
            raise ConfigError("an async callback needs streamfold.aio.AsyncClient")
        if in_notebook():
            from .display.stop import let_stop_interrupt

            let_stop_interrupt()
        wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self._open_batch(prompts, concurrency, progress, on_result, checkpoint, options) as batch:
            try:
                for step in batch.steps(wake=lambda: wakeups.put(None)):
                    if step is WAIT:
                        with suppress(queue.Empty):
                            wakeups.get(timeout=LONGEST_WAIT)
            except (KeyboardInterrupt, Stopped) as stop:
                with suppress(KeyboardInterrupt, Stopped):  # a second one skips the rest of the callbacks
                    deque(batch.interrupt(), maxlen=0)
                if not isinstance(stop, KeyboardInterrupt):  # in a task, where only a cancel is safe
                    raise
                raise BatchInterrupted(batch.responses) from None
        return batch.responses

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


@spelled_out
def stream(model: str, messages: Messages, **options: Unpack[ClientAndCallOptions]) -> Stream:
    """Stream an answer without creating a `Client`. Such calls share their connections.

    Args:
        model: `"host:name"`, such as `"ollama:llama3"`.
        messages: A prompt, or a conversation, as in `Client.stream`.
        **options: The keywords of `Client` and of `Client.stream`.

    Returns:
        A stream, to be read once. Nothing is sent until then.

    Raises:
        ConfigError: An argument is wrong, or the host's key is missing.
    """
    settings: dict[str, Any] = dict(options)
    call_options = {name: settings.pop(name) for name in options.keys() & CallOptions.__annotations__}
    client = Client(model, **settings)
    client._join(_SHARED_ACCOUNTS)
    if options.get("session") is None:
        client._target = client._target._replace(sessions=_SHARED_SESSIONS)
    return client.stream(messages, **call_options)


@spelled_out
def complete(model: str, messages: Messages, **options: Unpack[ClientAndCallOptions]) -> Response:
    """Get a whole answer without creating a `Client`: `stream(model, messages, ...).result()`.

    Args:
        model: `"host:name"`, such as `"ollama:llama3"`.
        messages: A prompt, or a conversation, as in `Client.stream`.
        **options: The keywords of `Client` and of `Client.stream`.

    Returns:
        The finished answer.

    Raises:
        StreamfoldError: An argument is wrong or the call failed, as in `Client.complete`.
    """
    return stream(model, messages, **options).result()
