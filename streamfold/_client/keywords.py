"""The keywords of `streamfold.stream` and `streamfold.complete`, for type checkers and for `help()`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import requests

from .._engine.reporter import Listener
from .._providers.adapter import Host, ThinkTags
from .._vocabulary.settings import Limits, Retry, Timeouts
from .base import BaseClient
from .connect.access import ApiKey
from .options import CallOptions, Function


class ClientAndCallOptions(CallOptions, total=False):
    """The keywords of `Client`, with those of `Client.stream`."""

    api_key: ApiKey | None
    base_url: str | None
    region: str | None
    project: str | None
    host: Host | None
    headers: Mapping[str, str] | None
    retry: Retry
    timeouts: Timeouts
    limits: Limits
    on_status: Listener | None
    allow_partial: bool
    session: requests.Session | None
    fallbacks: Iterable[BaseClient[Any, Any] | str]
    think_tags: ThinkTags | None


#: One argument of a docstring's `Args:`, and its name.
_ENTRY = re.compile(r"^(    \**(\w+): .*\n(?:     .*\n)*)", re.MULTILINE)


def _read_keywords() -> tuple[list[inspect.Parameter], str]:
    """The parameters and their docstring entries. `resume` is in both places, and the client's is kept."""
    parameters: dict[str, inspect.Parameter] = {}
    entries = ""
    for method in (BaseClient.__init__, BaseClient.stream):
        explained = {name: entry for entry, name in _ENTRY.findall(inspect.getdoc(method) or "")}
        for name, parameter in inspect.signature(method).parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and name not in parameters:
                parameters[name] = parameter
                entries += explained.get(name, "")  # `python -OO` has no docstrings
    return list(parameters.values()), entries


_PARAMETERS, _ENTRIES = _read_keywords()


def spelled_out(function: Function) -> Function:
    """Replace `**options` with the keywords that it stands for, in the signature and the docstring."""
    signature = inspect.signature(function)
    *leading, _ = signature.parameters.values()
    vars(function)["__signature__"] = signature.replace(parameters=[*leading, *_PARAMETERS])
    function.__doc__ = _ENTRY.sub(
        lambda entry: _ENTRIES if entry[2] == "options" else entry[0], inspect.getdoc(function) or ""
    )
    return function
