"""Where a client sends, and with which credentials."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import requests

from ..._engine.auth import KEY_PLACEHOLDER, Auth, KeyFunction
from ..._engine.redaction import is_credential
from ..._providers.adapter import Endpoint, Host
from ..._vocabulary.errors import ConfigError
from .endpoint import resolve_endpoint, split_model


def has_credentials(session: requests.Session) -> bool:
    names = [*session.headers, *(session.params if isinstance(session.params, dict) else ())]
    return bool(session.auth) or any(is_credential(str(name)) for name in names)


def _without_credentials(session: requests.Session) -> requests.Session:
    """A session that reaches the network in the same way, through the same connections."""
    plain = requests.Session()
    for setting in ("adapters", "cert", "proxies", "trust_env", "verify"):
        setattr(plain, setting, getattr(session, setting))
    plain.headers.update({name: value for name, value in session.headers.items() if not is_credential(name)})
    return plain


ApiKey = str | Callable[[], str]

#: The headers in which a cloud looks for credentials. Any other, such as a gateway's key, is additional.
_CLOUD_KEY_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}


def resolve_access(arguments: Mapping[str, Any]) -> tuple[Endpoint, Auth | None]:
    """`arguments` are the client's."""
    host, name = split_model(arguments["model"], arguments["host"])
    key, base_url, session, auth = arguments["api_key"], arguments["base_url"], arguments["session"], None
    if inspect.iscoroutinefunction(key):
        raise ConfigError("api_key must be a plain function: it is called on a thread, not on the event loop")
    if callable(key):
        auth, key = KeyFunction(key), KEY_PLACEHOLDER
    region, project, headers = arguments["region"], arguments["project"], arguments["headers"]
    others = any(map(is_credential, headers)) or bool(session and has_credentials(session))
    if host.cloud is None:
        if region is not None or project is not None:
            raise ConfigError("region= and project= are for the Bedrock and Vertex hosts", host=host.name)
        return resolve_endpoint(name, host, key, base_url, has_other_credentials=others), auth

    from .clouds import CloudArguments, resolve_cloud

    names = [str(header).lower() for header in (*headers, *(session.headers if session else ()))]
    authorized = bool(_CLOUD_KEY_HEADERS.intersection(names) or (session and session.auth))
    keyless = key == "" or host.key_optional or (host.cloud.keyless_gateways and others)
    given = CloudArguments(name, key, base_url, region, project, may_sign_in=not (authorized or keyless))
    endpoint, sign_in = resolve_cloud(host, host.cloud, given)
    return endpoint, auth or sign_in


def settings_for_another_host(arguments: Mapping[str, Any], first: Host, other: Host) -> dict[str, Any]:
    """What may follow a client to a fallback, or to the host that `with_options` names.

    Its address, its credentials, its own fields and headers, the numbers of its `rate`, and
    `think_tags="open"`, which describes one model's template, may not.
    """
    settings = {**arguments, "api_key": None, "base_url": None, "headers": None}
    for name in ("extra_body", "extra_headers"):
        settings.pop(name, None)
    settings["rate"] = arguments["rate"] is not False
    settings["think_tags"] = arguments["think_tags"] and True
    if not (other.cloud and first.cloud and other.cloud.name == first.cloud.name):
        settings |= {"region": None, "project": None}
    if (session := arguments["session"]) and has_credentials(session):
        settings["session"] = _without_credentials(session)
    return settings
