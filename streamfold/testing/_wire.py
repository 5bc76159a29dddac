"""A reply's steps as bytes and waits."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from .._vocabulary.logprobs import TokenLogprob
from ._converse import Converse
from ._dialects import Anthropic, Chat, Dialect, Events, Gemini, Part, Passage, Responses
from ._script import CallTool, Cite, Cut, End, Fail, Pause, Refuse, Reply, Stall, Think, WireStep

DIALECTS: dict[str, Callable[[str, str], Dialect]] = {
    "openai-chat": Chat,
    "openai-responses": Responses,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "bedrock-converse": Converse,
}


class Performance:
    """One answer. In background mode it can go on through several replies."""

    def __init__(self, dialect: Dialect, input_tokens: int) -> None:
        self._dialect = dialect
        self._input_tokens = input_tokens
        self._start = dialect.start(input_tokens)
        self._parts: list[Part] = []
        #: The titles of the documents that have been cited, and their numbers.
        self._documents: dict[str | None, int] = {}
        #: Prose stays open until something else begins, so that a cut falls inside it.
        self._open: Part | None = None

    def render(self, reply: Reply) -> Iterator[WireStep]:
        for step in self._steps(reply):
            if reply.pace and step and isinstance(step, bytes):
                yield Pause(reply.pace)
            yield step

    def _steps(self, reply: Reply) -> Iterator[WireStep]:
        dialect = self._dialect
        yield from self._start
        has_end = any(isinstance(step, End) for step in reply.steps)
        for step in reply.steps if has_end else (*reply.steps, End()):
            if isinstance(step, str):
                yield from self._say("text", step)
            elif isinstance(step, Cite):
                yield from self._cite(step)
            elif isinstance(step, TokenLogprob):
                yield from self._say("text", "")
                self._parts[-1].pieces.append(step.token)
                yield from dialect.token(self._parts[-1], step)
            elif isinstance(step, Think | Refuse):
                yield from self._say("reasoning" if isinstance(step, Think) else "refusal", step.text)
            elif isinstance(step, CallTool):
                yield from self._call(step)
            elif isinstance(step, End):
                yield from self._end(step)
            elif isinstance(step, Fail):
                yield dialect.error(step.status, step.message)
                return
            else:
                yield step
        yield dialect.sentinel

    def _begin(self, kind: str, call_id: str | None = None, name: str = "") -> Events:
        yield from self._close()
        index = len(self._parts)
        self._parts.append(Part(kind, index, call_id or f"{kind}_{self._dialect.id}_{index}", name))
        yield from self._dialect.open(self._parts[-1])

    def _write(self, text: str) -> Events:
        for word in re.findall(r"\s*\S+|\s+", text):
            self._parts[-1].pieces.append(word)
            yield from self._dialect.delta(self._parts[-1], word)

    def _close(self) -> Events:
        part, self._open = self._open, None
        if part:
            yield from self._dialect.close(part)

    def _say(self, kind: str, text: str) -> Events:
        if self._open is None or self._open.kind != kind:
            yield from self._begin(kind)
            self._open = self._parts[-1]
        yield from self._write(text)

    def _cite(self, cite: Cite) -> Events:
        dialect = self._dialect
        if dialect.cites_whole_blocks:
            yield from self._close()
        yield from self._say("text", "")
        part = self._parts[-1]
        document = self._documents.setdefault(cite.title, len(self._documents)) if not cite.url else 0
        before = "".join([each.text for each in self._parts if each.kind == "text"])
        passage = Passage(cite, document, before, len(part.text))
        if dialect.cites_whole_blocks:
            yield from dialect.cite(part, passage)
        yield from self._write(cite.text)
        yield from self._close() if dialect.cites_whole_blocks else dialect.cite(part, passage)

    def _call(self, call: CallTool) -> Events:
        yield from self._begin("tool_call", call.id, call.name)
        yield from self._write(
            call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
        )
        if call.closed:
            yield from self._dialect.close(self._parts[-1])
        elif isinstance(self._dialect, Gemini):
            yield from self._dialect.half_call(self._parts[-1])

    def _end(self, end: End) -> Events:
        self._dialect.cost = {} if end.cost is None else {"cost": end.cost}
        self._dialect.extra = dict(end.extra or {})
        yield from self._close()
        kinds = {part.kind for part in self._parts}
        reason = end.reason or (
            "tool_calls" if "tool_call" in kinds else "refusal" if "refusal" in kinds else "stop"
        )
        output_tokens = sum(len(part.pieces) for part in self._parts)
        yield from self._dialect.finish(
            self._dialect.reasons.get(reason, reason), self._input_tokens, output_tokens
        )


def render_body(format: str, reply: Reply) -> bytes:
    steps = Performance(DIALECTS[format]("r1", "scripted"), 1).render(reply)
    sent = takewhile(lambda step: not isinstance(step, Cut | Stall), steps)
    return b"".join(step for step in sent if isinstance(step, bytes))
