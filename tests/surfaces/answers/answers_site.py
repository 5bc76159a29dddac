"""A one-file Django project and Celery application around `Answers`, for real servers to run."""

import json
import os
import threading
import time
from pathlib import Path

import celery
import offline  # noqa: F401
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse
from django.urls import path

import streamfold
from streamfold.django import Answers, cancel_on_disconnect, stream_response

settings.configure(
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "streamfold.django"],
    DATABASES={"default": json.loads(os.environ["SITE_POSTGRES"])},
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["django.middleware.gzip.GZipMiddleware", f"{__name__}.choose_worker"],
)
# A key begins with the name of its store, so that one server serves all.
stores = {
    "sqlite": Answers(os.environ["SITE_SQLITE"]),
    "redis": Answers(os.environ["SITE_REDIS"]),
    "postgres": Answers(database="default"),
}
tasks = celery.Celery(__name__, broker=os.environ["SITE_REDIS"])


def choose_worker(get_response):
    def middleware(request):
        if request.GET.get("not_on") == str(os.getpid()):
            return HttpResponse(status=421)
        response = get_response(request)
        response["Worker"] = os.getpid()
        return response

    return middleware


def answers_for(key):
    return stores[key.partition("-")[0]]


def produce(method, key, url):
    def save(response):
        if response.partial:
            time.sleep(0.5)  # a slow database, which a stop and a shutdown must wait for
        with open(os.environ["SITE_SAVED"], "a") as file:
            file.write(json.dumps([key, response.text, response.finish_reason]) + "\n")

    method(key, streamfold.stream("anthropic:m", "Hi", base_url=url, api_key="k"), on_finish=save)


@tasks.task(name="answer")
def answer(key, url):
    Path(os.environ["SITE_SAVED"]).with_name(key).write_text(str(os.getpid()))
    produce(answers_for(key).record, key, url)


def ask(request, key):
    try:
        if "task" in request.GET:
            answers_for(key).reserve(key)
            answer.delay(key, request.GET["url"])
        else:
            produce(answers_for(key).start, key, request.GET["url"])
    except streamfold.AnswerInProgressError:
        return HttpResponse(status=409)
    return stream_response(request, answers_for(key).follow(key), heartbeat=0.2)


async def follow(request, key):
    return stream_response(request, answers_for(key).follow(key), heartbeat=0.2)


def stop(request, key):
    return JsonResponse({"stopped": answers_for(key).stop(key)})


def threads(request, key):
    return JsonResponse({"count": threading.active_count()})


urlpatterns = [path(f"{view.__name__}/<key>", view) for view in (ask, follow, stop, threads)]
wsgi = get_wsgi_application()
asgi = cancel_on_disconnect(get_asgi_application())
