"""Answers as Django responses, from a sync or an async view, under WSGI or ASGI."""

from ._answers import Answers
from ._asgi import cancel_on_disconnect
from ._response import stream_response
from ._ui_messages import read_ui_decisions, read_ui_messages

__all__ = ["Answers", "cancel_on_disconnect", "read_ui_decisions", "read_ui_messages", "stream_response"]
