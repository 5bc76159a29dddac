"""Django's part of a view's context, and the threads and connections that Django keeps."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

from asgiref.sync import SyncToAsync, async_to_sync, sync_to_async
from django import urls
from django.apps import apps
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.utils import timezone, translation

from .._engine.threads import THREAD_SCOPE
from .._surfaces.web.context import CallerContext, Result, awaited


class ViewContext(CallerContext):
    """The context variables, language, time zone and URL settings of the code that creates it."""

    _logger = logging.getLogger("django.request")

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
        def call() -> Result:
            with self._activated() if self._has_django else nullcontext():
                return function()

        return self._context.copy().run(call)

    def _wait_for(self, result: Awaitable[object]) -> None:
        async_to_sync(awaited)(result)

    def start(self, work: Callable[[], object]) -> None:
        def work_and_close() -> None:
            try:
                work()
            finally:
                close_connections()

        super().start(work_and_close)

    async def call_off_the_loop(self, work: Callable[[], object]) -> None:
        await sync_to_async(work)()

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
