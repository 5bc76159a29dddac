"""The error tree."""

# Annotations here are not postponed: these classes name `streamfold` as their module, and
# `typing.get_type_hints` would look for `ClassVar` there.

import re
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .response import Response

_LONGEST_LINE = 600


def one_line(text: str) -> str:
    """Make a server's text safe for a log or a terminal: one short line with no control characters."""
    line = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text[: 8 * _LONGEST_LINE]).strip()
    line = line.encode("utf-8", "replace").decode()
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "..."


class StreamfoldError(Exception):
    """The base class of every streamfold error.

    Attributes:
        response: What had arrived when the call failed, or `None` if no call was made.
        transient: Whether the same request may succeed later.
        summary: A fixed sentence that is safe to show to a visitor. It never quotes the host.
    """

    summary: ClassVar[str] = "The request failed."
    transient: bool = False
    #: Where the request went, redacted, if the host refused it or did not answer in its format.
    _url: str | None = None

    def __init__(
        self,
        message: str,
        *,
        host: str | None = None,
        status_code: int | None = None,
        request_id: str | None = None,
        body: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        """Each argument becomes an attribute, and is `None` where there is none.

        Args:
            message: The cause alone, in the host's words if it gave any. `str()` adds the host, the
                status and the URL.
            host: The name of the host that was asked.
            status_code: The HTTP status.
            request_id: The host's id for the request, which its support will ask for.
            body: The host's error body, or the text that could not be read.
            retry_after: The seconds that the host asked us to wait.
        """
        super().__init__()
        self.message = message
        self.host = host
        self.status_code = status_code
        self.request_id = request_id
        self.body = body
        self.retry_after = retry_after
        self.response: Response | None = None

    @property
    def args(self) -> tuple[str]:  # type: ignore[override]
        """`(str(self),)`. It is computed, so that it holds no key that was redacted from `message`."""
        return (str(self),)

    def __str__(self) -> str:
        notes = []
        if self.status_code:
            notes.append(f"HTTP {self.status_code}")
        if self.retry_after:
            notes.append(f"retry after {self.retry_after:g} s")
        if self._url:
            notes.append(self._url)
        prefix = f"{self.host}: " if self.host else ""
        return prefix + one_line(self.message) + (f" ({', '.join(notes)})" if notes else "")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        state = dict(vars(self))
        if isinstance(self.__cause__, StreamfoldError):
            state["__cause__"] = self.__cause__
        return type(self), (self.message,), state

    def to_dict(self) -> dict[str, Any]:
        """Convert the error for a log or a database.

        Returns:
            The class's name as `type`, the message and the details, as JSON values. `response` is left out.
        """
        details = {name: getattr(self, name) for name in SAVED_DETAILS if hasattr(self, name)}
        if self._url:
            details["url"] = self._url
        return {"type": type(self).__name__, "message": self.message, **details}


SAVED_DETAILS: dict[str, type] = {
    "host": str,
    "status_code": int,
    "request_id": str,
    "body": str,
    "retry_after": float,
    "transient": bool,
    "unreachable": bool,
    "clock": str,
    "input_tokens": int,
    "requested_output_tokens": int,
    "context_limit": int,
}


def error_identity(error: StreamfoldError | None) -> tuple[type, str] | None:
    """What makes two errors equal inside a chunk or a response; exceptions compare by identity."""
    return None if error is None else (type(error), str(error))


class ConfigError(StreamfoldError, ValueError):
    """An argument or a setting is wrong.

    If the constructor, `stream` or `run` raises it, nothing was sent. If reading a stream does, a request may
    have been sent and billed: an earlier attempt or turn, or one after which a hook of your `session` raised.
    """

    summary = "The request is not set up correctly."


class AuthenticationError(StreamfoldError):
    """The key is missing, wrong or not allowed to do this."""

    summary = "The model's provider did not accept the credentials."


class RateLimitError(StreamfoldError):
    """Too many requests or tokens for now."""

    summary = "The model's provider is limiting requests."
    transient = True


class QuotaExceededError(StreamfoldError):
    """The credit or the daily quota is spent, so a short wait will not help."""

    summary = "The quota with the model's provider is used up."


class SpendLimitError(StreamfoldError):
    """A call's `spend_limit` is reached, so its next request was not sent."""

    summary = "The spending limit has been reached."


class BadRequestError(StreamfoldError):
    """The host rejected the request, for example for an unknown model."""

    summary = "The model's provider rejected the request."


class ContentPolicyError(BadRequestError):
    """The host's safety system rejected the prompt."""

    summary = "The model's provider rejected the request under its content policy."


class ContextOverflowError(BadRequestError):
    """The request does not fit the model's context. A number that the host did not give is `None`.

    Attributes:
        input_tokens: The size of the prompt.
        requested_output_tokens: The output cap that was asked for.
        context_limit: The size of the model's context.
    """

    summary = "The conversation is too long for the model."
    input_tokens: int | None = None
    requested_output_tokens: int | None = None
    context_limit: int | None = None


class ServerError(StreamfoldError):
    """The host failed or is overloaded."""

    summary = "The model's provider is overloaded or failing."
    transient = True


class ProviderConnectionError(StreamfoldError):
    """The connection could not be made, or broke.

    Attributes:
        unreachable: Whether the port refused the connection, or the name has no address.
    """

    summary = "The connection to the model's provider failed."
    transient = True
    unreachable: bool = False


class StreamTimeoutError(StreamfoldError):
    """A timeout expired.

    Attributes:
        clock: The name of its field in `Timeouts`, such as `"idle"`.
    """

    summary = "The model took too long."
    transient = True
    clock: str | None = None


class TruncatedStreamError(StreamfoldError):
    """The body ended before the provider's terminal frame."""

    summary = "The answer was cut off."
    transient = True


class ProtocolError(StreamfoldError):
    """The peer sent something other than the wire format, such as a redirect or an HTML page.

    It is `transient` if one event is damaged in a stream that was sound until then.
    """

    summary = "The model's provider sent something unreadable."


class LimitExceededError(ProtocolError):
    """An event or the whole body is larger than `Limits` allows."""

    summary = "The answer was too large."


class GenerationError(StreamfoldError):
    """The provider declared the turn failed, or ended it with a tool call that is not JSON."""

    summary = "The model failed to produce a valid answer."


class RepetitionError(StreamfoldError):
    """The model repeated itself for longer than `Limits.repetition_chars`."""

    summary = "The model kept repeating itself and was stopped."


class StreamCancelledError(StreamfoldError):
    """The caller stopped the stream."""

    summary = "The answer was stopped."


class PartialResponseError(StreamfoldError):
    """Only part of the answer arrived. `response` holds it and `__cause__` says why."""

    summary = "The answer is incomplete."


class ParseError(StreamfoldError, ValueError):
    """An answer or a call's arguments are not the JSON that was asked for. `body` is the raw text."""

    summary = "The model's answer did not have the expected form."


class TurnLimitError(StreamfoldError):
    """A tool loop reached `max_turns` before the model gave its answer."""

    summary = "The model did not finish within the allowed number of turns."


class StreamConsumedError(StreamfoldError, RuntimeError):
    """A stream was read a second time."""


class SavedDataError(StreamfoldError, ValueError):
    """Saved data is damaged or from a newer streamfold, or a chat or a checkpoint cannot be written."""


class AnswerInProgressError(StreamfoldError):
    """A chat is already in a run, or `Answers` has a live or reserved answer there. Nothing was sent."""

    summary = "An answer is already in progress."


class AnswerStoreError(StreamfoldError):
    """The database, SQLite file or Redis server behind `Answers` cannot be used."""

    summary = "The answer cannot be shown right now."
    transient = True


class PartialResponseWarning(UserWarning):
    """A partial answer was returned because of `allow_partial=True`."""
