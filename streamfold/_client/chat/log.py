"""Reading a chat's store, and the right to write to it.

An append names the position that it expects, and that alone keeps two writers apart. The lease only says
when a run that has no `end` may be taken for dead.
"""

from __future__ import annotations

import hashlib
import os
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from ..._engine.threads import ON_WINDOWS, PerProcess
from ..._vocabulary.errors import AnswerInProgressError, ConfigError, SavedDataError, StreamfoldError
from ..._vocabulary.jsontext import Json
from ..._vocabulary.messages import Message
from .history import History, is_question
from .store import Store

#: Seconds after its last append until a run counts as dead.
LEASE = 8.0
#: An append that is further in the future than this was made before the clock was set back.
_CLOCK_TOLERANCE = 1.5
_MOST_TRIES = 100


class LocalRun(Protocol):
    store_name: str

    def wait_if_stopped(self) -> None:
        """Until a run that has been stopped has stored its end."""


#: The runs of this process that may still write, by their ids.
LOCAL_RUNS: PerProcess[dict[str, LocalRun]] = PerProcess(dict)


def begin_step(run_id: str) -> Json:
    return {"step": "begin", "run": run_id, "machine": _machine(), "process": os.getpid()}


def _machine() -> str:
    """The same for the processes that can see each other's ids, which those of two containers cannot."""
    facts = [socket.gethostname()]
    with suppress(OSError):
        facts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _is_gone(process: int) -> bool:
    try:
        if not ON_WINDOWS:  # there, signal 0 is Ctrl-C
            os.kill(process, 0)
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)
    with suppress(OSError):  # a dead process keeps its id until its parent waits for it
        return b"\nState:\tZ" in Path(f"/proc/{process}/status").read_bytes()
    return False


class Log:
    def __init__(self, store: Store) -> None:
        self.store = store
        # Whoever needs a history takes one out, so there is no lock for a writer, Ctrl-C or a fork to hold.
        self._spare: deque[History] = deque(maxlen=2)

    @contextmanager
    def read(self) -> Iterator[History]:
        """The chat as it is now. If the block raises, the history may be half changed, and is dropped."""
        for run in list(LOCAL_RUNS.get().values()):
            if run.store_name == self.store.name:
                run.wait_if_stopped()
        try:
            history = self._spare.pop()
        except IndexError:
            history = History()
        self._catch_up(history)
        try:
            yield history
        except (AnswerInProgressError, ConfigError):  # a refusal changes nothing
            self._spare.append(history)
            raise
        self._spare.append(history)

    def _catch_up(self, history: History) -> None:
        """A run must look dead twice with no row between, since it may have just begun or ended."""
        looked_dead_at = None
        while True:
            age = self._read_on(history)
            history.is_live = history.run is not None and self._is_alive(history.run, age)
            if history.is_live or history.run is None or history.rows == looked_dead_at:
                return
            looked_dead_at = history.rows

    def _read_on(self, history: History) -> float:
        with self._translating("read"):
            reading = self.store.read(history.position)
        if reading.from_start:
            History.__init__(history)
        for number, row in reading.rows:
            try:
                history.add(row)
            except SavedDataError as error:
                raise self.store.unreadable(number, error.message) from None
            except RecursionError:
                raise self.store.unreadable(number, "it is nested too deeply") from None
        history.position = reading.end
        return reading.age

    def _is_alive(self, run: Json, age: float) -> bool:
        if run["machine"] == _machine():
            if run["process"] == os.getpid():
                local = LOCAL_RUNS.get().get(run["run"])
                return local is not None and local.store_name == self.store.name
            if _is_gone(run["process"]):
                return False
        return -_CLOCK_TOLERANCE < age < LEASE

    def append(self, history: History, steps: list[Json], *, sync: bool = False) -> bool:
        """Say whether they were stored, which they are not if the store has more than `history`."""
        with self._translating("write to"):
            rows = history.rows_for(steps)
            end = self.store.append(rows, history.position, sync=sync)
        if end is None:
            return False
        for row in rows:
            history.add(row)
        history.position = end
        return True

    def append_between_runs(self, history: History, make_steps: Callable[[], list[Json]]) -> None:
        """`make_steps` looks at `history`, and is asked again if another writer came first."""
        for _ in range(_MOST_TRIES):
            if history.is_live:
                break
            if history.run:
                is_current = self.append(history, history.steps_to_end_a_dead_run())
            elif is_current := self.append(history, make_steps()):
                return
            if not is_current:
                self._catch_up(history)
        raise AnswerInProgressError(f"{self.store.name} is in another run: wait for its end, or cancel it")

    def writing_scope(self) -> AbstractContextManager[object]:
        with self._translating("write to"):
            return self.store.writing_scope()

    def seed(self, steps: list[Json]) -> bool:
        """Say whether the store was empty."""
        with self.read() as history:
            return not history.rows and (not steps or self.append(history, steps))

    def undo(self) -> Message:
        questions: list[Message] = []

        def make_steps() -> list[Json]:
            first = next(iter(history.last.entries), None)
            if not (isinstance(first, Message) and is_question(first)):
                raise ConfigError("the chat has no question to take back")
            questions.append(first)
            return [{"step": "undo"}]

        with self.read() as history:
            self.append_between_runs(history, make_steps)
        return questions[-1]

    @contextmanager
    def _translating(self, verb: str) -> Iterator[None]:
        try:
            yield
        except StreamfoldError:
            raise
        except Exception as error:  # each store fails in ways of its own
            raise SavedDataError(f"cannot {verb} {self.store.name}: {error}") from error
