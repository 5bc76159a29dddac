"""What follows a request. This one function decides it, so that nothing is shown or run twice."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from .._pipeline.output import Output


class Step(Enum):
    #: Ask the host's job for its whole answer, since the host no longer streams it.
    POLL = auto()
    #: The text so far has used up `max_tokens`, so the answer ends as `length`.
    END_AT_CAP = auto()
    #: Send a changed request at once.
    CURE = auto()
    #: Send to the next target, though this one could be tried again.
    FAIL_OVER = auto()
    #: Read on from the job that the host still runs.
    RECONNECT = auto()
    #: Send the same request again.
    RETRY = auto()
    #: Discard the blocks and the job, and ask for the answer from its start.
    RESTART = auto()
    #: Ask for the rest of the text.
    CONTINUE = auto()
    #: Send to the next target.
    FALL_BACK = auto()
    #: Take back a whole answer that does not fit its schema, and show the model why.
    ASK_AGAIN = auto()
    STOP = auto()


#: Each of these takes one from the retry budget, and follows a wait.
RETRIES = frozenset({Step.RECONNECT, Step.RETRY, Step.RESTART, Step.CONTINUE})
TO_A_FALLBACK = frozenset({Step.FAIL_OVER, Step.FALL_BACK})


class Facts(NamedTuple):
    """The `may_` facts are costly to learn. A call assumes them, and asks again if one proves false."""

    #: What the whole answer has shown.
    output: Output
    #: It has shown text, and nothing else.
    only_text: bool = False
    #: The host began to answer the last request. Otherwise that request failed as a whole.
    accepted: bool = False
    #: The failure may pass.
    transient: bool = False
    resumes_left: bool = False
    at_cap: bool = False
    #: The host has a job that is still writing the answer, or has finished it.
    has_job: bool = False
    #: The last request went to that job.
    asked_job: bool = False
    #: The host refused to stream the job, or a poll found it still at work.
    must_poll: bool = False
    #: The answer was announced as a `Draft`, does not fit its schema, and may have another try.
    misfit: bool = False
    #: The target timed out, would keep the call waiting too long, or failed its trial after a cooldown.
    given_up: bool = False
    may_cure: bool = True
    #: The retry budget and the `total` timeout allow another request.
    may_retry: bool = True
    #: The current target can be asked for the rest.
    may_continue: bool = True
    #: A later target can take the request, and the caller's `when` allows that.
    may_fall_back: bool = True


def next_step(facts: Facts) -> Step:
    """The first step whose rule holds."""
    if facts.output is Output.TERMINAL:
        return Step.ASK_AGAIN if facts.misfit else Step.STOP
    is_cut, is_unshown = facts.accepted, facts.output < Output.SHOWN
    resumes = is_cut and facts.transient and facts.resumes_left
    job_refused = facts.asked_job and not is_cut
    # A refused request added no text, so the resume that it belongs to is still under way.
    may_send_anew = is_unshown or (facts.only_text and (resumes or not is_cut))
    # Once a request has brought text, it would ask for that text again, whatever is changed in it.
    request_holds = not job_refused and may_send_anew and (is_unshown or not is_cut)
    if facts.asked_job:
        may_repeat = job_refused and facts.has_job and facts.transient
    else:
        may_repeat = request_holds and facts.output is not Output.DISCARDABLE
    rules = {
        Step.POLL: facts.has_job and facts.must_poll,
        Step.END_AT_CAP: resumes and facts.only_text and facts.at_cap,
        Step.CURE: request_holds and facts.may_cure,
        Step.FAIL_OVER: facts.given_up and may_send_anew and facts.may_fall_back,
        Step.RECONNECT: resumes and facts.has_job,
        Step.RETRY: may_repeat,
        Step.RESTART: is_unshown,
        Step.CONTINUE: resumes and facts.only_text and facts.may_continue,
        Step.FALL_BACK: may_send_anew and facts.may_fall_back,
    }
    allowed = (step for step, holds in rules.items() if holds and (facts.may_retry or step not in RETRIES))
    return next(allowed, Step.STOP)
