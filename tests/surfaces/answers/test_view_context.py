"""Tools and `on_finish` see what the view had set, though they run later and on other threads."""

import asyncio
import contextvars

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.test import AsyncRequestFactory, RequestFactory
from django.urls import get_script_prefix, set_script_prefix
from django.utils import timezone, translation

from streamfold import ConfigError
from streamfold.django import Answers, stream_response
from streamfold.testing import CallTool, Reply

TENANT = contextvars.ContextVar("tenant", default=None)
VIEWS = "acme de Asia/Tokyo /shop/"


def describe():
    zone = timezone.get_current_timezone_name()
    return f"{TENANT.get()} {translation.get_language()} {zone} {get_script_prefix()}"


def plain() -> str:
    """Describe the context."""
    return describe()


async def awaited() -> str:
    """Describe the context, as the async ORM would see it too."""
    assert await sync_to_async(describe)() == describe()
    return describe()


def under_middleware(view):
    """Sets things for the view, and undoes them before the body is read."""
    token = TENANT.set("acme")
    set_script_prefix("/shop/")
    try:
        with translation.override("de"), timezone.override("Asia/Tokyo"):
            return view()
    finally:
        TENANT.reset(token)
        set_script_prefix("/")


@pytest.mark.parametrize("parallel_tools", [1, 2])
@pytest.mark.parametrize("stored", [False, True], ids=["direct", "stored"])
@pytest.mark.parametrize("server", ["wsgi", "wsgi with an async view", "asgi"])
def test_tools_and_on_finish_see_the_views_context(serve, tmp_path, server, stored, parallel_tools):
    client = serve(Reply(CallTool("plain"), CallTool("awaited")), "Done").async_client("anthropic")
    run, seen = client.run("Hi", tools=[plain, awaited], parallel_tools=parallel_tools), []
    request = (AsyncRequestFactory if server == "asgi" else RequestFactory)().get("/")

    async def on_finish(response):
        seen.append(describe())

    def view():
        if not stored:
            return stream_response(request, run, on_finish=on_finish)
        answers = Answers(tmp_path / "answers")
        answers.start("chat", run, on_finish=on_finish)
        return stream_response(request, answers.follow("chat"))

    async def async_view():
        return view()

    async def read(response):
        return b"".join([piece async for piece in response])

    response = under_middleware(view if server == "wsgi" else async_to_sync(async_view))
    body = asyncio.run(read(response)) if server == "asgi" else b"".join(response)
    assert b'"partial":false' in body
    assert [result.text for result in run.new_messages[1:3]] + seen == [VIEWS] * 3
    assert describe() == "None en-us America/Chicago /", "nothing leaks into the server's thread"


@pytest.mark.parametrize("kind", ["lambda", "sync_to_async", "object"])
def test_any_on_finish_that_returns_an_awaitable_is_awaited(serve, tmp_path, kind):
    client, seen = serve("Hello").client("anthropic"), []

    class Saver:
        async def __call__(self, response):
            seen.append(response.text)

    on_finish = {
        "lambda": lambda response: Saver()(response),
        "sync_to_async": sync_to_async(lambda response: seen.append(response.text)),
        "object": Saver(),
    }[kind]
    b"".join(stream_response(RequestFactory().get("/"), client.stream("Hi"), on_finish=on_finish))
    Answers(tmp_path / "answers").record("key", client.stream("Hi"), on_finish=on_finish)
    assert seen == ["Hello", "Hello"]


def test_an_on_finish_that_is_no_function_is_refused(serve):
    stream = serve("Hello").client("anthropic").stream("Hi")
    with pytest.raises(ConfigError, match="on_finish must be a function"):
        stream_response(RequestFactory().get("/"), stream, on_finish="save")
