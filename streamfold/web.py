"""An answer as the body of an HTTP response, for FastAPI, Flask or any other framework."""

from ._surfaces.web.event_stream import EventStream

__all__ = ["EventStream"]
