"""OpenAI Responses."""

from __future__ import annotations

from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Cure, Endpoint, Host, HttpRequest
from ..builder import ResponseBuilder
from ..cures import cure_by_wording
from .reader import ResponsesReader
from .request import CURES, build_request


class ResponsesAdapter(Adapter):
    format = "openai-responses"

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ResponsesReader:
        return ResponsesReader(draft)

    def find_cure(self, endpoint: Endpoint, prompt: Prompt, error: StreamfoldError) -> Cure | None:
        return cure_by_wording(CURES, prompt, error)


ADAPTER = ResponsesAdapter()
