"""OpenAI Chat Completions, and the many hosts that imitate it."""

from __future__ import annotations

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, HttpRequest
from ..builder import ResponseBuilder
from ..hosts import Host
from .reader import ChatReader
from .request import build_request


class ChatAdapter(Adapter):
    format = "openai-chat"

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ChatReader:
        return ChatReader(draft)


ADAPTER = ChatAdapter()
