"""What the scripted provider counts as a request."""

import socket
from urllib.parse import urlsplit

from support import PATIENCE


def test_a_request_that_is_cut_while_it_is_sent_takes_no_answer(serve):
    provider = serve("First", "Second")
    with socket.create_connection(("127.0.0.1", urlsplit(provider.url).port), PATIENCE) as connection:
        connection.sendall(b"POST /chat/completions HTTP/1.1\r\ncontent-length: 50\r\n\r\n{")
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100) == b""
    assert provider.client().complete("Hi").text == "First" and len(provider.requests) == 1
