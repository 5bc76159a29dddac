"""A site with a custom user model and `ATOMIC_REQUESTS`. As a program, it is a shell that tests write to."""

import json
import os
import sys
import traceback
from pathlib import Path

import django
import offline  # noqa: F401
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.http import HttpResponse
from django.urls import include, path

import streamfold

FOLDER = Path(os.environ["SITE_FOLDER"])
CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")

settings.configure(
    SECRET_KEY="for tests",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    USE_TZ=True,
    STATIC_URL="static/",
    AUTH_USER_MODEL="accounts.Account",
    INSTALLED_APPS=[*(f"django.contrib.{name}" for name in CONTRIB), "accounts", "streamfold.django"],
    # With no CSRF middleware, since the views must protect themselves.
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                ]
            },
        }
    ],
    DATABASES={"default": {**json.loads(os.environ["SITE_DATABASE"]), "ATOMIC_REQUESTS": True}},
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"file": {"class": "logging.FileHandler", "filename": FOLDER / "site.log"}},
        "root": {"handlers": ["file"]},
    },
)
django.setup()

from accounts.models import Account  # noqa: E402
from django.contrib import admin, auth  # noqa: E402

Conversation = streamfold.django.models.Conversation
client = streamfold.Client(
    "llama.cpp:m", base_url=os.environ["SITE_PROVIDER"], retry=streamfold.Retry(max_retries=0)
)


def refund(order: int) -> str:
    """Pay an order back."""
    with open(FOLDER / "refunds", "a") as file:
        print(order, file=file)
    return f"Refunded {order} from the secret account"


class Support(streamfold.django.views.ChatViews):
    max_message_length, max_files, max_upload_size = 200, 2, 20_000

    def get_chat(self, conversation):
        hand_off = streamfold.Tool("hand_off", function=lambda: "Over", ends_run=True)
        return client.chat(conversation, tools=[streamfold.make_tool(refund, approval=True), hand_off])


class Sales(Support):
    allow_anonymous, section = True, "sales"

    def get_chat(self, conversation):
        return client.chat(conversation, messages=[{"role": "system", "content": "Sell."}])


class Queued(Support):
    def start_answer(self, conversation_id, ticket):
        with open(FOLDER / f"queue-{conversation_id}", "a") as file:
            print(ticket, file=file)


if django.VERSION >= (6,):
    from django.tasks import task

    @task
    def answer(conversation_id, ticket):
        Tasked().record_answer(conversation_id, ticket)


class Tasked(Support):
    def start_answer(self, conversation_id, ticket):
        answer.enqueue(conversation_id, ticket)


class NoBroker(Support):
    def start_answer(self, conversation_id, ticket):
        raise ConnectionError("the broker is down")


class Limited(Support):
    """Each run may spend as many tokens as the conversation's file says."""

    def get_chat(self, conversation):
        limit = streamfold.SpendLimit(tokens=int((FOLDER / f"limit-{conversation.pk}").read_text()))
        tools = [streamfold.make_tool(refund, approval=True)]
        return client.chat(conversation, tools=tools, spend_limit=limit)


class Paced(Support):
    one_a_minute = client.with_options(rate=streamfold.Rate(requests=1))

    def get_chat(self, conversation):
        return self.one_a_minute.chat(conversation)


@django.db.transaction.non_atomic_requests
def log_in(request, email):
    auth.login(request, Account.objects.get_or_create(email=email)[0])
    return HttpResponse()


urlpatterns = [
    path("admin/", admin.site.urls),
    path("login/<email>/", log_in),
    path("pid/", django.db.transaction.non_atomic_requests(lambda request: HttpResponse(os.getpid()))),
    path("support/", include(Support.urls())),
    path("shops/<int:pk>/sales/", include(Sales.urls())),
    path("queued/", include(Queued.urls())),
    path("tasked/", include(Tasked.urls())),
    path("no-broker/", include(NoBroker.urls())),
    path("limited/", include(Limited.urls())),
    path("paced/", include(Paced.urls())),
]
wsgi = get_wsgi_application()
asgi = streamfold.django.cancel_on_disconnect(get_asgi_application())

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    for line in sys.stdin:
        code, names = json.loads(line)
        try:
            exec(code, names := globals() | names)
            reply = {"result": names.get("result")}
        except Exception:
            reply = {"failure": traceback.format_exc()}
        connections.close_all()
        print(json.dumps(reply, default=str), flush=True)
