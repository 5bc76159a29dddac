"""Gemini's Interactions."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from .reader import InteractionsReader
from .request import CURES, build_request


class InteractionsAdapter(Adapter):
    format = "gemini-interactions"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> InteractionsReader:
        return InteractionsReader(draft)


ADAPTER = InteractionsAdapter()
