import threading

import pytest
from support import eventually, our_threads
from surfaces.live import reading_loop


@pytest.fixture
def read():
    with reading_loop() as read:
        yield read
    eventually(lambda: not our_threads())


@pytest.fixture
def new_gate(read):
    """Makes events that are all set after the test, so that nothing stays blocked on one."""
    gates = []
    yield lambda: gates.append(threading.Event()) or gates[-1]
    for gate in gates:
        gate.set()
