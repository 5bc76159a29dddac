"""A site made of the snippets of the Django pages. Chat 1 has an owner, and a cookie says who is asking."""

import re
from pathlib import Path

import celery
import django
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.template import Engine, RequestContext
from django.urls import path

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join((DOCS / name).read_text("utf-8") for name in ("django.md", "answers.md"))
HTML = """<form id="form">{% csrf_token %}<input name="question"><button formaction="send">Send</button>
<button formaction="stop">Stop</button><button formaction="go_on">Continue</button></form>
<div id="saved"></div><p id="answer"></p><p id="notice"></p><script>{{ script|safe }}</script>"""


def snippets(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGES, re.MULTILINE | re.DOTALL))


def sign_in(get_response):
    def middleware(request):
        request.user = User.objects.get(username=request.COOKIES.get("user", "owner"))
        return get_response(request)

    return middleware


def page(request, pk):
    return HttpResponse(
        Engine().from_string(HTML).render(RequestContext(request, {"script": snippets("js")}))
    )


settings.configure(
    DEBUG=True,
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "chat", "myapp"],
    MIGRATION_MODULES={"auth": None, "contenttypes": None},
    MIDDLEWARE=["django.middleware.csrf.CsrfViewMiddleware", f"{__name__}.sign_in"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.sqlite3"}},
    # For the example site's app, whose model the page's first view uses.
    CHAT_ANSWERS="unused.sqlite3",
    CHAT_MODEL="anthropic:m",
    CHAT_BASE_URL=None,
)
django.setup()
call_command("migrate", run_syncdb=True, verbosity=0)
tasks = celery.Celery(broker="memory://")
tasks.conf.task_always_eager = True
tasks.set_default()

views = {"__name__": __name__, "page": page}
exec(snippets("python"), views)
User = django.apps.apps.get_model("auth.User")
views["Chat"].objects.create(owner=User.objects.create(username="owner"))
User.objects.create(username="stranger")
names = ("page", "ask_with_tools", "send", "send_to_celery", "follow", "stop", "go_on", "state")
urlpatterns = [path(f"<int:pk>/{name}", views[name]) for name in names]
wsgi = get_wsgi_application()
