"""A response's HTTP headers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping


class ResponseHeaders(Mapping[str, str]):
    """Read-only and case-insensitive. Cookies are left out, since they can be credentials."""

    def __init__(self, headers: Mapping[str, str] | None = None) -> None:
        lowered = ((name.lower(), value) for name, value in (headers or {}).items())
        self._headers = {name: value for name, value in lowered if not name.startswith("set-cookie")}

    def __getitem__(self, name: str) -> str:
        return self._headers[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)

    def __repr__(self) -> str:
        return repr(self._headers)


NO_HEADERS = ResponseHeaders()
