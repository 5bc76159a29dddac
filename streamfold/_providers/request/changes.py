"""What was changed to fit a host. It is logged only if the request is sent, since some are only checks."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..._vocabulary.prompt import Prompt

#: A cure with this and a field as its name leaves that field out.
WITHOUT = "without "


class Changes(list[str]):
    def __init__(self) -> None:
        #: By each field that the caller did not ask for, the other names that a host may have for it.
        self.unasked: dict[str, tuple[str, ...]] = {}


_CHANGES: ContextVar[Changes | None] = ContextVar("streamfold_changes", default=None)


def note_change(change: str) -> None:
    """`change` reads like "leaving out the seed", and holds no content."""
    if (changes := _CHANGES.get()) is not None and change not in changes:
        changes.append(change)


def note_no_seed(prompt: Prompt) -> None:
    if prompt.seed is not None:
        logging.getLogger("streamfold").info("leaving out the seed: the format has none")


def may_add(prompt: Prompt, field: str, *other_names: str) -> bool:
    """Whether to send a field that the caller did not ask for: until a refusal names it.

    Call it only if the field is then sent. `field` is its key, or the end of its dotted path.
    """
    if WITHOUT + field in prompt.cures:
        return False
    if (changes := _CHANGES.get()) is not None:
        changes.unasked[field] = other_names
    return True


@contextmanager
def noting_changes() -> Iterator[Changes]:
    changes = Changes()
    token = _CHANGES.set(changes)
    try:
        yield changes
    finally:
        _CHANGES.reset(token)
