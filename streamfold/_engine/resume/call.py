"""A call that goes on after a cut."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import attrs

from ..._pipeline.output import Output, is_only_text
from ..._vocabulary.chunks import Chunk, Finish, ResumeMethod
from ..._vocabulary.errors import ConfigError, GenerationError, StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.response import Response
from ..._vocabulary.settings import Resume
from ..._vocabulary.status import Resuming, Retrying
from ..attempt import Attempt
from ..call import Call
from ..recovery import Recovery, recovery_after
from ..reporter import Reporter, logger
from ..source import AttemptStart
from ..target import Target
from ..target_request import TargetRequest
from .job import RunningJob
from .request import ResumableRequest
from .splicer import Splicer, chunks_to_continue


class ResumingCall(Call):
    """A piece is what one request brings, over any reconnections. `earlier` is from `continue_from`."""

    def __init__(
        self,
        targets: Sequence[Target],
        prompt: Prompt,
        max_retries: int | None,
        reporter: Reporter,
        resume: Resume,
        earlier: Response | None = None,
    ) -> None:
        self.earlier_chunks = chunks_to_continue(earlier) if earlier else []
        self._resume, self._earlier = resume, earlier
        self._splicer = Splicer(self.earlier_chunks)
        self._job = RunningJob()
        self._methods: list[ResumeMethod] = list(earlier.resumes) if earlier else []
        # The request that `continue_from` asks for is not one of them.
        self._resumes_left = resume.max_resumes + bool(earlier)
        #: The last attempt that the host took, with its target, and what broke it.
        self._taken: tuple[Attempt, Target] | None = None
        self._cause = earlier.error if earlier else None
        #: The first failure after text. It is the outcome if the answer cannot be finished.
        self._cut: Finish | None = None
        #: The method of the resume that is under way, until the host takes its request.
        self._pending: ResumeMethod | None = None
        self._next_request: TargetRequest | None = None
        #: The output tokens that each piece reported.
        self._tokens: list[int] = []
        super().__init__(targets, prompt, max_retries, reporter)
        self._voided_usage = self.earlier_usage = earlier.billed_usage if earlier else None

    def follow_up(self, prompt: Prompt, *, same_answer: bool = False) -> Call:
        earlier = self._earlier if same_answer else None
        return ResumingCall(self._targets, prompt, self._max_retries, self.reporter, self._resume, earlier)

    def cancel(self) -> Finish:
        finish = super().cancel()
        self._job.cancel()
        return finish

    def produce(self) -> Generator[Chunk, None, None]:
        try:
            with closing(super().produce()) as chunks:
                for chunk in chunks:
                    if chunk is self.last_finish:
                        self._job.cancel(wait=True)
                    yield chunk
        finally:
            self._job.cancel()

    def _make_request(self, target: Target, prompt: Prompt) -> ResumableRequest:
        if self._splicer.output < Output.SHOWN:
            return ResumableRequest(target, prompt, self._resume)
        if prompt.max_tokens and any(self._tokens):
            left = prompt.max_tokens - sum(self._tokens)
            fits = not isinstance(prompt.reasoning, int) or prompt.reasoning < left
            prompt = attrs.evolve(prompt, max_tokens=left, reasoning=prompt.reasoning if fits else None)
        return ResumableRequest(target, prompt, self._resume, self._splicer.answer().text)

    def _run_attempt(self, request: TargetRequest) -> Generator[Chunk, None, Finish]:
        assert isinstance(request, ResumableRequest)
        reconnection = self._job.reconnect_request() if Recovery.RECONNECT in self._recovery else None
        self._announce("reconnect" if reconnection else request.method)
        if not (reconnection or request.text):
            yield AttemptStart(host=self._target.endpoint.host.name, attempt=self._attempts + 1)
        attempt = self._open_attempt(reconnection or request.request)
        if reconnection and self._taken:
            attempt.read_on_from(self._taken[0])
        else:
            self._begin_piece(request, attempt)
        finish = yield from self._splicer.splice_all(attempt.run())
        # Some gateways answer 200, and then send an error as their only event.
        if attempt.answered and (attempt.builder.progress or not attempt.parser.reader.error):
            request.accepted()  # so that the next piece has its cures
            return (yield from self._end_piece(attempt, finish))
        return self._not_taken(finish, was_reconnection=reconnection is not None)

    def _begin_piece(self, request: ResumableRequest, attempt: Attempt) -> None:
        self._job.cancel()
        attempt.builder.continues_text = request.method == "prefill"
        if request.text:
            same_target = self._taken is not None and self._taken[1] is self._target
            self._splicer.begin_piece(request.make_repeat_finder(), new_model=not same_target)
        else:
            self._tokens, self._first_content_at = [], None
        self._tokens.append(0)
        if request.in_background:
            self._job.follow(self._target, request.request, attempt.parser.reader)

    def _end_piece(self, attempt: Attempt, finish: Finish) -> Generator[Chunk, None, Finish]:
        """Note how a body ended, and decide what may follow."""
        is_over, error = attempt.output is Output.TERMINAL, finish.error
        yield from self._splicer.end_piece(finish, whole=is_over)
        self._methods += [self._pending] if self._pending else []
        self._taken, self._cause, self._pending = (attempt, self._target), error, None
        self._first_content_at = self._first_content_at or attempt.first_content_at
        self._tokens[-1] = attempt.builder.usage.output_tokens if attempt.builder.usage else 0
        if attempt.parser.reader.terminal:
            self._job.forget()
        if is_over or error is None:
            self._recovery, self._cut = Recovery.STOP, finish
            return finish
        if self._splicer.output is Output.SHOWN:
            self._cut = self._cut or self._as_cut(finish)
        may_resume = error.transient and self._resumes_left > 0
        lost = attempt.parser.reader.error is None
        self._recovery = self._decide(finish, reconnect=may_resume and lost, write_on=may_resume)
        if Recovery.CONTINUE in self._recovery:
            if self.prompt.max_tokens and sum(self._tokens) >= self.prompt.max_tokens:
                yield from self._splicer.close_blocks()
                self._recovery, self._cut = Recovery.STOP, Finish("length")
                return self._cut
            self._plan_next_piece()
        return finish

    def _plan_next_piece(self) -> None:
        self._recovery &= ~Recovery.CURE  # it would change the request for the old text
        if Recovery.RECONNECT not in self._recovery:
            try:
                self._next_request = self._make_request(self._target, self._prompt_for(self._target))
            except ConfigError as error:
                logger.warning("the answer cannot be resumed here: %s", error)
                self._recovery &= ~Recovery.RETRY

    def _not_taken(self, finish: Finish, *, was_reconnection: bool) -> Finish:
        """The request failed as a whole, so the resume that it belongs to is still open."""
        transient = finish.error is not None and finish.error.transient
        self._recovery = self._decide(finish, reconnect=was_reconnection and transient, write_on=True)
        if was_reconnection:
            self._recovery &= ~Recovery.CURE
        if was_reconnection and not transient:
            logger.warning("the host refused to reconnect: %s", finish.error)
            if self._splicer.output is Output.SHOWN:
                self._recovery &= ~Recovery.RETRY
            # Nothing was shown, so the cut can be retried with a new request.
            return attrs.evolve(finish, error=self._cause)
        return finish

    def _decide(self, finish: Finish, *, reconnect: bool, write_on: bool) -> Recovery:
        ways = [Recovery.RECONNECT] if reconnect and self._job.reconnect_request() else []
        if write_on and is_only_text(self._splicer.answer().blocks):
            ways.append(Recovery.CONTINUE)
        return recovery_after(finish, self._splicer.output, *ways)

    def _prepare_retry(
        self, request: TargetRequest, status: Retrying
    ) -> Generator[Chunk, None, TargetRequest]:
        is_new_resume = self._pending is None
        if Recovery.RECONNECT in self._recovery:
            self._announce("reconnect")
        elif Recovery.CONTINUE in self._recovery:
            yield from self._void_attempt(status.cause)
            request, self._next_request = self._next_request or request, None
            assert isinstance(request, ResumableRequest)
            self._announce(request.method)
        else:
            return (yield from super()._prepare_retry(request, status))
        self._wait_to_retry(status, report=not is_new_resume)
        return request

    def _announce(self, method: ResumeMethod | None) -> None:
        if method and method != self._pending:
            self._resumes_left -= self._pending is None
            cause = self._cause or StreamfoldError("the answer is unfinished")
            self.reporter.report(Resuming(method, len(self._methods) + 1, cause))
        self._pending = method

    def _fall_back(
        self, target: Target, failed: Finish, cause: StreamfoldError
    ) -> Generator[Chunk, None, Finish]:
        self._next_request = None
        return super()._fall_back(target, failed, cause)

    def _void_attempt(self, cause: StreamfoldError) -> Iterator[Chunk]:
        self._recovery &= ~Recovery.RECONNECT
        for chunk in super()._void_attempt(cause):
            yield from self._splicer.splice(chunk)

    def _as_cut(self, finish: Finish) -> Finish:
        """A piece that fails before its own text still leaves the answer's text unfinished."""
        is_cut = finish.reason == "error" and not isinstance(finish.error, GenerationError)
        return attrs.evolve(finish, reason="interrupted") if is_cut else finish

    def _with_report(self, finish: Finish) -> Finish:
        if finish.reason != "cancelled" and self._splicer.output is Output.SHOWN:
            outcome = self._cut or self._as_cut(finish)
            if finish.error is not outcome.error:
                logger.warning("the answer could not be finished: %s", finish.error)
            finish = outcome
        finish = super()._with_report(self._splicer.complete(finish))
        return attrs.evolve(finish, resumes=tuple(self._methods))
