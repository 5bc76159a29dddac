"""Start the chat site. It talks to the scripted provider unless a model is named."""

import argparse
import os
import signal
import sys

import django
from django.core.management import call_command

import streamfold

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="", help="host:name, such as anthropic:claude-opus-5-6")
parser.add_argument("--base-url", default="", help="another server than the host's own")
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--database", default="", help="a SQLite file, by default site.sqlite3 beside this one")
arguments = parser.parse_args()

os.environ.update(
    DJANGO_SETTINGS_MODULE="chat.settings",
    CHAT_MODEL=arguments.model,
    CHAT_BASE_URL=arguments.base_url,
    CHAT_DATABASE=arguments.database,
)
django.setup()
try:
    # The checks import the URLs, which make the client.
    call_command("migrate", verbosity=0, skip_checks=False)
except streamfold.ConfigError as error:
    sys.exit(f"The site cannot start: {error}")

# Exit in order, as after Ctrl-C, so that open answers are stopped and saved.
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
call_command("runserver", f"127.0.0.1:{arguments.port}", use_reloader=False)
