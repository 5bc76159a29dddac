import gc
import signal

import offline  # It switches off the clouds' metadata lookups, and refuses any address but loopback.
import pytest
from network import authority, certificate_authority, start_proxy  # noqa: F401
from support import FORMATS

from streamfold.testing import ScriptedProvider

# A background job ignores Ctrl-C, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long soak: 5,000 streams on 32 threads")
    parser.addoption(
        "--second-try",
        action="store_true",
        help="run a failed test again if it uses a kernel, a browser or a model; needs pytest-rerunfailures",
    )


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
