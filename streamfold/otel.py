"""OpenTelemetry spans and metrics for calls, runs and tools. It needs the `otel` extra."""

from ._surfaces.telemetry import instrument, uninstrument

__all__ = ["instrument", "uninstrument"]
