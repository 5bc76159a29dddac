"""A real Redis server, queries, and a reader of the events that a follower is sent."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
from django.db import connections, transaction
from django.test import RequestFactory
from support import eventually, free_port, missing
from surfaces.answers.locations import alias_of

import streamfold
from streamfold.django import stream_response


class RedisServer:
    """It saves only when told to, so a restart loses what came after."""

    def __init__(self, folder):
        if not shutil.which("redis-server"):
            missing("redis-server is not on PATH")
        import redis

        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", "", "--dir", self._folder]
        self._process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        eventually(self._is_up)
        return self

    def _is_up(self):
        import redis

        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def kill(self, *exc_info):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    __enter__, __exit__ = start, kill


def on(*stores):
    """Narrows the `location` fixture."""
    return pytest.mark.parametrize("location", stores, indirect=True)


def query(location, *statements):
    """The rows of the last statement, from a Django database."""
    connection = connections[alias_of(location)]
    with closing(connection), transaction.atomic(connection.alias), connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.description and cursor.fetchall()


class Tab:
    """Reads a body as a browser does, and remembers the events and the last id."""

    def __init__(self, pieces, close):
        self.events, self.last_id, self.close = [], None, close
        self._unread = streamfold.parse_event_stream(pieces)

    def read_until(self, condition):
        while not condition():
            event = next(self._unread)
            self.events.append(json.loads(event.data))
            self.last_id = event.id
        return self

    def read_text(self, text):
        return self.read_until(lambda: text in self.text)

    def read_to_end(self):
        self.read_until(lambda: "end" in self.types[-1:])
        assert list(self._unread) == []
        self.close()
        return self

    @property
    def types(self):
        return [event["type"] for event in self.events]

    @property
    def text(self):
        return "".join(event["text"] for event in self.events if event["type"] == "text_delta")

    @property
    def outcome(self):
        """The whole text, the finish reason and the error's type."""
        end = self.read_to_end().events[-1]
        return self.text, end["finish_reason"], end["error"] and end["error"]["type"]


def respond(answers, key="chat", last_id=None, factory=RequestFactory, **options):
    request = factory().get("/", headers={"Last-Event-ID": last_id} if last_id else {})
    return stream_response(request, answers.follow(key), **options)


def follow(answers, key="chat", last_id=None, **options):
    response = respond(answers, key, last_id, **options)
    assert response.status_code == 200
    return Tab(response, response.close)
