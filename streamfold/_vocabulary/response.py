"""An answer, finished or not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from decimal import Decimal
from typing import Any, ClassVar, TypeVar, get_args, overload

import attrs

from .._schema.typed_answer import converter_of, without_fence
from .._schema.validation import Schema
from .bills import Bill, load_bills, save_bills, total_cost
from .blocks import Block, Reasoning, Refusal, Text, ToolCall, answer_text, block_from_dict
from .chunks import PARTIAL_REASONS, FinishReason, ResumeMethod
from .citations import Citation, citation_from_dict
from .errors import ParseError, PartialResponseError, StreamfoldError, error_identity
from .headers import NO_HEADERS
from .jsontext import Json, parse_json
from .logprobs import TokenLogprob, logprob_from_dict
from .pickling import with_pickle_defaults
from .saved import check_header, damaged, error_from_dict, header, optional, required
from .usage import Usage, load_usage, save_usage

Model = TypeVar("Model")

_PLAIN_FIELDS: dict[str, type] = {
    "finish_reason": str,
    "raw_finish_reason": str,
    "host": str,
    "model": str,
    "id": str,
    "request_id": str,
    "time_to_first_token": float,
    "duration": float,
}


@with_pickle_defaults
@attrs.frozen(repr=False)
class Response:
    """An answer, finished or not. It is immutable. Append it to `messages` to continue the conversation.

    Args:
        blocks, citations, logprobs, billed_usage: See the properties of these names.
        schema: What `parse` uses by default.
        bills: streamfold's own record of each request, for `estimate_cost`.

    Attributes:
        usage: The token counts, or `None` if the host reported none.
        finish_reason: Why it ended, in the same words for every host. `None` while it is arriving.
        raw_finish_reason: The provider's own word, if it gave one.
        error: What went wrong, or `None`.
        host: The name of the host that answered, which may be a fallback.
        model: The model, as the host names it.
        id: The host's id for the answer.
        request_id: The host's id for the HTTP request.
        attempts: How many requests were sent, with retries and fallbacks.
        time_to_first_token: Seconds from the first request to the first content.
        duration: Seconds from the first request to the end.
        headers: The HTTP response's headers, by name in any case, without cookies. They are not saved by
            `to_dict`.
        extra: The host's fields that streamfold has no name for.
        resumes: The method of each time that the answer was resumed after a cut.
        role: Always "assistant", so that every entry of a history has one.
    """

    role: ClassVar[str] = "assistant"
    # A snapshot passes a lazy iterable, so that taking one copies no text.
    _blocks: Iterable[Block] = attrs.field(default=(), eq=tuple)
    usage: Usage | None = attrs.field(default=None, kw_only=True)
    finish_reason: FinishReason | None = attrs.field(default=None, kw_only=True)
    raw_finish_reason: str | None = attrs.field(default=None, kw_only=True)
    error: StreamfoldError | None = attrs.field(default=None, kw_only=True, eq=error_identity)
    host: str | None = attrs.field(default=None, kw_only=True)
    model: str | None = attrs.field(default=None, kw_only=True)
    id: str | None = attrs.field(default=None, kw_only=True)
    request_id: str | None = attrs.field(default=None, kw_only=True)
    attempts: int = attrs.field(default=1, kw_only=True)
    time_to_first_token: float | None = attrs.field(default=None, kw_only=True, eq=False)
    duration: float | None = attrs.field(default=None, kw_only=True, eq=False)
    _billed_usage: Usage | None = attrs.field(default=None, kw_only=True, eq=False)
    _schema: Schema | None = attrs.field(default=None, kw_only=True, eq=False)
    _citations: Iterable[Citation] = attrs.field(default=(), kw_only=True, eq=tuple)
    _logprobs: Iterable[TokenLogprob] = attrs.field(default=(), kw_only=True, eq=tuple)
    headers: Mapping[str, str] = attrs.field(default=NO_HEADERS, kw_only=True, eq=False)
    extra: Json = attrs.field(factory=dict, kw_only=True, eq=False)
    resumes: tuple[ResumeMethod, ...] = attrs.field(default=(), kw_only=True)
    _bills: tuple[Bill, ...] = attrs.field(default=(), kw_only=True, eq=False)

    @property
    def blocks(self) -> tuple[Block, ...]:
        """Every block in order, unfinished ones included."""
        return tuple(self._blocks)

    @property
    def text(self) -> str:
        """The text blocks, joined."""
        return "".join([block.text for block in self._blocks if isinstance(block, Text)])

    @property
    def reasoning(self) -> str:
        """The reasoning blocks, joined."""
        return "".join([block.text for block in self._blocks if isinstance(block, Reasoning)])

    @property
    def refusal(self) -> str:
        """The refusal blocks, joined."""
        return "".join([block.text for block in self._blocks if isinstance(block, Refusal)])

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        """The complete calls only. Half calls stay in `blocks`."""
        return tuple(block for block in self._blocks if isinstance(block, ToolCall) and block.complete)

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that the answer cites, in the order in which they arrived."""
        return tuple(self._citations)

    @property
    def logprobs(self) -> tuple[TokenLogprob, ...]:
        """Each token with its probability, if the call asked for `logprobs`."""
        return tuple(self._logprobs)

    @property
    def billed_usage(self) -> Usage | None:
        """All that the hosts reported: `usage`, plus discarded attempts, resumed pieces and compaction.

        A request that was cancelled before the host's last count has an estimate here.
        """
        return self._billed_usage or self.usage

    @property
    def done(self) -> bool:
        """Whether the answer has ended, whole or not."""
        return self.finish_reason is not None

    @property
    def partial(self) -> bool:
        """Whether the answer was cut, failed, was cancelled or was stopped for repeating itself."""
        return self.finish_reason in PARTIAL_REASONS

    def estimate_cost(self) -> Decimal | None:
        """Work out what the answer cost, with every request that was billed, each at its own model's price.

        Returns:
            US dollars: what the hosts reported, or else list prices. What a host never counted, as after a
            cancel or a cut, is estimated from its length. `None` if nothing was billed or a price is unknown.

        Raises:
            ConfigError: A list price is needed, and the `cost` extra is not installed.
        """
        return total_cost(bills_of(self))

    @overload
    def parse(self, schema: type[Model]) -> Model: ...

    @overload
    def parse(self, schema: Schema | None = None) -> Any: ...

    def parse(self, schema: Any = None) -> Any:
        """Read the answer's text as JSON. It may be inside one code fence.

        Args:
            schema: A type, or a JSON Schema dict. By default, the call's `schema`.

        Returns:
            An instance of the type, or plain JSON values for a dict or no schema.

        Raises:
            ParseError: The answer is not whole, is not JSON or does not fit the schema.
            ConfigError: `schema` is not a type that streamfold can describe.
        """
        schema = self._schema if schema is None else schema
        if self.finish_reason not in ("stop", "tool_calls", "other"):
            ending = f"finished with {self.finish_reason!r}" if self.done else "is still arriving"
            raise self._parse_error(f"the answer {ending}, so it is not a whole value") from self.error
        try:
            value = parse_json(without_fence(answer_text(self._blocks)))
        except ValueError as error:
            problem = "it calls a tool: see tool_calls" if self.tool_calls else error
            raise self._parse_error(f"the answer is not JSON ({problem})") from None
        if schema is None:
            return value
        convert = converter_of(schema)
        try:
            return convert(value)
        except Exception as error:  # the class's own checks may raise anything
            raise self._parse_error(f"the answer does not fit the schema ({error})") from error

    @property
    def parse_error(self) -> ParseError | None:
        """What `parse()` would raise. `None` if the answer fits, or was asked for with no schema."""
        try:
            if self._schema is not None:
                self.parse()
        except ParseError as error:
            return error
        return None

    def _parse_error(self, problem: str) -> ParseError:
        raw = self.text or self.refusal
        error = ParseError(f"{problem}: {raw[:200]!r}", host=self.host, request_id=self.request_id, body=raw)
        error.response = self
        return error

    def to_dict(self) -> Json:
        """Convert the response for saving.

        Returns:
            Versioned JSON values, with the replay state. `from_dict` reads them.
        """
        when_set = {
            "citations": [citation.to_dict() for citation in self._citations],
            "logprobs": [token.to_dict() for token in self._logprobs],
            "extra": deepcopy(self.extra),
            "billed_usage": self._billed_usage and save_usage(self._billed_usage),
            "resumes": list(self.resumes),
            "bills": save_bills(self._bills),
        }
        return {
            **header("response"),
            "blocks": [block.to_dict() for block in self._blocks],
            "usage": save_usage(self.usage) if self.usage else None,
            "error": self.error.to_dict() if self.error else None,
            "attempts": self.attempts,
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            **{name: value for name, value in when_set.items() if value},
        }

    @classmethod
    def from_dict(cls, data: Json) -> Response:
        """Load a saved response.

        Args:
            data: What `to_dict` returned.

        Returns:
            A response equal to the one that was saved. It has no `headers`, and no schema for `parse`.

        Raises:
            SavedDataError: The data is damaged, or was written by a newer streamfold.
        """
        check_header(data, "response")
        if "finish_reason" not in data or data["finish_reason"] not in (None, *get_args(FinishReason)):
            raise damaged(f"'finish_reason' is missing or unknown: {data.get('finish_reason')!r}")
        usage, error = optional(data, "usage", dict), optional(data, "error", dict)
        billed = optional(data, "billed_usage", dict)
        response = cls(
            tuple(map(block_from_dict, required(data, "blocks", list))),
            usage=None if usage is None else load_usage(usage),
            billed_usage=None if billed is None else load_usage(billed),
            error=None if error is None else error_from_dict(error),
            attempts=required(data, "attempts", int),
            citations=tuple(map(citation_from_dict, optional(data, "citations", list) or ())),
            logprobs=tuple(map(logprob_from_dict, optional(data, "logprobs", list) or ())),
            extra=deepcopy(optional(data, "extra", dict)) or {},
            bills=load_bills(data),
            resumes=tuple(optional(data, "resumes", list) or ()),
            **{name: optional(data, name, kind) for name, kind in _PLAIN_FIELDS.items()},
        )
        if response.error:
            response.error.response = response
        return response

    def __repr__(self) -> str:
        shown = {
            "text": self.text,
            "refusal": self.refusal,
            "tool_calls": [f"{call.name}({call.arguments})" for call in self.tool_calls],
            "finish_reason": self.finish_reason,
            "error": self.error,
            "parse_error": misfit_to_show(self),
            "model": self.model,
        }
        members = (f"{name}={value!r}" for name, value in shown.items() if value or name == "text")
        return f"Response({', '.join(members)})"

    def _repr_html_(self) -> str:
        from .._rendering.page import response_html  # most programs have no notebook

        return response_html(self)


def misfit_to_show(response: Response) -> ParseError | None:
    """Its `parse_error`, if it would otherwise look like a good final answer."""
    is_final = response.finish_reason in ("stop", "other") and not response.tool_calls
    return response.parse_error if is_final else None


def bills_of(response: Response) -> tuple[Bill, ...]:
    usage = response.billed_usage
    return response._bills or ((Bill(response.host, response.model, usage),) if usage else ())


def failure_of(response: Response) -> StreamfoldError | None:
    """The error to raise for a finished response, or `None` if it is whole."""
    if not response.partial and response.error is None:
        return None
    cause = response.error or StreamfoldError(f"the answer finished with {response.finish_reason!r}")
    cause.response = cause.response or response
    if response.finish_reason not in ("interrupted", "repetition"):
        return cause
    error = PartialResponseError(
        f"the answer is incomplete: {cause.message}",
        host=cause.host,
        status_code=cause.status_code,
        request_id=cause.request_id,
        body=cause.body,
    )
    error.response, error.__cause__ = response, cause
    return error
