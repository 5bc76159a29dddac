"""Answers as Django responses, from a sync or an async view, under WSGI or ASGI."""

from ._surfaces.web.ai_sdk.messages import read_ui_decisions, read_ui_messages
from ._surfaces.web.answers import Answers
from ._surfaces.web.asgi import cancel_on_disconnect
from ._surfaces.web.response import stream_response

__all__ = ["Answers", "cancel_on_disconnect", "read_ui_decisions", "read_ui_messages", "stream_response"]
