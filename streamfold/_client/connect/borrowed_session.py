"""The credentials in a caller's own `requests.Session`, which are meant for one host."""

from __future__ import annotations

import requests

from ..._engine.redaction import is_credential


def has_credentials(session: requests.Session) -> bool:
    names = [*session.headers, *(session.params if isinstance(session.params, dict) else ())]
    return bool(session.auth) or any(is_credential(str(name)) for name in names)


def without_credentials(session: requests.Session) -> requests.Session:
    """A session that reaches the network in the same way, through the same connections."""
    plain = requests.Session()
    for setting in ("adapters", "cert", "proxies", "trust_env", "verify"):
        setattr(plain, setting, getattr(session, setting))
    plain.headers.update({name: value for name, value in session.headers.items() if not is_credential(name)})
    return plain
