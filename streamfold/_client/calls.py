"""The kind of call that `resume=` and `continue_from=` ask for."""

from __future__ import annotations

from collections.abc import Sequence

from .._engine.call import Call
from .._engine.reporter import Reporter
from .._engine.spec import Target
from .._pipeline.output import is_only_text
from .._vocabulary.errors import ConfigError
from .._vocabulary.prompt import Prompt
from .._vocabulary.response import Response
from .._vocabulary.settings import Resume


def _check_earlier(earlier: Response | None) -> Response | None:
    """The answer to continue, or `None` if it has no text and so is simply asked for again."""
    if earlier is None:
        return None
    if not isinstance(earlier, Response):
        raise ConfigError(f"continue_from must be a Response, not {type(earlier).__name__}")
    if earlier.done and not earlier.partial and earlier.finish_reason != "length":
        raise ConfigError(
            f"continue_from needs a partial or 'length' answer, and this one ended with "
            f"{earlier.finish_reason!r}: append it to messages and ask for more"
        )
    if not is_only_text(earlier.blocks):
        raise ConfigError(
            "continue_from continues text only, and this answer holds a tool call, a server-side tool or a "
            "refusal: append it to messages instead"
        )
    return earlier if earlier.text.strip() else None


def make_call(
    targets: Sequence[Target],
    prompt: Prompt,
    max_retries: int | None,
    reporter: Reporter,
    resume: bool | Resume,
    continue_from: Response | None,
) -> Call:
    earlier = _check_earlier(continue_from)
    if not (resume or earlier):
        return Call(targets, prompt, max_retries, reporter)
    from .._engine.resume.call import ResumingCall

    if not isinstance(resume, Resume):
        resume = Resume() if resume else Resume(max_resumes=0)
    return ResumingCall(targets, prompt, max_retries, reporter, resume, earlier)
