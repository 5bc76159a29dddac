"""Context overflow, in each host's wording."""

from __future__ import annotations

import re

from ..._vocabulary.errors import ContextOverflowError
from ..._vocabulary.jsontext import Json

_CODES = {"context_length_exceeded", "exceed_context_size_error", "too_many_prompt_tokens"}
_PHRASES = (
    r"max(imum)? (context|prompt) length|reduce the length of the (messages|input)"
    r"|(prompt|input) (is )?too long|number of tokens allowed"
    r"|(exceed\w*|greater than|longer than) (the )?(available |model's )?context (limit|size|window|length)"
    r"|model is loaded with context length"
    r"|`?inputs`? tokens \+ `?max_new_tokens`? must be|`?inputs`? must have less than \d+ tokens"
    r"|exceeded model token limit|context (size|length|window) (has been |was |is )?exceed"
    r"|range of input length should be|prompt (token count of \d+ )?exceeds (the )?(max\w* length|limit)"
    r"|exceeds the maximum allowed input length|input tokens exceeded"
)

# N stands for the number.
_LIMIT = (
    r"\d \+ \d+ > N",
    r"tokens > N",
    r"(?:context|prompt) (?:length|size|window)(?: is| of only| of)? \(?N",
    r"(?:limit|input length) of N",
    r"should be \[1, N",
    r"n_ctx: N",
    r"N maximum context",
    r"tokens allowed \(N",
    r"(?:must be <=|must have less than|model token limit:?) N",
)
_OUTPUT = (
    r"\d \+ N >",
    r"N (?:tokens )?(?:in|for) the (?:completion|output)",
    r"is too large: N",
    r"requested N output tokens",
    r"and N `?max_new_tokens",
)
# vLLM's "at least N input tokens" is left out on purpose: it derives N from the cap and measures nothing.
_INPUT = (
    r"N \+ \d+ >",
    r"too long: N",
    r"resulted in N",
    r"(?:has|contains) N (?:input )?tokens",
    r"(?:request|input) \(N tokens",
    r"n_keep: N",
    r"keep the first N",
    r"token count (?:\(|of )N",
    r"Input length N",
    r"Given: N",
)
_INPUT_PART = r"N (?:in (?:the|your) (?:messages|functions|tools|prompt)|of \w+ input|tokens from the input)"


def _numbers(pattern: str, message: str) -> list[int]:
    return [int(found) for found in re.findall(pattern.replace("N", r"\b(\d{1,12})\b"), message)]


def _first(patterns: tuple[str, ...], message: str) -> int | None:
    return next((number for pattern in patterns for number in _numbers(pattern, message)), None)


def read_overflow(message: str, codes: set[str], detail: Json) -> ContextOverflowError | None:
    words = re.sub(r"(?<=\d),(?=\d{3})", "", message[:2000])
    if not codes & _CODES and not re.search(_PHRASES, words, re.IGNORECASE):
        return None
    counted = {name: value for name, value in detail.items() if type(value) is int}  # llama.cpp
    parts = _numbers(_INPUT_PART, words)
    error = ContextOverflowError(message)
    error.input_tokens = counted.get("n_prompt_tokens", sum(parts) if parts else _first(_INPUT, words))
    error.requested_output_tokens = _first(_OUTPUT, words)
    error.context_limit = counted.get("n_ctx", _first(_LIMIT, words))
    return error
