"""Disconnects for Django 4.2, whose ASGI handler streams on to a client that has left."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import django

Application = Callable[[Any, Any, Any], Awaitable[None]]


def cancel_on_disconnect(application: Application) -> Application:
    """Make a disconnect cancel a streaming response on Django 4.2, as later versions do by themselves.

    Args:
        application: What `get_asgi_application()` returned.

    Returns:
        The application to serve. On Django 5.0 and later it is `application` itself.
    """
    if django.VERSION >= (5,):  # it listens for itself, and an outside cancel would leave the view running
        return application

    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await application(scope, receive, send)
            return
        messages: asyncio.Queue[Any] = asyncio.Queue(1)
        streaming = asyncio.Event()

        async def note_and_send(message: Any) -> None:
            if message.get("more_body"):
                streaming.set()
            else:
                streaming.clear()
            await send(message)

        async def listen() -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await messages.put(message)
            await messages.put(message)
            await streaming.wait()
            handler.cancel()

        handler = asyncio.ensure_future(application(scope, messages.get, note_and_send))
        listener = asyncio.ensure_future(listen())
        try:
            await asyncio.wait([handler])
            if not handler.cancelled():
                handler.result()
        finally:
            handler.cancel()
            listener.cancel()

    return wrapped
