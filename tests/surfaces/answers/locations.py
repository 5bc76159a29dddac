"""A store's location as one string that another process can open. A Django database's is its settings."""

import json

import django
from django.apps import apps
from django.conf import settings
from django.db import connections

from streamfold.django import Answers

APPS = ["django.contrib.auth", "django.contrib.contenttypes", "streamfold.django"]


def set_up_django():
    """Other tests of this process may have configured Django, with or without the app."""
    if not settings.configured:
        settings.configure(USE_TZ=True)
    settings.SECRET_KEY = "for tests"  # Django 4.2 reads it whenever an error is logged
    if not apps.ready:
        django.setup()
    if not apps.is_installed("streamfold.django"):
        apps.set_installed_apps(dict.fromkeys([*settings.INSTALLED_APPS, *APPS]))


def alias_of(location):
    """`None` unless the location is a Django database."""
    if not str(location).startswith("{"):
        return None
    set_up_django()
    database = json.loads(location)
    alias = database["NAME"]
    if alias not in connections:
        connections.settings[alias] = connections.configure_settings({"default": database})["default"]
    return alias


def open_answers(location, **options):
    alias = alias_of(location)
    return Answers(database=alias, **options) if alias else Answers(location, **options)
