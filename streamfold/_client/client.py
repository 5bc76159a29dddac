"""The blocking client, and the two functions that need none."""

from __future__ import annotations

import inspect
import queue
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from typing import Any

from .._engine.transport.session import SessionProvider
from .._vocabulary.conversation import Messages
from .._vocabulary.errors import ConfigError
from .._vocabulary.hints import Self, Unpack
from .._vocabulary.response import Response
from .base import BaseClient
from .batch import BatchInterrupted, OnResult, Progress
from .options import CallOptions
from .stream import Run, Stream

_SHARED_SESSIONS = SessionProvider()


class Client(BaseClient[Stream, Run]):
    """One model at one host, named as `"host:name"`. Thread-safe, fork-safe and picklable."""

    _stream_class = Stream
    _run_class = Run

    def complete(self, messages: Messages, **options: Unpack[CallOptions]) -> Response:
        """The whole answer: `stream(...).result()`."""
        return self.stream(messages, **options).result()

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
            **options: The keywords of `stream`.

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
        wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        with self._open_batch(prompts, concurrency, progress, on_result, checkpoint, options) as batch:
            try:
                for step in batch.steps(wake=lambda: wakeups.put(None)):
                    if step is WAIT:
                        with suppress(queue.Empty):
                            wakeups.get(timeout=LONGEST_WAIT)
            except KeyboardInterrupt:
                with suppress(KeyboardInterrupt):  # a second one skips the rest of the callbacks
                    deque(batch.interrupt(), maxlen=0)
                raise BatchInterrupted(batch.responses) from None
        return batch.responses

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def stream(model: str, messages: Messages, **options: Any) -> Stream:
    """A stream with no client of your own. It takes the keywords of `Client` and of `Client.stream`."""
    call_options = {name: options.pop(name) for name in options.keys() & CallOptions.__annotations__}
    client = Client(model, **options)
    if options.get("session") is None:
        client._target = client._target._replace(pool=_SHARED_SESSIONS)
    return client.stream(messages, **call_options)


def complete(model: str, messages: Messages, **options: Any) -> Response:
    """The whole answer: `stream(model, ...).result()`."""
    return stream(model, messages, **options).result()
