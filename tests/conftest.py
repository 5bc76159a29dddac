import gc
import signal
import sys
from collections import defaultdict

import offline  # It switches off the clouds' metadata lookups, and refuses any address but loopback.
import pytest
from network import authority, certificate_authority, start_proxy  # noqa: F401
from support import FORMATS

from streamfold.testing import ScriptedProvider

# A background job ignores Ctrl-C, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Where JupyterLab has brought it, jsonschema would spend a second on a grammar that no test uses.
sys.modules["rfc3987_syntax"] = None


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


def in_turns(items, name):
    """Enough of one test's items to run each value of that parameter, and each case of the others."""
    by_case = defaultdict(list)
    for item in items:
        by_case[tuple(id(value) for key, value in item.callspec.params.items() if key != name)].append(item)
    cases = list(by_case.values())
    turns = range(max(len(cases), len(cases[0])))
    return [cases[turn % len(cases)][turn % len(cases[0])] for turn in turns]


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector):
    items = yield
    mark = isinstance(items, list) and items and items[0].get_closest_marker("in_turns")
    return in_turns(items, *mark.args) if mark and not collector.config.getoption("--soak") else items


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
