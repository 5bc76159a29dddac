"""Retry, clock and size settings. NaN, infinite or negative numbers mean "not set", never zero."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import attrs

from .errors import ConfigError, StreamfoldError
from .pickling import with_pickle_defaults

_UNSET: Any = math.nan


def is_set(name: str, value: object) -> bool:
    if value is None:
        return False
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    return 0 <= value < math.inf


def _setting(name: str, default: Any, kind: type, *, kw_only: bool = True) -> Any:
    def convert(value: Any) -> Any:
        return kind(value) if is_set(name, value) else default

    return attrs.field(default=default, converter=convert, kw_only=kw_only)


@with_pickle_defaults
@attrs.frozen
class Retry:
    """How often and how soon a failed request is sent again. Times are in seconds.

    A number that is NaN, infinite or negative counts as not set.

    Attributes:
        max_retries: The most retries of one call to one model, of all kinds. If it is not set,
            `STREAMFOLD_MAX_RETRIES` applies, else 10, or 2 while a fallback remains.
        delay: The first wait. It doubles with each retry, and up to 25% is added at random.
        max_delay: The longest wait, unless the server asks for a longer one.
        connect_retries: The most retries when the port refuses or the name has no address. Each waits
            `delay`.
        timeout_retries: The most retries after a timeout.
        max_retry_after: If the server asks for a longer wait than this, the call fails at once.
    """

    max_retries: int | None = _setting("max_retries", None, int, kw_only=False)
    delay: float = _setting("delay", 0.5, float)
    max_delay: float = _setting("max_delay", 30.0, float)
    connect_retries: int = _setting("connect_retries", 2, int)
    timeout_retries: int = _setting("timeout_retries", 2, int)
    max_retry_after: float = _setting("max_retry_after", 120.0, float)


@with_pickle_defaults
@attrs.frozen
class Failover:
    """When a client turns to its `fallbacks`.

    Attributes:
        cooldown: The seconds for which calls skip a host, after two in a row have failed there for a cause
            that may pass. A longer wait that the server asked for wins. 0 turns skipping off.
        when: A plain function that gets the error, and says whether the call may go to a fallback. By
            default it always may. If the function raises, that is logged and counts as a no.
    """

    cooldown: float = _setting("cooldown", 15.0, float, kw_only=False)
    when: Callable[[StreamfoldError], object] | None = None

    def __attrs_post_init__(self) -> None:
        when = self.when
        # An error's class is callable too, and would say yes to everything.
        if when is not None and (
            not callable(when) or inspect.iscoroutinefunction(when) or isinstance(when, type)
        ):
            raise ConfigError(f"when must be a plain function that takes the error, not {when!r:.80}")


@with_pickle_defaults
@attrs.frozen
class Rate:
    """Limits for each minute, beside those that the host's headers show. They count in one process.

    Each is a bucket that starts full and refills evenly. 0 or `None` sets no limit.

    Attributes:
        requests: The requests in a minute.
        tokens: The input and output tokens in a minute. Until the host has counted a request, it takes an
            estimate of its input, plus its `max_tokens`.
    """

    requests: float | None = _setting("requests", None, float)
    tokens: float | None = _setting("tokens", None, float)


@with_pickle_defaults
@attrs.frozen
class Limits:
    """What a response may not exceed. 0 turns a limit off.

    Attributes:
        event_bytes: The size of one event. A larger one is a `LimitExceededError`.
        response_bytes: The size of the body after decompression. A larger one is a `LimitExceededError`.
        repetition_chars: For how many characters the model may repeat itself before the stream is stopped.
    """

    event_bytes: int = _setting("event_bytes", 64 * 2**20, int)
    response_bytes: int = _setting("response_bytes", 256 * 2**20, int)
    repetition_chars: int = _setting("repetition_chars", 8192, int)


# The copied words show exactly where the new text joins, also inside a word. They are dropped as a repeat.
_ASK_PROMPT = (
    "Your last message was cut off by a connection fault. Finish it. Begin by copying its last 40 or more "
    "characters exactly (all of it if it is shorter), and go straight on from there to the end of the "
    "answer, in the same language and format. Add no introduction, apology, quotation marks or dots, and "
    "do not open a code block that is already open. If nothing is missing, reply with the copy alone."
)


@with_pickle_defaults
@attrs.frozen
class Resume:
    """How a stream that is cut after text goes on. `resume=True` means these defaults.

    Attributes:
        max_resumes: How often one answer may be resumed. Each also counts as a retry.
        reconnect: Whether to use a host's background mode, in which it keeps the answer for some minutes.
        prompt: What the model is asked where it takes no prefill. `None` turns asking off.
    """

    max_resumes: int = _setting("max_resumes", 3, int, kw_only=False)
    reconnect: bool = attrs.field(default=True)
    prompt: str | None = attrs.field(default=_ASK_PROMPT)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.reconnect, bool):
            raise ConfigError(f"reconnect must be True or False, not {self.reconnect!r}")
        if self.prompt is not None and not (isinstance(self.prompt, str) and self.prompt.strip()):
            raise ConfigError(f"prompt must be some text, or None to turn asking off, not {self.prompt!r}")


# Long, because healthy models think for many minutes behind pings.
_DEFAULT_CLOCKS = {
    "connect": 10.0,
    "first_byte": 600.0,
    "read": 600.0,
    "first_token": 1800.0,
    "idle": 1800.0,
    "total": None,
}


@with_pickle_defaults
@attrs.frozen(init=False)
class Timeouts:
    """How long a call may wait, in seconds. 0 or `None` turns a timeout off.

    Content is text, reasoning, tool input or a server-side tool's progress. A ping is not content.

    Attributes:
        connect: Until the connection is made. 10 by default.
        first_byte: Until the response's headers have arrived. 600 by default.
        read: A gap with no bytes at all. 600 by default.
        first_token: From the headers to the first content. 1800 by default.
        idle: From one content to the next. 1800 by default.
        total: All attempts, waits and fallbacks of one call. Off by default. In a run it applies to each
            turn, and does not include the tools.
        given: The names of those that were passed. A call's `stall_hints` can set only the others.
    """

    connect: float | None
    first_byte: float | None
    read: float | None
    first_token: float | None
    idle: float | None
    total: float | None
    given: frozenset[str] = attrs.field(init=False, repr=False)

    def __init__(
        self,
        *,
        connect: float | None = _UNSET,
        first_byte: float | None = _UNSET,
        read: float | None = _UNSET,
        first_token: float | None = _UNSET,
        idle: float | None = _UNSET,
        total: float | None = _UNSET,
    ) -> None:
        passed = zip(_DEFAULT_CLOCKS, (connect, first_byte, read, first_token, idle, total), strict=True)
        given = {name: value or None for name, value in passed if value is None or is_set(name, value)}
        for name, value in {**_DEFAULT_CLOCKS, **given, "given": frozenset(given)}.items():
            object.__setattr__(self, name, value)


def with_hints(timeouts: Timeouts, hints: Timeouts | None) -> Timeouts:
    """A value given to the client wins, off included; else the call's hint; else the default."""
    if hints is None:
        return timeouts
    return Timeouts(**{name: getattr(source, name) for source in (hints, timeouts) for name in source.given})
