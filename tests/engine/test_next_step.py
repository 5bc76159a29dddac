"""What follows a request, as a table."""

from itertools import product

import pytest

from streamfold._engine.next_step import RETRIES, Facts, Step, next_step
from streamfold._pipeline.output import Output

#: What each word of a row says. A fact that no word names has its default.
WORDS = {
    "nothing": {"output": Output.NOTHING},
    "reasoning": {"output": Output.DISCARDABLE},
    "text": {"output": Output.SHOWN, "only_text": True},
    "call": {"output": Output.SHOWN},
    "whole": {"output": Output.TERMINAL},
    "refused": {},
    "overloaded": {"transient": True},
    "cut": {"accepted": True, "transient": True},
    "failed": {"accepted": True},
    "resume": {"resumes_left": True},
    "at-cap": {"at_cap": True},
    "job": {"has_job": True},
    "asked-job": {"asked_job": True},
    "must-poll": {"must_poll": True},
    "misfit": {"misfit": True},
    "given-up": {"given_up": True},
    "no-cure": {"may_cure": False},
    "no-retry": {"may_retry": False},
    "no-continue": {"may_continue": False},
    "no-fallback": {"may_fall_back": False},
}
TABLE = {
    "whole cut resume job": Step.STOP,
    "whole misfit no-retry": Step.ASK_AGAIN,
    "nothing refused": Step.CURE,
    "nothing overloaded no-cure": Step.RETRY,
    "nothing cut no-cure": Step.RETRY,
    "nothing refused no-cure no-retry": Step.FALL_BACK,
    "nothing refused no-cure no-retry no-fallback": Step.STOP,
    "reasoning failed": Step.CURE,
    "reasoning cut no-cure": Step.RESTART,
    "reasoning cut no-cure no-retry": Step.FALL_BACK,
    "text cut": Step.STOP,
    "text failed resume": Step.STOP,
    "call cut resume": Step.STOP,
    # A target that could be tried again, but is not worth the wait.
    "nothing overloaded given-up": Step.CURE,
    "nothing overloaded given-up no-cure": Step.FAIL_OVER,
    "nothing overloaded given-up no-cure no-fallback": Step.RETRY,
    "reasoning cut given-up no-cure": Step.FAIL_OVER,
    "text cut given-up": Step.STOP,
    "text cut resume given-up": Step.FAIL_OVER,
    "call cut resume job given-up": Step.RECONNECT,
    # Asking for the rest.
    "text cut resume": Step.CONTINUE,
    "text cut resume at-cap": Step.END_AT_CAP,
    "text cut resume no-continue": Step.FALL_BACK,
    "text cut resume no-retry": Step.FALL_BACK,
    "text refused": Step.CURE,
    "text overloaded no-cure": Step.RETRY,
    "text refused no-cure no-retry": Step.FALL_BACK,
    # A job at the host.
    "nothing cut resume job no-cure": Step.RECONNECT,
    "text cut resume job": Step.RECONNECT,
    "call cut resume job": Step.RECONNECT,
    "call cut resume job no-retry": Step.STOP,
    "text cut resume job no-retry": Step.FALL_BACK,
    "text cut job asked-job": Step.STOP,
    "nothing cut job asked-job no-cure": Step.RESTART,
    "text cut resume asked-job": Step.CONTINUE,
    "text overloaded job asked-job": Step.RETRY,
    "call overloaded job asked-job": Step.RETRY,
    "reasoning overloaded job asked-job": Step.RETRY,
    "nothing refused job asked-job": Step.RESTART,
    "nothing overloaded asked-job": Step.RESTART,
    "text refused job asked-job": Step.FALL_BACK,
    "call refused job asked-job": Step.STOP,
    "call refused job asked-job must-poll no-retry": Step.POLL,
    "text overloaded asked-job must-poll": Step.FALL_BACK,
}


@pytest.mark.parametrize(("row", "step"), TABLE.items())
def test_the_step_after(row, step):
    facts = {name: value for word in row.split() for name, value in WORDS[word].items()}
    assert next_step(Facts(**facts)) is step


def test_no_facts_lead_to_showing_something_twice_or_past_the_budget():
    for output, *flags in product(Output, *[(False, True)] * (len(Facts._fields) - 1)):
        facts = Facts(output, *flags)
        step = next_step(facts)
        assert facts.may_retry or step not in RETRIES
        if output is Output.TERMINAL:
            assert step is (Step.ASK_AGAIN if facts.misfit else Step.STOP)
        elif output is Output.SHOWN:
            assert step not in (Step.RESTART, Step.ASK_AGAIN)
            if facts.accepted:  # the last request holds less text than has been shown
                assert step not in (Step.CURE, Step.RETRY)
            if not facts.only_text and step is not Step.STOP:
                assert facts.has_job and step in (Step.RECONNECT, Step.POLL, Step.RETRY)
