"""The benchmark's provider. It runs in a process of its own, so that none of its CPU is counted."""

import asyncio
import json
import random
import re
import socket
import ssl
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import certifi
import trustme

from streamfold.testing import CallTool, Reply

SMALL_READ = 1024
#: In a "clock" answer the server replaces this word with the time of sending.
CLOCK = b"CLOCK"
WORDS = "the of a light air blue short wave scatters more than red and so sky looks from every side".split()  # noqa: SIM905


class Load(NamedTuple):
    """An answer to ask for. It travels in the base URL, which every client lets us set."""

    wire: str
    #: "text", "arguments" or "clock" for `size` deltas, or "event" for one delta of `size` bytes.
    #: "counted" is OpenAI Chat text whose usage counts the request, at four bytes a token.
    kind: str
    size: int
    pace: float = 0
    #: The `connection` header of the response. With "close", every request needs a new connection.
    connection: str = "keep-alive"

    def url(self, origin):
        return "/".join(map(str, (origin, *self)))

    @classmethod
    def from_path(cls, path):
        wire, kind, size, pace, connection = path.split("/")[1:6]
        return cls(wire, kind, int(size), float(pace), connection)

    def answer(self):
        if self.kind == "clock":
            return f" {CLOCK.decode()}" * self.size
        choose = random.Random(0).choices
        if self.kind == "event":
            return "_".join(choose(WORDS, k=self.size // 4))[: self.size]
        words = " ".join(choose(WORDS, k=self.size))
        return json.dumps({"essay": words}) if self.kind == "arguments" else words


def with_running_usage(event, count):
    """Gemini reports its totals with every delta."""
    usage = b'"usageMetadata":{"promptTokenCount":9,"candidatesTokenCount":%d,"totalTokenCount":%d},'
    mark = b'"modelVersion"'
    return event if b"usageMetadata" in event else event.replace(mark, usage % (count, 9 + count) + mark)


def binary_frames(body):
    start = 0
    while start < len(body):
        end = start + int.from_bytes(body[start : start + 4], "big")
        yield body[start:end]
        start = end


@cache
def pieces_of(load):
    answer = load.answer()
    body = Reply(CallTool("write", answer) if load.kind == "arguments" else answer).body(load.wire)
    if load.kind == "event":
        return [body[start : start + SMALL_READ] for start in range(0, len(body), SMALL_READ)]
    if load.wire == "bedrock-converse":
        return list(binary_frames(body))
    events = re.findall(rb"(?:[^\r\n]+\r?\n)+\r?\n", body)
    if load.wire == "gemini":
        return [with_running_usage(event, count) for count, event in enumerate(events, 1)]
    return events


async def respond(load, writer, request_size):
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n")
    writer.write(b"connection: %b\r\n\r\n" % load.connection.encode())
    for piece in pieces_of(load):
        if load.pace:
            await asyncio.sleep(load.pace)
        if load.kind == "clock":
            piece = piece.replace(CLOCK, b"%.6f" % time.time())
        elif load.kind == "counted":
            piece = re.sub(rb'("prompt_tokens":)\d+', rb"\g<1>%d" % (request_size // 4), piece)
        writer.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        await writer.drain()
    writer.write(b"0\r\n\r\n")


async def converse(reader, writer):
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            body = await reader.readexactly(int(re.search(r"(?i)content-length: *(\d+)", head)[1]))
            await respond(Load.from_path(head.split()[1]), writer, len(body))
    except (asyncio.IncompleteReadError, OSError):
        writer.close()


def make_tls_context(bundle):
    """Also writes `bundle`, which trusts this server. It has the usual size, since parsing it is a cost."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    bundle.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    return context


def serve(listener, tls):
    async def forever():
        server = await asyncio.start_server(converse, sock=listener, ssl=tls, backlog=1024)
        await server.serve_forever()

    asyncio.run(forever())
