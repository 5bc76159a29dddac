"""What may follow a failed attempt. Every such decision starts from this table."""

from __future__ import annotations

from enum import Flag, auto

from .._pipeline.output import Output
from .._vocabulary.chunks import Finish


class Recovery(Flag):
    """In the order in which they are tried. Each has limits of its own, such as the retry budget."""

    STOP = 0
    #: Send a changed request at once.
    CURE = auto()
    #: Send again after a wait.
    RETRY = auto()
    #: Send to the next target.
    FALL_BACK = auto()
    #: Before any of these, void the blocks so far.
    RESTART = auto()


_SEND_AGAIN = Recovery.CURE | Recovery.RETRY | Recovery.FALL_BACK
_BY_OUTPUT = {
    Output.NOTHING: _SEND_AGAIN,
    Output.DISCARDABLE: _SEND_AGAIN | Recovery.RESTART,
}


def recovery_after(finish: Finish, output: Output) -> Recovery:
    """What would show or run nothing twice. Whatever is not listed stops."""
    if finish.reason != "error":
        return Recovery.STOP
    return _BY_OUTPUT.get(output, Recovery.STOP)
