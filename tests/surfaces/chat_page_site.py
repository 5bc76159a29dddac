"""The example site, and beside it what its page needs to show the rest. Run it as a `manage.py`."""

import threading

import django
from chat import settings as example
from django.conf import settings
from django.core.management import call_command, execute_from_command_line

MEMBERS_PAGE = """{% extends "streamfold/chat.html" %}
{% block branding %}Members{% endblock %}
{% block question %}{{ block.super }}<p class="number">No. {{ exchange.number }}</p>{% endblock %}"""
SOURCES = [
    ("django.template.loaders.locmem.Loader", {"members.html": MEMBERS_PAGE}),
    "django.template.loaders.app_directories.Loader",
]
LOADERS = [("django.template.loaders.cached.Loader", SOURCES)]
settings.configure(
    **{name: value for name, value in vars(example).items() if name.isupper()}
    | {
        "ROOT_URLCONF": __name__,
        "TEMPLATES": [{"BACKEND": example.TEMPLATES[0]["BACKEND"], "OPTIONS": {"loaders": LOADERS}}],
        "USE_THOUSAND_SEPARATOR": True,
    }
)
django.setup()

from chat import urls  # noqa: E402
from django.contrib import auth  # noqa: E402
from django.http import HttpResponse, HttpResponseRedirect  # noqa: E402
from django.urls import include, path  # noqa: E402

from streamfold.django.models import Conversation  # noqa: E402


class Members(urls.Support):
    allow_anonymous = False
    section = "members"
    template_name = "members.html"
    max_files = 2
    max_upload_size = 2048


class Queued(urls.Support):
    section = "queued"
    max_files = 0

    def start_answer(self, conversation_id, ticket):
        tasks.append((conversation_id, ticket))


class Short(urls.Support):
    section = "short"

    def get_chat(self, conversation):
        return urls.client.chat(conversation, temperature=0, max_tokens=48)


tasks = []


def work(request):
    Queued().record_answer(*tasks.pop())
    return HttpResponse()


def shell(request, pk):
    chat = urls.client.chat(Conversation.objects.get(pk=pk))
    threading.Thread(target=chat.complete, args=["Count"]).start()
    return HttpResponse()


def log_in(request):
    if "name" not in request.GET:
        return HttpResponse(
            f'<form><input name="name"><input type="hidden" name="next" value="{request.GET["next"]}">'
        )
    auth.login(request, auth.get_user_model().objects.get_or_create(username=request.GET["name"])[0])
    return HttpResponseRedirect(request.GET["next"])


def fill(request):
    for number in range(51):
        conversation = Conversation.objects.create(owner=request.user, section="members", title=f"{number}")
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant")]
    urls.client.chat(conversation, messages=turns * 51)
    return HttpResponseRedirect(f"/members/{conversation.pk}/")


urlpatterns = [
    *(path(f"{views.section}/", include(views.urls())) for views in (Members, Queued, Short)),
    path("accounts/login/", log_in),
    path("work/", work),
    path("shell/<uuid:pk>/", shell),
    path("fill/", fill),
    *urls.urlpatterns,
]

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    execute_from_command_line()
