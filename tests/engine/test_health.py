"""A host's health alone, with the time passed in."""

import pytest

import streamfold as sf
from streamfold._engine.health import Health

DOWN = sf.ServerError("down")


def failed(*times, error=DOWN):
    health = Health()
    for now in times:
        health.note_failure(error, 15, now)
    return health


def test_two_failures_in_a_row_start_a_cooldown():
    health = failed(0)
    health.note_answer()
    health.note_failure(DOWN, 15, 1)
    assert not health.is_skipped(1)
    health.note_failure(DOWN, 15, 2)
    assert [health.is_skipped(now) for now in (2, 16.9, 17)] == [True, True, False]


@pytest.mark.parametrize(("asked", "seconds"), [(3, 15), (90, 90), (10**9, 3600)])
def test_the_servers_longer_wait_wins_up_to_an_hour(asked, seconds):
    assert failed(0, 0, error=sf.RateLimitError("slow down", retry_after=asked)).cooldown_left(0) == seconds


def test_one_call_makes_the_trial_and_its_outcome_decides():
    health = failed(0, 0)
    assert [health.begin_trial(now) for now in (14, 15, 16)] == [False, True, False]
    health.note_failure(DOWN, 15, 17)
    health.end_trial()
    assert [health.begin_trial(now) for now in (31, 32)] == [False, True]
    health.note_answer()
    assert health.cause is None and not health.is_skipped(32)


def test_a_trial_that_never_ends_does_not_keep_the_host_out():
    health = failed(0, 0)
    assert [health.begin_trial(now) for now in (15, 74, 75)] == [True, False, True]
