"""Test without a key: a scripted provider on loopback that serves every wire format."""

from ._provider import ScriptedProvider
from ._request import RecordedRequest
from ._script import CallTool, Cite, Cut, End, ErrorReply, Fail, HttpReply, Pause, Refuse, Reply, Stall, Think

__all__ = [
    "CallTool",
    "Cite",
    "Cut",
    "End",
    "ErrorReply",
    "Fail",
    "HttpReply",
    "Pause",
    "RecordedRequest",
    "Refuse",
    "Reply",
    "ScriptedProvider",
    "Stall",
    "Think",
]
