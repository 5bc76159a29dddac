"""Anthropic Messages."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from .reader import AnthropicReader
from .request import CURES, build_request


class AnthropicAdapter(Adapter):
    format = "anthropic"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> AnthropicReader:
        return AnthropicReader(draft)

    def can_prefill(self, endpoint: Endpoint, prompt: Prompt) -> bool:
        return super().can_prefill(endpoint, prompt) and prompt.reasoning in (None, "none")


ADAPTER = AnthropicAdapter()
