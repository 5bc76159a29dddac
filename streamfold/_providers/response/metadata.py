"""Citations, logprobs and costs as hosts write them. A malformed one is skipped: it never fails an answer."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any

from ..._vocabulary.citations import Citation
from ..._vocabulary.jsontext import Json
from ..._vocabulary.logprobs import TokenLogprob
from .builder import string

_XAI_TICKS_A_DOLLAR = 10**10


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


def read_cost(usage: Json) -> Decimal | None:
    """US dollars, in the fields of OpenRouter, Perplexity and xAI."""
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total_cost")
    if type(cost) is int or (type(cost) is float and math.isfinite(cost)):
        return Decimal(str(cost))
    ticks = usage.get("cost_in_usd_ticks")
    return Decimal(ticks) / _XAI_TICKS_A_DOLLAR if type(ticks) is int else None
