"""The wire formats, from the server's side."""

from __future__ import annotations

import json
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

import attrs

from .._vocabulary.jsontext import Json, compact_json, is_json, without_none
from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.usage import Usage

Events = Iterator[bytes]


@attrs.define
class Part:
    """A block of the answer. `kind` is a block's type."""

    kind: str
    index: int
    id: str
    name: str = ""
    pieces: list[str] = attrs.Factory(list)
    annotations: list[Json] = attrs.Factory(list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Passage(NamedTuple):
    text: str
    url: str | None
    title: str | None
    quote: str | None
    #: The source's position among the documents, if it has no URL.
    document: int
    #: All the answer's text ahead of the passage.
    before: str
    start_in_part: int


def _annotation(passage: Passage, start: int) -> tuple[str, Json]:
    """The type and the fields of one of OpenAI's annotations."""
    fields = without_none(content=passage.quote, start_index=start, end_index=start + len(passage.text))
    if passage.url:
        return "url_citation", without_none(url=passage.url, title=passage.title, **fields)
    return "container_file_citation", without_none(
        file_id=f"file-{passage.document}", filename=passage.title, **fields
    )


def _logprob(token: TokenLogprob) -> Json:
    return {"token": token.token, "logprob": token.logprob, "top_logprobs": list(map(_logprob, token.top))}


def _counts(**counts: Any) -> Json:
    """Those that are not zero."""
    return {name: count for name, count in counts.items() if count}


def _cache_details(usage: Usage) -> Json:
    return _counts(cached_tokens=usage.cache_read_tokens, cache_write_tokens=usage.cache_write_tokens)


def _uncached(usage: Usage) -> int:
    return usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens


def _data(payload: Json) -> bytes:
    return f"data: {compact_json(payload)}\n\n".encode()


def _typed(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


class Dialect(ABC):
    content_type: ClassVar[str] = "text/event-stream"
    request_id_header: ClassVar[str] = "x-request-id"
    ping: ClassVar[bytes] = b": keep-alive\n\n"
    sentinel: ClassVar[bytes] = b""
    #: From streamfold's finish reasons. Any other word is sent as it is.
    reasons: ClassVar[dict[str, str]] = {}
    #: A citation has no offsets, so a passage must be a block of its own.
    cites_whole_blocks: ClassVar[bool] = False

    def __init__(self, response_id: str, model: str) -> None:
        self.id, self.model = response_id, model
        #: Further members for `finish` to send: of the usage object, and of the answer.
        self.cost: Json = {}
        self.extra: Json = {}

    def start(self, usage: Usage) -> Events:
        yield from ()

    def open(self, part: Part) -> Events:
        yield from ()

    @abstractmethod
    def delta(self, part: Part, text: str) -> Events: ...

    def token(self, part: Part, token: TokenLogprob) -> Events:
        """Only its text, in a format that has no logprobs."""
        return self.delta(part, token.token)

    @abstractmethod
    def cite(self, part: Part, passage: Passage) -> Events: ...

    def close(self, part: Part) -> Events:
        yield from ()

    @abstractmethod
    def finish(self, reason: str, usage: Usage) -> Events: ...

    def error_headers(self, status: int) -> Mapping[str, str]:
        return {}

    def error_body(self, status: int, message: str) -> Json:
        kinds = {401: "invalid_api_key", 402: "insufficient_quota", 429: "rate_limit_exceeded"}
        code = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return {"error": {"message": message, "type": code, "param": None, "code": code}}

    def error(self, status: int, message: str) -> bytes:
        return _data(self.error_body(status, message))


class Chat(Dialect):
    sentinel = b"data: [DONE]\n\n"
    reasons: ClassVar = {"refusal": "stop"}
    _calls = -1

    def _chunk(
        self, delta: Json | None, reason: str | None = None, logprobs: Json | None = None, **fields: Any
    ) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason, **without_none(logprobs=logprobs)}
        choices = [] if delta is None else [choice]
        head = {"id": self.id, "object": "chat.completion.chunk", "created": 1700000000, "model": self.model}
        return _data({**head, "choices": choices, **fields})

    def start(self, usage: Usage) -> Events:
        yield self._chunk({"role": "assistant", "content": ""})

    def open(self, part: Part) -> Events:
        if part.kind == "tool_call":
            self._calls += 1
            function = {"name": part.name, "arguments": ""}
            yield self._chunk(
                {
                    "tool_calls": [
                        {"index": self._calls, "id": part.id, "type": "function", "function": function}
                    ]
                }
            )

    def delta(self, part: Part, text: str) -> Events:
        if part.kind == "tool_call":
            yield self._chunk({"tool_calls": [{"index": self._calls, "function": {"arguments": text}}]})
        else:
            yield self._chunk(
                {{"text": "content", "reasoning": "reasoning_content"}.get(part.kind, part.kind): text}
            )

    def token(self, part: Part, token: TokenLogprob) -> Events:
        yield self._chunk({"content": token.token}, logprobs={"content": [_logprob(token)]})

    def cite(self, part: Part, passage: Passage) -> Events:
        kind, fields = _annotation(passage, len(passage.before))
        yield self._chunk({"annotations": [{"type": kind, kind: fields}]})

    def finish(self, reason: str, usage: Usage) -> Events:
        yield self._chunk({}, reason, **self.extra)
        counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, **self.cost}
        counts |= _counts(
            prompt_tokens_details=_cache_details(usage),
            completion_tokens_details=_counts(reasoning_tokens=usage.reasoning_tokens),
        )
        yield self._chunk(None, usage={**counts, "total_tokens": usage.total_tokens})


