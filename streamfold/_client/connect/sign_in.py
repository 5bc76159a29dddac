"""What the clouds' sign-ins share. Fetching, caching and refreshing are the vendors' own."""

from __future__ import annotations

import threading
from abc import abstractmethod
from importlib.util import find_spec
from typing import Any, ClassVar

from ..._engine.auth import Auth
from ..._engine.threads import PerProcess
from ..._providers.adapter import Endpoint, HttpRequest
from ..._vocabulary.errors import ConfigError


class _Session:
    def __init__(self) -> None:
        #: Held while a token may be fetched, so that many threads fetch it once.
        self.lock = threading.Lock()
        #: The vendor's object, once it has been found.
        self.credentials: Any = None
        self.secrets: tuple[str, ...] = ()


class SignIn(Auth):
    """Nothing is imported or looked up before the first request: a credential chain may use the network."""

    module: ClassVar[str]
    extra: ClassVar[str]
    #: What to set, when the vendor's library finds no credentials.
    advice: ClassVar[str]

    def __init__(self, endpoint: Endpoint) -> None:
        self._key_advice = f"set {' or '.join(endpoint.host.key_env)}, or pass api_key="
        if not endpoint.host.key_env:
            self._key_advice = "pass a token as api_key="
        if not self.is_installed():
            install = f"to sign in instead, run: pip install 'streamfold[{self.extra}]'"
            raise ConfigError(f"no API key: {self._key_advice}; {install}", host=endpoint.host.name)
        self._sessions = PerProcess(_Session)

    def __eq__(self, other: object) -> bool:
        """Equal ones use the same credentials, so clients can share one."""
        return type(other) is type(self) and {**vars(other), "_sessions": 0} == {**vars(self), "_sessions": 0}

    @classmethod
    def is_installed(cls) -> bool:
        try:
            return find_spec(cls.module) is not None
        except ImportError:  # its parent package is missing too
            return False

    @abstractmethod
    def find_credentials(self) -> Any:
        """Run the vendor's credential chain."""

    @abstractmethod
    def sign(self, credentials: Any, request: HttpRequest) -> HttpRequest: ...

    def no_credentials(self) -> ConfigError:
        return ConfigError(f"no credentials were found: {self.advice}; or {self._key_advice}")

    def apply(self, request: HttpRequest) -> HttpRequest:
        session = self._sessions.get()
        with session.lock:
            # They are kept only if they work, since botocore would go on raising its first error.
            credentials, session.credentials = session.credentials or self.find_credentials(), None
            signed = self.sign(credentials, request)
            session.credentials, session.secrets = credentials, signed.secrets
        return signed

    def discard(self, rejected: HttpRequest) -> None:
        # Of many threads that were rejected together, only the first signs in again.
        if self._sessions.get().secrets == rejected.secrets:
            self._sessions.discard()
