"""Runs one page's Python snippets in order, as a reader would, and then its views and its tests."""

import inspect
import os
import re
import sys
from pathlib import Path

import offline  # noqa: F401  It refuses to look up any host but this machine.

page, namespace = Path(sys.argv[1]), {"__name__": "__main__"}
text = page.read_text("utf-8")

os.environ.update(dict(argument.split("=", 1) for argument in sys.argv[2:]))
snippets = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))

if any("django" in snippet[1] for snippet in snippets):  # setting it up takes longer than most pages
    import django
    from django.core.management import call_command
    from django.test import RequestFactory

    os.environ.update(DJANGO_SETTINGS_MODULE="doc_settings")
    django.setup()
    call_command("migrate", verbosity=0)

for snippet in snippets:
    # Blank lines ahead of it, so that a traceback has the page's line numbers.
    exec(compile("\n" * text.count("\n", 0, snippet.start(1)) + snippet[1], page, "exec"), namespace)

for name, function in namespace.items():
    if not inspect.isfunction(function) or function.__module__ != "__main__":
        continue
    if name.startswith("test_"):
        function()
    # The other pages' views have tests of their own.
    elif list(inspect.signature(function).parameters) == ["request"] and page.name == "django.md":
        body = b"".join(function(RequestFactory().post("/", {"question": "Why?"})))
        assert b"event: text_delta" in body and b'"partial":false' in body, body
