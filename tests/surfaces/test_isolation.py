"""Async streams share one thread, and none of them may hold up another's next delta."""

import asyncio
import itertools
import socket
import ssl
import threading
import time
import zlib
from types import SimpleNamespace

import pytest
from network import CHUNKED, BareServer, chunk, read_request
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from support import PATIENCE, chat, eventually, sse
from surfaces.live import wait_until_threadless

import streamfold as sf
import streamfold.otel
from streamfold._pipeline.framer import PIECE_BYTES
from streamfold._providers.response.parser import BodyParser
from streamfold.aio import AsyncClient
from streamfold.django import Answers
from streamfold.testing import CallTool, Cut, ErrorReply, HttpReply, Pause, Reply, Stall, Think

FIRST, SECOND = sse(chat({"content": "One"})), sse(chat({"content": " two"}))


@pytest.fixture
def bystander(serve, read, new_gate):
    """A stream that waits on the shared thread."""
    gate, sent = new_gate(), threading.Event()
    reading = read(
        serve(Reply("Before", gate.wait, " bystander", sent.set, Stall())).async_client().stream("Hi")
    )
    wait_until_threadless(reading)

    def send():
        gate.set()
        assert sent.wait(PATIENCE)

    def gets_its_delta():
        send()
        return eventually(lambda: reading.texts == ["Before", " bystander"])

    return SimpleNamespace(send=send, gets_its_delta=gets_its_delta)


@pytest.fixture
def trap(new_gate):
    """`block` never returns during the test. The server waits at `gate` until the stream has no thread."""
    gate, entered, released = new_gate(), threading.Event(), new_gate()

    def block(*_):
        entered.set()
        released.wait()

    def spring(has_begun):
        eventually(has_begun)
        wait_until_threadless()
        gate.set()
        assert entered.wait(PATIENCE)

    return SimpleNamespace(gate=gate.wait, block=block, spring=spring, release=released.set)


def test_a_slow_consumer_delays_no_other_stream(serve, read, bystander, trap):
    reply = Reply("One", trap.gate, SECOND * 5000, Stall())

    async def consume():
        if len(slow.texts) > 1:
            await asyncio.to_thread(trap.block)

    slow = SimpleNamespace(texts=[])
    slow = read(serve(reply).async_client(limits=sf.Limits(repetition_chars=0)).stream("Hi"), consume)
    trap.spring(lambda: slow.texts)
    assert bystander.gets_its_delta() and slow.texts == ["One", " two"]


def test_a_blocking_tool_delays_no_other_stream(serve, read, bystander, trap):
    def look() -> None:
        """Looks it up."""
        trap.block()

    run = read(
        serve(Reply("One", trap.gate, CallTool("look")), "Done").async_client().run("Hi", tools=[look])
    )
    trap.spring(lambda: run.texts)
    assert bystander.gets_its_delta()


def test_a_blocking_on_event_delays_no_other_stream(serve, read, bystander, new_gate):
    gate, entered, released = new_gate(), threading.Event(), new_gate()

    def on_event(event):
        if "two" in event.data:
            entered.set()
            released.wait()

    provider = serve(Reply("One", gate.wait, Pause(0.05), " two"))
    reading = read(provider.async_client().stream("Hi", on_event=on_event))
    eventually(lambda: reading.texts)
    gate.set()
    assert entered.wait(PATIENCE) and bystander.gets_its_delta()


@pytest.mark.parametrize("failure", ["cut", "error body"])
def test_a_blocking_on_status_delays_no_other_stream(serve, read, bystander, trap, failure):
    waiting = threading.Event()
    steps = [Pause(0.05), waiting.set, trap.gate]
    cut, error = Reply(Think("Hm"), *steps, Cut()), HttpReply([b"Bu", *steps, b"sy"], status=503)
    read(serve(cut if failure == "cut" else error, "Whole").async_client(on_status=trap.block).stream("Hi"))
    trap.spring(waiting.is_set)
    assert bystander.gets_its_delta()


def test_a_blocking_exporter_delays_no_other_stream(serve, read, bystander, trap):
    class Exporter(SpanExporter):
        export = staticmethod(trap.block)

    tracing = TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(Exporter()))
    streamfold.otel.instrument(tracing)
    try:
        reading = read(serve(Reply("One", trap.gate, " two")).async_client().stream("Hi"))
        trap.spring(lambda: reading.texts)
        assert bystander.gets_its_delta()
    finally:
        trap.release()
        streamfold.otel.uninstrument()


def test_a_blocking_key_function_delays_no_other_stream(serve, read, bystander, trap):
    provider = serve(Reply("One", trap.gate, Cut()), ErrorReply(400))

    def get_key():
        if provider.requests:
            trap.block()
        return "key"

    reading = read(provider.async_client(api_key=get_key).stream("Hi", resume=True))
    trap.spring(lambda: reading.texts)
    assert bystander.gets_its_delta()


