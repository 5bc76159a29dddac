"""One answer, through its retries, resumes and fallbacks."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from importlib import import_module
from typing import Any

import attrs

from .._pipeline.output import Draft, Output
from .._providers.adapter import Endpoint
from .._providers.request.schema import without_tools
from .._providers.response.parser import BodyParser, make_builder
from .._vocabulary.bills import Bill
from .._vocabulary.blocks import Reasoning
from .._vocabulary.chunks import Chunk, Finish, Restart
from .._vocabulary.errors import (
    BadRequestError,
    ConfigError,
    ParseError,
    StreamCancelledError,
    StreamfoldError,
    TruncatedStreamError,
)
from .._vocabulary.status import FallingBack, Retrying
from .._vocabulary.usage import Usage
from .answer import Answer
from .attempt import Attempt
from .clocks import timeout_error
from .job import RunningJob
from .meter import Charge, Meter
from .misfit import misfit_of, with_correction
from .next_step import RETRIES, TO_A_FALLBACK, Facts, Step, next_step
from .reporter import STATUS_INTERVAL, Reporter, logger
from .request import TargetRequest
from .segments import Segments
from .source import AttemptStart, ChunkSource, Produced
from .spec import CallSpec, Target
from .spending import refusal_by
from .splice import Splice
from .threads import Flag, monotonic
from .transport.body import MayBlock, WaitForSocket
from .visit import Visit

#: Changes a call's chunks before its answer, its observers or its consumer have them.
Edit = Callable[[Iterator[Any]], Iterator[Any]]

_CANCELLED = Finish("cancelled"), Facts(Output.TERMINAL)


class Call(ChunkSource):
    """It sends, and carries out what `next_step` decides. The turns of a run share a `reporter`."""

    def __init__(self, spec: CallSpec, reporter: Reporter | None = None) -> None:
        self.spec = spec
        self.reporter = reporter or Reporter(spec.on_status, spec.on_event)
        #: It stays empty in a plain call, where nothing reads it, so that each delta is folded only once.
        self.answer = Answer(spec)
        #: Called ahead of each request, where the source may block. What it raises ends `produce`.
        self.before_request: Callable[[], object] = bool
        #: All that had been billed when an answer was last taken back for not fitting its schema.
        self.rejected: tuple[Usage | None, tuple[Bill, ...]] | None = None
        #: `spec` with those answers and their corrections, and with the `schema_retries` that are left.
        self._asked = spec
        self._is_draft = False
        self._segments = Segments(spec, self.answer, self.reporter)
        self._job = RunningJob()
        self._cancelled = Flag()
        self._target, self._fallbacks = spec.targets[0], iter(spec.targets[1:])
        self._fell_back_after: StreamfoldError | None = None
        # Built at once, so that what the format cannot express is refused before anything is sent.
        self._request = self._request_for(self._target)
        self._visit: Visit
        self._meter = Meter(spec.earlier)
        #: The latest attempt and what it costs, unless its output has been discarded or taken back.
        self._latest: tuple[Attempt, Charge] | None = None
        self._attempts = 0
        #: Joins the current segment to the text so far, and the target that wrote the end of that text.
        self._splice: Splice | None = None
        self._writer: Target | None = None
        self._began: float | None = None
        #: When the whole call must be over, and when the current target's part of it must.
        self._call_deadline = self._deadline = math.inf

    @property
    def endpoint(self) -> Endpoint:
        return self._target.endpoint

    @property
    def has_rejected(self) -> bool:
        return self._asked is not self.spec

    @property
    def _attempt(self) -> Attempt | None:
        return latest[0] if (latest := self._latest) else None

    def cancel(self) -> Finish:
        self._cancelled.set()
        error = StreamCancelledError("the stream was cancelled", host=self.endpoint.host.name)
        finish = Finish("cancelled", None, error)
        if latest := self._latest:
            attempt, charge = latest
            finish = attempt.builder.complete_finish(finish)  # before the hang-up wakes the reader
            attempt.cancel()
            charge.update(attempt, is_stopped=True)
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
        self._visit = Visit(self.spec, self._target, self.reporter, self._cancelled)
        try:
            finish = yield from self._take_steps()
            if not self._cancelled.is_set():
                self._visit.end(is_finished=True)
                if not (self._attempts or self.spec.earlier):  # else it would end a run's turn before
                    yield AttemptStart(host=self.endpoint.host.name)
                self._job.cancel(wait=True)
                self.last_finish = self._with_price_error(self._conclude(finish))
                # A finished stream need not keep its builder, nor a second copy of its attachments.
                self._latest = self._splice = None
                del self._request
                yield self.last_finish
        finally:
            self._visit.end(is_finished=False)
            self._job.cancel()  # the host may have named it only after a cancel

    def _take_steps(self) -> Generator[Produced, None, Finish]:
        """Send until `next_step` says to stop. Returns how the last request ended."""
        asks_job, facts = False, Facts(Output.TERMINAL)
        cause: StreamfoldError | None = None
        while True:
            refusal = None if asks_job else self._admit()
            if refusal or self._cancelled.is_set() or monotonic() >= self._deadline:
                finish = Finish("error", None, refusal) if refusal else self._out_of_time(cause)
                facts = facts if asks_job else self._facts_of_unsent()
            else:
                finish, facts = yield from self._send(asks_job=asks_job)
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
                case Step.FAIL_OVER | Step.FALL_BACK:
                    yield from self._leave_attempt(facts.output, cause)
                    self._turn_to_fallback(cause)
                case _ if not asks_job:
                    yield from self._leave_attempt(facts.output, cause)
            if retry:
                self._wait_to_retry(step, retry)

    def _admit(self) -> StreamfoldError | None:
        """Wait until a new request may go out, here or at a fallback. Returns why it may not."""
        while not (refusal := self._spending_refusal(self._target)):
            cause = self._visit.reason_to_skip()
            if not (cause and self._prepare_fallback(cause)):
                cause = self._visit.wait_for_turn(self._request, self._deadline, self._prepare_fallback)
            if cause is None or self._request.target is self._target:
                return cause or self._spending_refusal(self._target)  # other calls have spent meanwhile
            self._turn_to_fallback(cause)
        return refusal

    def _spending_refusal(self, target: Target) -> StreamfoldError | None:
        """Why that target's limits allow no request to the current endpoint."""
        return next(filter(None, (refusal_by(each, self.endpoint) for each in target.spend_limits)), None)

    def _facts_of_unsent(self) -> Facts:
        return Facts(
            self.answer.output,
            only_text=self.answer.can_be_continued,
            may_cure=False,
            may_retry=False,
            # The call's spend limit ends it, but a fallback's own says nothing about the next one.
            may_fall_back=self._spending_refusal(self.spec.targets[0]) is None,
        )

    def _with_price_error(self, finish: Finish) -> Finish:
        """A whole answer, which has shown that a limit on cost cannot be kept, says so."""
        error = self._latest[1].error if self._latest else None
        return attrs.evolve(finish, error=error) if error and not finish.error else finish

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
            retry = self._visit.take_retry(error, self._attempt.verdict if self._attempt else None)
            if retry and now + retry.wait >= self._deadline:
                finish, retry = self._out_of_time(error), None
            facts = facts._replace(may_retry=retry is not None, given_up=self._visit.is_given_up(error))
        if next_step(facts) in (*TO_A_FALLBACK, Step.STOP):
            finish = self._request.with_cures_named(finish)
            if finish.error and self._fell_back_after:
                finish.error.__context__ = self._fell_back_after
        if next_step(facts) in TO_A_FALLBACK:
            facts = facts._replace(may_fall_back=self._prepare_fallback(finish.error or error))
        step = next_step(facts)
        return step, finish, retry if step in RETRIES else None

    def _prepare_fallback(self, cause: StreamfoldError) -> bool:
        when = self.spec.failover.when
        if self._target is self.spec.targets[-1] or monotonic() >= self._call_deadline:
            return False
        try:
            is_allowed = when is None or when(cause)
        except Exception:  # it may guard a prompt, so a failure counts as a no
            logger.exception("the `when` of Failover raised")
            return False
        return bool(is_allowed) and any(map(self._prepare_request, self._fallbacks))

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
        name = self.endpoint.host.name, self.endpoint.model
        logger.info("asking %s:%s again, since the answer does not fit its schema", *name)
        return misfit

    def _reject(self, misfit: ParseError) -> Restart:
        self._latest, self._splice, self._writer, self._is_draft = None, None, None, False
        self._segments.reject()
        restart = Restart(self._attempts + 1, misfit)
        self.answer.push(restart)  # first, or a chat's writer could count the rejected answer twice
        self.rejected = self._meter.usage, self._meter.bills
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

    def _send(self, *, asks_job: bool) -> Generator[Produced, None, tuple[Finish, Facts]]:
        """Send the current request, or else ask its job for what has not been read."""
        self.before_request()
        is_checked = self.spec.schema_retries or self._request.schema_waits
        # Text that went out as final stays so, even if a fallback finishes it.
        if is_checked and self.spec.schema is not None and not (self._attempts and self.answer.text.strip()):
            self._is_draft = True
            yield Draft()
        if asks_job and self._latest:
            request, parser, charge = self._job.request(), self._latest[0].parser, self._latest[1]
            parser.reopen()
        else:
            self._segments.begin_resume(self._request.method)
            if not self._request.text:
                yield AttemptStart(host=self.endpoint.host.name, attempt=self._attempts + 1)
            request, parser = self._request.request, self._begin_segment()
            charge = self._meter.open(self._target, self._request.input_tokens)
        if request is None:  # a cancel has taken the job
            return _CANCELLED
        attempt = Attempt(self._timed_target(), request, parser, self._deadline, self.reporter)
        self._latest = attempt, charge
        if self._cancelled.is_set():  # before `cancel` could see this attempt
            return _CANCELLED
        self._attempts += 1
        chunks = attempt.run(self._visit.hear)
        try:
            finish = yield from (self._splice.join(chunks) if self._splice else chunks)
            self._visit.note(finish.error)
        finally:
            charge.update(attempt, is_stopped=self._cancelled.is_set())
            self._visit.end_request(charge.bill.usage.total_tokens if charge.bill else 0)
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
        reader, error = attempt.parser.reader, finish.error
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
        """The next request is a new one, so this attempt is taken back unless it was shown."""
        attempt, self._latest = self._attempt, None
        if attempt:
            if output < Output.SHOWN:
                self._segments.discard()
            if output is Output.DISCARDABLE:
                self._is_draft = False
                yield from attempt.builder.abandon()
                yield Restart(self._attempts + 1, cause)

    def _turn_to_fallback(self, cause: StreamfoldError) -> None:
        target, cooldown = self._request.target, self._visit.end(is_finished=True)
        status = FallingBack(target.endpoint.host.name, target.endpoint.model, cause, cooldown=cooldown)
        self.reporter.report(status)
        self._target, self._fell_back_after = target, cause
        self._visit = Visit(self.spec, target, self.reporter, self._cancelled)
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
        billed, bills = self._meter.usage, self._meter.bills
        # After a cancel, the builder may have counts that the consumer never got.
        builder = attempt.builder if attempt and last.reason != "cancelled" else None
        # A usual answer's host, model and usage say all that its one bill would.
        is_usual = builder and builder.usage and bills == (Bill(builder.host, builder.model, builder.usage),)
        return attrs.evolve(
            finish,
            host=finish.host or self.endpoint.host.name,
            attempts=self._attempts,
            time_to_first_token=first_content - began if first_content and began else None,
            duration=monotonic() - began if began else None,
            billed_usage=None if builder and billed == builder.usage else billed,
            bills=() if is_usual else bills,
        )