class Responses(Dialect):
    ping = _typed("keepalive")
    reasons: ClassVar = {
        "length": "max_output_tokens",
        **dict.fromkeys(("stop", "tool_calls", "refusal"), ""),
    }
    _DELTAS: ClassVar = {
        "text": "output_text",
        "refusal": "refusal",
        "reasoning": "reasoning_summary_text",
        "tool_call": "function_call_arguments",
    }

    def __init__(self, response_id: str, model: str) -> None:
        super().__init__(response_id, model)
        self._output: list[Json] = []

    def _response(self, event: str, status: str, **fields: Any) -> bytes:
        response = {"id": self.id, "object": "response", "model": self.model, "status": status}
        return _typed(f"response.{event}", response={**response, "output": self._output, **fields})

    def _item(self, part: Part, status: str) -> Json:
        item, text = {"id": f"item_{part.id}", "status": status}, part.text
        if part.kind == "tool_call":
            return {**item, "type": "function_call", "call_id": part.id, "name": part.name, "arguments": text}
        if part.kind == "reasoning":
            summary = [{"type": "summary_text", "text": text}] if text else []
            return {**item, "type": "reasoning", "summary": summary, "encrypted_content": f"signed-{part.id}"}
        content = [self._content(part)] if text or part.annotations else []
        return {**item, "type": "message", "role": "assistant", "content": content}

    def _content(self, part: Part) -> Json:
        if part.kind == "refusal":
            return {"type": "refusal", "refusal": part.text}
        return {"type": "output_text", "text": part.text, "annotations": part.annotations}

    def _place(self, part: Part) -> Json:
        inner = {"reasoning": {"summary_index": 0}, "tool_call": {}}.get(part.kind, {"content_index": 0})
        return {"item_id": f"item_{part.id}", "output_index": part.index, **inner}

    def start(self, usage: Usage) -> Events:
        yield self._response("created", "in_progress")

    def open(self, part: Part) -> Events:
        yield _typed(
            "response.output_item.added", output_index=part.index, item=self._item(part, "in_progress")
        )
        if part.kind in ("text", "refusal"):
            yield _typed("response.content_part.added", **self._place(part), part=self._content(part))

    def delta(self, part: Part, text: str) -> Events:
        yield _typed(f"response.{self._DELTAS[part.kind]}.delta", **self._place(part), delta=text)

    def token(self, part: Part, token: TokenLogprob) -> Events:
        yield _typed(
            "response.output_text.delta", **self._place(part), delta=token.token, logprobs=[_logprob(token)]
        )

    def cite(self, part: Part, passage: Passage) -> Events:
        kind, fields = _annotation(passage, passage.start_in_part)
        place = {**self._place(part), "annotation_index": len(part.annotations)}
        part.annotations.append({"type": kind, **fields})
        yield _typed("response.output_text.annotation.added", **place, annotation=part.annotations[-1])

    def close(self, part: Part) -> Events:
        self._output.append(self._item(part, "completed"))
        yield _typed("response.output_item.done", output_index=part.index, item=self._output[-1])

    def finish(self, reason: str, usage: Usage) -> Events:
        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            **self.cost,
        }
        counts |= _counts(
            input_tokens_details=_cache_details(usage),
            output_tokens_details=_counts(reasoning_tokens=usage.reasoning_tokens),
        )
        status = "failed" if reason == "error" else "incomplete" if reason else "completed"
        details = {"reason": reason} if status == "incomplete" else None
        yield self._response(status, status, usage=counts, incomplete_details=details, **self.extra)

    def error(self, status: int, message: str) -> bytes:
        return _typed("error", **self.error_body(status, message))


