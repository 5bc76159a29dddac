"""The views of docs/ai-sdk.md as a Django project, beside one view that takes its options from the URL."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.views.decorators.csrf import csrf_exempt

import streamfold
from streamfold.django import cancel_on_disconnect, read_ui_decisions, read_ui_messages, stream_response

settings.configure(
    ROOT_URLCONF=__name__,
    DEBUG=True,  # so that a failure is logged
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=[f"{__name__}.signed_in", "django.middleware.csrf.CsrfViewMiddleware"],
)

documented = {"__name__": "documented"}
manual = (Path(__file__).parents[2] / "docs" / "ai-sdk.md").read_text("utf-8")
for snippet in re.findall(r"(?ms)^```python\n(.*?)^```", manual):
    exec(snippet, documented)
answers = documented["answers"]


def signed_in(get_response):
    def middleware(request):
        request.user = SimpleNamespace(pk=1, is_authenticated=True)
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
    return HttpResponse(f'<body data-csrf="{get_token(request)}"><div></div><script src="/page.js"></script>')


urlpatterns = [
    *documented["urlpatterns"],
    path("chat", csrf_exempt(documented["chat"])),
    path("with/<options>", csrf_exempt(answer)),
    path("with/<options>/<chat_id>/stream", answer),
    path("", page),
    path("page.js", lambda request: HttpResponse(Path("page.js").read_bytes(), "text/javascript")),
]
asgi = cancel_on_disconnect(get_asgi_application())
