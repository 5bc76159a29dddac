"""Citations, logprobs and usage as hosts write them. A malformed one is skipped: it never fails an answer."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

import attrs

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json
from ..._vocabulary.logprobs import TokenLogprob
from ..._vocabulary.usage import Usage
from .builder import string

_XAI_TICKS_A_DOLLAR = 10**10
#: For each count of `Usage`, its names in a usage object or in that object's details.
_OPENAI_NAMES = {
    "input_tokens": ("prompt_tokens", "input_tokens", "promptTokens", "inputTokens"),
    "output_tokens": ("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    "cache_read_tokens": ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens"),
    "cache_write_tokens": ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens"),
    "reasoning_tokens": ("reasoning_tokens",),
}


def objects(value: Any) -> list[Json]:
    """The objects in a list, or a lone object as a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def first_text(wire: Json, *names: str) -> str | None:
    return next((string(wire[name]) for name in names if wire.get(name) and type(wire[name]) is str), None)


def read_annotation(wire: Json, offset: int) -> Citation | None:
    """One of OpenAI's annotations, whose text part begins at `offset`. Chat nests its fields."""
    fields = next(iter(objects(wire.get(str(wire.get("type"))))), wire)
    url, file_id = first_text(fields, "url"), first_text(fields, "file_id")
    if not (url or file_id):
        return None
    start: Any = fields.get("start_index")
    end: Any = fields.get("end_index")
    has_span = type(start) is int and type(end) is int and start < end
    start, end = (offset + start, offset + end) if has_span else (None, None)
    title, quote = first_text(fields, "title", "filename"), first_text(fields, "content", "quote")
    return Citation(url, title, quote, start, end, wire, source_id=file_id)


def read_logprob(wire: Json, top: Any = None) -> TokenLogprob:
    """llama.cpp writes a probability of zero as null. Gemini leaves out a logarithm of zero."""
    logprob: Any = wire.get("logprob", wire.get("logProbability", 0.0))
    alternatives = tuple(map(read_logprob, objects(top or wire.get("top_logprobs"))))
    number = float(logprob) if type(logprob) in (int, float) else -math.inf
    return TokenLogprob(first_text(wire, "token") or "", number, alternatives)


def read_logprobs(tokens: Any) -> list[TokenLogprob]:
    return [read_logprob(token) for token in objects(tokens)]


def _dollars(amount: Any) -> Decimal | None:
    is_number = type(amount) is int or (type(amount) is float and math.isfinite(amount))
    return Decimal(str(amount)) if is_number else None


def read_cost(usage: Json) -> Decimal | None:
    """US dollars, in the fields of OpenRouter, Perplexity, DeepInfra and xAI."""
    said = usage.get("cost", usage.get("estimated_cost"))
    cost = _dollars(said.get("total_cost") if isinstance(said, dict) else said)
    if cost is None:
        ticks = _dollars(usage.get("cost_in_usd_ticks"))
        return ticks / _XAI_TICKS_A_DOLLAR if ticks else None  # Azure bills Grok itself, and sends 0
    if not usage.get("is_byok"):
        return cost
    # With the caller's own provider key, `cost` is only the gateway's fee.
    details = next(iter(objects(usage.get("cost_details"))), {})
    upstream = _dollars(details.get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def read_openai_counts(usage: Json) -> dict[str, Any]:
    """Gateways mix the names of Chat, Responses and Anthropic, and fill the ones they lack with 0."""
    inputs = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    outputs = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    return {
        count: next((at[name] for name in names for at in (usage, inputs, outputs) if at.get(name)), None)
        for count, names in _OPENAI_NAMES.items()
    }


def fit_to_total(usage: Usage, total: Any) -> Usage:
    """Hosts differ in whether the input has the cache and the output has reasoning. Their total tells."""
    inputs, output, reasoning = usage.input_tokens, usage.output_tokens, usage.reasoning_tokens
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    if not total or type(total) not in (int, float):
        inputs += cached if cached > inputs else 0
        output += reasoning if reasoning > output else 0
    elif (gap := int(total) - inputs - output) > 0:
        left_out = (part for part in (cached, usage.cache_write_tokens) if gap in (part, part + reasoning))
        if not inputs:
            inputs = gap
        elif gap != reasoning:
            inputs += next(left_out, 0)
        unlisted = int(total) - inputs - output  # Gemini's thinking shows nowhere else
        output, reasoning = output + unlisted, reasoning or (unlisted if output else 0)
    elif gap == -cached and inputs >= 2 * cached:  # it was in the input already
        inputs -= cached
    return attrs.evolve(usage, input_tokens=inputs, output_tokens=output, reasoning_tokens=reasoning)
