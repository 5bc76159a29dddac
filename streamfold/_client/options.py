"""A call's options, and their checks."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypedDict, TypeVar, cast

from .._engine.outgoing import OnRequest
from .._engine.spec import EventListener
from .._engine.spending import SpendLimit
from .._pipeline.output import is_only_text
from .._schema.validation import Schema
from .._vocabulary.blocks import ToolCall
from .._vocabulary.conversation import Entry, Messages, System
from .._vocabulary.errors import ConfigError
from .._vocabulary.jsontext import Json, copy_json, merge_json
from .._vocabulary.prompt import EFFORTS, TOOL_MODES, Tool
from .._vocabulary.response import Response
from .._vocabulary.settings import Rate, Resume, Timeouts

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])
ToolLike = Tool | Mapping[str, Any] | Callable[..., Any]
BeforeTurn = Callable[[list[Entry]], Messages | Awaitable[Messages]]
OnToolError = Callable[[ToolCall, Exception], object]

_MOST_ALTERNATIVES = 20
_OWN_TOOL_CHOICE = "a host's own form goes in extra_body={'tool_choice': ...}"


class Defaults(TypedDict, total=False):
    """The keywords of `Client.stream` that a client takes as defaults."""

    system: System | None
    tools: Iterable[ToolLike] | None
    tool_choice: str | ToolLike | None
    schema: Schema | None
    schema_retries: int | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Iterable[str] | None
    reasoning: str | int | None
    seed: int | None
    logprobs: bool | int | None
    cache: bool | None
    extra_body: Mapping[str, Any] | None
    extra_headers: Mapping[str, str] | None
    max_retries: int | None
    stall_hints: Timeouts | None
    on_event: EventListener | None
    on_request: OnRequest | None
    spend_limit: SpendLimit | None


class CallOptions(Defaults, total=False):
    """The keywords of `Client.stream`, for the functions that pass them on."""

    resume: bool | Resume | None
    continue_from: Response | None


class _UnknownOptionError(ConfigError, TypeError):
    """Also a `TypeError`, which Python raises for an unknown keyword. Pickles of 0.2.0 name this class."""


class _KeywordError(_UnknownOptionError):
    """It goes by the name that a caller can catch, so a pickle cannot find it by its name."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _keyword_error, *super().__reduce__()[1:]


_KeywordError.__name__ = _KeywordError.__qualname__ = "ConfigError"
_KeywordError.__module__ = "streamfold"


def _keyword_error(message: str) -> ConfigError:
    return _KeywordError(message)


def check_keywords(names: Iterable[str], known: tuple[str, ...]) -> None:
    if unknown := [name for name in names if name not in known]:
        from .keywords import advice_for

        problems = (f"there is no option {name!r} here: {advice_for(name, known)}" for name in unknown)
        raise _keyword_error("; ".join(problems))


def known_keywords(method: Function) -> Function:
    """Reject an unknown keyword with advice on what to use. Type checkers still see the signature."""
    code = method.__code__
    known = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    if code.co_flags & inspect.CO_VARKEYWORDS:
        known += tuple(Defaults.__annotations__)

    @wraps(method)
    def checked(*arguments: Any, **options: Any) -> Any:
        check_keywords(options, known)
        return method(*arguments, **options)

    return cast(Function, checked)


def with_defaults(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """`own` replaces the defaults, except that the two options which are dicts merge."""
    options = {**defaults, **own}
    if defaults.get("extra_body") and own.get("extra_body") is not None:
        options["extra_body"] = merge_json(defaults["extra_body"], check_extra_body(own["extra_body"]))
    if defaults.get("extra_headers") and isinstance(own.get("extra_headers"), Mapping):
        options["extra_headers"] = {**defaults["extra_headers"], **own["extra_headers"]}
    return options


def of_type(name: str, value: Value, kind: type) -> Value:
    if value is not None and not isinstance(value, kind):
        raise ConfigError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def check_callback(name: str, callback: Value) -> Value:
    if callback is not None and (not callable(callback) or inspect.iscoroutinefunction(callback)):
        raise ConfigError(f"{name} must be a plain function: it is called on the thread that reads")
    return callback


def positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ConfigError(f"{name} must be a whole number above 0, not {value!r}")
    return value


def check_schema_retries(count: int | None) -> int:
    if count is not None and (type(count) is not int or count < 0):
        raise ConfigError(f"schema_retries must be a whole number from 0 up, not {count!r}")
    return count or 0


def check_sampling(name: str, value: float | None) -> float | None:
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf
    ):
        raise ConfigError(f"{name} must be a number from 0 up, not {value!r}")
    return value


