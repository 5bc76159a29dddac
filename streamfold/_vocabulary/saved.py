"""The version of the saved form, and checked access to its fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import errors
from .errors import SavedDataError, StreamfoldError

SAVED_VERSION = 1


def damaged(problem: str) -> SavedDataError:
    return SavedDataError(f"the saved data is damaged: {problem}")


def optional(data: Any, name: str, kind: type) -> Any:
    if not isinstance(data, Mapping):
        raise damaged(f"expected an object with {name!r}, found {type(data).__name__}")
    value = data.get(name)
    if value is None or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise damaged(f"{name!r} should be {kind.__name__}, not {type(value).__name__}")


def required(data: Any, name: str, kind: type) -> Any:
    value = optional(data, name, kind)
    if value is None:
        raise damaged(f"{name!r} is missing")
    return value


def header(kind: str) -> dict[str, Any]:
    return {"type": kind, "version": SAVED_VERSION}


def check_header(data: Any, kind: str, newest: int = SAVED_VERSION) -> None:
    version = required(data, "version", int)
    if version > newest:
        raise SavedDataError(
            f"the saved data has version {version}, and this streamfold reads up to version "
            f"{newest}: upgrade streamfold to open it"
        )
    if version < 1:
        raise damaged(f"there is no version {version}")
    if data.get("type") != kind:
        raise damaged(f"expected the type {kind!r}, found {data.get('type')!r}")


def error_from_dict(data: Any) -> StreamfoldError:
    named = getattr(errors, required(data, "type", str), None)
    # A class that a user's adapter defined is loaded as `StreamfoldError`.
    known = isinstance(named, type) and issubclass(named, StreamfoldError)
    error_class: Any = named if known else StreamfoldError
    error: StreamfoldError = error_class(required(data, "message", str))
    for name, kind in errors.SAVED_DETAILS.items():
        if name in data:
            setattr(error, name, optional(data, name, kind))
    if url := optional(data, "url", str):
        error._url = url
    return error
