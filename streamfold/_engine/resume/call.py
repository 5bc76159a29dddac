"""A call that goes on after a cut."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import attrs

from ..._pipeline.output import Output, is_only_text
from ..._vocabulary.chunks import Chunk, Finish
from ..._vocabulary.errors import ConfigError, GenerationError, StreamfoldError
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.response import Response
from ..._vocabulary.settings import Resume
from ..._vocabulary.status import Retrying
from ..attempt import Attempt
from ..call import Call
from ..job import RunningJob
from ..next_step import Recovery, recovery_after
from ..reporter import Reporter, logger
from ..request import TargetRequest
from ..segments import ResumeLog
from ..source import AttemptStart
from ..spec import Target
from ..splice import Splicer, chunks_to_continue
from .request import ResumableRequest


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
        self._log = ResumeLog(resume.max_resumes, earlier, reporter)
        #: The target of the last piece.
        self._writer: Target | None = None
        #: Once there is text, how the answer ends if nothing more comes. It keeps the first cause.
        self._outcome: Finish | None = None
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

    def _request_for_the_rest(self) -> ResumableRequest:
        return self._make_request(self._target, self._prompt_for(self._target))

    def _run_attempt(self, request: TargetRequest) -> Generator[Chunk, None, Finish]:
        assert isinstance(request, ResumableRequest)
        reconnection = self._job.reconnect_request() if Recovery.RECONNECT in self._recovery else None
        self._log.begin("reconnect" if reconnection else request.method)
        if not (reconnection or request.text):
            yield AttemptStart(host=self._target.endpoint.host.name, attempt=self._attempts + 1)
        broken, attempt = (
            self._attempt,
            self._open_attempt(reconnection or request.request, request.in_background),
        )
        if reconnection and broken:
            attempt.read_on_from(broken)
        else:
            self._begin_piece(request, attempt)
        finish = yield from self._splicer.splice_all(attempt.run())
        # Some gateways answer 200, and then send an error as their only event.
        if attempt.answered and (attempt.builder.progress or not attempt.parser.reader.error):
            request.accepted()  # so that the next piece has its cures
            return (yield from self._after_body(attempt, finish))
        return self._after_rejection(attempt, finish)

    def _begin_piece(self, request: ResumableRequest, attempt: Attempt) -> None:
        self._job.cancel()
        attempt.builder.continues_text = request.method == "prefill"
        if request.text:
            new_model = self._writer is not self._target
            self._splicer.begin_piece(request.make_repeat_finder(), new_model=new_model)
        else:
            self._tokens, self._first_content_at = [], None
        self._tokens.append(0)
        if request.in_background:
            self._job.follow(self._target, request.request, attempt.parser.reader)

    def _after_body(self, attempt: Attempt, finish: Finish) -> Generator[Chunk, None, Finish]:
        """Note how a body ended, and decide what may follow."""
        is_over, error, reader = attempt.output is Output.TERMINAL, finish.error, attempt.parser.reader
        yield from self._splicer.end_piece(finish, whole=is_over)
        self._log.end(error)
        self._writer = self._target
        self._first_content_at = self._first_content_at or attempt.first_content_at
        self._tokens[-1] = attempt.builder.usage.output_tokens if attempt.builder.usage else 0
        if reader.terminal:
            self._job.forget()
        if is_over or error is None:
            self._recovery, self._outcome = Recovery.STOP, finish
            return finish
        if self._splicer.output is Output.SHOWN:
            self._outcome = self._outcome or finish
        # Until it has shown new text, the request of `continue_from` is retried like any other.
        is_retry = self._earlier is not None and self._earlier.text == self._splicer.answer().text
        may_resume = error.transient and (self._log.left > 0 or is_retry)
        self._recovery = self._decide(finish, reconnect=may_resume and not reader.error, write_on=may_resume)
        if Recovery.CONTINUE in self._recovery:
            if self.prompt.max_tokens and sum(self._tokens) >= self.prompt.max_tokens:
                yield from self._splicer.close_blocks()
                self._recovery, self._outcome = Recovery.STOP, Finish("length")
                return self._outcome
            self._recovery &= ~Recovery.CURE  # it would change the request for the old text
            if not (Recovery.RECONNECT in self._recovery or self._can_write_on_here()):
                self._recovery &= ~Recovery.RETRY
        return finish

    def _can_write_on_here(self) -> bool:
        try:
            self._request_for_the_rest()
        except ConfigError as error:
            logger.warning("the answer cannot be resumed here: %s", error)
            return False
        return True

    def _after_rejection(self, attempt: Attempt, finish: Finish) -> Finish:
        """The request failed as a whole, so the resume that it belongs to is still under way."""
        if self._log.under_way != "reconnect":
            self._recovery = self._decide(finish, reconnect=False, write_on=True)
            return finish
        # An error event ends the job's stream for good.
        again = bool(finish.error and finish.error.transient and not attempt.parser.reader.error)
        self._recovery = self._decide(finish, reconnect=again, write_on=True) & ~Recovery.CURE
        if again:
            return finish
        logger.warning("the host refused to reconnect: %s", finish.error)
        if self._splicer.output is Output.SHOWN:
            self._recovery &= ~Recovery.RETRY
        # If nothing was shown, the cut can be retried with a new request.
        return attrs.evolve(finish, error=self._log.cause)

    def _decide(self, finish: Finish, *, reconnect: bool, write_on: bool) -> Recovery:
        ways = [Recovery.RECONNECT] if reconnect and self._job.reconnect_request() else []
        if write_on and is_only_text(self._splicer.answer().blocks):
            ways.append(Recovery.CONTINUE)
        return recovery_after(finish, self._splicer.output, *ways)

    def _prepare_retry(
        self, request: TargetRequest, status: Retrying
    ) -> Generator[Chunk, None, TargetRequest]:
        is_new_resume = self._log.under_way is None
        if Recovery.RECONNECT in self._recovery:
            self._log.begin("reconnect")
        elif Recovery.CONTINUE in self._recovery:
            yield from self._void_attempt(status.cause)
            if is_new_resume:
                request = self._request_for_the_rest()
                self._log.begin(request.method)
        else:
            return (yield from super()._prepare_retry(request, status))
        self._wait_to_retry(status, report=not is_new_resume)
        return request

    def _void_attempt(self, cause: StreamfoldError) -> Iterator[Chunk]:
        self._recovery &= ~Recovery.RECONNECT
        for chunk in super()._void_attempt(cause):
            yield from self._splicer.splice(chunk)

    def _with_report(self, finish: Finish) -> Finish:
        has_text = self._splicer.output is Output.SHOWN
        if has_text and finish.reason != "cancelled":
            if self._outcome and finish.error is not self._outcome.error:
                logger.warning("the answer could not be finished: %s", finish.error)
            finish = self._outcome or finish
            if finish.reason == "error" and not isinstance(finish.error, GenerationError):
                finish = attrs.evolve(finish, reason="interrupted")  # the piece had no text, the answer has
        finish = super()._with_report(self._splicer.complete(finish))
        # The last target may have written nothing, and the model and id are those of the one that did.
        host = self._splicer.answer().host if has_text else None
        return attrs.evolve(finish, host=host or finish.host, resumes=tuple(self._log.methods))
