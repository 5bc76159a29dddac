"""Our values as the attributes of OpenTelemetry's GenAI conventions.

The names are written out because the semantic-conventions package has deprecated its GenAI constants.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ..._providers.adapter import Endpoint
from ..._vocabulary.blocks import Reasoning, Refusal, Text, ToolCall
from ..._vocabulary.conversation import Entry
from ..._vocabulary.jsontext import Json, compact_json, parse_json
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.response import Response
from ..._vocabulary.usage import Usage

# By a host's name, or else by its part before a hyphen. Any other host goes by its own name.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure-anthropic": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
#: The attributes of a span that its metrics carry too.
METRIC_ATTRIBUTES = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "server.address",
    "server.port",
    "error.type",
)


def endpoint_attributes(endpoint: Endpoint) -> Json:
    url, host = urlsplit(endpoint.base_url), endpoint.host.name
    return {
        "gen_ai.provider.name": _PROVIDERS.get(host) or _PROVIDERS.get(host.partition("-")[0], host),
        "gen_ai.request.model": endpoint.model,
        "server.address": url.hostname,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def request_attributes(prompt: Prompt) -> Json:
    return {
        "gen_ai.request.stream": True,
        "gen_ai.request.max_tokens": prompt.max_tokens,
        "gen_ai.request.temperature": prompt.temperature,
        "gen_ai.request.top_p": prompt.top_p,
        "gen_ai.request.seed": prompt.seed,
        "gen_ai.request.stop_sequences": prompt.stop or None,
        "gen_ai.output.type": None if prompt.schema is None else "json",
    }


def token_counts(usage: Usage | None) -> Counter[str]:
    usage = usage or Usage()
    counts = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
    return +Counter(counts)  # without zeros, which may be counts that never came


def response_attributes(response: Response) -> Json:
    return {
        "gen_ai.response.id": response.id,
        "gen_ai.response.model": response.model,
        "gen_ai.response.time_to_first_chunk": response.time_to_first_token,
        "streamfold.attempts": response.attempts,
        "streamfold.request_id": response.request_id,
        "streamfold.resumes": response.resumes or None,
    }


def content_attributes(prompt: Prompt, response: Response) -> Json:
    answer = {**_message(response), "finish_reason": response.finish_reason}
    return {
        "gen_ai.input.messages": compact_json([_message(entry) for entry in prompt.messages]),
        "gen_ai.output.messages": compact_json([answer]),
    }


def _message(entry: Entry) -> Json:
    if isinstance(entry, ToolResult):
        return {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": entry.call.id, "response": entry.text}],
        }
    parts: Iterable[Any] = entry.blocks if isinstance(entry, Response) else entry.content
    return {
        "role": entry.role,
        "parts": list(map(_part, parts)),
    }


def _part(part: Any) -> Json:
    """No replay state, and of an attachment only its type."""
    if isinstance(part, Text | Reasoning | Refusal):
        return {"type": part.type, "content": part.text}
    if isinstance(part, ToolCall):
        arguments = part.arguments
        with suppress(ValueError):
            arguments = parse_json(arguments)
        return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments}
    return {"type": part.type}
