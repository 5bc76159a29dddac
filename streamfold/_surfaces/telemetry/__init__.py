"""Spans and metrics for OpenTelemetry."""

from functools import partial
from typing import Any

from ..._engine.reporter import OBSERVER_FACTORIES
from ..._vocabulary.errors import ConfigError

_NAME = "opentelemetry"


def instrument(
    tracer_provider: Any = None, capture_content: bool = False, *, meter_provider: Any = None
) -> None:
    """Record spans and metrics for every stream and run that this process creates from now on.

    Calling it again replaces the earlier settings.

    Args:
        tracer_provider: An OpenTelemetry `TracerProvider`. By default the global one.
        capture_content: Also record messages, answers, tool arguments and results, and error messages.
        meter_provider: An OpenTelemetry `MeterProvider`. By default the global one.

    Raises:
        ConfigError: The `otel` extra is not installed.
    """
    try:
        from .observer import SpanObserver, Telemetry
    except ImportError as error:
        raise ConfigError("tracing needs OpenTelemetry: pip install 'streamfold[otel]'") from error
    telemetry = Telemetry(tracer_provider, meter_provider, capture_content)
    OBSERVER_FACTORIES[_NAME] = partial(SpanObserver, telemetry)


def uninstrument() -> None:
    """Stop recording. Streams and runs that already exist still end their spans."""
    OBSERVER_FACTORIES.pop(_NAME, None)
