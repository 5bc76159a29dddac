"""Reads one stream into its journal."""

from __future__ import annotations

from contextlib import closing

import attrs

from ...._client.state import StreamState
from ...._vocabulary.errors import StreamfoldError
from ...._vocabulary.response import Response
from ...bridge import StreamBridge
from ..events import end_event
from ..view_context import OnFinish, ViewContext
from .records import encode_end, encode_item
from .writer import Journal


class Recording:
    """The source runs on a thread of its own, so a stop does not wait for a tool to return."""

    def __init__(self, state: StreamState, journal: Journal, on_finish: OnFinish | None) -> None:
        self._state = state
        self.journal = journal
        self._on_finish = on_finish
        self._context = ViewContext()

    def run(self) -> Response:
        """Whatever ends the stream, `on_finish` runs and then the `end` event is added."""
        failure = None
        try:
            for chunk in self._state.answer.earlier_chunks:
                self.journal.records += encode_item(chunk, earlier=True)
            bridge = self._context.run(lambda: StreamBridge(self._state, statuses=True))
            with closing(bridge.batches()) as batches:
                for batch in batches:
                    for item in batch:
                        self.journal.records += encode_item(item)
        except Exception as error:
            failure = error
            raise
        finally:
            response = self.finish(failure)
        return response

    def finish(self, failure: Exception | None = None) -> Response:
        try:
            self._state.cancel()
            response = self._state.snapshot()
            if failure:
                error = StreamfoldError(f"the answer's producer raised {failure!r}")
                response = attrs.evolve(response, finish_reason="interrupted", error=error)
            try:
                if self._on_finish:
                    self._context.call_on_finish(self._on_finish, response)
            finally:
                self.journal.records.append(encode_end(end_event(response), response))
        finally:
            self.journal.close()
        return response
