"""What the copies of a client know together: each host's health, and how much of its rate limit is left."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import lru_cache, partial

from ..._engine.health import Health
from ..._engine.pacer import Pacer
from ..._engine.redaction import is_credential
from ..._engine.threads import PerProcess
from ..._providers.adapter import Endpoint

#: A site may make a copy for each tenant's key. A client that is alive keeps its own state anyway.
_MOST_ACCOUNTS = 1024


def account_of(endpoint: Endpoint, headers: Mapping[str, str], api_key: object) -> Hashable:
    """One model at one server, with one set of credentials."""
    credentials = frozenset(header for header in headers.items() if is_credential(header[0]))
    key = id(api_key) if callable(api_key) else endpoint.api_key
    return endpoint.host.name, endpoint.base_url, endpoint.model, key, credentials


class Accounts:
    def __init__(self) -> None:
        self.health = lru_cache(_MOST_ACCOUNTS)(lambda account: Health())
        # A child process must not wait behind its parent's requests.
        self.pacer = lru_cache(_MOST_ACCOUNTS)(lambda account, rate: PerProcess(partial(Pacer, rate)))
