"""The least that each kind of server needs to produce one answer. `on_finish` writes the file `saved`."""

import os
import signal
from pathlib import Path

import offline  # noqa: F401

import streamfold
from streamfold.django import Answers

answers = Answers("answers.sqlite3")


def produce(method):
    def save(response):
        Path("saved").write_text(f"{response.finish_reason} {response.text}")

    stream = streamfold.stream("anthropic:m", "Hi", base_url=os.environ["SITE_PROVIDER"], api_key="k")
    method("chat", stream, on_finish=save)


def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/ask":
        produce(answers.start)
    start_response("200 OK" if callable(signal.getsignal(signal.SIGTERM)) else "202 No handler yet", [])
    return [b""]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        if scope["path"] == "/ask":
            produce(answers.start)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})


if broker := os.environ.get("SITE_BROKER"):
    import celery

    tasks = celery.Celery(broker=broker)

    @tasks.task(name="answer")
    def answer():
        produce(answers.record)


if __name__ == "__main__":
    import sys

    from django.core.servers.basehttp import run

    run("127.0.0.1", int(sys.argv[1]), wsgi, threading=True)  # as `runserver --noreload` does
