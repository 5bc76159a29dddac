"""Anthropic Messages."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, HttpRequest
from ..builder import ResponseBuilder
from ..hosts import Host
from .reader import AnthropicReader
from .request import build_request


class AnthropicAdapter(Adapter):
    format = "anthropic"

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> AnthropicReader:
        return AnthropicReader(draft)


ADAPTER = AnthropicAdapter()
