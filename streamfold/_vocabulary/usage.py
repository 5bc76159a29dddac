"""Token counts, and what they cost at the list prices of genai-prices."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import attrs

from .errors import ConfigError
from .jsontext import Json, without_none
from .pickling import with_pickle_defaults
from .saved import damaged, optional, required

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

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
        raw: The host's own usage object, with the answer's `service_tier` if that is not the usual one. A sum
            has none.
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


def steps_of(usage: Usage) -> list[Usage]:
    """Anthropic's `iterations`. They include compaction, advisors and fallbacks, which its totals omit."""
    steps, listed = [], (usage.raw or {}).get("iterations")
    for step in listed if isinstance(listed, list) else ():
        if isinstance(step, dict):
            names = ("input", "output", "cache_read_input", "cache_creation_input")
            uncached, output, read, write = (int(step.get(f"{name}_tokens") or 0) for name in names)
            steps.append(Usage(uncached + read + write, output, read, write, raw=step))
    return steps


#: A model that runs on the caller's own machine has no list price, whatever its name.
_LOCAL_HOSTS = ("ollama", "vllm", "llama.cpp", "lmstudio")
#: These names stand for any server of that format.
_ANY_SERVER = ("openai-chat", "openai-responses")
#: For Interactions, which genai-prices cannot read.
_UNITS_BY_MODALITY = {
    "input": "input_{}_tokens",
    "cached": "cache_{}_read_tokens",
    "output": "output_{}_tokens",
}
_MEDIA = ("audio", "image", "video")


def list_price(usage: Usage, host: str | None, model: str | None) -> Decimal | None:
    """For one request. A sum has no `raw`, and so lacks the details that have prices of their own."""
    try:
        from genai_prices import data_snapshot
    except ImportError:
        raise ConfigError("list prices need the extra: pip install 'streamfold[cost]'") from None
    if not model or host in _LOCAL_HOSTS:
        return None
    # "vertex-anthropic" is billed by Vertex. At an unknown host, the model's maker sets the price.
    name = None if host in _ANY_SERVER else host and host.partition("-")[0]
    prices = data_snapshot.get_snapshot()
    seller = data_snapshot.find_provider_by_id(prices.providers, name) if name else None
    raw, steps = usage.raw or {}, steps_of(usage)
    if steps and sum(step.total_tokens for step in steps) == usage.total_tokens:
        searches = {"server_tool_use": raw.get("server_tool_use")}  # they are counted once, for all steps
        steps[0] = attrs.evolve(steps[0], raw={**searches, **(steps[0].raw or {})})
    else:
        steps = [usage]
    tier = raw.get("service_tier") or raw.get("serviceTier") or raw.get("trafficType")
    context = {"service_tier": str(tier).lower().removeprefix("on_demand_"), "speed": str(raw.get("speed"))}
    total = Decimal()
    with suppress(LookupError, ValueError):  # an unknown model, or counts that contradict each other
        for step in steps:
            its_model = str((step.raw or {}).get("model") or model)
            found = prices.find_provider_model(its_model, None, seller.id if seller else None, None)
            total += _price(step, *found, context)
        return total
    return None


def _price(usage: Usage, seller: Provider, model: ModelInfo, context: dict[str, str]) -> Decimal:
    from genai_prices import Usage as Units

    counts = {name: getattr(usage, name) for name in COUNTS if name != "reasoning_tokens"}
    raw, details = usage.raw or {}, {"output_reasoning_tokens": usage.reasoning_tokens}
    # genai-prices knows where each format counts audio, images, searches and one-hour cache writes.
    for extractor in seller.extractors or ():
        with suppress(ValueError):  # it is for another format
            details |= vars(extractor.extract({"usage": raw, "usageMetadata": raw})[1])
    with suppress(LookupError, TypeError):  # Claude behind a gateway that speaks Chat
        split = raw.get("cache_creation") or raw["prompt_tokens_details"]["cache_creation_token_details"]
        details["cache_write_1h_tokens"] = split["ephemeral_1h_input_tokens"]
    for kind, unit in _UNITS_BY_MODALITY.items():
        with suppress(LookupError, TypeError):
            media = (each for each in raw[f"{kind}_tokens_by_modality"] if each["modality"] in _MEDIA)
            details |= {unit.format(each["modality"]): each["tokens"] for each in media}
    try:
        return model.calc_price(Units(**details | counts), seller, price_context=context).total_price
    except ValueError:  # the details overlap, and the host does not say by how much
        return model.calc_price(Units(**counts), seller, price_context=context).total_price