class Anthropic(Dialect):
    ping = _typed("ping")
    sentinel = _typed("message_stop")
    cites_whole_blocks = True
    reasons: ClassVar = {
        "stop": "end_turn",
        "tool_calls": "tool_use",
        "length": "max_tokens",
        "pause": "pause_turn",
        "content_filter": "refusal",
        "error": "schema_enforcement_failed",
    }

    def start(self, usage: Usage) -> Events:
        message = {"id": self.id, "type": "message", "role": "assistant", "model": self.model, "content": []}
        counts = {"input_tokens": _uncached(usage), "output_tokens": 0}
        yield _typed("message_start", message={**message, "usage": counts})

    def open(self, part: Part) -> Events:
        blocks: dict[str, Json] = {
            "reasoning": {"type": "thinking", "thinking": "", "signature": ""},
            "tool_call": {"type": "tool_use", "id": part.id, "name": part.name, "input": {}},
        }
        yield _typed(
            "content_block_start",
            index=part.index,
            content_block=blocks.get(part.kind, {"type": "text", "text": ""}),
        )

    def delta(self, part: Part, text: str) -> Events:
        names = {
            "reasoning": ("thinking_delta", "thinking"),
            "tool_call": ("input_json_delta", "partial_json"),
        }
        kind, field = names.get(part.kind, ("text_delta", "text"))
        yield _typed("content_block_delta", index=part.index, delta={"type": kind, field: text})

    def cite(self, part: Part, passage: Passage) -> Events:
        url, title = passage.url, passage.title
        page = {"type": "web_search_result_location", "url": url, "title": title}
        document = {"type": "char_location", "document_index": passage.document, "document_title": title}
        citation = {**(page if url else document), "cited_text": passage.quote or ""}
        yield _typed(
            "content_block_delta", index=part.index, delta={"type": "citations_delta", "citation": citation}
        )

    def close(self, part: Part) -> Events:
        if part.kind == "reasoning":
            signature = {"type": "signature_delta", "signature": f"signed-{part.id}"}
            yield _typed("content_block_delta", index=part.index, delta=signature)
        yield _typed("content_block_stop", index=part.index)

    def finish(self, reason: str, usage: Usage) -> Events:
        details = _counts(
            cache_read_input_tokens=usage.cache_read_tokens,
            cache_creation_input_tokens=usage.cache_write_tokens,
            output_tokens_details=_counts(thinking_tokens=usage.reasoning_tokens),
        )
        yield _typed(
            "message_delta",
            delta={"stop_reason": reason, **self.extra},
            usage={"output_tokens": usage.output_tokens, **details, **self.cost},
        )

    def error_body(self, status: int, message: str) -> Json:
        kinds = {401: "authentication", 402: "billing", 429: "rate_limit", 500: "api"}
        kind = kinds.get(status, "overloaded" if status > 500 else "invalid_request")
        return {"type": "error", "error": {"type": f"{kind}_error", "message": message}}

    def error(self, status: int, message: str) -> bytes:
        return b"event: error\n" + super().error(status, message)


