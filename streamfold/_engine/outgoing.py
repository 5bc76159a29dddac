"""A request as the caller's `on_request` sees it, and what that function makes of it."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

import attrs

from .._providers.adapter import HttpRequest, cap_in, encode_body
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, copy_json

logger = logging.getLogger("streamfold")


@attrs.frozen
class OutgoingRequest:
    """What `on_request` gets. It is a copy, so a change counts only if the function returns it.

    Attributes:
        method: The HTTP method.
        url: The URL, without credentials.
        headers: The headers by lower-case name, without credentials.
        json: The body. It is empty for a request that has none, such as a reconnection.
    """

    method: str
    url: str
    headers: Mapping[str, str]
    json: Json


OnRequest = Callable[[OutgoingRequest], object]


def show_request(
    on_request: OnRequest, request: HttpRequest, url: str, headers: Mapping[str, str]
) -> HttpRequest | ConfigError:
    """The request to send, or why none may be. `url` and `headers` are redacted."""
    body = {}
    with suppress(ValueError):
        body = json.loads(request.body)
    has_body = bool(body)
    try:
        returned = on_request(OutgoingRequest(request.method, url, headers, body))
        if has_body and isinstance(returned, Mapping):
            body = copy_json(dict(returned), "the body that it returns")
            changes = (*request.changes, "sending the body that on_request returned")
            return attrs.evolve(
                request, body=encode_body(body), max_tokens=cap_in(body, request.cap_paths), changes=changes
            )
    except Exception as cause:
        if not has_body:  # it follows or stops work that is being paid for
            logger.exception("the on_request callback raised")
            return request
        error = ConfigError(
            f"on_request failed, so the request was not sent: {type(cause).__name__}: {cause}"
        )
        error.__cause__ = cause
        return error
    return request
