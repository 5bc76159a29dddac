"""What was changed to fit a host. It is logged only if the request is sent, since some are only checks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CHANGES: ContextVar[list[str] | None] = ContextVar("streamfold_changes", default=None)


def note_change(change: str) -> None:
    """`change` reads like "leaving out the seed", and holds no content."""
    if (changes := _CHANGES.get()) is not None and change not in changes:
        changes.append(change)


@contextmanager
def noting_changes() -> Iterator[list[str]]:
    changes: list[str] = []
    token = _CHANGES.set(changes)
    try:
        yield changes
    finally:
        _CHANGES.reset(token)
