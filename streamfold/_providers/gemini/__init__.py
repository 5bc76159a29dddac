"""Gemini's streamGenerateContent."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from .reader import GeminiReader
from .request import CURES, build_request


class GeminiAdapter(Adapter):
    format = "gemini"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> GeminiReader:
        return GeminiReader(draft, cumulative_text=host.rules.cumulative_text)


ADAPTER = GeminiAdapter()
