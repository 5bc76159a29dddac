"""With a peer that has gone silent, each timeout, a cancel and Ctrl-C end every wait, on every system."""

import asyncio
import signal
import socket
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
import requests
from network import CHUNKED, BareServer, chunk, read_request
from support import ON_WINDOWS, PATIENCE, chat, eventually, in_thread, nothing_left_behind, our_threads, sse

import streamfold as sf
from streamfold.aio import AsyncClient

BODIES = ["body", "tls body", "gzip body", "session body", "tls session body"]
MOMENTS = ["handshake", "upload", "tls upload", "headers", "tls headers", *BODIES, "backoff"]
CLOCKS = [
    *[("handshake", clock) for clock in ("connect", "first_byte", "total")],
    *[(moment, clock) for moment in ("upload", "tls upload", "headers") for clock in ("first_byte", "total")],
    *[("session headers", clock) for clock in ("first_byte", "total")],
    *[(moment, clock) for moment in BODIES for clock in ("read", "idle", "total")],
    ("empty body", "first_token"),
]
NO_CLOCKS = dict.fromkeys(["connect", "first_byte", "read", "first_token", "idle", "total"])

pytestmark = [
    pytest.mark.parametrize("kind", ["sync", "async"]),
    # A wait that Ctrl-C does not end may not be ended by pytest's own signal either.
    pytest.mark.timeout(3 * PATIENCE, method="thread"),
]


def response_at(moment):
    delta = sse(chat({"content": "Half"}))
    if moment == "backoff":
        return b"HTTP/1.1 503 Busy\r\nretry-after: 100\r\ncontent-length: 0\r\n\r\n"
    if moment == "gzip body":
        gzip = zlib.compressobj(wbits=31)
        head = CHUNKED.replace(b"OK", b"OK\r\ncontent-encoding: gzip")
        return head + chunk(gzip.compress(delta) + gzip.flush(zlib.Z_SYNC_FLUSH))
    return CHUNKED if moment == "empty body" else CHUNKED + chunk(delta) if moment in BODIES else b""


@contextmanager
def silent_at(moment, kind, authority, **clocks):
    """A client whose peer falls silent at that moment, and keeps its side open until the client's is gone."""
    silent = []

    def script(connection):
        if "tls" in moment:
            connection = server.start_tls(connection, authority.server)
        if moment == "handshake" or "upload" in moment:
            connection.recv(1)
        elif read_request(connection):
            connection.sendall(response_at(moment))
        silent.append(connection)

    scheme = "https" if "tls" in moment or moment == "handshake" else "http"
    with nothing_left_behind(), BareServer(script, scheme) as server, requests.Session() as session:
        client = (sf.Client if kind == "sync" else AsyncClient)(
            "openai-chat:m",
            base_url=server.url,
            session=session if "session" in moment else None,
            timeouts=sf.Timeouts(**NO_CLOCKS | clocks),
            retry=sf.Retry(max_retries=int(moment == "backoff")),
        )
        prompt = "x" * 2**24 if "upload" in moment else "Hi"  # more than the sockets' buffers hold
        yield SimpleNamespace(client=client, prompt=prompt, silent=silent)
        eventually(lambda: not our_threads())
        if moment == "backoff":  # its connection is whole, and in the pool
            client.close()
        for connection in silent:
            with suppress(ConnectionError):
                while socket.socket.recv(connection, 2**20):
                    pass


def read_to_the_end(stream):
    async def read():
        return [each async for each in stream.events()]

    return list(stream.events()) if isinstance(stream, sf.Stream) else asyncio.run(read())


def run_map(client, prompts):
    responses = client.map(prompts, concurrency=2, progress=False)
    return responses if isinstance(client, sf.Client) else asyncio.run(responses)


def once_waiting(is_silent, stop):
    def wait_and_stop():
        eventually(is_silent)
        time.sleep(0.1)  # else the stop might be seen ahead of the wait, which would prove nothing
        stop()

    return in_thread(wait_and_stop)


def press_ctrl_c():
    if ON_WINDOWS:  # like the console's handler, this sets a flag and interrupts no system call
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def has_reached(moment, peer, stream):
    return lambda: peer.silent and (moment not in BODIES or stream.snapshot().text == "Half")


@pytest.mark.parametrize(("moment", "clock"), CLOCKS)
def test_a_timeout_ends_the_wait(authority, kind, moment, clock):
    with silent_at(moment, kind, authority, **{clock: 0.3}) as peer:
        finish = in_thread(read_to_the_end, peer.client.stream(peer.prompt)).result(PATIENCE)[-1]
        assert finish.error.clock == clock


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_cancel_ends_the_wait(authority, kind, moment):
    with silent_at(moment, kind, authority) as peer:
        stream = peer.client.stream(peer.prompt)
        reading = in_thread(read_to_the_end, stream)
        once_waiting(has_reached(moment, peer, stream), stream.cancel).result()
        assert reading.result(PATIENCE)[-1].reason == "cancelled"


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_ends_the_wait(authority, kind, moment):
    with silent_at(moment, kind, authority) as peer:
        stream = peer.client.stream(peer.prompt)
        once_waiting(has_reached(moment, peer, stream), press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            read_to_the_end(stream)
        assert stream.snapshot().finish_reason == "cancelled"


@pytest.mark.parametrize("moment", ["handshake", "headers", "body", "backoff"])
def test_ctrl_c_ends_every_wait_of_a_map(authority, kind, moment):
    with silent_at(moment, kind, authority) as peer:
        once_waiting(lambda: len(peer.silent) >= (1 if moment == "backoff" else 2), press_ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            run_map(peer.client, ["Hi"] * 3)
        assert [response.finish_reason for response in peer.client.last_batch] == ["cancelled"] * 3


@pytest.mark.parametrize(("moment", "clock"), [("headers", "first_byte"), ("body", "idle")])
def test_a_timeout_ends_every_wait_of_a_map(authority, kind, moment, clock):
    with silent_at(moment, kind, authority, **{clock: 0.3}) as peer:
        responses = in_thread(run_map, peer.client, ["Hi"] * 2).result(PATIENCE)
        assert [response.error.clock for response in responses] == [clock] * 2
