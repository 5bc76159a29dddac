"""What the lower layers' reprs call. The work is imported on demand, since most programs have no notebook."""

from __future__ import annotations

import sys

from .._client.reading import Reading
from .._vocabulary.response import Response


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def response_html(response: Response) -> str:
    from .page import Page

    return Page([response], response, response.usage).html()


def display(reading: Reading) -> None:
    from .live import showing

    with showing(reading) as view:
        if view:
            reading.claim()
            for item in reading.read_here():
                view.note(item)
