"""Headless Chromium for a test module: import the fixtures `chromium` and `page`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import PATIENCE, missing

LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=LOOPBACK_ONLY)


@pytest.fixture
def page(chromium):
    """A new visitor's tab. An uncaught error in any of the visitor's pages fails the test."""
    errors = []
    with chromium.new_context() as context:
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context.new_page()
    assert errors == []
