"""A display that follows a stream. Its views are imported on demand, since most programs show nothing."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..state import StreamState
from . import in_notebook

if TYPE_CHECKING:
    from .notebook import NotebookView
    from .terminal import TerminalView


def display(state: StreamState) -> None:
    with showing(state) as view:
        if view:
            state.claim()
            for item in state.iterate_blocking():
                view.note(item)


@contextmanager
def showing(
    state: StreamState, on_interrupt: Callable[[], None] | None = None
) -> Iterator[NotebookView | TerminalView | None]:
    """The view to tell of each item, or `None` if the stream has been read and is only shown again."""
    from .terminal import TerminalView

    view: NotebookView | TerminalView
    if in_notebook():
        from .notebook import NotebookView
        from .stop import stoppable

        view = NotebookView(state)
    else:
        view = TerminalView(sys.stdout, sys.stderr, state.source.how_to_approve)
    unread = not state.claimed
    state.source.reporter.listeners.append(view.say)
    try:
        if not unread:
            if isinstance(view, TerminalView):
                view.write(state.snapshot().text)
            yield None
        elif isinstance(view, TerminalView):
            yield view
        else:
            with stoppable(on_interrupt):
                yield view
    finally:
        if unread:
            state.cancel()
        state.source.reporter.listeners.remove(view.say)
        view.close(state.snapshot())
