"""Amazon Bedrock's ConverseStream."""

from __future__ import annotations

from collections.abc import Mapping

from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.settings import Limits
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from .framer import EventStreamFramer
from .reader import ConverseReader, read_exception
from .request import CURES, build_request


class ConverseAdapter(Adapter):
    format = "bedrock-converse"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_decoder(self, limits: Limits) -> EventStreamFramer:
        return EventStreamFramer(limits)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ConverseReader:
        return ConverseReader(draft)

    def read_error_response(self, status_code: int, headers: Mapping[str, str], body: str) -> StreamfoldError:
        return read_exception(headers.get("x-amzn-errortype", ""), body, status_code)


ADAPTER = ConverseAdapter()
