"""What usage costs at list prices, which come from genai-prices."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal

from .errors import ConfigError
from .usage import Usage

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
