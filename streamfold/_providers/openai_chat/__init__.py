"""OpenAI Chat Completions, and the many hosts that imitate it."""

from __future__ import annotations

from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from .reader import ChatReader
from .request import CURES, build_request, mark_prefill


class ChatAdapter(Adapter):
    format = "openai-chat"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ChatReader:
        return ChatReader(draft)

    def read_error(self, status_code: int, body: str) -> StreamfoldError:
        error = super().read_error(status_code, body)
        if "Function tools with reasoning_effort are not supported" in error.message:
            error.message += " (use the Responses format: the host 'azure-responses', or 'openai')"
        return error

    def mark_prefill(self, endpoint: Endpoint, request: HttpRequest) -> HttpRequest:
        return mark_prefill(endpoint, request)


ADAPTER = ChatAdapter()