def check_resume(resume: bool | Resume | None) -> bool | Resume:
    if not isinstance(resume, bool | Resume | None):
        raise ConfigError(f"resume must be True, False or a Resume, not {resume!r}")
    return resume or False


def check_rate(rate: bool | Rate | None) -> Rate | None:
    """`None` if pacing is off."""
    if not isinstance(rate, bool | Rate | None):
        raise ConfigError(f"rate must be True, False or a Rate, such as Rate(requests=60), not {rate!r}")
    return rate if isinstance(rate, Rate) else None if rate is False else Rate()


def check_earlier(earlier: Response | None) -> Response | None:
    """The answer to continue, or `None` if it has no text and so is simply asked for again."""
    of_type("continue_from", earlier, Response)
    if earlier is None:
        return None
    if earlier.done and not earlier.partial and earlier.finish_reason != "length":
        raise ConfigError(
            f"continue_from needs a partial or 'length' answer, and this one ended with "
            f"{earlier.finish_reason!r}: append it to messages and ask for more"
        )
    if not is_only_text(earlier.blocks):
        raise ConfigError(
            "continue_from continues text only, and this answer holds a tool call, a server-side tool or a "
            "refusal: append it to messages instead"
        )
    return earlier if earlier.text.strip() else None


def check_stop(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    if stop is None:
        return ()
    sequences = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
    if not all(sequence and isinstance(sequence, str) for sequence in sequences):
        raise ConfigError(f"stop must be a string or a list of strings, none of them empty, not {stop!r}")
    return sequences


def check_reasoning(reasoning: str | int | None) -> str | int | None:
    if type(reasoning) is int and reasoning >= 0:
        return reasoning or "none"
    word = reasoning.strip().lower() if isinstance(reasoning, str) else reasoning
    if word is not None and word not in EFFORTS:
        raise ConfigError(
            f"reasoning must be a token budget or one of {', '.join(EFFORTS)}, not {reasoning!r}"
        )
    return word


def check_seed(seed: int | None) -> int | None:
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, int)):
        raise ConfigError(f"seed must be a whole number, not {seed!r}")
    return seed


def check_logprobs(logprobs: bool | int | None) -> int | None:
    """The number of alternatives for each token, or `None` for no logprobs."""
    if logprobs is None or isinstance(logprobs, bool):
        return 0 if logprobs else None
    if not isinstance(logprobs, int) or not 0 <= logprobs <= _MOST_ALTERNATIVES:
        raise ConfigError(
            f"logprobs must be True or a count from 0 to {_MOST_ALTERNATIVES}, not {logprobs!r}"
        )
    return logprobs


def check_extra_body(extra_body: Mapping[str, Any] | None) -> Json:
    of_type("extra_body", extra_body, Mapping)
    copied: Json = copy_json(dict(extra_body or {}), "extra_body")
    return copied


def check_tool_choice(choice: Any, tools: tuple[Tool | Json, ...]) -> str | Tool | None:
    if isinstance(choice, Mapping):  # in OpenAI's or Anthropic's format
        named = choice["function"] if isinstance(choice.get("function"), Mapping) else choice
        if choice.get("disable_parallel_tool_use"):
            warnings.warn(f"disable_parallel_tool_use is not sent: {_OWN_TOOL_CHOICE}", stacklevel=2)
        choice = named.get("name") or choice.get("type") or repr(choice)
    by_name = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
    if choice == "any" and choice not in by_name:
        choice = "required"
    if choice is None or (not tools and choice in ("auto", "none")):
        return None
    if not tools:
        raise ConfigError("tool_choice needs tools")
    if choice in TOOL_MODES:
        return str(choice)
    name = choice.name if isinstance(choice, Tool) else getattr(choice, "__name__", choice)
    if not isinstance(name, str) or name not in by_name:
        choices = ", ".join([*TOOL_MODES, *by_name])
        raise ConfigError(f"tool_choice must be one of {choices}, not {name!r}; {_OWN_TOOL_CHOICE}")
    return by_name[name]
