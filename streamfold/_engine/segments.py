"""The segments of one answer. A segment is what one request for it brings, over any reconnections."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from .._pipeline.output import Output
from .._vocabulary.chunks import Finish, ResumeMethod
from .._vocabulary.citations import Citation
from .._vocabulary.errors import GenerationError, SpendLimitError, StreamfoldError
from .._vocabulary.logprobs import TokenLogprob
from .._vocabulary.status import Resuming
from .answer import Answer
from .attempt import Attempt
from .reporter import Reporter, logger
from .spec import CallSpec


class Segments:
    """What the one `Finish` of an answer needs from the endings that its consumer does not get."""

    def __init__(self, spec: CallSpec, answer: Answer, reporter: Reporter) -> None:
        self._answer, self._reporter = answer, reporter
        self._methods: list[ResumeMethod] = list(spec.earlier.resumes) if spec.earlier else []
        #: A resume counts once, however many requests it takes until the host accepts one.
        self._under_way: ResumeMethod | None = None
        # The request that `continue_from` asks for is not one of them.
        self.resumes_left = spec.resume.max_resumes + bool(spec.earlier)
        #: What broke the last body.
        self.cause = spec.earlier.error if spec.earlier else None
        #: Once there is text, how the answer ends if nothing more comes. It keeps the first cause.
        self._outcome: Finish | None = None
        self.discard()

    def discard(self) -> None:
        """The answer begins anew."""
        self.first_content_at: float | None = None
        self._tokens: list[int] = [0]
        self._citations: list[Citation] = []
        self._logprobs: list[TokenLogprob] = []

    def reject(self) -> None:
        """A whole answer is taken back, with its ending and its resumes."""
        self._outcome, self._methods = None, []
        self._answer.unannounced.clear()
        self.discard()

    @property
    def output_tokens(self) -> int:
        """As far as the host has reported them."""
        return sum(self._tokens)

    def begin_resume(self, method: ResumeMethod | None) -> None:
        """Note how the next request resumes, if it does, and report that unless it has been reported."""
        if method and method != self._under_way:
            self.resumes_left -= self._under_way is None
            cause = self.cause or StreamfoldError("the answer is unfinished")
            self._reporter.report(Resuming(method, len(self._methods) + 1, cause))
        self._under_way = method
        # A passage with no end must not grow with the text that follows.
        for position, each in enumerate(self._citations):
            if each.start is not None and each.end is None:
                self._citations[position] = attrs.evolve(each, end=len(self._answer.text))

    def begin_segment(self) -> None:
        self._tokens.append(0)

    def keep(self, citations: Iterable[Citation], logprobs: Iterable[TokenLogprob] = ()) -> None:
        """For those that no chunk has carried."""
        self._citations += citations
        self._logprobs += logprobs

    def end_body(self, attempt: Attempt, finish: Finish, *, is_over: bool) -> None:
        """The host accepted a request, and its body has ended."""
        self._methods += [self._under_way] if self._under_way else []
        self._under_way, self.cause = None, finish.error
        self.first_content_at = self.first_content_at or attempt.first_content_at
        self._tokens[-1] = attempt.builder.usage.output_tokens if attempt.builder.usage else 0
        self.keep(finish.citations, finish.logprobs)
        if is_over or (self._outcome is None and self._answer.output is Output.SHOWN):
            self._outcome = finish

    def end_at_cap(self) -> Finish:
        self._outcome = Finish("length")
        return self._outcome

    def conclude(self, last: Finish) -> Finish:
        """The ending of the whole answer. `last` is that of the last request, or of a cancel."""
        finish, citations, logprobs = last, tuple(self._citations), tuple(self._logprobs)
        has_text = self._answer.output is Output.SHOWN
        if last.reason == "cancelled":  # its body has had no `end_body`
            citations, logprobs = citations + last.citations, logprobs + last.logprobs
        elif has_text:
            finish = self._outcome or last
            if isinstance(last.error, SpendLimitError):  # the caller must know why it was not resumed
                last.error.__cause__, finish = finish.error, attrs.evolve(finish, error=last.error)
            elif finish.error is not last.error:
                logger.warning("the answer could not be finished: %s", last.error)
            if finish.reason == "error" and not isinstance(finish.error, GenerationError):
                finish = attrs.evolve(finish, reason="interrupted")  # only that request had no text
        # The last target may have written nothing, and the model and id are those of the one that did.
        host = self._answer.snapshot().host if has_text else None
        return attrs.evolve(
            finish, host=host, citations=citations, logprobs=logprobs, resumes=tuple(self._methods)
        )
