"""One answer, through its retries, resumes and fallbacks."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from importlib import import_module
from typing import TYPE_CHECKING, Any

import attrs

from .._pipeline.output import Draft, Output
from .._providers.adapter import Endpoint
from .._providers.request.schema import without_tools
from .._providers.response.parser import BodyParser, make_builder
from .._vocabulary.blocks import Reasoning
from .._vocabulary.chunks import Chunk, Finish, Restart
from .._vocabulary.errors import (
    BadRequestError,
    ConfigError,
    ParseError,
    RateLimitError,
    StreamCancelledError,
    StreamfoldError,
    TruncatedStreamError,
)
from .._vocabulary.status import FallingBack, Retrying
from .._vocabulary.usage import Usage, total_usage
from .answer import Answer
from .attempt import Attempt
from .clocks import timeout_error
from .job import RunningJob
from .misfit import misfit_of, with_correction
from .next_step import RETRIES, Facts, Step, next_step
from .reporter import STATUS_INTERVAL, Reporter, logger
from .request import TargetRequest
from .segments import Segments
from .source import AttemptStart, ChunkSource, Produced
from .spec import CallSpec, Target
from .splice import Splice
from .threads import Flag, monotonic
from .transport.body import MayBlock, WaitForSocket

if TYPE_CHECKING:
    from .retry import Retries

#: Changes a call's chunks before its answer, its observers or its consumer have them.
Edit = Callable[[Iterator[Any]], Iterator[Any]]

_CANCELLED = Finish("cancelled"), Facts(Output.TERMINAL)


class SharedBackoff:
    """One call's 429 delays the next request of every call that shares this object."""

    def __init__(self) -> None:
        self.opens_at = 0.0


