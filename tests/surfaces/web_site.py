"""FastAPI and Flask applications with no Django. Each request names the provider that it wants."""

import asyncio
import sys
import time
from pathlib import Path

import streamfold
from streamfold.aio import AsyncClient
from streamfold.web import EventStream

sys.modules.update(django=None, asgiref=None)  # importing either fails


def events_for(query, headers, client_class, loop=None):
    def save(response):
        while query.get("gate") and not Path("gate").exists():
            time.sleep(0.01)
        with open("finished", "a") as file:
            print(query["url"], response.finish_reason, response.text, file=file)

    async def save_async(response):
        assert loop in (None, asyncio.get_running_loop())
        await asyncio.to_thread(save, response)

    client = client_class("anthropic:m", base_url=query["url"], retry=streamfold.Retry(0))
    return EventStream(
        client.stream("Hi"),
        last_event_id=headers.get("Last-Event-ID"),
        on_finish=save_async if query["kind"] == "async" else save,
        heartbeat=0.05,
        protocol=query.get("protocol", "events"),
    )


def fastapi_app():
    from fastapi import FastAPI, Request
    from fastapi.responses import StreamingResponse

    app = FastAPI()

    @app.get("/")
    async def ask(request: Request):
        client_class = AsyncClient if request.query_params["kind"] == "async" else streamfold.Client
        events = events_for(request.query_params, request.headers, client_class, asyncio.get_running_loop())
        return StreamingResponse(events, events.status, events.headers)

    return app


def flask_app():
    from flask import Flask, Response, request

    app = Flask(__name__)

    @app.get("/")
    def ask():
        events = events_for(request.args, request.headers, streamfold.Client)
        return Response(events, events.status, events.headers)

    return app
