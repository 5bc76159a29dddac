"""Many prompts on a few threads."""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._engine.call import Call
from .._engine.shared_backoff import SharedBackoff
from .._vocabulary.errors import ConfigError
from .._vocabulary.response import Response
from .display.notebook import in_notebook
from .state import StreamState
from .stream import Stream

Progress = bool | Callable[[int, int], object] | None
OnResult = Callable[[int, Response], object]

# Windows delivers Ctrl-C only between waits.
_WAKE_INTERVAL = 0.1


class BatchInterrupted(KeyboardInterrupt):
    """Ctrl-C during `map`. `responses` has one for each prompt, and the unfinished ones are `cancelled`."""

    def __init__(self, responses: list[Response]) -> None:
        super().__init__(responses)
        self.responses = responses

    def __str__(self) -> str:
        finished = sum(response.finish_reason != "cancelled" for response in self.responses)
        return (
            f"{finished} of {len(self.responses)} prompts had finished. They are in this exception's "
            "`responses`; in a notebook that is sys.last_value.responses"
        )

    def __repr__(self) -> str:
        return f"BatchInterrupted({str(self)!r})"


class Batch:
    """Produces the position of each prompt as it finishes."""

    def __init__(self, states: Sequence[StreamState], concurrency: int) -> None:
        self._states = states
        self._concurrency = concurrency
        self._waiting = deque(enumerate(states))
        self._finished: queue.SimpleQueue[int | BaseException] = queue.SimpleQueue()
        self._cancelled = False
        gate = SharedBackoff()
        for state in states:
            assert isinstance(state.source, Call)
            state.source.gate = gate

    def produce(self) -> Iterator[int]:
        for _ in range(min(self._concurrency, len(self._states))):
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._work,), name="streamfold-batch", daemon=True).start()
        left = len(self._states)
        while left and not self._cancelled:
            try:
                outcome = self._finished.get(timeout=_WAKE_INTERVAL)
            except queue.Empty:
                continue
            if isinstance(outcome, BaseException):
                raise outcome
            left -= 1
            yield outcome

    def _work(self) -> None:
        while not self._cancelled:
            try:
                position, state = self._waiting.popleft()
            except IndexError:
                return
            try:
                deque(Stream(state).events(), maxlen=0)
                self._finished.put(position)
            except BaseException as crash:
                self._finished.put(crash)

    def cancel(self) -> None:
        self._cancelled = True
        for state in self._states:
            state.cancel()

    def response(self, position: int) -> Response:
        return self._states[position].snapshot()

    def responses(self) -> list[Response]:
        return [state.snapshot() for state in self._states]


class BatchProgress:
    """Tells the caller how a batch is getting on. As a context manager it stops the batch on the way out."""

    def __init__(self, batch: Batch, total: int, progress: Progress, on_result: OnResult | None) -> None:
        if not (
            progress is None
            or isinstance(progress, bool)
            or callable(progress)
            or hasattr(progress, "update")
        ):
            raise ConfigError(f"progress must be True, False, a tqdm bar or a function, not {progress!r}")
        self._batch, self._total, self._on_result = batch, total, on_result
        self._recorded: set[int] = set()
        self._failed = 0
        self._own_bar = (
            _make_bar(total, insist=bool(progress)) if progress is None or progress is True else None
        )
        self._bar: Any = progress if hasattr(progress, "update") else self._own_bar
        self._callback = progress if callable(progress) else None

    def record(self, position: int) -> list[object]:
        """Returns what the callbacks did, for an async client to await."""
        response = self._batch.response(position)
        self._recorded.add(position)
        self._failed += response.partial
        returned = [self._on_result(position, response)] if self._on_result else []
        if self._own_bar is not None and self._failed:
            self._own_bar.set_postfix(failed=self._failed, refresh=False)
        if self._bar is not None:
            self._bar.update(1)
        elif self._callback:
            returned.append(self._callback(len(self._recorded), self._total))
        return returned

    def unrecorded(self) -> list[int]:
        """The prompts of a stopped batch that finished while the callbacks were behind."""
        return [
            position
            for position, response in enumerate(self._batch.responses())
            if position not in self._recorded and response.finish_reason != "cancelled"
        ]

    def __enter__(self) -> BatchProgress:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._batch.cancel()
        if self._own_bar is not None:
            self._own_bar.close()


def _make_bar(total: int, *, insist: bool) -> Any:
    """Unasked, a bar shows only where someone is watching: in a terminal or a notebook."""
    try:
        from tqdm import tqdm
    except ImportError:
        if insist:
            raise ConfigError("a progress bar needs tqdm: install streamfold[progress]") from None
        return None
    if in_notebook():
        # The widget needs ipywidgets and leaves nothing in a saved notebook, and stderr is painted red.
        return tqdm(total=total, unit="prompt", file=sys.stdout)
    return tqdm(total=total, unit="prompt", disable=False if insist else None)
