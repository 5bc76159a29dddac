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
    format: str
    path: str
    #: By lower-case name.
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes = attrs.field(repr=False)
    #: The number of the TCP connection that it came over, from 1.
    connection: int
    #: By `time.monotonic()`.
    received_at: float = attrs.field(factory=monotonic, repr=False)
    #: Set when the client hangs up before the reply is over.
    hung_up: threading.Event = attrs.field(factory=threading.Event, repr=False)
    method: str = attrs.field(default="POST", kw_only=True)

    @property
    def json(self) -> Any:
        return json.loads(self.body)