class Gemini(Dialect):
    reasons: ClassVar = {
        **dict.fromkeys(("stop", "tool_calls"), "STOP"),
        **dict.fromkeys(("content_filter", "refusal"), "SAFETY"),
        "length": "MAX_TOKENS",
        "pause": "CONTINUATION",
        "error": "MALFORMED_FUNCTION_CALL",
    }
    _signed_a_call = False

    def __init__(self, response_id: str, model: str) -> None:
        super().__init__(response_id, model)
        self._sources: list[Json] = []

    def _chunk(self, part: Json, usage: Json | None = None, **candidate: Any) -> bytes:
        candidates = [{"content": {"parts": [part], "role": "model"}, "index": 0, **candidate}]
        counted = {"usageMetadata": usage} if usage else {}
        event = _data(
            {"candidates": candidates, **counted, "modelVersion": self.model, "responseId": self.id}
        )
        return event[:-2] + b"\r\n\r\n"

    def delta(self, part: Part, text: str) -> Events:
        if part.kind != "tool_call":
            yield self._chunk({"text": text, "thought": True} if part.kind == "reasoning" else {"text": text})

    def token(self, part: Part, token: TokenLogprob) -> Events:
        chosen, *top = ({"token": each.token, "logProbability": each.logprob} for each in (token, *token.top))
        result = {"chosenCandidates": [chosen], "topCandidates": [{"candidates": top}]}
        yield self._chunk({"text": token.token}, logprobsResult=result)

    def cite(self, part: Part, passage: Passage) -> Events:
        start = len(passage.before.encode())
        source = {
            "web" if passage.url else "retrievedContext": without_none(
                uri=passage.url, title=passage.title, text=passage.quote
            )
        }
        if source not in self._sources:
            self._sources.append(source)
        segment = {"startIndex": start, "endIndex": start + len(passage.text.encode()), "text": passage.text}
        support = {"segment": segment, "groundingChunkIndices": [self._sources.index(source)]}
        grounding = {"groundingChunks": self._sources, "groundingSupports": [support] if passage.text else []}
        yield self._chunk({"text": ""}, groundingMetadata=grounding)

    def half_call(self, part: Part) -> Events:
        """Calls arrive whole, so only Vertex's streamed form can be left open."""
        yield self._chunk({"functionCall": {"id": part.id, "name": part.name, "willContinue": True}})

    def close(self, part: Part) -> Events:
        if part.kind == "tool_call" and not is_json(part.text or "{}"):
            yield from self.half_call(part)
        elif part.kind == "tool_call":
            signature = {} if self._signed_a_call else {"thoughtSignature": f"signed-{part.id}"}
            self._signed_a_call = True
            call = {"id": part.id, "name": part.name, "args": json.loads(part.text or "{}")}
            yield self._chunk({"functionCall": call, **signature})

    def finish(self, reason: str, usage: Usage) -> Events:
        token = {"continuationToken": f"continue-{self.id}"} if reason == "CONTINUATION" else {}
        counts = {
            "promptTokenCount": usage.input_tokens,
            "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
            **_counts(
                cachedContentTokenCount=usage.cache_read_tokens, thoughtsTokenCount=usage.reasoning_tokens
            ),
            **self.cost,
        }
        yield self._chunk({"text": ""}, counts, finishReason=reason, **token, **self.extra)

    def error_body(self, status: int, message: str) -> Json:
        names = {
            400: "INVALID_ARGUMENT",
            401: "UNAUTHENTICATED",
            429: "RESOURCE_EXHAUSTED",
            503: "UNAVAILABLE",
        }
        return {"error": {"code": status, "message": message, "status": names.get(status, "UNKNOWN")}}


