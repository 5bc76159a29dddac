"""An answer in Responses' background mode, which outlives its connections."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator

from ._script import Cut, Performance, Reply, Stall, WireStep


class Job:
    """Numbers its events and keeps them, so that a reconnection gets what it missed."""

    def __init__(self, performance: Performance, reply: Reply) -> None:
        self._performance = performance
        self._events: list[bytes] = []
        self._lock = threading.Lock()
        self.go_on(reply)

    def go_on(self, reply: Reply) -> None:
        self.reply, self._steps = reply, self._performance.render(reply)
        #: Its reply ended with a cut or a stall, so the provider's next answer says how it goes on.
        self.needs_answer = False

    def steps_after(self, position: int) -> Iterator[WireStep]:
        """The events after the one numbered `position`, with the faults that have not happened yet."""
        while True:
            with self._lock:
                step = None if position + 1 < len(self._events) else self._advance()
            if step is not None:
                yield step
            elif position + 1 < len(self._events):
                position += 1
                yield self._events[position]
            else:
                return

    def steps_of_a_poll(self) -> Iterator[WireStep]:
        """The job as one JSON document, once it has worked up to its end or to its next cut or stall."""
        for step in self.steps_after(len(self._events) - 1):
            if isinstance(step, Cut | Stall):
                break
            if not isinstance(step, bytes):
                yield step
        first, last = (json.loads(self._events[at].partition(b"data: ")[2]) for at in (0, -1))
        document = last if last["type"] == "error" else last.get("response", first["response"])
        yield json.dumps(document, indent=2).encode()

    def _advance(self) -> WireStep | None:
        """Take the next step. An event is added to the log, and anything else is returned."""
        step = next(filter(None, self._steps), None)
        if isinstance(step, bytes):
            number = b'data: {"sequence_number":%d,' % len(self._events)
            self._events.append(step.replace(b"data: {", number, 1))
            return None
        self.needs_answer = isinstance(step, Cut | Stall) and step is self.reply.steps[-1]
        return step
