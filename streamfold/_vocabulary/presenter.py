"""The socket that the notebook surface plugs into, so that no lower layer has to import it."""

from __future__ import annotations

from typing import Any, Protocol


class Presenter(Protocol):
    def response_html(self, response: Any) -> str: ...

    def display(self, reading: Any) -> None: ...

    def in_notebook(self) -> bool: ...


#: Set when the package is imported.
current: Presenter
