"""Threads and locks, in ways that are safe under Ctrl-C."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from contextlib import suppress


def start_daemon(name: str, work: Callable[[], object]) -> None:
    """`Thread.start` waits for the new thread, which stalls an event loop and is not safe under Ctrl-C."""
    _thread.start_new_thread(_launch, (name, work))


def _launch(name: str, work: Callable[[], object]) -> None:
    try:
        threading.Thread(target=work, name=name, daemon=True).start()
    except RuntimeError:  # no thread is left but this one
        work()


def release_if_held(lock: threading.RLock) -> None:
    """On Python 3.14 a signal can land as `with` takes a lock, which is then never released."""
    with suppress(RuntimeError):  # this thread does not hold it
        lock.release()
