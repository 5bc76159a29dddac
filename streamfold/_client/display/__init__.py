"""An answer shown live, in a notebook or a terminal."""

from __future__ import annotations

import sys


class Stopped(BaseException):
    """A notebook's Stop. It ends the cell and the cells queued after it."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return ["Interrupted"]


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