def _interaction_event(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + _data({**fields, "event_type": kind})


class Interactions(Dialect):
    sentinel = b"event: done\ndata: [DONE]\n\n"
    reasons: ClassVar = {
        "stop": "completed",
        "tool_calls": "requires_action",
        "length": "incomplete",
        "pause": "requires_continuation",
        "error": "failed",
    }

    def _interaction(self, event: str, status: str, **fields: Any) -> bytes:
        head = {"id": self.id, "object": "interaction", "model": self.model, "status": status}
        return _interaction_event(f"interaction.{event}", interaction={**head, **fields})

    def _delta(self, part: Part, kind: str, **fields: Any) -> bytes:
        return _interaction_event("step.delta", index=part.index, delta={"type": kind, **fields})

    def start(self, usage: Usage) -> Events:
        yield self._interaction("created", "in_progress")

    def open(self, part: Part) -> Events:
        steps: dict[str, Json] = {
            "reasoning": {"type": "thought"},
            "tool_call": {"type": "function_call", "id": part.id, "name": part.name, "arguments": {}},
        }
        step = steps.get(part.kind, {"type": "model_output"})
        yield _interaction_event("step.start", index=part.index, step=step)

    def delta(self, part: Part, text: str) -> Events:
        if part.kind == "tool_call":
            yield self._delta(part, "arguments_delta", arguments=text)
        elif part.kind == "reasoning":
            yield self._delta(part, "thought_summary", content={"type": "text", "text": text})
        else:
            yield self._delta(part, "text", text=text)

    def cite(self, part: Part, passage: Passage) -> Events:
        start = len(part.text[: passage.start_in_part].encode())
        page = {"type": "url_citation", "url": passage.url, "title": passage.title}
        file = {"type": "file_citation", "file_name": passage.title, "media_id": f"file-{passage.document}"}
        span = {"start_index": start, "end_index": start + len(passage.text.encode())}
        annotation = without_none(**(page if passage.url else file), source=passage.quote, **span)
        yield self._delta(part, "text_annotation_delta", annotations=[annotation])

    def close(self, part: Part) -> Events:
        if part.kind == "reasoning":
            yield self._delta(part, "thought_signature", signature=f"signed-{part.id}")
        yield _interaction_event("step.stop", index=part.index)

    def finish(self, reason: str, usage: Usage) -> Events:
        token = {"continuation_token": f"continue-{self.id}"} if reason == "requires_continuation" else {}
        counts = {
            "total_tokens": usage.total_tokens,
            "total_input_tokens": usage.input_tokens,
            "total_cached_tokens": usage.cache_read_tokens,
            "total_output_tokens": usage.output_tokens - usage.reasoning_tokens,
            "total_thought_tokens": usage.reasoning_tokens,
        }
        yield self._interaction("completed", reason, usage={**counts, **self.cost}, **token, **self.extra)

    def error_body(self, status: int, message: str) -> Json:
        codes = {401: "unauthenticated", 402: "insufficient_quota", 429: "too_many_requests"}
        code = codes.get(status, "service_unavailable" if status >= 500 else "invalid_argument")
        return {"error": {"code": code, "message": message}}

    def error(self, status: int, message: str) -> bytes:
        return _interaction_event("error", **self.error_body(status, message))


_EXCEPTIONS = {
    401: "UnrecognizedClient",
    402: "ServiceQuotaExceeded",
    403: "AccessDenied",
    404: "ResourceNotFound",
    408: "ModelTimeout",
    424: "ModelStreamError",
    429: "Throttling",
    500: "InternalServer",
}


def _frame(message_type: str, name: str, payload: Json) -> bytes:
    fields = {
        f":{message_type}-type": name,
        ":content-type": "application/json",
        ":message-type": message_type,
    }
    headers = b"".join(
        bytes([len(field)]) + field.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for field, value in fields.items()
    )
    body = compact_json(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = lengths + struct.pack(">I", crc32(lengths)) + headers + body
    return frame + struct.pack(">I", crc32(frame))


def _event(name: str, **payload: Any) -> bytes:
    return _frame("event", name, payload)


def _exception_name(status: int) -> str:
    return _EXCEPTIONS.get(status, "ServiceUnavailable" if status > 500 else "Validation") + "Exception"


class Converse(Dialect):
    content_type = "application/vnd.amazon.eventstream"
    request_id_header = "x-amzn-requestid"
    # The format has no keep-alive, but its readers skip an event that they do not know.
    ping = _event("ping")
    cites_whole_blocks = True
    reasons: ClassVar = {
        "stop": "end_turn",
        "tool_calls": "tool_use",
        "length": "max_tokens",
        "content_filter": "content_filtered",
        "error": "malformed_model_output",
    }

    def start(self, usage: Usage) -> Events:
        yield _event("messageStart", role="assistant")

    def open(self, part: Part) -> Events:
        if part.kind == "tool_call":
            start = {"toolUse": {"toolUseId": part.id, "name": part.name}}
            yield _event("contentBlockStart", contentBlockIndex=part.index, start=start)

    def delta(self, part: Part, text: str) -> Events:
        deltas = {
            "reasoning": {"reasoningContent": {"text": text}},
            "tool_call": {"toolUse": {"input": text}},
        }
        yield _event(
            "contentBlockDelta", contentBlockIndex=part.index, delta=deltas.get(part.kind, {"text": text})
        )

    def cite(self, part: Part, passage: Passage) -> Events:
        url, title, quote = passage.url, passage.title, passage.quote
        location = {"web": {"url": url}} if url else {"documentChar": {"documentIndex": passage.document}}
        citation = {"title": title, "sourceContent": [{"text": quote or ""}], "location": location}
        yield _event("contentBlockDelta", contentBlockIndex=part.index, delta={"citation": citation})

    def close(self, part: Part) -> Events:
        if part.kind == "reasoning":
            signature = {"reasoningContent": {"signature": f"signed-{part.id}"}}
            yield _event("contentBlockDelta", contentBlockIndex=part.index, delta=signature)
        yield _event("contentBlockStop", contentBlockIndex=part.index)

    def finish(self, reason: str, usage: Usage) -> Events:
        yield _event("messageStop", stopReason=reason, **self.extra)
        counts = {"inputTokens": _uncached(usage), "outputTokens": usage.output_tokens}
        counts |= _counts(
            cacheReadInputTokens=usage.cache_read_tokens, cacheWriteInputTokens=usage.cache_write_tokens
        )
        yield _event(
            "metadata",
            usage={**counts, "totalTokens": sum(counts.values()), **self.cost},
            metrics={"latencyMs": 1},
        )

    def error_headers(self, status: int) -> Mapping[str, str]:
        is_named = status in _EXCEPTIONS or status in (400, 503)
        return {"x-amzn-errortype": _exception_name(status)} if is_named else {}

    def error_body(self, status: int, message: str) -> Json:
        return {"message": message}

    def error(self, status: int, message: str) -> bytes:
        name = _exception_name(status)
        return _frame("exception", name[0].lower() + name[1:], self.error_body(status, message))


DIALECTS: dict[str, Callable[[str, str], Dialect]] = {
    "openai-chat": Chat,
    "openai-responses": Responses,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "bedrock-converse": Converse,
    "gemini-interactions": Interactions,
}
