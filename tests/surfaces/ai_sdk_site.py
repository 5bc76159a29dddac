"""The views of docs/ai-sdk.md as a Django project, beside one view that takes its options from the URL."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

import streamfold
from streamfold.django import (
    Answers,
    cancel_on_disconnect,
    read_ui_decisions,
    read_ui_messages,
    stream_response,
)

settings.configure(
    ROOT_URLCONF=__name__,
    DEBUG=True,  # so that a failure is logged
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=[f"{__name__}.signed_in", "django.middleware.csrf.CsrfViewMiddleware"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "streamfold.django"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}},
)
django.setup()


def create_visitor():
    call_command("migrate", verbosity=0)
    return get_user_model().objects.create(username="visitor")


with ThreadPoolExecutor() as pool:  # uvicorn imports this on its event loop
    visitor = pool.submit(create_visitor).result()

documented = {"__name__": "documented"}
manual = (Path(__file__).parents[2] / "docs" / "ai-sdk.md").read_text("utf-8")
for snippet in re.findall(r"(?ms)^```python[^\n]*\n(.*?)^```", manual):
    exec(snippet, documented)
answers = Answers("answers.sqlite3")


def signed_in(get_response):
    def middleware(request):
        request.user = visitor
        return get_response(request)

    return middleware


def weather(city: str) -> dict:
    if city == "Nowhere":
        raise LookupError("password=hunter2")
    return {"city": city, "sky": "snow"}


def pay(account: int) -> str:
    with open("payments", "a") as payments:
        print(account, file=payments)
    return "Paid."


def answer(request, options, chat_id=None):
    options = json.loads(bytes.fromhex(options))
    key = options["key"]
    if request.method == "POST":
        model, url = options.pop("model"), options.pop("url")
        retry = streamfold.Retry(2, delay=0)
        client = streamfold.Client(model, base_url=url, retry=retry, **options["client"])
        run = client.run(
            read_ui_messages(request),
            tools=[weather, streamfold.make_tool(pay, approval=True)],
            decisions=read_ui_decisions(request),
            max_turns=3,
        )
        if not options.get("stored"):
            return stream_response(request, run, **options["response"])
        answers.start(key, run)
    return stream_response(request, answers.follow(key), **options["response"])


def page(request):
    conversation, _ = visitor.streamfold_conversations.get_or_create()
    data = f'data-csrf="{get_token(request)}" data-url="/support/{conversation.pk}/"'
    return HttpResponse(f'<body {data}><div></div><script src="/page.js"></script>')


urlpatterns = [
    *documented["urlpatterns"],
    path("chat", csrf_exempt(documented["chat"])),
    path("with/<options>", csrf_exempt(answer)),
    path("with/<options>/<chat_id>/stream", answer),
    path("", page),
    path("page.js", lambda request: HttpResponse(Path("page.js").read_bytes(), "text/javascript")),
]
asgi = cancel_on_disconnect(get_asgi_application())