class Call(ChunkSource):
    """It sends, and carries out what `next_step` decides. The turns of a run share a `reporter`."""

    def __init__(
        self, spec: CallSpec, reporter: Reporter | None = None, backoff: SharedBackoff | None = None
    ) -> None:
        self.spec = spec
        self.reporter = reporter or Reporter(spec.on_status, spec.on_event)
        #: It stays empty in a plain call, where nothing reads it, so that each delta is folded only once.
        self.answer = Answer(spec)
        #: Called ahead of each request, where the source may block. What it raises ends `produce`.
        self.before_request: Callable[[], object] = bool
        #: All that had been billed when an answer was last taken back for not fitting its schema.
        self.rejected_usage: Usage | None = None
        #: `spec` with those answers and their corrections, and with the `schema_retries` that are left.
        self._asked = spec
        self._is_draft = False
        self._segments = Segments(spec, self.answer, self.reporter)
        self._job = RunningJob()
        self._backoff = backoff or SharedBackoff()
        self._cancelled = Flag()
        self._target, self._fallbacks = spec.targets[0], iter(spec.targets[1:])
        self._fell_back_after: StreamfoldError | None = None
        # Built at once, so that what the format cannot express is refused before anything is sent.
        self._request = self._request_for(self._target)
        self._retries: Retries | None = None
        #: The latest attempt, unless its output has been discarded or billed.
        self._attempt: Attempt | None = None
        self._attempts = 0
        #: Joins the current segment to the text so far, and the target that wrote the end of that text.
        self._splice: Splice | None = None
        self._writer: Target | None = None
        self._billed_before = spec.earlier.billed_usage if spec.earlier else None
        self._began: float | None = None
        #: When the whole call must be over, and when the current target's part of it must.
        self._call_deadline = self._deadline = math.inf

    @property
    def endpoint(self) -> Endpoint:
        return self._target.endpoint

    @property
    def has_rejected(self) -> bool:
        return self._asked is not self.spec

    def cancel(self) -> Finish:
        self._cancelled.set()
        error = StreamCancelledError("the stream was cancelled", host=self.endpoint.host.name)
        finish = Finish("cancelled", None, error)
        if attempt := self._attempt:
            finish = attempt.builder.complete_finish(finish)  # before the hang-up wakes the reader
            attempt.cancel()
        self._job.cancel()
        finish = self._conclude(self._splice.place(finish) if self._splice else finish)
        if not self.answer.snapshot().done:
            self.answer.cancellation = finish
        return finish

    def produce(self, edit: Edit | None = None) -> Generator[Produced, None, None]:
        chunks, observers = self._produce(), self.reporter.observers
        spec = self.spec
        may_ask_again = spec.schema is not None and (spec.schema_retries or spec.prompt.tools)
        if edit or observers or spec.earlier or spec.resume.max_resumes or may_ask_again:
            chunks = self._fold(chunks, edit or iter)
        for observer in observers:
            chunks = observer.watch_call(self, chunks)
        return chunks

    def _fold(self, chunks: Generator[Produced, None, None], edit: Edit) -> Generator[Produced, None, None]:
        with closing(chunks):
            for chunk in edit(each for item in chunks for each in (item if type(item) is list else [item])):
                if self._cancelled.is_set():  # nobody will be shown the rest of this read
                    yield MayBlock()
                    return
                if type(chunk) is not WaitForSocket:
                    self.answer.push(chunk)
                yield chunk

    def _produce(self) -> Generator[Produced, None, None]:
        # tenacity is slow to import. It cannot wait for the first failure, which may be for want of files.
        import_module(".retry", __package__)
        self._began = monotonic()
        self._call_deadline = self._deadline = self._began + (self._target.timeouts.total or math.inf)
        try:
            finish = yield from self._take_steps()
            if not self._cancelled.is_set():
                self._job.cancel(wait=True)
                self.last_finish = self._conclude(finish)
                # A finished stream need not keep its builder, nor a second copy of its attachments.
                self._attempt = self._splice = None
                del self._request
                yield self.last_finish
        finally:
            self._job.cancel()  # the host may have named it only after a cancel

    def _take_steps(self) -> Generator[Produced, None, Finish]:
        """Send until `next_step` says to stop. Returns how the last request ended."""
        asks_job, facts = False, Facts(Output.TERMINAL)
        cause: StreamfoldError | None = None
        while True:
            if self._wait_for_backoff():
                finish, facts = yield from self._send(asks_job=asks_job)
            else:
                finish = self._out_of_time(cause)
            if self._cancelled.is_set():
                return finish
            if finish.error is None:
                misfit = self._prepare_correction(finish) if self._is_draft else None
                if next_step(facts._replace(misfit=misfit is not None)) is Step.STOP:
                    return finish
                assert misfit
                asks_job, cause = False, misfit
                yield self._reject(misfit)
                continue
            step, finish, retry = self._prepare_step(finish, finish.error, facts)
            cause = finish.error
            assert cause
            asks_job = step in (Step.RECONNECT, Step.POLL) or (step is Step.RETRY and facts.asked_job)
            match step:
                case Step.STOP:
                    return finish
                case Step.END_AT_CAP:
                    yield from self._new_splice().end(capped=True)
                    return self._segments.end_at_cap()
                case Step.POLL:
                    self._cancelled.wait(min(self._job.wait_before_poll(), self._deadline - monotonic()))
                case Step.FALL_BACK:
                    yield from self._leave_attempt(facts.output, cause)
                    self._turn_to_fallback(cause)
                case _ if not asks_job:
                    yield from self._leave_attempt(facts.output, cause)
            if retry:
                self._wait_to_retry(step, retry)

    def _prepare_step(
        self, finish: Finish, error: StreamfoldError, facts: Facts
    ) -> tuple[Step, Finish, Retrying | None]:
        """Get the request or the retry that the next step needs. Failing that, another step follows."""
        retry, now = None, monotonic()
        if now >= self._deadline:
            facts = facts._replace(may_cure=False, may_retry=False, must_poll=False)
        if next_step(facts) is Step.CURE:
            facts = facts._replace(may_cure=self._request.cure(error, self.reporter))
        if next_step(facts) is Step.CONTINUE:
            facts = facts._replace(may_continue=self._prepare_request(self._target))
        if next_step(facts) in RETRIES:
            retry = self._take_retry(error)
            if retry and now + retry.wait >= self._deadline:
                finish, retry = self._out_of_time(error), None
            facts = facts._replace(may_retry=retry is not None)
        if next_step(facts) in (Step.FALL_BACK, Step.STOP):
            finish = self._request.with_cures_named(finish)
            if finish.error and self._fell_back_after:
                finish.error.__context__ = self._fell_back_after
        if next_step(facts) is Step.FALL_BACK:
            has_fallback = now < self._call_deadline and any(map(self._prepare_request, self._fallbacks))
            facts = facts._replace(may_fall_back=has_fallback)
        return next_step(facts), finish, retry

    def _prepare_correction(self, finish: Finish) -> ParseError | None:
        """Get the request that asks again, if the answer needs one and may have it. Returns why."""
        asked, waited = self._asked, self._request.schema_waits
        answer = attrs.evolve(self.answer.snapshot(), finish_reason=finish.reason)
        misfit = (waited or asked.schema_retries) and misfit_of(answer, unenforced=waited)
        if not misfit or monotonic() >= self._deadline:
            return None
        prompt = with_correction(asked.prompt, answer, misfit)
        if waited:  # the model has no more calls to make, so now the schema can be enforced
            asked = asked._replace(prompt=without_tools(prompt))
        else:
            asked = asked._replace(prompt=prompt, schema_retries=asked.schema_retries - 1)
        try:
            self._asked, self._request = asked, TargetRequest(asked, self._target)
        except ConfigError as error:
            logger.warning("the answer does not fit its schema, and cannot be asked for again: %s", error)
            return None
        logger.info("asking again, since the answer does not fit its schema")
        return misfit

    def _reject(self, misfit: ParseError) -> Restart:
        attempt, self._attempt = self._attempt, None
        self._billed_before = total_usage([self._billed_before, attempt.billed_usage if attempt else None])
        self._splice, self._writer, self._is_draft = None, None, False
        self._segments.reject()
        restart = Restart(self._attempts + 1, misfit)
        self.answer.push(restart)  # first, or a chat's writer could count the rejected answer twice
        self.rejected_usage = self._billed_before
        return restart

    def _prepare_request(self, target: Target) -> bool:
        try:
            self._request = self._request_for(target)
        except ConfigError as error:
            what = "the answer cannot be resumed at" if target is self._target else "skipping the fallback"
            logger.warning("%s %s:%s: %s", what, target.endpoint.host.name, target.endpoint.model, error)
            return False
        return True

    def _request_for(self, target: Target) -> TargetRequest:
        if self.answer.output < Output.SHOWN:
            return TargetRequest(self._asked, target)
        return TargetRequest(self._asked, target, self.answer.text, self._segments.output_tokens)

    def _take_retry(self, error: StreamfoldError) -> Retrying | None:
        from .retry import Retries

        self._retries = self._retries or Retries(self._target.retry, self.spec.retry_budget(self._target))
        return self._retries.after(error, self._attempt.verdict if self._attempt else None)

    def _send(self, *, asks_job: bool) -> Generator[Produced, None, tuple[Finish, Facts]]:
        """Send the current request, or else ask its job for what has not been read."""
        self.before_request()
        is_checked = self.spec.schema_retries or self._request.schema_waits
        # Text that went out as final stays so, even if a fallback finishes it.
        if is_checked and self.spec.schema is not None and not (self._attempts and self.answer.text.strip()):
            self._is_draft = True
            yield Draft()
        if asks_job and self._attempt:
            request, parser = self._job.request(), self._attempt.parser
            parser.reopen()
        else:
            self._segments.begin_resume(self._request.method)
            if not self._request.text:
                yield AttemptStart(host=self.endpoint.host.name, attempt=self._attempts + 1)
            request, parser = self._request.request, self._begin_segment()
        if request is None:  # a cancel has taken the job
            return _CANCELLED
        attempt = self._attempt = Attempt(
            self._timed_target(), request, parser, self._deadline, self.reporter
        )
        if self._cancelled.is_set():  # before `cancel` could see this attempt
            return _CANCELLED
        self._attempts += 1
        finish = yield from (self._splice.join(attempt.run()) if self._splice else attempt.run())
        self.reporter.settle()
        return (yield from self._examine(attempt, finish, asked_job=asks_job))

    def _begin_segment(self) -> BodyParser:
        request, endpoint = self._request, self.endpoint
        builder = make_builder(
            endpoint.host,
            endpoint.origin,
            host=endpoint.host.name,
            attempt=self._attempts + 1,
            salt=os.urandom(8).hex(),
            max_tokens=request.request.max_tokens,
        )
        builder.tool_names, builder.asked_model = request.request.tool_names, endpoint.model
        builder.continues_text, builder.in_background = request.method == "prefill", request.in_background
        on_event = self.reporter.pass_event if self.reporter.on_event else None
        parser = BodyParser(endpoint.host, builder, self._target.limits, on_event)
        self._job.cancel()
        self._job.forget()
        if request.in_background:
            self._job.follow(self._target, request.request, parser.reader)
        if request.text:
            self._segments.begin_segment()
            self._splice = self._new_splice()
        return parser

    def _new_splice(self) -> Splice:
        return Splice(self.answer, self._request, self._segments, new_model=self._writer is not self._target)

    def _examine(
        self, attempt: Attempt, finish: Finish, *, asked_job: bool
    ) -> Generator[Produced, None, tuple[Finish, Facts]]:
        """Note how a request ended, and gather the facts that decide what follows."""
        reader, error, retry = attempt.parser.reader, finish.error, self._target.retry
        if isinstance(error, RateLimitError) and (error.retry_after or 0) <= retry.max_retry_after:
            wait = error.retry_after or min(retry.delay, retry.max_delay)
            self._backoff.opens_at = max(self._backoff.opens_at, monotonic() + wait)
        is_over = attempt.output is Output.TERMINAL
        still_works = self._job.is_polled and attempt.answered and not (is_over or reader.error)
        # Some gateways answer 200, and then send an error as their only event.
        accepted = attempt.answered and not still_works and bool(attempt.builder.progress or not reader.error)
        if is_over and self._added_nothing(attempt, finish):
            error = TruncatedStreamError(
                "the model was asked for the rest, and wrote none", host=attempt.builder.host
            )
            finish, is_over = attrs.evolve(finish, reason="interrupted", error=error), False
        if accepted:
            self._request.accepted()
            if self._splice and is_over:
                yield from self._splice.end(capped=finish.reason == "length")
            self._segments.end_body(attempt, finish, is_over=is_over)
            if attempt.builder.started:  # else its `ResponseStart` is still to come
                self._writer = self._target
        if reader.terminal:
            self._job.forget()
        if is_over or error is None:
            return finish, Facts(Output.TERMINAL)
        earlier, cap = self.spec.earlier, self.spec.prompt.max_tokens
        # Until it has shown new text, a cut request of `continue_from` is retried like any other.
        is_retry = not reader.terminal and earlier is not None and earlier.text == self.answer.text
        is_too_late = asked_job and not self._job.is_polled and isinstance(error, BadRequestError)
        facts = Facts(
            output=max(self.answer.output, min(attempt.output, Output.SHOWN)),
            only_text=self.answer.can_be_continued,
            accepted=accepted,
            transient=error.transient,
            resumes_left=self._segments.resumes_left > 0 or is_retry,
            at_cap=cap is not None and self._segments.output_tokens >= cap,
            # An error event ends the job's stream for good.
            has_job=not reader.error and self._job.is_awaited,
            asked_job=asked_job,
            must_poll=still_works or (is_too_late and self._job.can_be_polled),
        )
        if asked_job and not (accepted or (facts.has_job and (facts.transient or facts.must_poll))):
            logger.warning("the host's job gave no answer: %s", error)
            finish = attrs.evolve(finish, error=self._segments.cause)  # a restart is a retry of the cut
        return finish, facts

    def _added_nothing(self, attempt: Attempt, finish: Finish) -> bool:
        """`ask` wants a copy of the text's end at least. A prefill may end at once, but not only think."""
        builder, method = attempt.builder, self._request.method
        if not method or finish.reason not in ("stop", "other") or builder.has_output:
            return False
        return method == "ask" or any(block.type == Reasoning.type for block in builder.blocks)

    def _leave_attempt(self, output: Output, cause: StreamfoldError) -> Iterator[Chunk]:
        """The next request is a new one, so this attempt is billed, and taken back unless it was shown."""
        attempt, self._attempt = self._attempt, None
        if attempt:
            self._billed_before = total_usage([self._billed_before, attempt.billed_usage])
            if output < Output.SHOWN:
                self._segments.discard()
            if output is Output.DISCARDABLE:
                self._is_draft = False
                yield from attempt.builder.abandon()
                yield Restart(self._attempts + 1, cause)

    def _turn_to_fallback(self, cause: StreamfoldError) -> None:
        target = self._request.target
        self.reporter.report(FallingBack(target.endpoint.host.name, target.endpoint.model, cause))
        self._target, self._fell_back_after = target, cause
        self._retries, self._backoff = None, SharedBackoff()
        self._deadline = min(self._call_deadline, monotonic() + (target.timeouts.total or math.inf))

    def _wait_to_retry(self, step: Step, status: Retrying) -> None:
        """A new resume is reported in place of its retry."""
        is_resume = step in (Step.RECONNECT, Step.CONTINUE)
        if is_resume:
            self._segments.begin_resume("reconnect" if step is Step.RECONNECT else self._request.method)
        for reminder in range(max(1, math.ceil(status.wait / STATUS_INTERVAL))):
            left = status.wait - reminder * STATUS_INTERVAL
            if reminder or not is_resume:
                self.reporter.report(attrs.evolve(status, wait=left))
            if self._cancelled.wait(min(left, STATUS_INTERVAL)):
                break

    def _wait_for_backoff(self) -> bool:
        """Say whether a request may go out. None may once the call is cancelled or out of time."""
        while not self._cancelled.is_set() and (now := monotonic()) < self._deadline:
            if now >= self._backoff.opens_at:
                return True
            self._cancelled.wait(min(self._backoff.opens_at, self._deadline) - now)
        return False

    def _timed_target(self) -> Target:
        """The current target, with the `total` that will end it: its own, or the first target's."""
        first = self.spec.targets[0]
        if self._target is first or self._deadline < self._call_deadline:
            return self._target
        return self._target._replace(timeouts=attrs.evolve(self._target.timeouts, total=first.timeouts.total))

    def _out_of_time(self, cause: StreamfoldError | None) -> Finish:
        error = timeout_error("total", self._timed_target().timeouts)
        error.host, error.__cause__ = self.endpoint.host.name, cause
        if cause:
            error.message += f", which leaves no time to retry: {cause.message}"
            error.status_code, error.request_id = cause.status_code, cause.request_id
            error.body, error.retry_after = cause.body, cause.retry_after
        return Finish("error", None, error)

    def _conclude(self, last: Finish) -> Finish:
        """The answer's one `Finish`, with the report of the whole call."""
        attempt, began, finish = self._attempt, self._began, self._segments.conclude(last)
        first_content = self._segments.first_content_at or (attempt.first_content_at if attempt else None)
        billed = total_usage([self._billed_before, attempt.billed_usage if attempt else None])
        return attrs.evolve(
            finish,
            host=finish.host or self.endpoint.host.name,
            attempts=self._attempts,
            time_to_first_token=first_content - began if first_content and began else None,
            duration=monotonic() - began if began else None,
            billed_usage=None if attempt and billed == attempt.builder.usage else billed,
        )
