"""The thread that stores one run's steps.

Nothing else touches the store during a run. So Ctrl-C cannot land in a write, a cancel need not block, and a
run that is stopped stores its end even if its generator is never resumed.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import attrs

from ..._engine.call import Call
from ..._engine.reporter import logger
from ..._engine.threads import Flag, Wakeup, in_current_context, monotonic, start_thread
from ..._vocabulary.errors import (
    AnswerInProgressError,
    ConfigError,
    SavedDataError,
    StreamCancelledError,
    StreamfoldError,
)
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.usage import total_usage
from ..tools.executor import Execution
from . import log
from .history import Cut, History, billed, ending, origin_of, step_for
from .log import LOCAL_RUNS, Log, begin_step

#: Seconds between two looks at the text in flight.
INTERVAL = 0.5
LONGEST_SAVE = 60.0
_LONGEST_STOP = 10.0
_POLL = 0.02


class Summary(NamedTuple):
    call: Call
    #: The cut that is stored with its text.
    cut: Cut


#: Something under way, or a step that is ready.
Followed = Call | Summary | Execution | Json


class _Save(Flag):
    """It is set once all that came before it has been stored, or has an `error`."""

    error: StreamfoldError | None = None


class StepWriter:
    """It looks at what it follows, and stores what the history lacks. So a failed append loses nothing."""

    def __init__(self, log: Log) -> None:
        self.store_name = log.store.name
        #: The run's own thread may read it between a `save` and the next `follow`.
        self.history = History()
        #: Why it has ended badly.
        self.failure: StreamfoldError | None = None
        #: Why the run has, which is stored with its end.
        self.run_error: StreamfoldError | None = None
        self._log, self._id = log, os.urandom(8).hex()
        self._followed: list[Followed] = []
        self._saves: deque[_Save] = deque()
        self._wakeup = Wakeup()
        self._is_stopped = self._is_lost = False
        #: When the last append began, by both clocks: the steady one stands still while a machine sleeps.
        self._renewed = (0.0, 0.0)
        self._ended = Flag()
        self._thread_id: int | None = None

    def start(self, first_steps: Callable[[History], list[Json]]) -> None:
        """Return once the run has the chat, or raise why it cannot."""
        scope = self._log.writing_scope()
        try:
            start_thread("streamfold-chat", in_current_context(self._work, scope, first_steps))
        except RuntimeError as error:
            raise SavedDataError(f"cannot write to {self.store_name}: {error}") from error
        self.save()

    def follow(self, *items: Followed) -> None:
        self._followed += items

    def save(self) -> None:
        """Return once every step so far is stored and the lease is fresh, or raise why not."""
        deadline = monotonic() + LONGEST_SAVE
        while monotonic() < deadline:
            self._saves.append(save := _Save())
            self._wakeup.send()
            while not (self._is_stopped or save.wait(_POLL) or monotonic() > deadline):
                pass
            if error := self.failure or save.error:
                raise error
            if self._is_stopped:
                raise StreamCancelledError("the stream was cancelled")
            # This process may have been frozen since the append, and taken for dead.
            if save.is_set() and self._since_renewal() < log.LEASE / 2:
                return
        raise SavedDataError(f"cannot write to {self.store_name}: it takes more than {LONGEST_SAVE:g} s")

    def confirm_lease(self) -> None:
        if self._is_stopped or self._since_renewal() >= log.LEASE / 2:
            self.save()

    def stop(self) -> None:
        """Store what there is and free the chat. It does not block."""
        self._is_stopped = True
        self._wakeup.send()

    def wait(self, seconds: float = _LONGEST_STOP) -> bool:
        """Say whether it has ended. One that was stopped before it had the chat never takes it."""
        deadline = monotonic() + seconds
        # The garbage collector may close the run on the writer's own thread.
        is_own_thread = threading.get_ident() == self._thread_id
        while self._id in LOCAL_RUNS.get() and not self._ended.is_set():
            if is_own_thread or monotonic() > deadline:
                return False
            self._ended.wait(_POLL)
        return True

    def wait_if_stopped(self) -> None:
        if self._is_stopped:
            self.wait()

    def _since_renewal(self) -> float:
        steady, wall = self._renewed
        return max(monotonic() - steady, abs(time.time() - wall))

    # The rest runs on the writer's thread.

    def _work(
        self, scope: AbstractContextManager[object], first_steps: Callable[[History], list[Json]]
    ) -> None:
        self._thread_id = threading.get_ident()
        try:
            with scope, self._log.read() as self.history:
                LOCAL_RUNS.get()[self._id] = self
                if not self._is_stopped:
                    self._renewed = monotonic(), time.time()
                    self._log.append_between_runs(
                        self.history, lambda: [begin_step(self._id), *first_steps(self.history)]
                    )
                    self._serve()
        except StreamfoldError as error:
            self.failure = error
        except Exception as crash:
            self.failure = SavedDataError(f"cannot write to {self.store_name}: {crash!r}")
            self.failure.__cause__ = crash
        finally:
            self._is_stopped = True
            LOCAL_RUNS.get().pop(self._id, None)
            self._ended.set()
            self._hang_up()
            for save in self._take_saves():
                save.set()

    def _serve(self) -> None:
        while not self._is_stopped:
            saves, error = self._take_saves(), None
            try:
                self._write(is_last=False)
            except StreamfoldError as failure:
                if self._is_lost:
                    raise
                error = failure  # the answer may go on, and the next try may succeed
            for save in saves:
                save.error = error
                save.set()
            self._wakeup.wait(INTERVAL)
        self._hang_up()
        try:
            self._write(is_last=True)
        except SavedDataError as failure:
            # After a cancel, nothing raises it.
            logger.warning("the end of a run was not stored: %s", failure)
            raise

    def _take_saves(self) -> list[_Save]:
        return [self._saves.popleft() for _ in range(len(self._saves))]

    def _hang_up(self) -> None:
        """After Ctrl-C, at exit or once the chat is lost, nobody else has."""
        for item in self._followed[:]:
            call = item.call if isinstance(item, Summary) else item
            if isinstance(call, Call) and not call.answer.snapshot().done:
                call.cancel()

    def _write(self, *, is_last: bool) -> None:
        steps, finished = [], []
        for item in self._followed[:]:
            if step := self._final_step(item, is_last=is_last):
                steps.append(step)
                finished.append(item)
            elif not is_last:
                steps += self._steps_under_way(item)
        if is_last:
            steps.append({"step": "end", **without_none(error=self.run_error and self.run_error.to_dict())})
        if steps or self._since_renewal() >= log.LEASE / 8:
            self._append(steps)
        for item in finished:
            self._followed.remove(item)

    def _append(self, steps: list[Json]) -> None:
        began = monotonic(), time.time()
        has_mark = any(step["step"] == "started" for step in steps)
        try:
            self._is_lost = not self._log.append(self.history, steps, sync=has_mark)
        except (AnswerInProgressError, ConfigError) as error:  # these would say that nothing was sent
            raise SavedDataError(error.message) from error
        if self._is_lost:
            raise SavedDataError(
                f"cannot write to {self.store_name}: it was changed during this run, or another process took "
                "this one for dead"
            )
        self._renewed = began

    def _final_step(self, item: Followed, *, is_last: bool) -> Json | None:
        if isinstance(item, Execution):
            # A tool that still runs has the result that says that it was interrupted.
            is_final = item.done or (is_last and item.call.id in self.history.started)
            return step_for(result) | ending(item.ends_run) if is_final and (result := item.result) else None
        if isinstance(item, Call):
            turn = item.answer.snapshot()
            return step_for(turn, item.spec.earlier) if turn.done else None
        if isinstance(item, Summary):
            answer = item.call.answer.snapshot()
            cut = item.cut._replace(summary=answer.text.strip() or item.cut.summary)
            step = {"step": "spent"} if answer.partial else cut.step()
            return step | billed(answer) if answer.done else None
        return item

    def _steps_under_way(self, item: Followed) -> Iterator[Json]:
        if isinstance(item, Execution) and item.running and item.call.id not in self.history.started:
            yield {"step": "started", "call": item.call.id}
        elif isinstance(item, Call):
            yield from self._text_step(item)

    def _text_step(self, call: Call) -> Iterator[Json]:
        rejected, turn, earlier = call.rejected, call.answer.snapshot(), call.spec.earlier
        text, stored, origin = turn.text, "".join(self.history.pieces), origin_of(turn, turn.usage)
        if rejected:  # so that a kill does not lose what those tries cost
            usage, bills = total_usage([rejected[0], turn.usage]), rejected[1]
            origin |= billed(attrs.evolve(turn, billed_usage=usage, bills=bills), earlier)
        is_new_bill = origin.get("billed") != (self.history.origin or {}).get("billed")
        is_unchanged = text == (stored or (earlier.text if earlier else ""))
        if not is_unchanged or (turn.usage and not self.history.origin) or is_new_bill:
            goes_on = text.startswith(stored)
            step = (
                {"step": "text", "text": text[len(stored) :]}
                if goes_on
                else {"step": "text", "text": text, "anew": True}
            )
            yield step if origin == self.history.origin else step | {"origin": origin}


@atexit.register
def _stop_all() -> None:
    writers = [run for run in list(LOCAL_RUNS.get().values()) if isinstance(run, StepWriter)]
    for writer in writers:
        writer.stop()
    for writer in writers:
        writer.wait()
