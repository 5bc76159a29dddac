"""Tells the caller how far a batch is."""

from __future__ import annotations

import math
import sys
from time import monotonic
from typing import Any

from ..._vocabulary.errors import ConfigError
from ..._vocabulary.response import Response
from ..._vocabulary.status import Pacing, Retrying, Status
from ..display import in_notebook
from . import OnResult, Progress, has_failed


class BatchProgress:
    def __init__(self, total: int, progress: Progress | Any, on_result: OnResult | None) -> None:
        self._wants_own_bar = progress is None or progress is True
        is_bar = hasattr(progress, "update")
        if not (self._wants_own_bar or progress is False or callable(progress) or is_bar):
            raise ConfigError(f"progress must be True, False, a tqdm bar or a function, not {progress!r}")
        if not (on_result is None or callable(on_result)):
            raise ConfigError(f"on_result must be a function, not {on_result!r:.80}")
        self._total, self._on_result = total, on_result
        self._progress: Any = progress
        self._own_bar: Any = None
        self._done = self._failed = 0
        #: When the latest retry goes out, and why it waits.
        self._retry: tuple[float, str] = (0.0, "")
        self._paced_until = 0.0

    def begin(self, restored: int) -> None:
        """Rows from a checkpoint count as done from the start, so that the time left is right."""
        if self._wants_own_bar:
            self._own_bar = _make_bar(self._total, restored, insist=bool(self._progress))

    def record(self, position: int, response: Response, *, restored: bool) -> list[object]:
        """Returns what the callbacks did, for an async client to await."""
        self._done += 1
        returned = [self._on_result(position, response)] if self._on_result else []
        if self._own_bar is not None and not restored:
            self._failed += has_failed(response)
            self._own_bar.set_postfix_str(self._notes(), refresh=False)
            self._own_bar.update(1)
        elif hasattr(self._progress, "update"):
            self._progress.update(1)
        elif callable(self._progress):
            returned.append(self._progress(self._done, self._total))
        return returned

    def hear(self, status: Status) -> None:
        """A status listener, called on the workers' threads."""
        if isinstance(status, Retrying):
            cause = f"{type(status.cause).__name__}: {status.cause}"
            self._retry = max(self._retry, (monotonic() + status.wait, cause))
        elif isinstance(status, Pacing):
            self._paced_until = max(self._paced_until, monotonic() + status.wait)

    def show_wait(self) -> None:
        """Keep the bar up to date while no row finishes."""
        if self._own_bar is not None and (notes := self._notes()) != (self._own_bar.postfix or ""):
            self._own_bar.set_postfix_str(notes)

    def _notes(self) -> str:
        notes = [f"failed={self._failed}"] if self._failed else []
        due, cause = self._retry
        if (seconds := math.ceil(due - monotonic())) > 0:
            notes.append(f"retry in {seconds} s after {cause}")
        elif self._paced_until > monotonic():
            notes.append("keeping to the rate limit")
        return ", ".join(notes)

    def close(self) -> None:
        self._retry, self._paced_until = (0.0, ""), 0.0
        if self._own_bar is not None:
            self.show_wait()
            self._own_bar.close()


def _make_bar(total: int, initial: int, *, insist: bool) -> Any:
    """Unless it is asked for, a bar shows only in a terminal or a notebook."""
    try:
        from tqdm import tqdm
    except ImportError:
        if insist:
            raise ConfigError("a progress bar needs tqdm: install streamfold[progress]") from None
        return None
    # The widget needs ipywidgets and leaves nothing in a saved notebook, and stderr is painted red there.
    file = sys.stdout if in_notebook() else None
    bar = tqdm(
        total=total, initial=initial, unit="prompt", file=file, disable=False if insist or file else None
    )
    return None if bar.disable else bar
