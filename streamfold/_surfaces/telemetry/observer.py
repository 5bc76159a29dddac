"""The spans of one stream or run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from time import time_ns
from typing import Any

from opentelemetry import context, metrics, trace

from ..._engine.reporter import Items, Watched, WatchedCall, logger
from ..._engine.source import AttemptStart
from ..._vocabulary.blocks import ToolCall
from ..._vocabulary.chunks import Finish
from ..._vocabulary.errors import StreamfoldError
from ..._vocabulary.jsontext import Json, without_none
from ..._vocabulary.messages import ToolResult
from ..._vocabulary.status import Status
from ..._vocabulary.version import VERSION
from . import conventions

# The bucket boundaries that the conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]

#: A `Finish` or a `ToolResult`, or the exception that left neither.
Outcome = Finish | ToolResult | BaseException


class Telemetry:
    """What all streams share."""

    def __init__(self, tracer_provider: Any, meter_provider: Any, capture_content: bool) -> None:
        self.capture_content = capture_content
        self.tracer = trace.get_tracer("streamfold", VERSION, tracer_provider)
        meter = metrics.get_meter("streamfold", VERSION, meter_provider)

        def histogram(name: str, unit: str, boundaries: Any) -> metrics.Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=boundaries)

        self._duration = histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self._first_chunk = histogram("gen_ai.client.operation.time_to_first_chunk", "s", _SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", _TOKENS)

    def record_call(self, attributes: Json, seconds: float) -> None:
        labels = {name: attributes[name] for name in conventions.METRIC_ATTRIBUTES if name in attributes}
        self._duration.record(seconds, labels)
        if first_chunk := attributes.get("gen_ai.response.time_to_first_chunk"):
            self._first_chunk.record(first_chunk, labels)
        for kind in ("input", "output"):
            if count := attributes.get(f"gen_ai.usage.{kind}_tokens"):
                self._tokens.record(count, {**labels, "gen_ai.token.type": kind})


class _OpenSpan:
    def __init__(self, span: trace.Span, attributes: Json, describe: Callable[[Any], Json]) -> None:
        self.span = span
        self.attributes = attributes
        #: Gives the last attributes from the `Finish` or the `ToolResult`.
        self.describe = describe
        self.began = time_ns()
        # Written at the end: a signal handler that cancels must not find the span's lock held.
        self.events: list[tuple[str, Json, int]] = []


class SpanObserver:
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        # A view returns before its response is read, so the parent is the span that created the stream.
        has_parent = trace.get_current_span().get_span_context().is_valid
        self._outer_context = context.get_current() if has_parent else None
        #: By the `id` of what they watch, outermost first. Whoever removes one ends it.
        self._open: dict[int, _OpenSpan] = {}
        self._tokens: Counter[str] = Counter()

    def watch_call(self, call: WatchedCall, items: Items) -> Items:
        prompt, earlier = call.spec.prompt, call.spec.earlier

        def describe(finish: Finish) -> Json:
            response = call.answer.snapshot()
            tokens = conventions.token_counts(response.billed_usage)
            tokens -= conventions.token_counts(earlier.billed_usage if earlier else None)
            self._tokens += tokens
            opened.span.update_name(f"chat {call.endpoint.model}")  # a fallback may have answered
            described = conventions.endpoint_attributes(call.endpoint)
            described |= conventions.response_attributes(response)
            if self._telemetry.capture_content:
                described |= conventions.content_attributes(prompt, response)
            return described | tokens

        def note(item: Any) -> None:
            if type(item) is AttemptStart:
                self._add_event("attempt", {"attempt": item.attempt, "host": item.host})
            elif type(item) is Finish:
                self._end(id(items), item)

        attributes = conventions.endpoint_attributes(call.endpoint) | conventions.request_attributes(prompt)
        opened = self._start(items, "chat", call.endpoint.model, attributes, describe)
        yield from self._iterate_in_span(items, opened, note)

    def watch_run(self, run: Watched, items: Items) -> Items:
        def note(item: Any) -> None:
            if isinstance(item, Finish) and item is run.last_finish:
                self._end(id(items), item)

        def describe(finish: Finish) -> Json:
            waiting = [call.name for call in finish.pending or ()]
            return {**self._tokens, "streamfold.pending_tools": waiting or None}

        attributes = conventions.endpoint_attributes(run.spec.targets[0].endpoint)
        opened = self._start(items, "invoke_agent", "", attributes, describe)
        yield from self._iterate_in_span(items, opened, note)

    @contextmanager
    def watch_tool(self, call: ToolCall) -> Iterator[None]:
        capture = self._telemetry.capture_content

        def describe(outcome: Finish | ToolResult) -> Json:
            return (
                {"gen_ai.tool.call.result": outcome.text}
                if capture and isinstance(outcome, ToolResult)
                else {}
            )

        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.call.arguments": call.arguments if capture else None,
        }
        opened = self._start(call, "execute_tool", call.name, attributes, describe)
        with (
            self._ending(call),
            trace.use_span(opened.span, record_exception=False, set_status_on_exception=False),
        ):
            yield

    def on_tool_result(self, call: ToolCall, result: ToolResult) -> None:
        self._end(id(call), result)

    def on_status(self, status: Status) -> None:
        fields = {
            name: value for name, value in status.to_dict().items() if isinstance(value, str | int | float)
        }
        if cause := getattr(status, "cause", None):
            fields["error.type"] = type(cause).__name__
        self._add_event(str(fields.pop("type")), fields)

    def on_cancel(self, finish: Finish) -> None:
        for key in reversed(list(self._open)):
            self._end(key, finish)

    def _start(
        self, subject: object, operation: str, target: str, attributes: Json, describe: Callable[[Any], Json]
    ) -> _OpenSpan:
        attributes = without_none(**attributes, **{"gen_ai.operation.name": operation})
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        parent, self._outer_context = self._outer_context, None
        span = self._telemetry.tracer.start_span(f"{operation} {target}".strip(), parent, kind, attributes)
        opened = self._open[id(subject)] = _OpenSpan(span, attributes, describe)
        return opened

    def _iterate_in_span(self, items: Items, opened: _OpenSpan, note: Callable[[Any], None]) -> Items:
        """The span is current while an item is made, and not while the consumer has it."""
        inside = trace.set_span_in_context(opened.span)
        with self._ending(items), closing(items):
            while True:
                token = context.attach(inside)
                try:
                    item = next(items, None)
                finally:
                    context.detach(token)
                if item is None:
                    return
                note(item)
                yield item

    @contextmanager
    def _ending(self, subject: object) -> Iterator[None]:
        """Ends a span that is still open after its work: that was interrupted, or it crashed."""
        try:
            yield
        except Exception as crash:
            self._end(id(subject), crash)
            raise
        finally:
            self._end(id(subject), Finish("cancelled"))

    def _add_event(self, name: str, fields: Json) -> None:
        for opened in list(self._open.values())[-1:]:
            opened.events.append((f"streamfold.{name}", without_none(**fields), time_ns()))

    def _end(self, key: int, outcome: Outcome) -> None:
        if (opened := self._open.pop(key, None)) is None:
            return
        try:
            attributes = opened.attributes | self._mark_failure(opened.span, outcome)
            if not isinstance(outcome, BaseException):
                attributes |= without_none(**opened.describe(outcome))
            if isinstance(outcome, Finish):
                attributes["gen_ai.response.finish_reasons"] = [outcome.reason]
            opened.span.set_attributes(attributes)
            for event in opened.events:
                opened.span.add_event(*event)
            if attributes["gen_ai.operation.name"] == "chat":
                self._telemetry.record_call(attributes, (time_ns() - opened.began) / 1e9)
        except Exception:  # the answer matters more than its span
            logger.exception("a span could not be completed")
        opened.span.end()

    def _mark_failure(self, span: trace.Span, outcome: Outcome) -> Json:
        """A message may quote the prompt, so it counts as content. A cancel is not a failure."""
        error = outcome.error if isinstance(outcome, Finish) and outcome.reason != "cancelled" else outcome
        if isinstance(error, ToolResult) and error.is_error:
            kind, message, summary = "tool_error", error.text, "The tool failed."
        elif isinstance(error, BaseException):
            kind, message = type(error).__name__, str(error)
            summary = error.summary if isinstance(error, StreamfoldError) else kind
        else:
            return {}
        span.set_status(trace.StatusCode.ERROR, message if self._telemetry.capture_content else summary)
        return {"error.type": kind}
