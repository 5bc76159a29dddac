"""One thread that serves all the producers, or all the followers, of a store in this process."""

from __future__ import annotations

import threading
import time
import weakref
from typing import Any, Generic, TypeVar

from ..._engine.reporter import logger
from ..._engine.threads import on_fork, start_thread
from ..._vocabulary.errors import AnswerStoreError
from .store import Store

Member = TypeVar("Member")

_INTERVAL_AFTER_FAILURE = 0.25


class Poller(Generic[Member]):
    """Calls `_poll` at a fixed interval, on a thread that runs only while there are members."""

    thread_name: str

    def __init__(self, store: Store) -> None:
        self._store = store
        self.reset()
        _POLLERS.add(self)

    def reset(self) -> None:
        # Re-entrant, because the garbage collector may close a dropped response while the lock is held.
        self._lock = threading.RLock()
        self._members: dict[Member, None] = {}
        self._running = self._failing = False

    def add(self, member: Member) -> None:
        with self._lock:
            self._members[member] = None
            must_start, self._running = not self._running, True
        if must_start:
            try:
                start_thread(self.thread_name, self._run)
            except RuntimeError:  # out of threads
                self._running = False
                self.remove(member)
                raise

    def remove(self, member: Member) -> None:
        with self._lock:
            self._members.pop(member, None)

    def members(self) -> list[Member]:
        return list(self._members.copy())

    def _run(self) -> None:
        while True:
            with self._lock:
                if not (members := self.members()):
                    self._running = False
                    return
            began = time.monotonic()
            try:
                self._poll(members)
                self._failing = False
            except Exception as error:  # the thread must outlive any fault, or its members would hang
                if not self._failing:
                    is_bug = not isinstance(error, AnswerStoreError)
                    logger.warning("%s; trying again", error, exc_info=is_bug)
                self._failing = True
                self._on_failure(members)
            elapsed, interval = time.monotonic() - began, self._store.interval
            # A slow round still leaves a gap, in which another process can take SQLite's lock.
            time.sleep(_INTERVAL_AFTER_FAILURE if self._failing else max(interval - elapsed, interval / 5))

    def _poll(self, members: list[Member]) -> None:
        raise NotImplementedError

    def _on_failure(self, members: list[Member]) -> None:
        raise NotImplementedError


def _after_fork() -> None:
    for poller in list(_POLLERS):
        poller.reset()


_POLLERS: weakref.WeakSet[Poller[Any]] = weakref.WeakSet()
on_fork(after_in_child=_after_fork)
