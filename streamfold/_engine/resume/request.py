"""A request that can be resumed, or that asks for the rest of an answer."""

from __future__ import annotations

import attrs

from ..._providers.adapter import Cure, HttpRequest
from ..._vocabulary.blocks import Text
from ..._vocabulary.chunks import ResumeMethod
from ..._vocabulary.conversation import Entry
from ..._vocabulary.errors import BadRequestError, StreamfoldError
from ..._vocabulary.jsontext import compact_json
from ..._vocabulary.messages import Message
from ..._vocabulary.prompt import Prompt
from ..._vocabulary.response import Response
from ..._vocabulary.settings import Resume
from ..request import TargetRequest
from ..spec import Target
from .repeats import RepeatFinder

_FOREGROUND = Cure("foreground", "turning background mode off", remember=True)
_ASK = Cure("ask", "asking instead of prefilling", remember=True)
_LETTERS_OF_A_WORD = 10


class ResumableRequest(TargetRequest):
    """With `text`, the request is for what follows it. Raises `ConfigError` if no method fits."""

    def __init__(self, target: Target, prompt: Prompt, resume: Resume, text: str = "") -> None:
        self.text = text
        #: How the text goes out, if there is any.
        self.method: ResumeMethod | None = None
        #: The host is asked to keep working when the connection is lost.
        self.in_background = False
        self._resume = resume
        super().__init__(target, prompt)

    def make_repeat_finder(self) -> RepeatFinder:
        asks = self.method == "ask"
        endpoint = self.target.endpoint
        # Any host may echo a prefill, but a text such as "ha" is too little to tell that from the answer.
        # Chinese and compact JSON have no blanks, so a text of many different characters counts too.
        is_distinct = len(self.text.split(None, 1)) > 1 or len(set(self.text)) > _LETTERS_OF_A_WORD
        echoes = asks or is_distinct or endpoint.host.adapter.echoes_prefill(endpoint)
        return RepeatFinder(self.text, echoes=echoes, overlaps=asks)

    def _find_cure(self, error: StreamfoldError) -> Cure | None:
        said, refused = error.message.lower(), isinstance(error, BadRequestError)
        if self.in_background and refused and ("background" in said or "store" in said):
            return _FOREGROUND
        if self.method == "prefill" and "prefill" in said:
            return _ASK
        return super()._find_cure(error) or (_ASK if self.method == "prefill" and refused else None)

    def _build_request(self, prompt: Prompt) -> HttpRequest:
        endpoint, resume = self.target.endpoint, self._resume
        adapter, rules = endpoint.host.adapter, endpoint.host.rules
        method: ResumeMethod | None = None
        if self.text:
            prefills = _ASK.name not in prompt.cures and adapter.can_prefill(endpoint, prompt)
            if not (prefills or resume.prompt):
                raise endpoint.cannot("the text so far", "it takes no prefill, and Resume.prompt is None")
            method = "prefill" if prefills else "ask"
            prompt = _for_the_rest(prompt, self.text, None if prefills else resume.prompt)
        may_reconnect = resume.reconnect and resume.max_resumes > 0 and _FOREGROUND.name not in prompt.cures
        in_background = may_reconnect and rules.background
        request = super()._build_request(adapter.in_background(prompt) if in_background else prompt)
        self.method, self.in_background = method, in_background
        return adapter.mark_prefill(endpoint, request) if method == "prefill" else request


def _for_the_rest(prompt: Prompt, text: str, question: str | None) -> Prompt:
    """The prompt with `text` as the assistant's turn, and then the question if there is one."""
    messages: list[Entry] = list(prompt.messages)
    while messages and _is_this_answer(messages[-1], text):
        messages.pop()
    last = messages[-1] if messages else None
    if isinstance(last, Message) and last.role == "assistant":  # the caller's own prefill
        begun = [part.text for part in last.content if isinstance(part, Text)]
        if len(begun) == len(last.content):
            messages.pop()
            text = "".join([*begun, text])
    if question:
        messages += [Message("assistant", text), Message("user", question)]
    else:
        messages.append(Message("assistant", text.rstrip()))  # some hosts refuse blanks at its end
    if prompt.schema is not None:
        # A host that enforces the schema would begin a new value.
        note = f"The whole answer is one JSON value that fits this JSON Schema: {compact_json(prompt.schema)}"
        messages.insert(0, Message("system", note))
    return attrs.evolve(prompt, messages=tuple(messages), schema=None)


def _is_this_answer(entry: Entry, text: str) -> bool:
    """An earlier try at the answer, which the caller left at the end of the history."""
    if not isinstance(entry, Response) or entry.tool_calls:
        return False
    is_capped_start = entry.finish_reason == "length" and text.startswith(entry.text)
    return entry.partial or not entry.done or is_capped_start
