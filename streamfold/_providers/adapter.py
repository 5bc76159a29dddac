"""What the engine needs from a wire format."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

import attrs

from .._vocabulary.errors import ConfigError, StreamfoldError
from .._vocabulary.jsontext import Json
from .._vocabulary.pickling import with_pickle_defaults
from .._vocabulary.prompt import Prompt
from .failures import read_http_error

if TYPE_CHECKING:
    from .builder import ResponseBuilder
    from .hosts import Host
    from .reader import EventReader


@with_pickle_defaults
@attrs.frozen
class Endpoint:
    """One model at one host."""

    host: Host
    model: str
    base_url: str = attrs.field(repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    #: The environment variable that held the key, if one did.
    key_source: str | None = None

    @property
    def origin(self) -> str:
        """The tag of the replay state that this endpoint issues and takes back."""
        return f"{self.host.origin}/{urlsplit(self.base_url).hostname}"

    def url(self, path: str, query: str = "") -> str:
        """`path` under the base URL, whose query stays. A base that ends in part of `path` is fine."""
        base = urlsplit(self.base_url)
        root, steps = base.path.rstrip("/"), path.split("/")
        for shared in range(len(steps), 1, -1):
            if root.endswith(overlap := "/".join(steps[:shared])):
                root = root.removesuffix(overlap)
                break
        return base._replace(path=root + path, query="&".join(filter(None, [base.query, query]))).geturl()

    def key_header(self, name: str = "authorization", prefix: str = "Bearer ") -> dict[str, str]:
        return {name: prefix + self.api_key} if self.api_key else {}

    def cannot(self, what: str, advice: str) -> ConfigError:
        return ConfigError(f"cannot send {what}: {advice}", host=self.host.name)


@with_pickle_defaults
@attrs.frozen
class HttpRequest:
    """A POST. Overflow recovery may change the body only at `cap_paths`, which are dotted."""

    url: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    #: The output cap that the body carries.
    max_tokens: int | None = attrs.field(default=None, kw_only=True)
    cap_paths: tuple[str, ...] = attrs.field(default=(), kw_only=True)

    @classmethod
    def from_json(
        cls, url: str, headers: Mapping[str, str], body: Json, prompt: Prompt, cap_paths: tuple[str, ...] = ()
    ) -> HttpRequest:
        """A JSON request with the prompt's `extra_body` merged in. The cap is at the first path."""
        body = _merge(body, prompt.extra_body)
        cap: Any = body if cap_paths else None
        for step in cap_paths[0].split(".") if cap_paths else ():
            cap = cap.get(step) if isinstance(cap, dict) else None
        return cls(
            url,
            {"content-type": "application/json", **headers},
            json.dumps(body, separators=(",", ":")).encode(),
            max_tokens=cap if isinstance(cap, int) else None,
            cap_paths=cap_paths,
        )


def _merge(body: Json, extra: Json) -> Json:
    merged = dict(body)
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merge(body[name], value)
        elif value is None and name in body:
            del merged[name]
        else:
            merged[name] = value
    return merged


class Adapter(ABC):
    """A wire format. It keeps no state. Provisional: see docs/architecture.md."""

    format: ClassVar[str]

    @abstractmethod
    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        """Raises `ConfigError` for what the format cannot express."""

    @abstractmethod
    def make_reader(self, draft: ResponseBuilder, host: Host) -> EventReader:
        """A reader for one response body."""

    def read_error(self, status_code: int, body: str) -> StreamfoldError:
        return read_http_error(status_code, body)
