"""The resumes of one answer: those made, the one under way and how many are left."""

from __future__ import annotations

from .._vocabulary.chunks import ResumeMethod
from .._vocabulary.errors import StreamfoldError
from .._vocabulary.response import Response
from .._vocabulary.status import Resuming
from .reporter import Reporter


class ResumeLog:
    """A resume counts once, however many requests it takes until the host accepts one."""

    def __init__(self, max_resumes: int, earlier: Response | None, reporter: Reporter) -> None:
        self.methods: list[ResumeMethod] = list(earlier.resumes) if earlier else []
        self.under_way: ResumeMethod | None = None
        # The request that `continue_from` asks for is not one of them.
        self.left = max_resumes + bool(earlier)
        #: What broke the last body.
        self.cause = earlier.error if earlier else None
        self._reporter = reporter

    def begin(self, method: ResumeMethod | None) -> None:
        """Note how the next request resumes, if it does, and report that unless it has been reported."""
        if method and method != self.under_way:
            self.left -= self.under_way is None
            cause = self.cause or StreamfoldError("the answer is unfinished")
            self._reporter.report(Resuming(method, len(self.methods) + 1, cause))
        self.under_way = method

    def end(self, error: StreamfoldError | None) -> None:
        """The host accepted the request, and its body has ended."""
        if self.under_way:
            self.methods.append(self.under_way)
        self.under_way, self.cause = None, error
