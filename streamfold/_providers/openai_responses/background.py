"""Background mode: the host keeps working when the connection is lost, and numbers its events."""

from __future__ import annotations

from urllib.parse import quote, urlsplit

import attrs

from ..._vocabulary.jsontext import Json
from ..adapter import BackgroundJob, HttpRequest
from ..response.reader import EventReader


class ResponsesJob(BackgroundJob):
    """Sees each event ahead of the reader, so that a stream in the foreground pays nothing for this."""

    def __init__(self, request: HttpRequest, reader: EventReader) -> None:
        self._request = request
        self._id: str | None = None
        self._last_event = self._already_read = -1
        self._read = reader.read
        reader.read = self._read_once  # type: ignore[method-assign]

    def _read_once(self, event: str, payload: Json) -> None:
        number = payload.get("sequence_number")
        if type(number) is int:
            if number <= self._already_read:
                return
            self._last_event = number
            response = payload.get("response")
            if self._id is None and isinstance(response, dict) and response.get("background") is not False:
                self._id = response.get("id")
        self._read(event, payload)

    def reconnect_request(self) -> HttpRequest | None:
        self._already_read = self._last_event
        return self._at("GET", "", f"stream=true&starting_after={self._last_event}")

    def cancel_request(self) -> HttpRequest | None:
        return self._at("POST", "/cancel", "")

    def _at(self, method: str, action: str, query: str) -> HttpRequest | None:
        if not self._id:
            return None
        url = urlsplit(self._request.url)
        path = f"{url.path}/{quote(str(self._id), safe='')}{action}"
        url = url._replace(path=path, query="&".join(filter(None, [url.query, query])))
        return attrs.evolve(self._request, method=method, url=url.geturl(), body=b"")
