"""Strict JSON in and out, and the value of JSON text that has not ended."""

from __future__ import annotations

import json
from typing import Any, NoReturn

from .errors import ConfigError

Json = dict[str, Any]

#: Copying or pickling a value takes two of Python's 1,000 stack frames for each level.
MAX_DEPTH = 256
_TOO_DEEP = f"it is nested too deeply: the limit is {MAX_DEPTH} levels"


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(parse_constant=_reject_constant)


def parse_json(text: str) -> Any:
    """Read JSON text. Whatever is wrong with it, the error is a `ValueError`."""
    try:
        value = _STRICT.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    check_depth(value, text)
    return value


class TooDeepError(ValueError):
    """The text may be sound JSON."""


def check_depth(value: Any, text: str) -> None:
    """Raise `ValueError` if `value`, which was read from `text`, is too deep to save."""
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        level = [member for group in members for member in group if isinstance(member, (dict, list))]
        if not level:
            return
    raise TooDeepError(_TOO_DEEP)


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


def merge_json(body: Json, extra: Json) -> Json:
    """At every depth. `None` removes a key that `body` has."""
    merged = dict(body)
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = merge_json(body[name], value)
        elif value is None and name in body:
            del merged[name]
        else:
            merged[name] = value
    return merged


def without_none(**members: Any) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def require_jiter() -> Any:
    try:
        import jiter
    except ImportError:
        raise ConfigError("partial JSON needs jiter: pip install 'streamfold[partial]'") from None
    return jiter


def parse_partial_json(text: str) -> Any:
    """Raises `ValueError` if the text does not begin a value."""
    # A number at the end waits, since 12 may become 1200.
    data = text.rstrip("0123456789+-.").encode(errors="replace")
    return require_jiter().from_json(data, allow_inf_nan=False, partial_mode="trailing-strings")
