"""Answers as Django responses, under WSGI or ASGI. As an installed app it also has `models` and `views`."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._answers import Answers
from ._asgi import cancel_on_disconnect
from ._response import stream_response
from ._ui_messages import read_ui_decisions, read_ui_messages

__all__ = ["Answers", "cancel_on_disconnect", "read_ui_decisions", "read_ui_messages", "stream_response"]

if TYPE_CHECKING:
    from . import models as models
    from . import views as views
else:

    def __getattr__(name: str) -> ModuleType:
        # They can be imported only where the app is installed.
        if name in ("models", "views"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
