"""The guard that keeps tests on loopback. No test here opens a socket to another address."""

import json
import os
import socket
import subprocess
import sys

import offline
import pytest
from support import ROOT, start_python


@pytest.mark.parametrize("host", ["192.0.2.1", "2001:db8::1", "provider.invalid", b"provider.invalid"])
def test_other_hosts_are_not_allowed(host):
    assert not offline.is_allowed(host)
    assert all(map(offline.is_allowed, ["127.0.0.1", "127.0.0.2", "::1", "localhost", b"127.0.0.1"]))


def test_a_refused_connection_is_never_made(monkeypatch):
    """The test's own listener stands in for an outside address."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        address = listener.getsockname()
        with monkeypatch.context() as patch:
            patch.setattr(offline, "is_allowed", lambda host: False)
            patch.setattr(offline, "refused", [])
            for reach in (client.connect, client.connect_ex, socket.create_connection):
                with pytest.raises(AssertionError, match="not loopback"):
                    reach(address)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_test_fails_even_if_the_refusal_is_swallowed(tmp_path):
    # sys.audit only announces a connection: there is no socket.
    (tmp_path / "test_quiet.py").write_text(
        "import contextlib, sys\n"
        "def test_quiet():\n"
        "    with contextlib.suppress(Exception):\n"
        "        sys.audit('socket.connect', None, ('192.0.2.1', 80))\n"
    )
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests"])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "test_quiet.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "tried to reach ['192.0.2.1']" in done.stdout


def test_subprocesses_have_the_metadata_lookups_switched_off():
    out, _ = start_python("import json, os; print(json.dumps(dict(os.environ)))", fresh=True).communicate()
    assert json.loads(out).items() >= offline.CLOUDS_OFF.items()
