"""The background job that a call may have running at its host."""

from __future__ import annotations

from collections import deque
from functools import partial

from .._providers.adapter import BackgroundJob, HttpRequest
from .._providers.response.reader import EventReader
from .attempt import Attempt
from .reporter import Reporter, logger
from .spec import Target
from .threads import monotonic, start_thread

_SECONDS_TO_CANCEL = 5.0


class RunningJob:
    def __init__(self) -> None:
        #: At most one. Popping is safe from any thread, so only one of them cancels it.
        self._jobs: deque[tuple[BackgroundJob, Target]] = deque(maxlen=1)

    def follow(self, target: Target, request: HttpRequest, reader: EventReader) -> None:
        self.forget()
        if job := target.endpoint.host.adapter.follow_job(request, reader):
            self._jobs.append((job, target))

    def forget(self) -> None:
        """The job has ended by itself."""
        self._jobs.clear()

    def reconnect_request(self) -> HttpRequest | None:
        return next((job.reconnect_request() for job, _ in self._jobs.copy()), None)

    def cancel(self, *, wait: bool = False) -> None:
        """Stop the work at the host, which would go on and be billed. Blocks only if asked to `wait`."""
        try:
            # Until the host has named the job there is nothing to send, and the reader may yet learn it.
            if not (request := self._jobs[0][0].cancel_request()):
                return
            _, target = self._jobs.pop()
        except IndexError:
            return
        try:
            # Not a daemon, so that a program that ends now still gets the request out.
            ended = start_thread("streamfold-cancel", partial(_send, target, request), daemon=False)
        except RuntimeError:  # the interpreter is shutting down
            _send(target, request)
        else:
            if wait:
                ended.wait()


def _send(target: Target, request: HttpRequest) -> None:
    deadline = monotonic() + _SECONDS_TO_CANCEL
    # What broke the stream has often broken the idle connections too, so there is a second try.
    for _ in range(2):
        error = Attempt(target, request, 0, deadline, Reporter(None)).send_only()
        if error is None or not error.transient:
            break
    if error:
        logger.warning("the background job could not be cancelled: %s", error)
