"""The client for asyncio."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Future,
    InvalidStateError,
    ThreadPoolExecutor,
    wait,
)
from contextlib import suppress
from os import PathLike
from typing import Any

from ..._client.base import BaseClient
from ..._client.batch import OnResult, Progress, describe_stopped
from ..._client.chat import RunOptions, StoreLike, WhenFull
from ..._client.options import CallOptions
from ..._engine.threads import THREAD_SCOPE
from ..._vocabulary.conversation import Messages
from ..._vocabulary.hints import Self, Unpack
from ..._vocabulary.response import Response
from .chat import AsyncChat
from .stream import AsyncRun, AsyncStream

#: A stopped task returns this. If it raised, `asyncio.run` would print a traceback when it shuts down.
_STOPPED = object()


class EventLoopAwaiter:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        #: Done once the run is cancelled. It frees the waiting threads even if the event loop has stopped.
        self._cancelled: Future[None] = Future()

    def adopt_running_loop(self) -> None:
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def wait_for(self, awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
        """From any number of threads. After `timeout` the awaitable is cancelled."""
        result = self._run(self._await(awaitable, timeout))
        if result is _STOPPED:
            raise CancelledError  # an `Exception`, unlike asyncio's
        return result

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._loop is None:  # the reader blocks, as under WSGI, so there is no event loop
            with ThreadPoolExecutor(1) as spare:
                return spare.submit(contextvars.copy_context().run, asyncio.run, work).result()
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        wait([running, self._cancelled], return_when=FIRST_COMPLETED)
        return running.result() if running.done() else _STOPPED

    async def _await(self, awaitable: Awaitable[Any], timeout: float | None) -> Any:
        """Only a task that has begun is cancelled. One that was still queued checks for a cancel here."""
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        timer = None if timeout is None else task.get_loop().call_later(timeout, task.cancel)
        try:
            if not self._cancelled.done():
                with suppress(asyncio.CancelledError), THREAD_SCOPE.get()():
                    return await awaitable
            elif inspect.iscoroutine(awaitable):
                awaitable.close()
            return _STOPPED
        finally:
            self._tasks.discard(task)
            if timer:
                timer.cancel()

    def cancel(self) -> None:
        with suppress(InvalidStateError):
            self._cancelled.set_result(None)
        for task in self._tasks.copy():
            with suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)


class AsyncClient(BaseClient[AsyncStream, AsyncRun]):
    """`Client` for asyncio. It takes the same arguments, which `__init__` explains.

    `on_status`, `on_event` and plain tools run on other threads. The client is tied to no event loop.

    Attributes:
        last_batch: The responses of the latest `map` that an exception or a cancellation ended, or `None`.
    """

    _stream_class = AsyncStream
    _run_class = AsyncRun

    def _make_awaiter(self) -> EventLoopAwaiter:
        return EventLoopAwaiter()

    async def complete(self, messages: Messages, **options: Unpack[CallOptions]) -> Response:
        """Ask for one answer and wait for all of it: `await stream(...).result()`.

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
        return await self.stream(messages, **options).result()

    def chat(
        self,
        store: StoreLike = None,
        *,
        messages: Messages = (),
        when_full: WhenFull = "raise",
        max_input_tokens: int | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncChat:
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
        return AsyncChat(self, store, when_full, max_input_tokens, options)._seeded(messages)

    async def map(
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
            on_result: Called with `(position, response)` once for each row, and may be async.
            checkpoint: A JSON Lines file. Each finished row is appended to it, and rows that it already
                holds are not sent again, unless they failed.
            **options: The keywords of `stream`. No tool is run: a row's calls are in its `tool_calls`.

        Returns:
            One response a prompt, in order. A failure is in its response's `error`, and is not raised.

        Raises:
            ConfigError: An argument or a prompt is wrong, or another batch is using the checkpoint.
            SavedDataError: The checkpoint is damaged, or cannot be written.
            CancelledError: The task was cancelled. Like any exception that stops the batch, it has
                the `responses`, which are also in `last_batch`.
        """
        from ..._client.batch.runner import LONGEST_WAIT, WAIT

        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(woken.set)

        async def take(steps: Iterable[object]) -> None:
            for step in steps:
                if step is WAIT:
                    timer = loop.call_later(LONGEST_WAIT, woken.set)
                    await woken.wait()
                    woken.clear()
                    timer.cancel()
                else:
                    await (step if inspect.isawaitable(step) else asyncio.sleep(0))

        with self._open_batch(prompts, concurrency, progress, on_result, checkpoint, options) as batch:
            try:
                await take(batch.steps(wake))
            except asyncio.CancelledError as cancelled:
                await take(batch.interrupt())
                # A notebook shows this after Stop.
                cancelled.args = cancelled.args or (describe_stopped(batch.responses),)
                raise
        return batch.responses

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
