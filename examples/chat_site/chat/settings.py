"""Settings for your own machine. See docs/django.md before you deploy."""

import os
from pathlib import Path

DEBUG = True
SECRET_KEY = "for this example only"
ROOT_URLCONF = "chat.urls"
INSTALLED_APPS = ["django.contrib.sessions", "django.contrib.staticfiles", "chat"]
MIDDLEWARE = [
    "django.middleware.gzip.GZipMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["CHAT_DATABASE"]}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
STATIC_URL = "static/"

CHAT_MODEL = os.environ.get("CHAT_MODEL")
CHAT_BASE_URL = os.environ.get("CHAT_BASE_URL") or None
# A file, or a redis:// URL for several machines.
CHAT_ANSWERS = os.environ.get("CHAT_ANSWERS") or Path(DATABASES["default"]["NAME"]).with_suffix(
    ".answers.sqlite3"
)
