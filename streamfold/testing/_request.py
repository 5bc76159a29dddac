"""What the scripted provider saw."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from time import monotonic
from typing import Any

import attrs

from .._vocabulary.pickling import with_pickle_defaults


@with_pickle_defaults
@attrs.frozen(eq=False)
class RecordedRequest:
    """A request that a `ScriptedProvider` received.

    Attributes:
        format: The wire format that its path belongs to.
        path: The path, with the query.
        headers: The headers, by lower-case name.
        body: The bytes that were sent.
        connection: The number of the TCP connection that it came over, from 1.
        received_at: When it arrived, by `time.monotonic()`.
        hung_up: An event that is set if the client closes the connection before the reply is over.
        method: The HTTP method.
    """

    format: str
    path: str
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    connection: int
    received_at: float = attrs.field(factory=monotonic, repr=False)
    hung_up: threading.Event = attrs.field(factory=threading.Event, repr=False)
    method: str = attrs.field(default="POST", kw_only=True)

    @property
    def json(self) -> Any:
        """The body, parsed as JSON."""
        return json.loads(self.body)
