"""Pickles made by an earlier release, whose classes had fewer fields."""

from __future__ import annotations

from typing import Any, TypeVar

import attrs

Class = TypeVar("Class", bound=type)


def _set_state(self: Any, state: dict[str, Any]) -> None:
    for field in attrs.fields(type(self)):
        value = state.get(field.name, field.default)
        if field.name not in state and hasattr(value, "factory"):
            value = value.factory(self) if value.takes_self else value.factory()
        object.__setattr__(self, field.name, value)


def with_pickle_defaults(cls: Class) -> Class:
    """For an attrs class: a field that a pickle lacks gets its default. So every new field needs one."""
    cls.__setstate__ = _set_state  # type: ignore[attr-defined]
    return cls
