"""Token counts, and what they cost at the list prices of genai-prices."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from typing import Any

import attrs

from .errors import ConfigError
from .jsontext import Json, without_none
from .pickling import with_pickle_defaults
from .saved import damaged, optional, required

COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


@with_pickle_defaults
@attrs.frozen
class Usage:
    """Token counts that mean the same on every host. Two can be added, and are equal if their counts are.

    Attributes:
        input_tokens: The prompt, with what was read from the cache or written to it.
        output_tokens: The answer, with reasoning.
        cache_read_tokens: The part of the input that was read from the cache.
        cache_write_tokens: The part of the input that was written to the cache.
        reasoning_tokens: The part of the output that was reasoning.
        cost: US dollars, if the host reported them. A sum has a cost only if all its parts do.
        raw: The host's own usage object. A sum has none.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: Decimal | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    raw: Json | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)

    @property
    def total_tokens(self) -> int:
        """Input plus output."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        # An empty `Usage()` starts a sum, and must not make its cost unknown.
        costs = [part.cost for part in (self, other) if part.total_tokens or part.cost is not None]
        known = [cost for cost in costs if cost is not None]
        cost = sum(known, Decimal()) if known and known == costs else None
        return Usage(*(getattr(self, name) + getattr(other, name) for name in COUNTS), cost=cost)

    def to_dict(self) -> dict[str, int]:
        """Convert the counts for a log or a page.

        Returns:
            Each count by its name, with `total_tokens`.
        """
        return {name: getattr(self, name) for name in (*COUNTS, "total_tokens")}


def save_usage(usage: Usage) -> Json:
    cost = None if usage.cost is None else str(usage.cost)
    return {**usage.to_dict(), **without_none(cost=cost, raw=deepcopy(usage.raw))}


def load_usage(data: Any) -> Usage:
    text = optional(data, "cost", str)
    try:
        cost = None if text is None else Decimal(text)
    except ArithmeticError:
        raise damaged(f"'cost' should be a number, not {text!r}") from None
    counts = (required(data, name, int) for name in COUNTS)
    return Usage(*counts, cost=cost, raw=deepcopy(optional(data, "raw", dict)))


def total_usage(counts: Iterable[Usage | None]) -> Usage | None:
    """The sum of the counts that are known, or `None` if none is."""
    known = [usage for usage in counts if usage is not None]
    return sum(known[1:], known[0]) if known else None


#: A model that runs on the caller's own machine has no list price, whatever its name.
_LOCAL_HOSTS = ("ollama", "vllm", "llama.cpp", "lmstudio")
#: These names stand for any server of that format.
_ANY_SERVER = ("openai-chat", "openai-responses")


def list_price(usage: Usage, host: str | None, model: str | None) -> Decimal | None:
    try:
        import genai_prices
        from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
    except ImportError:
        raise ConfigError("estimate_cost needs the extra: pip install 'streamfold[cost]'") from None
    if not model or host in _LOCAL_HOSTS:
        return None
    # "vertex-anthropic" is billed by Vertex. At an unknown host, the model's maker sets the price.
    name = None if host in _ANY_SERVER else host and host.partition("-")[0]
    seller = find_provider_by_id(get_snapshot().providers, name) if name else None
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    with suppress(LookupError, ValueError):  # an unknown model, or counts that contradict each other
        return genai_prices.calc_price(counts, model, provider_id=seller.id if seller else None).total_price
    return None
