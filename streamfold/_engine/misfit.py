"""An answer that does not fit its schema, and the prompt that asks for it again."""

from __future__ import annotations

import attrs

from .._vocabulary.blocks import ToolCall, answer_text
from .._vocabulary.errors import ParseError
from .._vocabulary.messages import Message
from .._vocabulary.prompt import Prompt
from .._vocabulary.response import Response

_LONGEST_REASON = 2000


def misfit_of(answer: Response, *, unenforced: bool) -> ParseError | None:
    """Why a final answer does not parse, if another try could mend that."""
    if answer.refusal or any(isinstance(block, ToolCall) for block in answer.blocks):
        return None
    if answer.finish_reason == "length" and unenforced:
        # JSON would reach the cap again, but the JSON for a long piece of prose may be short.
        is_prose = answer_text(answer.blocks).lstrip()[:1] not in ("", "{", "[", "`")
        return answer.parse_error if is_prose else None
    return answer.parse_error if answer.finish_reason in ("stop", "other") else None


def with_correction(prompt: Prompt, answer: Response, misfit: ParseError) -> Prompt:
    text, cause = answer_text(answer.blocks), misfit.__cause__
    problem = (
        f"does not fit the schema: {str(cause)[:_LONGEST_REASON]}" if cause else "is not one JSON value."
    )
    correction = Message("user", f"Your answer {problem}\nGive the whole answer again, as JSON alone.")
    shown = [Message("assistant", text)] if text.strip() else []  # hosts refuse a blank turn
    return attrs.evolve(prompt, messages=(*prompt.messages, *shown, correction))
