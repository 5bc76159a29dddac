"""The background job that a call may have running at its host."""

from __future__ import annotations

import math
from collections import deque
from functools import partial

from .._providers.adapter import BackgroundJob, HttpRequest
from .._providers.response.builder import ResponseBuilder
from .._providers.response.parser import BodyParser
from .._providers.response.reader import EventReader
from .attempt import Attempt
from .reporter import Reporter, logger
from .spec import Target
from .threads import monotonic, start_thread

_SECONDS_TO_CANCEL = 5.0
_SHORTEST_POLL_WAIT, _LONGEST_POLL_WAIT = 0.1, 2.0


class RunningJob:
    def __init__(self) -> None:
        #: At most one. Popping is safe from any thread, so only one of them cancels it.
        self._jobs: deque[tuple[BackgroundJob, Target]] = deque(maxlen=1)
        self._polled_since: float | None = None

    def follow(self, target: Target, request: HttpRequest, reader: EventReader) -> None:
        if job := target.endpoint.host.adapter.follow_job(request, reader):
            self._jobs.append((job, target))

    def forget(self) -> None:
        """The job has ended, or is left."""
        self._jobs.clear()
        self._polled_since = None

    def request(self) -> HttpRequest | None:
        """The request for what has not been read, once the host has named the job."""
        for job, _ in self._jobs.copy():
            return job.poll_request() if self.is_polled else job.reconnect_request()
        return None

    @property
    def is_awaited(self) -> bool:
        """A poll shows no content, so the `idle` timeout bounds the time for all of them."""
        waited = 0 if self._polled_since is None else monotonic() - self._polled_since
        in_time = all(waited < (target.timeouts.idle or math.inf) for _, target in self._jobs.copy())
        return in_time and self.request() is not None

    @property
    def can_be_polled(self) -> bool:
        """An adapter of the caller's own may have no such request."""
        return any(getattr(job, "poll_request", bool)() for job, _ in self._jobs.copy())

    @property
    def is_polled(self) -> bool:
        return self._polled_since is not None

    def wait_before_poll(self) -> float:
        """The first poll goes out at once, and the later ones less and less often."""
        if self._polled_since is None:
            self._polled_since = monotonic()
            return 0
        return min(_SHORTEST_POLL_WAIT + (monotonic() - self._polled_since) / 4, _LONGEST_POLL_WAIT)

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
        parser = BodyParser(target.endpoint.host, ResponseBuilder(""), target.limits)
        error = Attempt(target, request, parser, deadline, Reporter(None)).send_only()
        if error is None or not error.transient:
            break
    if error:
        logger.warning("the background job could not be cancelled: %s", error)
