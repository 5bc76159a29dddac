"""How the caller's context reaches the threads that run its tools and callbacks."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

#: Entered on each such thread or task, for state that a framework ties to one thread.
THREAD_SCOPE: contextvars.ContextVar[Callable[[], AbstractContextManager[object]]] = contextvars.ContextVar(
    "streamfold_thread_scope", default=nullcontext
)


def in_current_context(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call for another thread to make, with this thread's context."""

    def call_in_scope() -> Any:
        with THREAD_SCOPE.get()():
            return function(*arguments)

    context = contextvars.copy_context()
    return lambda: context.run(call_in_scope)
