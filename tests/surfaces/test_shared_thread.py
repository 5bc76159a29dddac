"""Streams that wait for their next delta hold no thread, on every route and in every kind of process."""

import asyncio
import io
import multiprocessing
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import requests
import requests_mock
import responses
from support import (
    PATIENCE,
    eventually,
    free_port,
    nothing_left_behind,
    our_threads,
    run_python,
    windows_lacks,
)
from surfaces.live import reading_loop, wait_until_threadless

import streamfold as sf
from streamfold._surfaces import pump
from streamfold.aio import AsyncClient
from streamfold.testing import Cut, ErrorReply, Pause, Reply, ScriptedProvider, Stall, Think

ROUTES = [
    "chunked",
    "close",
    "gzip",
    "tls",
    "proxy",
    "tls by proxy",
    "tls by tls proxy",
    "session",
    "tls session",
]
IDLE = getattr(socket, "TCP_KEEPIDLE", None) or getattr(socket, "TCP_KEEPALIVE", None)
FORKS = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def by_route(serve, authority, start_proxy):
    def make_client(route, *steps, session=None):
        if "proxy" in route:
            start_proxy(tls=authority.server if "tls proxy" in route else None)
        reply = Reply(*steps, framing=route if route in ("close", "gzip") else "chunked")
        provider = serve(reply, tls=authority.server if "tls" in route else None)
        session = session or (requests.Session() if "session" in route else None)
        return provider, provider.async_client(session=session)

    return make_client


@pytest.mark.parametrize("route", ROUTES)
def test_an_async_stream_is_live_and_waits_with_no_thread(by_route, read, new_gate, route):
    first, second = new_gate(), new_gate()
    _, client = by_route(route, "One", first.wait, " two", second.wait, " three")
    reading = read(client.stream("Hi"))
    wait_until_threadless(reading)
    first.set()
    eventually(lambda: reading.texts == ["One", " two"])
    wait_until_threadless()
    second.set()
    assert (reading.result().text, reading.result().finish_reason) == ("One two three", "stop")


@pytest.mark.parametrize("route", ROUTES)
def test_a_cancel_hangs_up_a_stream_that_has_no_thread(by_route, read, route):
    provider, client = by_route(route, "One", Stall())
    reading = read(client.stream("Hi"))
    wait_until_threadless(reading)
    reading.stream.cancel()
    assert reading.result().finish_reason == "cancelled" and provider.requests[0].hung_up.wait(PATIENCE)


@pytest.mark.parametrize("loops", [1, 2])
def test_many_async_streams_share_one_thread_and_leave_nothing_behind(loops):
    gate = threading.Event()
    with (
        nothing_left_behind(),
        ScriptedProvider(Reply("One", lambda: gate.wait(PATIENCE), " two")) as provider,
        reading_loop() as here,
        reading_loop() as there,
    ):
        client = provider.async_client()
        readings = [read(client.stream("Hi")) for read in (here, there)[:loops] for _ in range(20)]
        wait_until_threadless(*readings)
        readings.pop().stream.cancel()
        gate.set()
        assert {reading.result().text for reading in readings} == {"One two"}
        eventually(lambda: not our_threads())
        client.close()


def test_retries_and_resumes_go_on_across_threads(serve, read, new_gate):
    gates = [new_gate() for _ in range(3)]
    provider = serve(
        Reply(Think("Hm"), gates[0].wait, Cut()),
        ErrorReply(503),
        Reply("One", gates[1].wait, Cut()),
        ErrorReply(503),
        Reply(" two", gates[2].wait, " three"),
    )
    statuses = []
    reading = read(provider.async_client("vllm", on_status=statuses.append).stream("Hi", resume=True))
    for gate, count in zip(gates, (1, 3, 5), strict=True):
        eventually(lambda count=count: len(provider.requests) == count)
        wait_until_threadless()
        gate.set()
    response = reading.result()
    assert (response.text, response.finish_reason, response.attempts) == ("One two three", "stop", 5)
    assert [status.attempt for status in statuses if isinstance(status, sf.Retrying)][:2] == [1, 2]


