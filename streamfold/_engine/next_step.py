"""What may follow a failed attempt. Every such decision starts from this table."""

from __future__ import annotations

from enum import Flag, auto

from .._pipeline.output import Output
from .._vocabulary.chunks import Finish


class Recovery(Flag):
    """The first three are tried in this order, each within its own limits, such as the retry budget."""

    STOP = 0
    #: Send a changed request at once.
    CURE = auto()
    #: Send a request after a wait.
    RETRY = auto()
    #: Send a request to the next target.
    FALL_BACK = auto()
    #: The request asks for the answer from its start, so the blocks so far are discarded.
    RESTART = auto()
    #: The retry reads on from the job that the host still runs.
    RECONNECT = auto()
    #: The request asks for the rest of the text.
    CONTINUE = auto()


_SEND = Recovery.CURE | Recovery.RETRY | Recovery.FALL_BACK
_RECONNECT = Recovery.RETRY | Recovery.RECONNECT

#: By what the answer has shown, and by the way of resuming that is open. Whatever is not listed stops.
_TABLE = {
    (Output.NOTHING, Recovery.STOP): _SEND,
    (Output.DISCARDABLE, Recovery.STOP): _SEND | Recovery.RESTART,
    (Output.NOTHING, Recovery.RECONNECT): _SEND | _RECONNECT,
    (Output.DISCARDABLE, Recovery.RECONNECT): _SEND | _RECONNECT | Recovery.RESTART,
    (Output.SHOWN, Recovery.RECONNECT): _RECONNECT,
    (Output.SHOWN, Recovery.CONTINUE): _SEND | Recovery.CONTINUE,
}


def recovery_after(finish: Finish, output: Output, *resumes: Recovery) -> Recovery:
    """The steps that show or run nothing twice. `resumes` has `RECONNECT` and `CONTINUE` where they fit."""
    recovery = Recovery.STOP
    if finish.reason in ("error", "interrupted"):
        for way in (Recovery.STOP, *resumes):
            recovery |= _TABLE.get((output, way), Recovery.STOP)
    return recovery
