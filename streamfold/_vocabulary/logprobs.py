"""How likely the model found each token."""

from __future__ import annotations

import math
from typing import Any

import attrs

from .jsontext import Json
from .pickling import with_pickle_defaults
from .saved import optional, required


@with_pickle_defaults
@attrs.frozen
class TokenLogprob:
    """One token that the model wrote, or could have written.

    Attributes:
        token: The token's text.
        logprob: The natural logarithm of its probability.
        top: The likeliest tokens at this position, if `logprobs` was a count.
    """

    token: str
    logprob: float
    top: tuple[TokenLogprob, ...] = ()

    def to_dict(self) -> Json:
        """Convert the token for saving.

        Returns:
            The fields as JSON values. JSON has no infinity, so a probability of zero is `None`.
        """
        fields: Json = {"token": self.token, "logprob": self.logprob if math.isfinite(self.logprob) else None}
        return {**fields, "top": [each.to_dict() for each in self.top]} if self.top else fields


# For `typing.get_type_hints`: the `__init__` that attrs writes sees only the names defined before the class.
TokenLogprob.__init__.__annotations__["top"] = tuple[TokenLogprob, ...]


def logprob_from_dict(data: Any) -> TokenLogprob:
    logprob = optional(data, "logprob", float)
    top = tuple(map(logprob_from_dict, optional(data, "top", list) or ()))
    return TokenLogprob(required(data, "token", str), -math.inf if logprob is None else logprob, top)
