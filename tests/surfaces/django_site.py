"""A one-file Django project for real servers to run. Each request names the provider that it wants."""

import os

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.http import JsonResponse
from django.urls import path

import streamfold
from streamfold.aio import AsyncClient
from streamfold.django import cancel_on_disconnect, stream_response

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.gzip.GZipMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["SITE_DATABASE"]}},
)
# Held, so that the garbage collector cannot hide a connection that was left open.
opened: list[BaseDatabaseWrapper] = []
connection_created.connect(lambda connection, **_: opened.append(connection), weak=False)


def count_rows() -> int:
    """A tool that uses the ORM."""
    with connection.cursor() as cursor:
        return cursor.execute("select count(*) from answers").fetchone()[0]


def respond(request, client_class):
    query = request.GET
    client = client_class(
        query.get("model", "anthropic:m"), base_url=query["url"], retry=streamfold.Retry(2, delay=0)
    )

    def save(response):
        with connection.cursor() as cursor:
            row = [query["url"], response.text, response.finish_reason]
            cursor.execute("insert into answers values (%s, %s, %s)", row)

    options = {"max_tokens": 20, "temperature": 0}
    stream = client.run("Hi", tools=[count_rows]) if "run" in query else client.stream("Hi", **options)
    return stream_response(request, stream, on_finish=save, heartbeat=0.2, plain_text="plain" in query)


async def async_view(request):
    return respond(request, AsyncClient)


def open_connections(request):
    return JsonResponse({"count": sum(wrapper.connection is not None for wrapper in opened)})


urlpatterns = [
    path("sync", lambda request: respond(request, streamfold.Client)),
    path("async", async_view),
    path("open", open_connections),
]
wsgi = get_wsgi_application()
asgi = cancel_on_disconnect(get_asgi_application())
