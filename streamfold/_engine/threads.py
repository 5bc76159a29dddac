"""Threads, waits and forks, in ways that are safe under Ctrl-C."""

from __future__ import annotations

import _thread
import contextvars
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial, wraps
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])

#: `time.monotonic`, in a form that freezegun does not find and stop: a stalled socket takes real time.
monotonic: Callable[[], float] = partial(
    getattr(sys.modules.get("freezegun.api"), "real_monotonic", time.monotonic)
)

#: Entered on each thread or task that runs the caller's code, for state that a framework ties to one thread.
THREAD_SCOPE: contextvars.ContextVar[Callable[[], AbstractContextManager[object]]] = contextvars.ContextVar(
    "streamfold_thread_scope", default=nullcontext
)

ON_WINDOWS = sys.platform == "win32"
#: The longest that a wait goes without looking up. On Windows neither Ctrl-C nor a hang-up ends it sooner.
#: Elsewhere they do, except for a signal that lands just as the wait begins.
WAIT_SLICE = 0.05 if ON_WINDOWS else 0.5
_CHECK_INTERVAL = 0.02


class Wakeup:
    """Ends one thread's wait. Unlike `threading.Event`, it is safe in a signal handler and under Ctrl-C."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def send(self) -> None:
        """End the current wait, or else the next one."""
        with suppress(RuntimeError):  # one is already pending
            self._lock.release()

    def wait(self, seconds: float | None = None) -> bool:
        """Say whether a wake-up came."""
        left = math.inf if seconds is None else max(0.0, seconds)
        deadline = monotonic() + left
        while not self._lock.acquire(timeout=min(left, WAIT_SLICE)):
            if (left := deadline - monotonic()) <= 0:
                return False
        return True


class Flag:
    """A `threading.Event` for one waiting thread, which is as safe as a `Wakeup`."""

    def __init__(self) -> None:
        self._is_set = False
        self._wakeup = Wakeup()

    def set(self) -> None:
        self._is_set = True
        self._wakeup.send()

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, seconds: float | None = None) -> bool:
        return self._is_set or self._wakeup.wait(seconds)


def start_thread(name: str, work: Callable[[], object], *, daemon: bool = True) -> Flag:
    """Returns a flag that is set when `work` has ended. Raises `RuntimeError` if no thread can be had."""
    ended = Flag()

    def run() -> None:
        try:
            work()
        finally:
            ended.set()

    def launch() -> None:
        try:
            threading.Thread(target=run, name=name, daemon=True).start()
        except RuntimeError:  # no thread is left but this one
            run()

    if daemon:
        # `Thread.start` waits for the new thread, which stalls an event loop and is not safe under Ctrl-C.
        _thread.start_new_thread(launch, ())
    else:  # a program that ends now must already know of it
        threading.Thread(target=run, name=name, daemon=False).start()
    return ended


def call_on_thread(name: str, work: Callable[[], object], until: Callable[[], object]) -> None:
    """For work that nothing can interrupt. Once `until()` holds, it is left behind."""
    failures: list[BaseException] = []

    def call() -> None:
        try:
            work()
        except BaseException as failure:
            failures.append(failure)

    try:
        ended = start_thread(name, in_current_context(call))
    except RuntimeError:  # the interpreter is shutting down, and a background job must still be cancelled
        call()
    else:
        while not (ended.wait(_CHECK_INTERVAL) or until()):
            pass
    if failures:
        raise failures.pop()


def in_current_context(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """A call for another thread to make, with this thread's context."""

    def call_in_scope() -> Any:
        with THREAD_SCOPE.get()():
            return function(*arguments)

    return partial(contextvars.copy_context().run, call_in_scope)


def release_if_held(lock: threading.RLock) -> None:
    """On Python 3.14 a signal can land as `with` takes a lock, which is then never released."""
    with suppress(RuntimeError):  # this thread does not hold it
        lock.release()


class PerProcess(Generic[Value]):
    """A value that each process makes on first use. A parent's stays untouched: its locks may be held."""

    def __init__(self, make: Callable[[], Value]) -> None:
        self._make = make
        self._by_process: dict[int, Value] = {}

    def get(self) -> Value:
        value = self._by_process.get(process := os.getpid())
        return self._by_process.setdefault(process, self._make()) if value is None else value

    def discard(self) -> None:
        self._by_process.pop(os.getpid(), None)


_SHORT_WORK = PerProcess(threading.RLock)


def serialized(function: Function) -> Function:
    """For arithmetic on state that threads share.

    All such functions take one lock, so none may block. None may call another either, since after an
    exception the inner one would release the outer one's hold.
    """

    @wraps(function)
    def call_alone(*arguments: Any) -> Any:
        lock = _SHORT_WORK.get()
        try:
            with lock:
                return function(*arguments)
        except BaseException:
            release_if_held(lock)
            raise

    return cast(Function, call_alone)


def on_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
