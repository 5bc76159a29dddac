"""Anthropic Messages."""

from __future__ import annotations

from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Cure, Endpoint, Host, HttpRequest
from ..builder import ResponseBuilder
from ..cures import cure_by_wording
from .reader import AnthropicReader
from .request import CURES, build_request


class AnthropicAdapter(Adapter):
    format = "anthropic"

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> AnthropicReader:
        return AnthropicReader(draft)

    def find_cure(self, endpoint: Endpoint, prompt: Prompt, error: StreamfoldError) -> Cure | None:
        return cure_by_wording(CURES, prompt, error)

    def can_prefill(self, endpoint: Endpoint, prompt: Prompt) -> bool:
        return super().can_prefill(endpoint, prompt) and prompt.reasoning in (None, "none")


ADAPTER = AnthropicAdapter()
