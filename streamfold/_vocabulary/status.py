"""What the engine reports beside the answer."""

from __future__ import annotations

from typing import ClassVar, Literal

import attrs

from .chunks import Event, ResumeMethod
from .errors import StreamfoldError
from .pickling import with_pickle_defaults

LaneName = Literal["verdict", "connect", "transient"]


@with_pickle_defaults
@attrs.frozen(repr=False)
class Retrying(Event):
    """A failed request will be sent again. It is repeated every 30 s of a long wait.

    Attributes:
        attempt: The number of this retry, from 1.
        budget: The most retries that are allowed.
        lane: Why it is retried: `"verdict"` if the host's `x-should-retry` said so, `"connect"` if the host
            could not be reached, else `"transient"`.
        wait: The seconds until it is sent.
        cause: The failure.
    """

    type: ClassVar[str] = "retrying"
    attempt: int
    budget: int
    lane: LaneName
    wait: float
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"retry {self.attempt} of {self.budget} in {self.wait:.1f} s: {self.cause}"


@with_pickle_defaults
@attrs.frozen(repr=False)
class WaitingFirstToken(Event):
    """The host has sent its headers and no content yet. It is reported every 30 s.

    Attributes:
        waited: The seconds since the headers.
        limit: The seconds after which the attempt times out.
    """

    type: ClassVar[str] = "waiting_first_token"
    waited: float
    limit: float

    def __str__(self) -> str:
        return f"waiting for the first token ({self.waited:g} s of {self.limit:g} s)"


@with_pickle_defaults
@attrs.frozen(repr=False)
class CapLowered(Event):
    """The request overflowed the context, and is sent again with a lower output cap.

    Attributes:
        previous: The cap that was too high.
        max_tokens: The new cap.
        cause: The host's error.
    """

    type: ClassVar[str] = "cap_lowered"
    previous: int
    max_tokens: int
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"lowering the output cap from {self.previous} to {self.max_tokens} tokens to fit the context"


@with_pickle_defaults
@attrs.frozen(repr=False)
class FallingBack(Event):
    """A model failed, and the request goes to the next fallback.

    Attributes:
        host: The name of the fallback's host.
        model: The fallback's model.
        cause: Why the model before it failed: in this call, or in an earlier one if it is skipped.
        cooldown: The seconds for which calls skip the model before it, or `None`.
    """

    type: ClassVar[str] = "falling_back"
    host: str
    model: str
    cause: StreamfoldError
    cooldown: float | None = attrs.field(default=None, kw_only=True)

    def __str__(self) -> str:
        lasting = f" for the next {self.cooldown:.1f} s" if self.cooldown else ""
        return f"falling back to {self.host}:{self.model}{lasting}: {self.cause}"


@with_pickle_defaults
@attrs.frozen(repr=False)
class Pacing(Event):
    """A request is held back, since the rate limit would refuse it. It is repeated every 30 s of a long wait.

    Attributes:
        host: The name of the host.
        model: The model whose limit it is.
        wait: The seconds that it is expected to wait.
    """

    type: ClassVar[str] = "pacing"
    host: str
    model: str
    wait: float

    def __str__(self) -> str:
        return f"waiting {self.wait:.1f} s for the rate limit of {self.host}:{self.model}"


@with_pickle_defaults
@attrs.frozen(repr=False)
class Resuming(Event):
    """A cut answer goes on. Sent only with `resume` or `continue_from`.

    Attributes:
        method: `"reconnect"`, `"prefill"` or `"ask"`.
        attempt: The number of this resume in the answer, from 1.
        cause: What cut the answer.
    """

    type: ClassVar[str] = "resuming"
    method: ResumeMethod
    attempt: int
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"resuming the answer ({self.method}): {self.cause}"


@with_pickle_defaults
@attrs.frozen(repr=False)
class Trimming(Event):
    """A chat has outgrown the context, so less of it is sent from now on. Its `messages` stay whole.

    Attributes:
        method: The chat's `when_full`. With `"summarize"`, the summary is asked for next.
        exchanges: How many more of the oldest exchanges are left out.
        tool_results: How many results of the current exchange are shortened.
        cause: The host's error, or one that says that `max_input_tokens` was passed.
    """

    type: ClassVar[str] = "trimming"
    method: Literal["trim", "summarize"]
    exchanges: int
    tool_results: int
    cause: StreamfoldError

    def __str__(self) -> str:
        verb = "summarizing" if self.method == "summarize" else "leaving out"
        steps = (
            self.exchanges and f"{verb} {self.exchanges} old exchange{'s' * (self.exchanges > 1)}",
            self.tool_results
            and f"shortening {self.tool_results} tool result{'s' * (self.tool_results > 1)}",
        )
        return f"{' and '.join(step for step in steps if step)} to fit the context"


Status = Retrying | WaitingFirstToken | CapLowered | FallingBack | Pacing | Resuming | Trimming
