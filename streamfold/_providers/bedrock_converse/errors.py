"""Bedrock's exceptions. Their name is in a header, over HTTP and in a stream alike."""

from __future__ import annotations

from ..._vocabulary.errors import QuotaExceededError, ServerError, StreamfoldError
from ..response.errors import read_http_error

#: By name, the HTTP status that has the same meaning elsewhere.
_USUAL_STATUS = {
    "throttling": 429,
    "modelnotready": 429,
    "modeltimeout": 408,
    "internalserver": 500,
    "internalfailure": 500,
    "modelstreamerror": 500,
    "serviceunavailable": 503,
    "validation": 400,
    "accessdenied": 403,
    "resourcenotfound": 404,
    "servicequotaexceeded": 402,
}


def read_exception(name: str, body: str, status_code: int | None) -> StreamfoldError:
    """`status_code` is `None` inside a stream."""
    usual_status = _USUAL_STATUS.get(name.partition(":")[0].lower().removesuffix("exception"))
    if "allow prompt caching" in body:  # an AccessDeniedException, though the fault is in the request
        usual_status = 400
    error = read_http_error(usual_status or status_code or 500, body)
    if isinstance(error, ServerError) and not (usual_status or status_code):
        error.transient = False
    if usual_status == 429 and "per day" in error.message:
        error = QuotaExceededError(error.message, body=body)
    if error.message == body and name:  # it has no message
        error.message = f"{name.partition(':')[0]}: {body}"
    error.status_code = status_code
    return error
