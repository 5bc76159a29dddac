"""HTTP's framing, which we undo ourselves: any split of the bytes, any cut, and bad sizes."""

import asyncio
import gzip
import json
import random
import socket
from contextlib import contextmanager
from http.client import IncompleteRead

import pytest
from network import CHUNKED, BareServer, chunk, read_request
from support import PATIENCE, chat, in_thread, pieces, sse

import streamfold as sf
from streamfold._engine.transport.body import WaitForSocket, join_chunks
from streamfold._engine.transport.exchange import HttpExchange
from streamfold._engine.transport.pool import SessionProvider
from streamfold._providers.adapter import HttpRequest
from streamfold.aio import AsyncClient

TEXT = "Blå\r\n0\r\n\r\n bær"
MESSAGE = {"id": "c1", "choices": [{"index": 0, "message": {"content": TEXT}, "finish_reason": "stop"}]}
#: The status, the content's type, and the content.
BODIES = {
    "events": (
        200,
        b"text/event-stream",
        sse(chat({"content": TEXT[:5]}), chat({"content": TEXT[5:]}, "stop"), "[DONE]"),
    ),
    "json": (200, b"application/json", json.dumps(MESSAGE).encode()),
    "error": (400, b"application/json", json.dumps({"error": {"message": "No such thing"}}).encode()),
}
FRAMINGS = ["chunked", "extensions and trailers", "content-length", "gzip chunked", "gzip content-length"]
TRAILERS = b"x-checksum: 1\r\nx-other: 2\r\n"


def framed(content, framing, status=200, content_type=b"text/event-stream", size=26):
    """The head, the body up to where it is known to be whole, and the rest."""
    head = b"HTTP/1.1 %d Scripted\r\ncontent-type: %b\r\n" % (status, content_type)
    if "gzip" in framing:
        head, content = head + b"content-encoding: gzip\r\n", gzip.compress(content)
    if "content-length" in framing:
        return head + b"content-length: %d\r\n\r\n" % len(content), content, b""
    head += b"transfer-encoding: chunked\r\n\r\n"
    if "chunked" in framing:
        return head, b"".join(map(chunk, pieces(content, size))) + b"0\r\n", b"\r\n"
    chunks = [b'0%X ;name="a;b"\r\n%b\r\n' % (len(piece), piece) for piece in pieces(content, size)]
    return head, b"".join(chunks) + b"00;last\r\n", TRAILERS + b"\r\n"


def whole(body, framing, **options):
    status, content_type, content = BODIES[body]
    return framed(content, framing, status, content_type, **options)


@contextmanager
def serving(*, then_close=False):
    """Answers each request with the server's `reply`."""

    def script(connection):
        while read_request(connection):
            connection.sendall(server.reply)
            if then_close:
                return connection.close()
        return None

    with BareServer(script) as server:
        yield server


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Gives a function that asks a server once. The two kinds wait for the socket in different ways."""
    clients = []

    def connect(server):
        kind = sf.Client if request.param == "sync" else AsyncClient
        clients.append(client := kind("openai-chat:m", base_url=server.url, retry=sf.Retry(max_retries=0)))

        async def read(stream):
            return [each async for each in stream.events()]

        def ask():
            stream = client.stream("Hi")
            return sf.fold(stream.events() if kind is sf.Client else asyncio.run(read(stream)))

        return lambda: in_thread(ask).result(PATIENCE)

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def read_body():
    """The bytes and the fault, beneath the formats, whose own endings would hide a cut that went unseen."""
    sessions = SessionProvider()

    def read(server):
        exchange = HttpExchange(sessions, HttpRequest(url=server.url, headers={}, body=b"{}"), sf.Timeouts())
        exchange.send(PATIENCE)
        content = b""
        for piece in exchange.read():
            if isinstance(piece, WaitForSocket):
                piece.decline()
            elif isinstance(piece, bytes):
                content += piece
        exchange.close()
        return content, exchange.fault

    yield lambda server: in_thread(read, server).result(PATIENCE)
    sessions.close()


def limit_reads(monkeypatch, server, next_size):
    """The kernel would join pieces that the server sent apart, so the client's reads are shortened."""
    recv, recv_into = socket.socket.recv, socket.socket.recv_into

    def limited(connection, size):
        return min(size, next_size()) if connection.getpeername() == ("127.0.0.1", server.port) else size

    monkeypatch.setattr(socket.socket, "recv", lambda self, size: recv(self, limited(self, size)))
    monkeypatch.setattr(
        socket.socket, "recv_into", lambda self, room: recv_into(self, room, limited(self, len(room)))
    )


