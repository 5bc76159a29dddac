"""A saved `Response` as an answer of the scripted provider."""

from __future__ import annotations

from collections.abc import Iterator

from .._vocabulary.blocks import Reasoning, Refusal, Text, ToolCall
from .._vocabulary.citations import Citation
from .._vocabulary.response import Response
from ._script import CallTool, Cite, Cut, End, ErrorReply, Fail, Refuse, Reply, Step, Think


def reply_for(response: Response) -> Reply | ErrorReply:
    """It ends as the response did. Opaque blocks, signatures and `extra` are one host's, and are left out."""
    steps, error = list(_content(response)), response.error
    if response.done and not response.partial:
        reason = response.raw_finish_reason if response.finish_reason == "other" else response.finish_reason
        return Reply(*steps, End(reason, usage=response.usage))
    if error is None or (error.status_code or 0) < 400:
        return Reply(*steps, Cut())
    assert error.status_code
    if steps:
        return Reply(*steps, Fail(error.message, status=error.status_code))
    return ErrorReply(error.status_code, error.message)


def _content(response: Response) -> Iterator[Step]:
    offset, uncited = 0, list(response.citations)
    tokens = list(response.logprobs)
    for block in response.blocks:
        if isinstance(block, Text):
            if tokens and not uncited and "".join(token.token for token in tokens) == block.text:
                yield from tokens
            else:
                yield from _passages(block.text, offset, uncited)
            offset += len(block.text)
        elif isinstance(block, Reasoning | Refusal) and block.text:
            yield (Think if isinstance(block, Reasoning) else Refuse)(block.text)
        elif isinstance(block, ToolCall):
            yield CallTool(block.name, block.arguments, id=block.id or None, closed=block.complete)
    yield from (_cite("", citation) for citation in uncited)


def _passages(text: str, offset: int, uncited: list[Citation]) -> Iterator[str | Cite]:
    """Takes from `uncited` those that it can place. A script has no form for passages that overlap."""
    done = 0
    for citation in sorted(uncited, key=lambda each: each.start or 0):
        start, end = (citation.start or 0) - offset, (citation.end or 0) - offset
        if done <= start < end <= len(text):
            uncited.remove(citation)
            yield from filter(None, [text[done:start]])
            yield _cite(text[start:end], citation)
            done = end
    yield from filter(None, [text[done:]])


def _cite(passage: str, citation: Citation) -> Cite:
    return Cite(passage, url=citation.url, title=citation.title, quote=citation.quote)
