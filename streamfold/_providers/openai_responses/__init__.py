"""OpenAI Responses."""

from __future__ import annotations

import attrs

from ..._vocabulary.prompt import Prompt
from ..adapter import Adapter, Endpoint, Host, HttpRequest
from ..response.builder import ResponseBuilder
from ..response.reader import EventReader
from .background import BackgroundReader, ResponsesJob
from .reader import ResponsesReader
from .request import CURES, build_request


class ResponsesAdapter(Adapter):
    format = "openai-responses"
    _cures = CURES

    def build_request(self, endpoint: Endpoint, prompt: Prompt) -> HttpRequest:
        return build_request(endpoint, prompt)

    def make_reader(self, draft: ResponseBuilder, host: Host) -> ResponsesReader:
        return BackgroundReader(draft) if draft.in_background else ResponsesReader(draft)

    def echoes_prefill(self, endpoint: Endpoint) -> bool:
        return True  # llama.cpp does, and no vendor takes a prefill in this format

    def in_background(self, prompt: Prompt) -> Prompt:
        return attrs.evolve(prompt, extra_body={"background": True, **prompt.extra_body})

    def follow_job(self, request: HttpRequest, reader: EventReader) -> ResponsesJob:
        return ResponsesJob(request, reader)


ADAPTER = ResponsesAdapter()
