"""Keeps credentials out of errors: hosts quote the key that they reject, and proxies echo whole requests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, quote, urlsplit

from .._vocabulary.errors import StreamfoldError

# Shorter keys are placeholders such as "x" or "EMPTY", and redacting those would garble every message.
_SHORTEST_SECRET = 6
_TELLING_PREFIX = 12
_BLANK = "[redacted]"
#: Any other parameter of a URL may be a credential, as a gateway's `code` is.
_PLAIN_PARAMETERS = ("alt", "api-version", "starting_after", "stream")


def is_credential(name: str) -> bool:
    return bool(re.search("auth|key|token|secret|cookie|password|sig", name, re.IGNORECASE))


def secrets_in(url: str, headers: Mapping[str, object]) -> Iterator[str | None]:
    """The credentials of a request, as far as their names tell."""
    parts = urlsplit(url)
    yield parts.password
    for name, value in [*headers.items(), *parse_qsl(parts.query)]:
        if is_credential(name):
            yield secret_part(value)


def secret_part(header_value: object) -> str:
    """The token without a scheme such as `Bearer`."""
    text = header_value.decode("latin-1") if isinstance(header_value, bytes) else str(header_value)
    return text.rpartition(" ")[2]


def _spellings(secrets: list[str | None]) -> list[str]:
    """Each way in which a host may write them, the longest first."""
    spellings = {
        spelling
        for secret in secrets
        if secret and len(secret) >= _SHORTEST_SECRET
        for spelling in (secret, secret.replace("/", "\\/"), quote(secret, safe=""))
    }
    return sorted(spellings, key=len, reverse=True)


def redact_headers(headers: Mapping[str, str], secrets: list[str | None]) -> dict[str, str]:
    """A redirect's `location` repeats a key that was in the URL, and some proxies echo the request's."""
    redacted = dict(headers)
    for spelling in _spellings(secrets):
        redacted = {name: value.replace(spelling, _BLANK) for name, value in redacted.items()}
    return redacted


def redact_request_headers(headers: Mapping[str, str], secrets: list[str | None]) -> dict[str, str]:
    redacted = redact_headers(headers, secrets)
    return {name: _BLANK if is_credential(name) else value for name, value in redacted.items()}


def redact_url(url: str, secrets: list[str | None]) -> str:
    parts = urlsplit(url)
    pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
    query = "&".join(
        f"{name}={value if name in _PLAIN_PARAMETERS else _BLANK}" if has_value else _BLANK
        for name, has_value, value in pairs
    )
    path = parts.path
    for spelling in _spellings(secrets):
        path = path.replace(spelling, _BLANK)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query=query).geturl()


def redact(error: StreamfoldError, secrets: list[str | None]) -> None:
    spellings = _spellings(secrets)
    for field in ("message", "body", "request_id"):
        if text := getattr(error, field):
            setattr(error, field, _blank(text, spellings))
    if any(spelling[:_TELLING_PREFIX] in repr(error.__cause__) for spelling in spellings):
        error.__cause__ = None


def _blank(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _BLANK)
    for secret in secrets:  # an excerpt of a body can end in the middle of one
        text = re.sub(re.escape(secret[:_TELLING_PREFIX]) + r"[\w%+/=.~-]*", _BLANK, text)
    return text
