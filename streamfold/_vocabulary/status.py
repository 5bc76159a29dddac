"""What the engine reports beside the answer."""

from __future__ import annotations

from typing import ClassVar, Literal

import attrs

from .chunks import Event, ResumeMethod
from .errors import StreamfoldError
from .pickling import with_pickle_defaults

LaneName = Literal["verdict", "connect", "transient"]


@with_pickle_defaults
@attrs.frozen
class Retrying(Event):
    """Retry number `attempt` of `budget` goes out in `wait` seconds."""

    type: ClassVar[str] = "retrying"
    attempt: int
    budget: int
    lane: LaneName
    wait: float
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"retry {self.attempt} of {self.budget} in {self.wait:.1f} s: {self.cause}"


@with_pickle_defaults
@attrs.frozen
class WaitingFirstToken(Event):
    """The headers came `waited` seconds ago and no content since. The clock cuts at `limit`."""

    type: ClassVar[str] = "waiting_first_token"
    waited: float
    limit: float

    def __str__(self) -> str:
        return f"waiting for the first token ({self.waited:g} s of {self.limit:g} s)"


@with_pickle_defaults
@attrs.frozen
class CapLowered(Event):
    """The request overflowed the context and goes out again with a lower output cap."""

    type: ClassVar[str] = "cap_lowered"
    previous: int
    max_tokens: int
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"lowering the output cap from {self.previous} to {self.max_tokens} tokens to fit the context"


@with_pickle_defaults
@attrs.frozen
class FallingBack(Event):
    """The request moves on to `model` at `host`."""

    type: ClassVar[str] = "falling_back"
    host: str
    model: str
    cause: StreamfoldError

    def __str__(self) -> str:
        return f"falling back to {self.host}:{self.model}: {self.cause}"


@with_pickle_defaults
@attrs.frozen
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


Status = Retrying | WaitingFirstToken | CapLowered | FallingBack | Resuming
