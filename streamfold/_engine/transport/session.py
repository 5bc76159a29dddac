"""The session that a client's requests share."""

from __future__ import annotations

import os
from typing import Any

import requests
from requests.cookies import RequestsCookieJar

from .pool import PoolAdapter


class _NoCookies(RequestsCookieJar):
    def extract_cookies(self, response: Any, request: Any) -> None:
        """Keep none, and so take no lock: Ctrl-C can leave a jar's lock held permanently."""


class SessionProvider:
    """Our own session, made on first use in each process, or else the caller's, which is never changed."""

    def __init__(self, session: requests.Session | None = None) -> None:
        self.borrowed = session
        # A parent's entry stays untouched after a fork: its locks may be held permanently.
        self._by_process: dict[int, requests.Session] = {}

    @property
    def session(self) -> requests.Session:
        session = self.borrowed or self._by_process.get(os.getpid())
        if session is None:
            session, adapter = requests.Session(), PoolAdapter()
            session.cookies = _NoCookies()
            session.mount("https://", adapter)
            session.mount("http://", adapter)
            session = self._by_process.setdefault(os.getpid(), session)
        return session

    def close(self) -> None:
        """Close the idle connections. Calls that are under way or starting go on."""
        if session := self._by_process.get(os.getpid()):
            session.close()
