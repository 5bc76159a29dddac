"""Guarantees that only a test aimed at them can see."""

import itertools
import threading
import time
from collections import deque

import pytest
import requests
from support import PATIENCE

import streamfold as sf
from streamfold.testing import ErrorReply, HttpReply, Pause, Reply


@pytest.mark.parametrize("make_session", [lambda: None, requests.Session])
@pytest.mark.parametrize("with_length", [False, True])
def test_a_late_cancel_never_cuts_the_connections_next_user(serve, make_session, with_length):
    """urllib3 pools a connection at the last byte of a body with a length, while its chunks are unread."""
    body = Reply("Old").body("openai-chat")
    headers = {"content-length": str(len(body)), "connection": "keep-alive"}
    old_reply = HttpReply(body, headers=headers, framing="close") if with_length else HttpReply(body)
    cancelled = threading.Semaphore(0)
    new_reply = Reply("One", lambda: cancelled.acquire(timeout=PATIENCE), " two")
    provider = serve(lambda request: old_reply if b"old" in request.body else new_reply)
    client = provider.client(session=make_session())
    for count in range(1, len(list(client.stream("old"))) + 1):
        old = client.stream("old")
        chunks = old.events()
        deque(itertools.islice(chunks, count))
        texts = client.stream("new", max_retries=0).iter_text()
        assert next(texts) == "One"
        old.cancel()
        cancelled.release()
        assert list(texts) == [" two"]
    assert provider.requests[-1].connection == provider.requests[-2].connection


@pytest.mark.parametrize("clock", ["read", "idle"])
def test_the_time_that_a_reader_holds_a_chunk_is_not_counted_afterwards(serve, clock):
    back = threading.Event()
    provider = serve(Reply("One", lambda: back.wait(PATIENCE), Pause(0.1), " two"))
    texts = provider.client(timeouts=sf.Timeouts(**{clock: 1.5})).stream("Hi").iter_text()
    assert next(texts) == "One"
    time.sleep(2.95)  # just short of the watchdog's second look, which so falls in the server's pause
    back.set()
    assert list(texts) == [" two"]


def test_backoffs_differ_by_their_jitter(serve):
    statuses = []
    retry = sf.Retry(delay=0.001, max_retries=1)
    client = serve(ErrorReply(503)).client(retry=retry, on_status=statuses.append)
    client.map(["Hi"] * 30, progress=False)
    waits = [status.wait for status in statuses]
    assert len(waits) == 30 and 0.001 <= min(waits) < 0.001125 < max(waits) <= 0.00125


def test_only_the_start_of_a_huge_error_body_is_read(serve):
    megabytes = iter(range(200))
    provider = serve(HttpReply((b"x" * 2**20 for _ in megabytes), status=401))
    with pytest.raises(sf.AuthenticationError):
        provider.client().complete("Hi")
    assert provider.requests[0].hung_up.wait(PATIENCE)
    assert next(megabytes, 200) < 50  # the sockets' buffers hold some


def test_a_finished_answer_does_not_wait_for_the_end_of_the_body(serve):
    """The body ends 3 s after the answer. By then the client must have hung up."""
    provider = serve(HttpReply([Reply("Whole").body("openai-chat"), Pause(3)]))
    assert provider.client().complete("Hi").text == "Whole"
    assert provider.requests[0].hung_up.wait(PATIENCE)
