"""Strict JSON in and out."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from .errors import ConfigError

Json = dict[str, Any]


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(parse_constant=_reject_constant)


def parse_json(text: str) -> Any:
    """Read JSON text. Whatever is wrong with it, the error is a `ValueError`."""
    try:
        return _STRICT.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def is_json(text: str) -> bool:
    try:
        parse_json(text)
    except ValueError:
        return False
    return True


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def copy_json(value: Any, what: str) -> Any:
    """A deep copy of a caller's value, which must be fit to send."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{what} must hold only JSON values: {error}") from None


def without_none(**members: Any) -> Json:
    return {name: value for name, value in members.items() if value is not None}