def test_a_callers_session_blocks_as_usual_on_a_connection_that_a_stream_has_used(serve):
    provider, session = serve("Whole", Reply(Pause(0.6), "Late")), requests.Session()
    assert asyncio.run(provider.async_client(session=session).complete("Hi")).text == "Whole"
    assert "Late" in session.post(provider.url, data="{}").text
    assert [request.connection for request in provider.requests] == [1, 1]


@pytest.mark.parametrize("library", ["responses", "requests-mock", "adapter"])
def test_an_async_stream_reads_a_mock(library):
    body, base_url = Reply("Hello there").body("openai-chat"), f"http://127.0.0.1:{free_port()}"

    class Adapter(requests.adapters.BaseAdapter):
        def send(self, request, **options):
            response = requests.Response()
            response.status_code, response.raw = 200, io.BytesIO(body)
            return response

    def ask(**options):
        return asyncio.run(AsyncClient("openai-chat:m", base_url=base_url, **options).complete("Hi")).text

    if library == "responses":
        with responses.RequestsMock() as mock:
            mock.post(f"{base_url}/chat/completions", body=body)
            assert ask() == "Hello there"
    elif library == "requests-mock":
        with requests_mock.Mocker() as mock:
            mock.post(requests_mock.ANY, content=body)
            assert ask() == "Hello there"
    else:
        session = requests.Session()
        session.mount("http://", Adapter())
        assert ask(session=session) == "Hello there"


def test_a_stream_beyond_what_select_takes_keeps_its_thread(serve, read, new_gate, monkeypatch):
    monkeypatch.setattr(pump, "_MOST_SOCKETS", 1)
    gate = new_gate()
    client = serve(Reply("One", gate.wait, " two")).async_client()
    wait_until_threadless(first := read(client.stream("Hi")))
    second = read(client.stream("Hi"))
    eventually(lambda: second.texts and our_threads().count("streamfold-pump") == 1)
    gate.set()
    assert first.result().text == second.result().text == "One two"


def test_a_closed_loop_harms_no_other_stream_when_threads_have_run_out(serve, read, new_gate, monkeypatch):
    early, late, refused = new_gate(), new_gate(), threading.Event()
    reading = read(serve(Reply("One", late.wait, " two", Stall())).async_client().stream("Hi"))
    abandoned = serve(Reply("One", early.wait, " two", Stall())).async_client().stream("Hi")
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # the task is left pending on purpose
    task = loop.create_task(abandoned.result())
    loop.run_until_complete(asyncio.to_thread(eventually, lambda: abandoned.snapshot().text))
    wait_until_threadless(reading)
    loop.close()

    def refuse(*_):
        refused.set()
        raise RuntimeError("can't start new thread")

    with monkeypatch.context() as patch:
        patch.setattr(pump, "start_thread", refuse)
        early.set()
        assert refused.wait(PATIENCE)
    late.set()
    eventually(lambda: reading.texts == ["One", " two"])
    abandoned.cancel()
    assert not task.done()


@FORKS
@windows_lacks("fork")
def test_a_forked_child_has_its_own_shared_thread_and_leaves_the_parents_alone(serve, read, new_gate):
    gate = new_gate()
    provider = serve(Reply("One", gate.wait, " two"), Reply("In", Pause(0.05), " the child"))
    client = provider.async_client()
    wait_until_threadless(reading := read(client.stream("Hi")))

    def child():
        reading.stream.cancel()
        assert asyncio.run(client.complete("Hi")).text == "In the child"

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(PATIENCE)
    gate.set()
    assert process.exitcode == 0 and reading.result().text == "One two"


def closed_but_watched():
    """The inodes that an epoll of this process watches, and for which the process has no descriptor."""
    watched, held = set(), set()
    for path in Path("/proc/self/fdinfo").iterdir():
        with suppress(OSError):
            watched |= {int(inode, 16) for inode in re.findall(r"tfd:.* ino:(\w+)", path.read_text())}
            held.add(os.fstat(int(path.name)).st_ino)
    return watched - held


