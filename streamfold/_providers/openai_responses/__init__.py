"""OpenAI Responses."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, HttpRequest
from ..builder import ResponseBuilder
from ..hosts import Host
from .reader import ResponsesReader
from .request import build_request


class ResponsesAdapter(Adapter):
    format = "openai-responses"

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ResponsesReader:
        return ResponsesReader(draft)


ADAPTER = ResponsesAdapter()
