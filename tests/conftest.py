import gc
import os
import signal
import sys
from collections import defaultdict
from zlib import crc32

import offline  # It switches off the clouds' metadata lookups, and refuses any address but loopback.
import pytest
from network import authority, certificate_authority, start_proxy  # noqa: F401
from support import FORMATS, ROOT

from streamfold.testing import ScriptedProvider

# A background job ignores Ctrl-C, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Hundreds of test processes import the same modules, and compiling those takes longer than most tests.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Where JupyterLab has brought it, jsonschema would spend a second on a grammar that no test uses.
sys.modules["rfc3987_syntax"] = None

#: The longest files, which must not be left for the end. Those that mostly wait alternate with busy ones.
FIRST_FILES = [
    "chat/test_real_models.py",
    "test_real_server.py",
    "surfaces/test_chat_site.py",
    "django_app/test_two_servers.py",
    "surfaces/answers/test_deployed.py",
    "chat/test_processes.py",
    "providers/test_sdk_messages.py",
    "docs/test_docs.py",
    "engine/test_clocks.py",
    "client/test_run.py",
    "client/test_pacing.py",
    "surfaces/answers/test_answers.py",
    "engine/test_in_the_body.py",
    "chat/test_stopping.py",
    "surfaces/answers/test_failing_stores.py",
    "client/test_checkpoint.py",
    "surfaces/test_notebook.py",
    "providers/test_recordings.py",
    "providers/test_history.py",
    "surfaces/answers/test_shutdown.py",
    "engine/test_interrupts.py",
    "chat/test_when_full.py",
    "engine/test_silent_peers.py",
    "test_packaging.py",
    "engine/test_pacer.py",
    "clouds/test_sign_in.py",
    "compat/test_releases.py",
    "surfaces/test_cli.py",
    "surfaces/test_ai_sdk.py",
    "engine/test_before_the_body.py",
    "surfaces/test_html.py",
    "surfaces/test_django.py",
    "resume/test_every_byte.py",
    "surfaces/test_shared_thread.py",
    "surfaces/answers/test_store_contract.py",
    "resume/test_methods.py",
    "surfaces/test_aio.py",
    "surfaces/answers/test_database.py",
    "surfaces/test_event_stream.py",
]


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long loops, and every combination of cases")
    parser.addoption(
        "--second-try",
        action="store_true",
        help="run a failed test again if it uses a kernel, a browser or a model; needs pytest-rerunfailures",
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing makes many objects and little garbage, so a collector would only walk them over and over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def take_turns(items, mark):
    """Of one test's items, each case of the other parameters with one value of the marked one."""
    by_case = defaultdict(list)
    for item in items:
        others = (value for name, value in item.callspec.params.items() if name not in mark.args)
        by_case[tuple(map(id, others))].append(item)
    cases = list(by_case.values())
    values = len(cases[0])
    turns = max(len(cases), values) if mark.name == "in_turns" else len(cases)
    first = crc32(items[0].originalname.encode())  # so that the tests do not all begin with the same value
    return [cases[turn % len(cases)][(first + turn) % values] for turn in range(turns)]


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector):
    items = yield
    if isinstance(items, list) and len(items) > 1 and not collector.config.getoption("--soak"):
        for mark in items[0].iter_markers():
            if mark.name in ("in_turns", "any_one"):
                return take_turns(items, mark)
    return items


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would begin with the files that have the most tests


def hand_out_whole_files(items):
    """Then the workers seldom all wait at once, and a file's imports and servers are paid for once."""
    ranks = {ROOT / "tests" / name: rank for rank, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}-{item.path.stem}"))


@pytest.hookimpl(tryfirst=True)  # ahead of the selection by `-m`
def pytest_collection_modifyitems(config, items):
    """Those three can miss a deadline on shared cores. In any other test, one failure may be a race."""
    for item in items:
        if "chromium" in item.fixturenames:
            item.add_marker("browser")
        if config.getoption("--second-try") and any(
            map(item.get_closest_marker, ("kernel", "browser", "model"))
        ):
            item.add_marker(pytest.mark.flaky(reruns=1))
    # A few files, or the long loops, are better shared out test by test.
    if len({item.path for item in items}) > 50 and not config.getoption("--soak"):
        hand_out_whole_files(items)


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """With the vendors' SDKs loaded, a full garbage collection outlasts the tests' shortest clocks."""
    gc.freeze()


@pytest.fixture(autouse=True)
def stays_on_loopback():
    yield
    hosts, offline.refused[:] = offline.refused[:], []
    assert not hosts, f"the test tried to reach {hosts}"


@pytest.fixture(scope="session")
def soak(request):
    """Whether to run the long form of a loop."""
    return request.config.getoption("--soak")


@pytest.fixture(params=FORMATS)
def wire(request):
    """Each wire format's name, which also names a host."""
    return request.param


@pytest.fixture
def serve():
    """Starts scripted providers, and stops them after the test."""
    providers = []

    def start(*answers, **options):
        providers.append(ScriptedProvider(*answers, **options))
        return providers[-1]

    yield start
    for provider in providers:
        provider.close()
