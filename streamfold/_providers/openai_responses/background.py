"""Background mode: the host keeps working when the connection is lost, and numbers its events."""

from __future__ import annotations

from urllib.parse import quote, urlsplit

import attrs

from ..._vocabulary.jsontext import Json
from ..adapter import BackgroundJob, HttpRequest
from ..response.builder import ResponseBuilder
from ..response.reader import EventReader
from .reader import ResponsesReader


class _Position:
    """The job's id, and how far its events have been read."""

    def __init__(self) -> None:
        self.job_id: str | None = None
        self.last_event = self.already_read = -1

    def advance(self, payload: Json) -> bool:
        """Note an event, and say whether it is new."""
        number = payload.get("sequence_number")
        if type(number) is int:
            if number <= self.already_read:
                return False
            self.last_event = number
            response = payload.get("response")
            if self.job_id is None and isinstance(response, dict) and response.get("background") is not False:
                self.job_id = response.get("id")
        return True


class BackgroundReader(ResponsesReader):
    """It reads all the bodies of one job: the first stream, those of reconnections, and polled documents."""

    def __init__(self, builder: ResponseBuilder) -> None:
        super().__init__(builder)
        self.position = _Position()

    def read(self, event: str, payload: Json) -> None:
        if self.position.advance(payload):
            super().read(event, payload)

    def flush(self) -> None:
        # Held reasoning that is written at a cut would be written again from the next body.
        if self.over or self.error or not self.position.job_id:
            super().flush()


def _position_of(reader: EventReader) -> _Position:
    if isinstance(reader, BackgroundReader):
        return reader.position
    # `follow_job` takes any reader, such as that of a caller's adapter. Only its `read` sees the events.
    position, read = _Position(), reader.read

    def read_if_new(event: str, payload: Json) -> None:
        if position.advance(payload):
            read(event, payload)

    reader.read = read_if_new  # type: ignore[method-assign]
    return position


class ResponsesJob(BackgroundJob):
    def __init__(self, request: HttpRequest, reader: EventReader) -> None:
        self._request = request
        self._position = _position_of(reader)

    def reconnect_request(self) -> HttpRequest | None:
        self._position.already_read = last = self._position.last_event
        return self._at("GET", query=f"stream=true&starting_after={last}")

    def poll_request(self) -> HttpRequest | None:
        request = self._at("GET")
        return request and attrs.evolve(request, headers={"accept": "application/json", **request.headers})

    def cancel_request(self) -> HttpRequest | None:
        return self._at("POST", "/cancel")

    def _at(self, method: str, action: str = "", query: str = "") -> HttpRequest | None:
        if not (job_id := self._position.job_id):
            return None
        url = urlsplit(self._request.url)
        path = f"{url.path}/{quote(str(job_id), safe='')}{action}"
        url = url._replace(path=path, query="&".join(filter(None, [url.query, query])))
        return attrs.evolve(self._request, method=method, url=url.geturl(), body=b"")
