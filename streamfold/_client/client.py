"""The blocking client, and the two functions that need none."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._engine.transport.session import SessionProvider
from .._vocabulary.conversation import Messages
from .._vocabulary.errors import ConfigError
from .._vocabulary.hints import Self, Unpack
from .._vocabulary.response import Response
from .base import BaseClient
from .batch import Batch, BatchInterrupted, BatchProgress, OnResult, Progress
from .options import CallOptions, positive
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
        **options: Unpack[CallOptions],
    ) -> list[Response]:
        """One response a prompt, in order. A failure is in its response's `error`, not raised.

        Ctrl-C raises `BatchInterrupted`, which holds what had finished.
        """
        states = list(self._batch_states(prompts, options))
        batch = Batch(states, positive("concurrency", concurrency))
        if any(map(inspect.iscoroutinefunction, (progress, on_result))):
            raise ConfigError("an async callback needs streamfold.aio.AsyncClient")
        batch_progress = BatchProgress(batch, len(states), progress, on_result)
        try:
            with batch_progress:
                for position in batch.produce():
                    batch_progress.record(position)
        except KeyboardInterrupt:
            with suppress(KeyboardInterrupt):  # a second one skips the rest of the callbacks
                for position in batch_progress.unrecorded():
                    batch_progress.record(position)
            raise BatchInterrupted(batch.responses()) from None
        return batch.responses()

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
