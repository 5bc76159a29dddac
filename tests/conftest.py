import os
import sys

import pytest
from support import FORMATS

from streamfold.testing import ScriptedProvider

# No test may find a real key, a real base URL or a proxy that leads out of the machine.
for name in list(os.environ):
    if name.upper().endswith(("_API_KEY", "_AUTH_TOKEN", "_BASE_URL", "_ENDPOINT", "_PROXY", "_MAX_RETRIES")):
        del os.environ[name]


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", "::1"):
        assert str(arguments[0]) in os.environ.get("STREAMFOLD_REAL_SERVER", ""), (
            f"a test looked up {arguments[0]}"
        )


sys.addaudithook(refuse_other_hosts)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long soak: 5,000 streams on 32 threads")


@pytest.fixture(params=FORMATS)
def wire(request):
    """Each wire format's name, which is also a host's."""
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
