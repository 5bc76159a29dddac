"""Stream a language model's answer into Python: no hang, no silent cut, nothing run twice."""

from ._client.batch import BatchInterrupted
from ._client.chat import Chat
from ._client.client import Client, complete, stream
from ._client.stream import Run, Stream
from ._client.tools.definition import make_tool
from ._engine.spending import SpendLimit
from ._pipeline.accumulator import Accumulator, collect_text, fold
from ._pipeline.framer import ServerSentEvent
from ._pipeline.mapping import map_event_stream
from ._pipeline.pull import parse_event_stream
from ._providers.adapter import Adapter, Cure, Endpoint, Host, HttpRequest
from ._providers.response.builder import ResponseBuilder
from ._providers.response.parser import StreamParser, parse_stream
from ._providers.response.reader import EventReader
from ._providers.to_openai import to_openai
from ._vocabulary.attachments import Document, Image
from ._vocabulary.blocks import Block, Opaque, Reasoning, Refusal, Replay, Text, ToolCall
from ._vocabulary.chunks import (
    BlockDropped,
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    FinishReason,
    ReasoningDelta,
    RefusalDelta,
    ResponseStart,
    Restart,
    TextDelta,
    ToolCallDelta,
    UsageUpdate,
)
from ._vocabulary.citations import Citation
from ._vocabulary.conversation import dumps, loads
from ._vocabulary.errors import (
    AnswerInProgressError,
    AnswerStoreError,
    AuthenticationError,
    BadRequestError,
    ConfigError,
    ContentPolicyError,
    ContextOverflowError,
    GenerationError,
    LimitExceededError,
    ParseError,
    PartialResponseError,
    PartialResponseWarning,
    ProtocolError,
    ProviderConnectionError,
    QuotaExceededError,
    RateLimitError,
    RepetitionError,
    SavedDataError,
    ServerError,
    SpendLimitError,
    StreamCancelledError,
    StreamConsumedError,
    StreamfoldError,
    StreamTimeoutError,
    TruncatedStreamError,
    TurnLimitError,
)
from ._vocabulary.logprobs import TokenLogprob
from ._vocabulary.messages import Message, ToolResult
from ._vocabulary.prompt import Prompt, Tool
from ._vocabulary.response import Response
from ._vocabulary.settings import Failover, Limits, Rate, Resume, Retry, Timeouts
from ._vocabulary.status import (
    CapLowered,
    FallingBack,
    Pacing,
    Resuming,
    Retrying,
    Status,
    Trimming,
    WaitingFirstToken,
)
from ._vocabulary.usage import Usage
from ._vocabulary.version import VERSION as _VERSION

__version__ = _VERSION
#: The earlier name of `ResponseBuilder`.
Draft = ResponseBuilder

__all__ = [
    "Accumulator",
    "Adapter",
    "AnswerInProgressError",
    "AnswerStoreError",
    "AuthenticationError",
    "BadRequestError",
    "BatchInterrupted",
    "Block",
    "BlockDropped",
    "BlockEnd",
    "BlockStart",
    "CapLowered",
    "Chat",
    "Chunk",
    "Citation",
    "Client",
    "ConfigError",
    "ContentPolicyError",
    "ContextOverflowError",
    "Cure",
    "Document",
    "Draft",
    "Endpoint",
    "EventReader",
    "Failover",
    "FallingBack",
    "Finish",
    "FinishReason",
    "GenerationError",
    "Host",
    "HttpRequest",
    "Image",
    "LimitExceededError",
    "Limits",
    "Message",
    "Opaque",
    "Pacing",
    "ParseError",
    "PartialResponseError",
    "PartialResponseWarning",
    "Prompt",
    "ProtocolError",
    "ProviderConnectionError",
    "QuotaExceededError",
    "Rate",
    "RateLimitError",
    "Reasoning",
    "ReasoningDelta",
    "Refusal",
    "RefusalDelta",
    "RepetitionError",
    "Replay",
    "Response",
    "ResponseBuilder",
    "ResponseStart",
    "Restart",
    "Resume",
    "Resuming",
    "Retry",
    "Retrying",
    "Run",
    "SavedDataError",
    "ServerError",
    "ServerSentEvent",
    "SpendLimit",
    "SpendLimitError",
    "Status",
    "Stream",
    "StreamCancelledError",
    "StreamConsumedError",
    "StreamParser",
    "StreamTimeoutError",
    "StreamfoldError",
    "Text",
    "TextDelta",
    "Timeouts",
    "TokenLogprob",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "Trimming",
    "TruncatedStreamError",
    "TurnLimitError",
    "Usage",
    "UsageUpdate",
    "WaitingFirstToken",
    "collect_text",
    "complete",
    "dumps",
    "fold",
    "loads",
    "make_tool",
    "map_event_stream",
    "parse_event_stream",
    "parse_stream",
    "stream",
    "to_openai",
]

for _name in __all__:
    # Tracebacks then name the class that the user can catch.
    if isinstance(_member := globals()[_name], type) and issubclass(_member, BaseException):
        _member.__module__ = __name__