def test_a_blocking_on_finish_delays_no_other_stream(serve, bystander, trap, tmp_path):
    answers, stream = (
        Answers(tmp_path / "answers.sqlite3"),
        serve(Reply("One", trap.gate)).client().stream("Hi"),
    )
    answers.start("chat", stream, on_finish=trap.block)
    trap.spring(lambda: stream.snapshot().text)
    assert bystander.gets_its_delta()


@pytest.fixture
def fed(monkeypatch):
    """Calls each of the listed functions with a piece that is about to be parsed on the shared thread."""
    feed, listeners = BodyParser.feed, []

    def spy(parser, piece):
        if threading.current_thread().name == "streamfold-sockets":
            for listener in listeners:
                listener(piece)
        return feed(parser, piece)

    monkeypatch.setattr(BodyParser, "feed", spy)
    return listeners


class ManualTls:
    """A server's side of TLS, whose records the script sends itself."""

    def __init__(self, connection, context):
        self._connection, self._received, self._unsent = connection, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._received, self._unsent, server_side=True)

    def recv(self, size):
        while True:
            try:
                return self._tls.read(size)
            except ssl.SSLWantReadError:
                self._connection.sendall(self._unsent.read())
                self._received.write(self._connection.recv(size))

    def encrypt(self, data):
        self._tls.write(data)
        return self._unsent.read()


@pytest.mark.parametrize("half", ["TLS record", "chunk", "chunk's size"])
def test_half_a_unit_of_framing_delays_no_other_stream(authority, read, bystander, new_gate, half):
    first_half, sent, second_half = new_gate(), threading.Event(), new_gate()

    def script(connection):
        tls = ManualTls(connection, authority.server) if half == "TLS record" else None
        encrypt = tls.encrypt if tls else bytes
        read_request(tls or connection)
        connection.sendall(encrypt(CHUNKED + chunk(FIRST)))
        data, middle = encrypt(chunk(SECOND)), 1 if half == "chunk's size" else 30
        first_half.wait()
        connection.sendall(data[:middle])
        sent.set()
        second_half.wait()
        connection.sendall(data[middle:])

    with BareServer(script, "https" if half == "TLS record" else "http") as server:
        reading = read(AsyncClient("openai-chat:m", base_url=server.url).stream("Hi"))
        wait_until_threadless(reading)
        first_half.set()
        assert sent.wait(PATIENCE)
        time.sleep(0.05)  # else both sockets might be served in one round, in either order
        assert bystander.gets_its_delta() and reading.texts == ["One"]
        second_half.set()
        eventually(lambda: reading.texts == ["One", " two"])


@pytest.mark.parametrize("route", ["plain", "gzip", "tls"])
@pytest.mark.parametrize("unit", [SECOND, b": " + b"x" * 60 + b"\n\n"], ids=["deltas", "comments"])
def test_a_flood_delays_no_other_stream(authority, read, bystander, new_gate, fed, unit, route):
    """The shared thread is held at the flood's start until more of it and the other delta have been sent."""
    gate, held, go_on, more_is_sent = new_gate(), threading.Event(), new_gate(), threading.Event()
    gzip, parsed, blob = zlib.compressobj(wbits=31), [], unit * (2**16 // len(unit))

    def frame(data):
        return chunk(gzip.compress(data) + gzip.flush(zlib.Z_SYNC_FLUSH) if route == "gzip" else data)

    def script(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        connection = server.start_tls(connection, authority.server) if route == "tls" else connection
        read_request(connection)
        encoding = b"\r\ncontent-encoding: gzip" if route == "gzip" else b""
        connection.sendall(CHUNKED.replace(b"OK", b"OK" + encoding) + frame(FIRST))
        gate.wait()
        connection.sendall(frame(unit))
        held.wait(PATIENCE)
        for count in itertools.count():
            connection.sendall(frame(blob * (50 if route == "gzip" else 1)))
            if count == 4:
                more_is_sent.set()

    def count_and_hold(piece):
        parsed.append(piece)
        held.set()
        go_on.wait()

    with BareServer(script, "https" if route == "tls" else "http") as server:
        client = AsyncClient("openai-chat:m", base_url=server.url, limits=sf.Limits(repetition_chars=0))
        flood = read(client.stream("Hi"))
        wait_until_threadless(flood)
        fed.append(count_and_hold)
        gate.set()
        assert more_is_sent.wait(PATIENCE)
        bystander.send()
        go_on.set()
        assert bystander.gets_its_delta()
        eventually(lambda: len(parsed) > 2)
        flood.stream.cancel()
    ahead = itertools.takewhile(lambda piece: b"bystander" not in piece, parsed)
    assert sum(map(len, ahead)) <= 2 * PIECE_BYTES and max(map(len, parsed)) <= PIECE_BYTES
