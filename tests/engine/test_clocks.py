"""The clocks, and the status channel."""

import logging
import math
import threading
import time

import pytest
from support import PATIENCE, in_thread, of_type

import streamfold as sf
from streamfold.testing import ErrorReply, Pause, Reply, Stall, Think


def clock_that_fires(serve, reply, hints=None, wire="openai-chat", **clocks):
    stream = (
        serve(reply)
        .client(wire, timeouts=sf.Timeouts(**clocks))
        .stream("Hi", stall_hints=hints, max_retries=0)
    )
    error = sf.fold(stream.events()).error
    return error and error.clock


@pytest.mark.parametrize(
    ("reply", "clocks", "fired"),
    [
        (Reply(Stall()), {"read": 0.3}, "read"),
        (Reply(Stall(pings=0.02)), {"read": 0.4, "idle": 0.1, "first_token": 0.8}, "first_token"),
        (Reply("Text", Stall(pings=0.02)), {"read": 0.4, "first_byte": 0.5, "idle": 0.8}, "idle"),
        (Reply("word " * 500, pace=0.02), {"idle": 0.4, "first_token": 0.5, "total": 0.9}, "total"),
        (Stall(), {"read": 0.1, "first_token": 0.1, "total": 0.4}, "total"),
    ],
)
@pytest.mark.in_turns("wire")
def test_which_clock_fires(serve, wire, reply, clocks, fired):
    assert clock_that_fires(serve, reply, wire=wire, **clocks) == fired


@pytest.mark.parametrize(
    ("client", "hint", "fired"),
    [
        ({}, 0.1, "idle"),
        ({"idle": math.nan}, 0.1, "idle"),
        ({"idle": 0.1}, 99, "idle"),
        ({"idle": 1800}, 0.1, None),
        ({"idle": 0}, 0.1, None),
        ({"idle": None}, 0.1, None),
    ],
)
def test_the_client_outranks_the_hint_which_outranks_the_default(serve, client, hint, fired):
    assert (
        clock_that_fires(serve, Reply("One", Pause(0.8), " two"), sf.Timeouts(idle=hint), **client) == fired
    )


def test_with_options_really_overrides(serve):
    client = serve(Reply("One", Pause(0.4), " two")).client(timeouts=sf.Timeouts(idle=0.1))
    assert client.with_options(timeouts=sf.Timeouts(idle=None)).complete("Hi").text == "One two"


@pytest.mark.any_one("wire")
def test_a_slow_reader_is_no_stall(serve, wire):
    timeouts = sf.Timeouts(first_byte=0.4, read=0.4, first_token=0.4, idle=0.4)
    stream = serve(Reply("One", Pause(0.9), " two")).client(wire, timeouts=timeouts).stream("Hi")
    for chunk in stream:
        if isinstance(chunk, sf.ResponseStart) or chunk == sf.TextDelta(0, "One"):
            time.sleep(0.9)
    assert (stream.result().text, stream.result().attempts) == ("One two", 1)


def test_total_hangs_up_even_while_the_reader_is_away(serve):
    provider = serve(Reply("One", Stall()))
    texts = provider.client(timeouts=sf.Timeouts(total=0.5)).stream("Hi").iter_text()
    assert next(texts) == "One" and provider.requests[0].hung_up.wait(PATIENCE)
    with pytest.raises(sf.PartialResponseError, match="total"):
        next(texts)


def test_the_thirty_second_reminders(serve):
    """One test for all that needs half a minute of real time."""

    def watch(host, *answers, **options):
        statuses = []
        client = serve(*answers).client(host, on_status=statuses.append, **options)
        return in_thread(lambda: (client.complete("Hi").text, statuses))

    hosts = ("openai-chat", "openai", "anthropic", "gemini")
    long_thinks = [watch(host, Reply(Think(""), Pause(31, pings=1), "Whole")) for host in hosts]
    same_instant = watch("openai", Reply(Stall(pings=1)), "Whole", timeouts=sf.Timeouts(first_token=30))
    clock_off = watch("openai", Reply(Pause(31), "Whole"), timeouts=sf.Timeouts(first_token=None))
    long_wait = watch("openai", ErrorReply(429, headers={"retry-after": "31"}), "Whole")

    release = threading.Event()
    blocked = serve(Reply(Stall())).client(
        timeouts=sf.Timeouts(first_token=31), on_status=lambda _: release.wait()
    )
    other = serve(Reply("One", Stall())).client(timeouts=sf.Timeouts(idle=31))
    cut = [in_thread(sf.fold, client.stream("Hi", max_retries=0).events()) for client in (blocked, other)]

    assert [future.result(60).error.clock for future in cut] == ["first_token", "idle"]
    release.set()
    assert [future.result(60) for future in long_thinks] == [("Whole", [sf.WaitingFirstToken(30, 1800)])] * 4
    assert list(map(type, same_instant.result(60)[1])) == [sf.WaitingFirstToken, sf.Retrying]
    assert clock_off.result(60) == ("Whole", [])
    first, reminder = of_type(long_wait.result(60)[1], sf.Retrying)
    assert (first.wait, reminder.attempt) == (31, 1) and reminder.wait <= 1


def test_statuses_are_logged_and_a_callback_that_raises_does_no_harm(serve, caplog, capsys):
    with caplog.at_level(logging.INFO, "streamfold"):
        response = serve(ErrorReply(503, "Busy"), "Whole").client(on_status=lambda _: 1 / 0).complete("Hi")
    assert response.text == "Whole" and capsys.readouterr() == ("", "")
    assert (
        "retry 1 of 10 in 0.0 s: openai-chat: Busy (HTTP 503, http://" in caplog.text
        and "ZeroDivisionError" in caplog.text
    )
