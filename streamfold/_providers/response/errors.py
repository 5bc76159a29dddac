"""Error bodies and in-band errors. Gateways mix the vendors' layouts, so every format reads them all."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ..._vocabulary.errors import (
    AuthenticationError,
    BadRequestError,
    ContentPolicyError,
    GenerationError,
    QuotaExceededError,
    RateLimitError,
    ServerError,
    StreamfoldError,
)
from ..._vocabulary.jsontext import Json, compact_json, parse_json
from .metadata import objects
from .overflow import read_overflow

_SPENT_QUOTA = {
    "billing_error",
    "billing_hard_limit_reached",
    "contract_spend_limit_reached",
    "credit_balance_exhausted",
    "enforced_spend_limit_reached",
    "exceeded_current_quota_error",
    "insufficient_balance",
    "insufficient_balance_error",
    "insufficient_credits",
    "insufficient_quota",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "usage_limit_reached",
}
_SPENT_QUOTA_PHRASES = (
    r"credit balance is too low|insufficient[ _](account[ _])?(balance|credits?|funds|quota)"
    r"|balance is (insufficient|not enough)|reached your specified (workspace )?api usage limits"
)
_POLICY = {
    "bio_policy",
    "content_filter",
    "content_filtered",
    "content_policy_violation",
    "cyber_policy",
    "data_inspection_failed",
    "moderation_blocked",
    "prohibited_content",
}
_POLICY_PHRASES = (
    r"content[ _](management |filtering |safety )?polic|usage (polic|guideline)|responsibleaipolicy"
    r"|safety (system|filter)|flagged (as|by|for)|(inappropriate|prohibited|unsafe|sensitive) content"
    r"|content exists risk|considered high risk"
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT_OF_TIME = r"ms|[smhd]|(?:millisecond|sec|second|min|minute|hour)s?"
_AMOUNT_OF_TIME = rf"(\d{{1,12}}(?:\.\d{{1,12}})?) ?({_UNIT_OF_TIME})(?![a-z])"
_DURATION = rf"(?:{_AMOUNT_OF_TIME} ?){{1,4}}"
# Gemini and xAI answer a bad key with 400.
_BAD_KEY = r"api_key_invalid|invalid_api_key|incorrect api key"
#: The last two are Amazon's.
_MESSAGE_FIELDS = ("message", "error", "detail", "Message", "originalMessage")

#: Inside a 200 stream these words stand in for the status.
_IN_BAND: dict[type[StreamfoldError], str] = {
    RateLimitError: "rate_limit_error rate_limit_exceeded too_many_requests resource_exhausted slow_down",
    ServerError: "overloaded_error api_error timeout_error server_error server_is_overloaded "
    "overloaded service_unavailable service_unavailable_error unavailable internal deadline_exceeded",
    AuthenticationError: "authentication_error permission_error unauthenticated permission_denied",
    BadRequestError: "invalid_request_error not_found_error request_too_large invalid_argument",
}


def read_http_error(status_code: int, body: str) -> StreamfoldError:
    payload: Any = None
    with suppress(ValueError):
        payload = parse_json(body)
    detail = _detail(payload)
    message = _message(detail) or describe_page(body) or "the response has no body"
    error = _by_wording(message, detail, status_code) or _by_status(status_code)(message)
    return _annotate(error, payload, detail, status_code, body)


def is_error(payload: Json) -> bool:
    """Whether an event that holds no part of the answer is an error, nested or flat."""
    if payload.get("error") or "error" in (payload.get("type"), payload.get("object")):
        return True
    named = _status_in(payload) or any("error" in code for code in _codes(payload))
    return bool(named) and isinstance(payload.get("message"), str)


def read_in_band_error(payload: Any, *, declared_failed: bool = False) -> StreamfoldError:
    """An error inside a 200 stream. `declared_failed` says that it is why the turn ended."""
    detail, body = _detail(payload), compact_json(payload)
    message, status_code, codes = _message(detail) or body, _status_in(detail), _codes(detail)
    error = _by_wording(message, detail, status_code)
    if error is None:
        codes.add(message.strip(" .").lower())  # some hosts send only the word
        named = next((kind for kind, words in _IN_BAND.items() if codes & set(words.split())), None)
        kind = named or (_by_status(status_code) if status_code else None)
        if "tool_use_failed" in codes:  # Groq: the model wrote a bad call, whatever else the error says
            kind = BadRequestError
        if declared_failed and not (kind and kind.transient):
            kind = GenerationError
        error = (kind or ServerError)(message)
        error.transient = bool(kind and kind.transient)
    return _annotate(error, payload, detail, status_code, body)


def read_duration(text: str) -> float | None:
    """The seconds in a duration such as "6m0s", "250ms" or "2 seconds"."""
    if not re.fullmatch(_DURATION, text := text.strip().lower()):
        return None
    parts = re.findall(_AMOUNT_OF_TIME, text)
    units = ("ms" if unit.startswith(("ms", "mil")) else unit[0] for _, unit in parts)
    return sum(float(amount) * _SECONDS[unit] for (amount, _), unit in zip(parts, units, strict=True))


def describe_page(text: str) -> str:
    """The readable text of a body that is not JSON."""
    text = text[:8192].strip()
    if not text.startswith("<"):
        return text
    from html import unescape  # its table of entities is slow to import, and few programs need it

    title = re.search(r"(?i)<(?:title|h1)[^<>]*>([^<]+)", text)
    return "an HTML page" + (f" titled {unescape(title[1]).strip()!r}" if title else "")


def _by_wording(message: str, detail: Json, status_code: int | None) -> StreamfoldError | None:
    codes = _codes(detail)
    violations = (found for item in _details(detail) for found in objects(item.get("violations")))
    daily = any("PerDay" in str(violation.get("quotaId")) for violation in violations)
    words = message[:4000].lower()
    # Gemini's status also covers "User location is not supported".
    unbilled = "failed_precondition" in codes and "enable billing" in words
    if daily or unbilled or codes & _SPENT_QUOTA or re.search(_SPENT_QUOTA_PHRASES, words):
        return QuotaExceededError(message)
    # OpenRouter's moderation answers 403, though the key is good.
    if any(
        "flagged_input" in metadata or metadata.get("reasons") for metadata in objects(detail.get("metadata"))
    ):
        return ContentPolicyError(message)
    if status_code in (None, 400) and re.search(_BAD_KEY, " ".join([message.lower(), *codes])):
        return AuthenticationError(message)
    if status_code in (None, 400, 403, 422, 451) and (codes & _POLICY or re.search(_POLICY_PHRASES, words)):
        return ContentPolicyError(message)
    # A rate limit on tokens also asks for a shorter prompt.
    return None if status_code == 429 else read_overflow(message, codes, detail)


def _by_status(status_code: int) -> type[StreamfoldError]:
    if status_code in (408, 409) or status_code >= 500:
        return ServerError
    known = {401: AuthenticationError, 402: QuotaExceededError, 403: AuthenticationError, 429: RateLimitError}
    return known.get(status_code, BadRequestError)


def _annotate(
    error: StreamfoldError, payload: Any, detail: Json, status_code: int | None, body: str
) -> StreamfoldError:
    error.status_code, error.body = status_code, body
    if isinstance(payload, dict) and isinstance(payload.get("request_id"), str):
        error.request_id = payload["request_id"]
    words = error.message[:4000].lower()
    if error.transient and (said := re.search(rf"(?:try again|retry) (?:in|after) ({_DURATION})", words)):
        error.retry_after = read_duration(said[1])
    for item in _details(detail):
        if (delay := read_duration(str(item.get("retryDelay")))) is not None:
            error.retry_after = delay
    sizes = re.search(r"limit:? (\d{1,12}),(?: used:? \d+,)? requested:? ~?(\d{1,12})", words)
    if isinstance(error, RateLimitError) and sizes and int(sizes[2]) > int(sizes[1]):
        error.transient = False  # it is larger than the whole limit
    return error


def _detail(payload: Any) -> Json:
    """The object that holds the message and the codes."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if not isinstance(payload, dict):
        return {"message": payload} if isinstance(payload, str) else {}
    inner = payload.get("error")
    return inner if isinstance(inner, dict) else payload


def _message(detail: Json) -> str:
    said = next(filter(None, map(detail.get, _MESSAGE_FIELDS)), "")
    message = said if isinstance(said, str) else compact_json(said)
    # OpenRouter says only "Provider returned error", and passes the real cause on beside it.
    for metadata in objects(detail.get("metadata")):
        if isinstance(metadata.get("raw"), str):
            message += f": {metadata['raw']}"
    return message


def _details(detail: Json) -> list[Json]:
    return objects(detail.get("details"))


def _codes(detail: Json) -> set[str]:
    names = ("code", "type", "status", "error_code", "reason")
    found = (item.get(name) for item in (detail, *_details(detail)) for name in names)
    return {code.lower() for code in found if isinstance(code, str)}


def _status_in(detail: Json) -> int | None:
    found = (str(detail.get(name)) for name in ("status_code", "code", "status"))
    return next((int(code) for code in found if re.fullmatch("[45][0-9][0-9]", code)), None)
