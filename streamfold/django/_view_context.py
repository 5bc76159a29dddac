"""What a view had set when it handed over a stream, for code that runs later or on another thread."""

from __future__ import annotations

import contextvars
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from asgiref.sync import SyncToAsync, async_to_sync
from django import urls
from django.apps import apps
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.utils import timezone, translation

from .._engine.threads import THREAD_SCOPE
from .._vocabulary.errors import ConfigError
from .._vocabulary.response import Response

Result = TypeVar("Result")
OnFinish = Callable[[Response], object]


class ViewContext:
    """The context variables, language, time zone and URL settings of the code that creates it."""

    def __init__(self) -> None:
        self._context = contextvars.Context()
        for variable, value in contextvars.copy_context().items():
            # asgiref's locals belong to the view's thread, and one holds an executor that ends with the view.
            if variable.name != "asgiref.local":
                self._context.run(variable.set, value)
        self._has_django = apps.ready  # a task may use `Answers` with no Django project
        if self._has_django:
            self._language, self._zone = translation.get_language(), timezone.get_current_timezone()
            self._urlconf, self._script_prefix = urls.get_urlconf(), urls.get_script_prefix()
            self._context.run(THREAD_SCOPE.set, self._thread_scope)

    def run(self, function: Callable[[], Result]) -> Result:
        """Call `function` on this thread. The threads that it starts get the context too."""

        def call() -> Result:
            with self._activated() if self._has_django else nullcontext():
                return function()

        return self._context.copy().run(call)

    def call_on_finish(self, on_finish: OnFinish, response: Response) -> None:
        """Not for an event loop. A failure is logged, since the response's headers are already sent."""

        def call() -> None:
            # Decided by the result, since a lambda or `sync_to_async` hides that a function is async.
            if inspect.isawaitable(result := on_finish(response)):
                async_to_sync(_await)(result)

        try:
            self.run(call)
        except Exception:
            logging.getLogger("django.request").exception("on_finish raised")

    @contextmanager
    def _activated(self) -> Iterator[None]:
        urls.set_urlconf(self._urlconf)
        urls.set_script_prefix(self._script_prefix)
        with translation.override(self._language), timezone.override(self._zone):
            yield

    @contextmanager
    def _thread_scope(self) -> Iterator[None]:
        try:
            with self._activated():
                yield
        finally:
            close_connections()


async def _await(result: Awaitable[object]) -> None:
    await result


def check_on_finish(on_finish: object) -> None:
    if on_finish is not None and not callable(on_finish):
        raise ConfigError(f"on_finish must be a function, not {on_finish!r}")


def close_connections() -> None:
    """Close the database connections that this thread opened."""
    if apps.ready:
        with suppress(SynchronousOnlyOperation):  # a task's queries run on another thread
            connections.close_all()


def release_request_thread() -> None:
    """End the thread that Django keeps for an ASGI request's sync code, and close its connections.

    It would sit idle for as long as the response is open. asgiref starts another if one is needed.
    """
    with suppress(AttributeError, LookupError):  # there is no such thread, or asgiref has changed
        context = SyncToAsync.thread_sensitive_context.get()
        if getattr(context, "_executor", None) is None:  # else the application supplied it, and owns it
            executor = SyncToAsync.context_to_thread_executor.pop(context)
            executor.submit(close_connections)
            executor.shutdown(wait=False)
