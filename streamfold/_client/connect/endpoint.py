"""From a model string, a key and a base URL as people type them to an `Endpoint`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ..._providers.adapter import Endpoint, Host
from ..._vocabulary.errors import ConfigError


def tidy(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{name} must be a string, not {type(value).__name__}")
    return value.strip().removeprefix("\ufeff").strip()


def from_environment(name: str) -> str:
    return tidy(name, os.environ.get(name, ""))


def split_model(model: str, host: Host | None) -> tuple[Host, str]:
    model = tidy("model", model)
    if host is None:
        host_name, colon, name = model.partition(":")
        if not colon:
            raise ConfigError(
                f"model must be 'host:name', such as 'anthropic:claude-opus-5-6', not {model!r}"
            )
        host = Host.named(host_name)
    elif isinstance(host, Host):
        name = model.removeprefix(f"{host.name}:")
    else:
        raise ConfigError(f"host must be a Host, not {host!r}; a built-in one goes in model, as 'host:name'")
    if not name.strip():
        raise ConfigError(f"the model's name is missing: write '{host.name}:NAME'")
    return host, name.strip()


def resolve_endpoint(
    name: str, host: Host, api_key: str | None, base_url: str | None, *, has_other_credentials: bool
) -> Endpoint:
    """`name` and `host` are what `split_model` gave."""
    url_from_environment = _base_url_from_environment(host)
    url = _check_base_url(host, (url_from_environment or host.base_url) if base_url is None else base_url)
    key, source = None if api_key is None else tidy("api_key", api_key), None
    if key is None and not (host.generic and base_url is not None):
        source = next(filter(from_environment, host.key_env), None)
        key = from_environment(source) if source else None
    if key and not re.fullmatch(r"[ -~]+", key):
        raise ConfigError(
            f"{source or 'api_key'} holds a line break or another invalid character: copy it again"
        )
    elsewhere = base_url is not None or (url_from_environment and host.base_url)
    if not key and host.key_env and not (host.key_optional or elsewhere or has_other_credentials):
        advice = f"set {' or '.join(host.key_env)}, or pass api_key="
        raise ConfigError(f"no API key: {advice if api_key is None else 'api_key is empty'}", host=host.name)
    return Endpoint(host, name, url, key or None, source)


def _base_url_from_environment(host: Host) -> str:
    """With the path that the vendor's SDK would add, unless the value has it already."""
    text = from_environment(host.base_url_env) if host.base_url_env else ""
    if not text or not host.rules.env_base_path:
        return text
    return Endpoint(host, "", _check_base_url(host, text)).url(host.rules.env_base_path)


def _check_base_url(host: Host, given: str | None) -> str:
    if given is None:
        variable = f"set {host.base_url_env}, or " if host.base_url_env else ""
        raise ConfigError(f"no base URL: {variable}pass base_url=", host=host.name)
    text = tidy("base_url", given)
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in url.netloc
    except ValueError:
        valid = False
    if not valid:
        shown = text.rpartition("@")[2].partition("?")[0]
        raise ConfigError(
            f"the base URL must be like 'https://host/v1' or 'http://localhost:8000/v1', not {shown!r}"
        )
    path = url.path.rstrip("/")
    return url._replace(
        path=host.base_path if host.base_path.startswith(path) else path, fragment=""
    ).geturl()


def headers_from_environment(host: Host, base_url: str | None) -> dict[str, str]:
    """The headers that the vendor's SDK would add. Like its key, they never reach a compatible server."""
    headers: dict[str, str] = {}
    if host.generic and base_url is not None:
        return headers
    for header, variable in host.rules.header_env:
        if value := from_environment(variable):
            headers |= check_headers(variable, {header: value})
    if custom := host.rules.custom_headers_env:
        # The SDKs skip a line without a colon too.
        lines = (line.partition(":") for line in from_environment(custom).splitlines())
        headers |= check_headers(custom, {name.strip(): value for name, colon, value in lines if colon})
    return headers


def check_headers(name: str, headers: Mapping[str, Any] | None) -> dict[str, str]:
    """Checked here, because requests would quote a bad value, and that is often a key."""
    if not isinstance(headers or {}, Mapping):
        raise ConfigError(f"{name} must be a dict, not {type(headers).__name__}")
    checked = {}
    for field, value in (headers or {}).items():
        if not isinstance(field, str) or not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", field, re.ASCII):
            raise ConfigError(f"{name} has a key that is not a header's name")
        checked[field] = tidy(f"{name}[{field!r}]", value)
        if not re.fullmatch(r"[ -~\t\xa0-\xff]*", checked[field]):
            raise ConfigError(f"{name}[{field!r}] holds a line break or another invalid character")
    return checked
