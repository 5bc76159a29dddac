"""Settings for your own machine. See docs/django.md before you deploy."""

import os
from pathlib import Path

CHAT_MODEL = os.environ.get("CHAT_MODEL")
CHAT_BASE_URL = os.environ.get("CHAT_BASE_URL") or None
CHAT_DATABASE = os.environ.get("CHAT_DATABASE") or Path(__file__).parent.with_name("site.sqlite3")

DEBUG = True
SECRET_KEY = "for this example only"
ROOT_URLCONF = "chat.urls"
WSGI_APPLICATION = "chat.wsgi.application"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "streamfold.django",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "chat.middleware.content_security_policy",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": CHAT_DATABASE}}
USE_TZ = True
STATIC_URL = "static/"
