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
# Each visitor gets a window, whose address bar and spare process cost more than most tests' own pages.
UNSEEN_FEATURES = "InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess,WebUIOmniboxAimPopup"
UNSEEN_FEATURES += ",WebUIOmniboxFullPopup,WebUIOmniboxPopup,WebUIReloadButton"
# Chromium heeds only the last such list, so ours repeats Playwright's.
OFF_IN_PLAYWRIGHT = (
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "ThirdPartyStoragePartitioning"
)
LIGHT = [
    f"--disable-features={UNSEEN_FEATURES},{OFF_IN_PLAYWRIGHT}",
    "--disable-gpu",
    "--disable-software-rasterizer",
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*LOOPBACK_ONLY, *LIGHT])


@pytest.fixture
def page(chromium):
    """A new visitor's tab. An uncaught error in any of the visitor's pages fails the test."""
    errors = []
    with chromium.new_context() as context:
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context.new_page()
    assert errors == []