def assert_is_whole(response, body):
    if body == "error":
        assert isinstance(response.error, sf.BadRequestError) and "No such thing" in str(response.error)
    else:
        assert (response.text, response.finish_reason, response.error) == (TEXT, "stop", None)


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_any_split_of_the_bytes_gives_the_same_answer(connect, monkeypatch, framing, body):
    rng = random.Random(f"{framing} {body}")
    with serving() as server:
        ask = connect(server)
        limit_reads(monkeypatch, server, lambda: rng.randint(1, server.longest_read))
        for longest in (1, 3, 7, 20, 50, 200, 1000):
            server.longest_read = longest
            server.reply = b"".join(whole(body, framing, size=rng.randint(20, 200)))
            assert_is_whole(ask(), body)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_cut_at_any_byte_of_the_framing_is_noticed(read_body, framing):
    content = b"a\r\n0\r\n\r\nb" * 2
    head, body, rest = framed(content, framing, size=11)
    with serving(then_close=True) as server:
        for length in range(len(body + rest) + 1):
            server.reply = head + (body + rest)[:length]
            received, fault = read_body(server)
            if length < len(body):
                assert content.startswith(received) and isinstance(fault, sf.TruncatedStreamError), length
            else:
                assert (received, fault) == (content, None), length


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_cut_body_is_never_taken_for_a_whole_answer(connect, framing, body):
    head, content, _ = whole(body, framing)
    with serving(then_close=True) as server:
        ask = connect(server)
        for length in (0, 1, len(content) // 3, len(content) // 2):
            server.reply = head + content[:length]
            response = ask()
            kind = sf.BadRequestError if body == "error" else sf.TruncatedStreamError
            assert isinstance(response.error, kind) and TEXT.startswith(response.text), length


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_connection_is_reused_after_a_whole_body(connect, framing, body):
    with serving() as server:
        ask, server.reply = connect(server), b"".join(whole(body, framing))
        for _ in range(3):
            assert_is_whole(ask(), body)
        assert len(server.connections) == 1


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_connection_is_not_reused_if_its_body_lacks_the_last_byte(connect, framing):
    with serving() as server:
        ask, server.reply = connect(server), b"".join(framed(BODIES["events"][2] + b"\n", framing))[:-1]
        for _ in range(2):
            assert_is_whole(ask(), "events")
        assert len(server.connections) == 2


@pytest.mark.parametrize(
    "line",
    [b"zz\r\n", b"\r\n", b";a\r\n", b"1 2\r\n", b"-1\r\n", b"-6\r\n", b"-ff;a\r\n", b"1" * 70_000],
    ids=lambda line: repr(line[:8]),
)
def test_a_bad_chunk_size_is_an_error_and_its_connection_is_not_reused(connect, line):
    with serving() as server:
        ask, server.reply = connect(server), CHUNKED + chunk(sse(chat({"content": "Half"}))) + line
        for _ in range(2):
            response = ask()
            assert response.text == "Half" and isinstance(response.error, sf.TruncatedStreamError)
        assert len(server.connections) == 2


def test_a_chunk_that_claims_more_than_any_memory_holds_is_read_as_it_comes(connect):
    with serving(then_close=True) as server:
        server.reply = CHUNKED + b"f" * 40 + b"\r\n" + sse(chat({"content": "Half"}))
        response = connect(server)()
    assert response.text == "Half" and isinstance(response.error, sf.TruncatedStreamError)


def test_endless_trailers_end_the_body_and_its_connection_is_not_reused(read_body):
    with serving() as server:
        server.reply = CHUNKED + chunk(b"Whole") + b"0\r\n" + b"x" * (2**16 + 1)
        assert [read_body(server)[0] for _ in range(2)] == [b"Whole"] * 2
        assert len(server.connections) == 2


def test_corrupt_gzip_is_named(connect):
    head, content, _ = whole("events", "gzip content-length")
    with serving() as server:
        server.reply = head + content[:10] + b"\xff" * (len(content) - 10)
        error = connect(server)().error
    assert isinstance(error, sf.ProtocolError) and "compression" in str(error)


def test_chunks_that_hold_what_looks_like_a_size_line_are_joined_whole():
    """A large read is split at all its size lines at once, which such a chunk must not fool."""
    words = [b"data: {}", b"\n\n", b"x" * 70, b"\r\n", b"\r\n\r\n", b"\r\n5\r\n", b"\r\n2\r\nab", b"a"]
    for seed in range(300):
        rng = random.Random(seed)
        choices = words[: rng.choice([3, 5, 8])]
        chunks = [b"".join(rng.choices(choices, k=rng.randint(1, 5))) for _ in range(rng.randint(20, 80))]
        forms = rng.choice([[b"%x"], [b"%X"], [b"%x"] * 30 + [b"%04x", b"%x;a=b"]])
        wire = b"".join(rng.choice(forms) % len(chunk) + b"\r\n" + chunk + b"\r\n" for chunk in chunks)
        reads = pieces(wire + b"0\r\n\r\n", rng.choice([1100, 1500, 9999]))
        assert b"".join(join_chunks(iter(reads))) == b"".join(chunks), seed
        with pytest.raises(IncompleteRead):
            list(join_chunks(iter([wire[: rng.randrange(len(wire))]])))