@FORKS
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has epoll")
def test_a_closed_socket_that_a_child_still_holds_is_not_watched(serve, read, new_gate, monkeypatch):
    """epoll would report it as readable in every round, and the shared thread would spin."""
    gate, start_thread = new_gate(), pump.start_thread
    wait_until_threadless(read(serve(Reply("One", Stall())).async_client().stream("Hi")))
    ending = read(serve(Reply("One", gate.wait, framing="close")).async_client().stream("Hi"))
    wait_until_threadless(ending)
    process = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3 * PATIENCE], daemon=True)
    process.start()
    try:
        # The stream's new thread gets to close the socket before the shared thread goes on.
        monkeypatch.setattr(pump, "start_thread", lambda *given: start_thread(*given).wait(PATIENCE))
        gate.set()
        assert ending.result().finish_reason == "stop"
        assert not closed_but_watched()
    finally:
        monkeypatch.undo()
        process.kill()
        process.join()


@windows_lacks("limit on descriptors")
@pytest.mark.parametrize("spare", [1, 2, 3])
def test_a_process_with_no_descriptor_for_the_shared_thread_still_streams(serve, spare):
    """The connection takes one, and the shared thread would need three."""
    code = """
        import asyncio, contextlib, os, resource, sys, threading
        from streamfold.aio import AsyncClient

        async def main():
            client = AsyncClient("openai-chat:m", base_url=sys.argv[1])
            await client.complete("Hi")  # so that everything is imported
            client.close()
            while any(thread.name.startswith("streamfold") for thread in threading.enumerate()):
                await asyncio.sleep(0.01)
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            held = take_all()
            for _ in range(int(sys.argv[2])):
                os.close(held.pop())
            response = await client.complete("Hi", max_retries=0)
            client.close()
            print(response.text, len(take_all()))

        def take_all():
            held = []
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.dup(1))
            return held

        asyncio.run(main())
    """
    assert run_python(code, serve(Reply("One", Pause(0.1), " two")).url, spare) == f"One two {spare}\n"


@pytest.mark.parametrize("tls", [False, True])
def test_streams_share_a_greenlet_under_gevent(serve, authority, tls):
    """As `stream_response` reads them in a gevent worker."""
    code = """
        from gevent import monkey
        monkey.patch_all()
        import gevent, sys, streamfold as sf
        from streamfold._surfaces.bridge import StreamBridge

        def ask(prompt):
            stream = client.stream(prompt, stall_hints=sf.Timeouts(idle=0.3 if prompt == "stall" else None))
            for batch in StreamBridge(stream._state).batches(lambda: None):
                list(batch)
            return stream.snapshot().text, stream.snapshot().finish_reason

        client = sf.Client("openai-chat:m", base_url=sys.argv[1])
        print(*(job.get() for job in [gevent.spawn(ask, prompt) for prompt in ("stall", "Hi", "Hi")]))
    """
    provider = serve(
        lambda request: Reply("One", Stall() if b"stall" in request.body else Pause(0.05), " two"),
        tls=authority.server if tls else None,
    )
    assert (
        run_python(code, provider.url, fresh=True).strip()
        == "('One', 'interrupted')" + " ('One two', 'stop')" * 2
    )


@pytest.fixture
def connected(monkeypatch):
    """A copy of each socket that this process connects. It shares the original's options."""
    connect, copies = socket.socket.connect, []

    def spy(self, address):
        connect(self, address)
        if threading.current_thread().name.startswith("streamfold"):  # and not the proxy's
            copies.append(self.dup())

    monkeypatch.setattr(socket.socket, "connect", spy)
    yield copies
    for copy in copies:
        copy.close()


def keepalive_of(connection):
    """Whether it is on, and the idle seconds ahead of the first probe where the system lets us set them."""
    is_on = bool(connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE))
    return is_on, IDLE and connection.getsockopt(socket.IPPROTO_TCP, IDLE)


@pytest.mark.parametrize("route", [route for route in ROUTES if route not in ("close", "gzip")])
def test_tcp_keepalive_is_on(by_route, read, connected, route):
    wait_until_threadless(read(by_route(route, "One", Stall())[1].stream("Hi")))
    assert keepalive_of(connected[0]) == (True, IDLE and 60)


def test_a_callers_own_keepalive_settings_are_kept(by_route, read, connected):
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *[(socket.IPPROTO_TCP, IDLE, 17)] * bool(IDLE)]
    session = requests.Session()
    session.get_adapter("http://").init_poolmanager(1, 1, socket_options=options)
    wait_until_threadless(read(by_route("session", "One", Stall(), session=session)[1].stream("Hi")))
    assert keepalive_of(connected[0]) == (True, IDLE and 17)
