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
_MESSAGE_FIELDS = (
    *("message", "error", "detail", "Message", "originalMessage"),
    *("msg", "status_msg", "error_msg", "errmsg", "error_message", "errorMessage", "faultstring"),
)
_CODE_FIELDS = ("status_code", "code", "statusCode", "error_code", "errcode", "Code")
_GOOD_CODES = ("none", "", "0", "200", "ok", "success")
#: Where hosts put an error. Some of these also come with a good answer, and then hold a good code.
_ENVELOPES = ("error", "errors", "base_resp", "fault", "Error", "Response", "header")

#: Inside a 200 stream these words stand in for the status.
_IN_BAND: dict[type[StreamfoldError], str] = {
    RateLimitError: "rate_limit_error rate_limit_exceeded too_many_requests resource_exhausted slow_down",
    ServerError: "overloaded_error api_error timeout_error server_error server_is_overloaded "
    "overloaded service_unavailable service_unavailable_error unavailable internal deadline_exceeded",
    AuthenticationError: "authentication_error permission_error unauthenticated permission_denied",
    BadRequestError: "invalid_request_error not_found_error request_too_large invalid_argument",
}
#: For an error in a stream whose code says nothing to us.
_IN_BAND_PHRASES: dict[type[StreamfoldError], str] = {
    RateLimitError: "rate[ _-]?limit|too many requests",
    ServerError: "overloaded|try again later|(temporarily|service) unavailable|internal (server )?error",
}


def read_http_error(status_code: int, body: str) -> StreamfoldError:
    payload: Any = None
    with suppress(ValueError):
        # Some servers write their error as the stream's first event, under an error status.
        event = re.match(r"\s*(?:event:.*\n)?data:(.*)", body)
        payload = parse_json(event[1] if event else body)
    detail = _detail(payload)
    message = _message(detail) or describe_page(body) or "the response has no body"
    error = _by_wording(message, detail, status_code) or _by_status(status_code)(message)
    return _annotate(error, payload, detail, status_code, body)


def error_beside(wire: Json) -> Any:
    """The error, if any, in an object that also holds a part of the answer."""
    if wire.keys().isdisjoint(_ENVELOPES):
        return None
    error = wire.get("error")  # gateways fill in one with no values
    return _enclosed(wire) or (None if isinstance(error, dict) else error)


def is_error(payload: Json) -> bool:
    """Whether an event that holds no part of the answer is an error, nested or flat."""
    if (
        error_beside(payload)
        or payload.get("error")
        or "error" in map(payload.get, ("type", "object", "status"))
    ):
        return True
    if not any(isinstance(payload.get(name), str) for name in _MESSAGE_FIELDS):
        return payload.keys() == {"detail"}
    if _status_in(payload) or any("error" in code for code in _codes(payload)):
        return True
    return "type" not in payload and (_has_failed(payload) or payload.keys() == {"detail"})


def _has_failed(detail: Json) -> bool:
    if _message(detail).lower() in ("ok", "success"):  # under a code of the host's own
        return False
    codes = (str(detail.get(name)).lower() for name in _CODE_FIELDS)
    return detail.get("success") is False or any(code not in _GOOD_CODES for code in codes)


def _enclosed(payload: Json) -> Json | None:
    """The error in one of the payload's envelopes."""
    for name in _ENVELOPES:
        for inner in objects(payload.get(name)):
            if (name in ("error", "errors", "fault") and any(inner.values())) or _has_failed(inner):
                return inner
            if name == "Response" and (deeper := _enclosed(inner)):  # Tencent
                return deeper
    return None


def read_in_band_error(payload: Any, *, declared_failed: bool = False) -> StreamfoldError:
    """An error inside a 200 stream. `declared_failed` says that it is why the turn ended."""
    detail, body = _detail(payload), compact_json(payload)
    message, status_code, codes = _message(detail) or body, _status_in(detail), _codes(detail)
    error = _by_wording(message, detail, status_code)
    if error is None:
        codes.add(message.strip(" .").lower())  # some hosts send only the word
        named = next((kind for kind, words in _IN_BAND.items() if codes & set(words.split())), None)
        kind = named or (_by_status(status_code) if status_code else None)
        said = (kind for kind, words in _IN_BAND_PHRASES.items() if re.search(words, message[:4000].lower()))
        kind = kind or next(said, None)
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
    if "tool_use_failed" in codes or "failed_generation" in detail:
        # Groq: the model wrote a bad call or bad JSON, which it may not do next time.
        garbled = BadRequestError(message)
        garbled.transient = True
        return garbled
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
    return inner if isinstance(inner, dict) and inner else _enclosed(payload) or payload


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
    found = (str(detail.get(name)) for name in (*_CODE_FIELDS, "status"))
    return next((int(code) for code in found if re.fullmatch("[45][0-9][0-9]", code)), None)
