"""The entry to the live display, which is imported on demand, since most programs have no notebook."""

from __future__ import annotations

import sys

from ..state import StreamState


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def display(state: StreamState) -> None:
    from .live import showing

    with showing(state) as view:
        if view:
            state.claim()
            for item in state.iterate_blocking():
                view.note(item)
