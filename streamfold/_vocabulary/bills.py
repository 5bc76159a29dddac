"""What each request of an answer was billed. Prices differ by model, and some by the size of one request."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import attrs

from .errors import ConfigError
from .jsontext import Json
from .saved import optional, required
from .usage import Usage, list_price, load_usage, save_usage

#: The first two report a cost. At the last, a request names a deployment, and only the answer names a model.
PRICED_BY_THE_ANSWER = ("openrouter", "xai", "azure")
# Bytes and not characters, since Chinese takes about a token for each character.
_BYTES_A_TOKEN = 4


class Bill(NamedTuple):
    host: str | None
    model: str | None
    usage: Usage
    #: The host did not count all of it.
    is_estimate: bool = False

    def cost(self) -> Decimal | None:
        if self.usage.cost is not None:
            return self.usage.cost
        # A program whose host reports costs does not need the extra, even if an answer is cut.
        with suppress(*[ConfigError] * self.is_estimate):
            return list_price(self.usage, self.host, self.model)
        return None

    def with_uncounted(self, input_tokens: int, output: str) -> Bill:
        """For a request whose last count never came. `input_tokens` is a guess, for want of the host's."""
        counted, length = self.usage, len(output.encode(errors="replace"))
        usage = attrs.evolve(
            counted,
            input_tokens=counted.input_tokens or input_tokens,
            output_tokens=max(counted.output_tokens, -(-length // _BYTES_A_TOKEN)),
        )
        is_known = usage == counted or counted.cost is not None
        return self if is_known else self._replace(usage=usage, is_estimate=True)


def total_cost(bills: Iterable[Bill]) -> Decimal | None:
    """`None` if what a host counted has no price. An estimate that has none is left out."""
    costs = [(bill.cost(), bill.is_estimate) for bill in bills]
    known = [cost for cost, _ in costs if cost is not None]
    is_whole = all(cost is not None or is_estimate for cost, is_estimate in costs)
    return sum(known, Decimal()) if known and is_whole else None


def save_bills(bills: Iterable[Bill]) -> list[Json]:
    return [{**bill._asdict(), "usage": save_usage(bill.usage)} for bill in bills]


def load_bills(holder: Any) -> tuple[Bill, ...]:
    return tuple(
        Bill(
            optional(saved, "host", str),
            optional(saved, "model", str),
            load_usage(required(saved, "usage", dict)),
            required(saved, "is_estimate", bool),
        )
        for saved in optional(holder, "bills", list) or ()
    )
