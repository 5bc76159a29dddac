"""Credentials that change. They are applied to the final request of each attempt."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

import attrs

from .._providers.adapter import HttpRequest
from .._vocabulary.errors import AuthenticationError, ConfigError, StreamfoldError
from .threads import call_on_thread

#: Adapters get this as the key, and put it where their format has one. `with_key` then replaces it.
KEY_PLACEHOLDER = "streamfold-key-placeholder"
THREAD_NAME = "streamfold-auth"


class Auth(ABC):
    """Shared by all the threads of a client."""

    @abstractmethod
    def apply(self, request: HttpRequest) -> HttpRequest:
        """The request with its credentials, which it lists in `secrets`. It may block."""

    def discard(self, rejected: HttpRequest) -> None:  # noqa: B027
        """The host rejected what `apply` returned, so that must not be used again. It never blocks."""


class KeyFunction(Auth):
    """`api_key` as a function. Any caching is the function's own."""

    def __init__(self, function: Callable[[], str]) -> None:
        self._function = function

    def apply(self, request: HttpRequest) -> HttpRequest:
        try:
            key = self._function()
        except Exception as cause:
            raise AuthenticationError(
                f"the api_key function raised {type(cause).__name__}: {cause}"
            ) from cause
        if not isinstance(key, str):
            raise ConfigError(f"the api_key function must return a string, not {type(key).__name__}")
        return with_key(request, key, "the api_key function")


def with_key(request: HttpRequest, key: str, source: str) -> HttpRequest:
    key = key.removeprefix("\ufeff").strip()
    # Checked here, because requests would quote a bad value.
    if not re.fullmatch(r"[ -~]+", key):
        raise ConfigError(
            f"{source} returned an empty key, or one with a character that is not printable ASCII"
        )
    return attrs.evolve(
        request,
        url=request.url.replace(KEY_PLACEHOLDER, key),
        headers={name: value.replace(KEY_PLACEHOLDER, key) for name, value in request.headers.items()},
        secrets=(key,),
    )


def has_expired(error: StreamfoldError) -> bool:
    """Whether new credentials could help. Some hosts answer an expired token with 403."""
    return error.status_code == 401 or (error.status_code == 403 and "expired" in error.message.lower())


def authorize(
    auth: Auth, request: HttpRequest, interruption: Callable[[], StreamfoldError | None]
) -> HttpRequest | StreamfoldError:
    """Apply `auth` on a thread of its own, so that a clock or a cancel can end the wait for a token."""
    outcome: list[HttpRequest | StreamfoldError] = []

    def apply() -> None:
        try:
            outcome.append(auth.apply(request))
        except StreamfoldError as error:
            outcome.append(error)
        except BaseException as cause:
            failure = AuthenticationError(f"signing in failed with {type(cause).__name__}: {cause}")
            failure.__cause__ = cause
            outcome.append(failure)

    if reason := interruption():
        return reason
    call_on_thread(THREAD_NAME, apply, until=interruption)
    if reason := interruption():
        reason.message += ", while waiting for credentials"
        return reason
    return outcome.pop()
