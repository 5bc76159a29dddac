"""One call's request for one target, and the changes that the host's errors call for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from .._providers.adapter import Cure, HttpRequest
from .._providers.request.changes import note_change, noting_changes
from .._providers.request.documents import links_by_source
from .._providers.request.refusals import DROP_REASONING, shared_cures, without_reasoning
from .._providers.request.schema import build_with_schema, schema_waits
from .._providers.request.tools import for_another_format, names_by_alias
from .._vocabulary.blocks import Text
from .._vocabulary.chunks import Finish, ResumeMethod
from .._vocabulary.conversation import Entry
from .._vocabulary.errors import BadRequestError, ConfigError, ContextOverflowError, StreamfoldError
from .._vocabulary.jsontext import compact_json, merge_json
from .._vocabulary.messages import Message
from .._vocabulary.prompt import Prompt
from .._vocabulary.response import Response
from .._vocabulary.size import CHARACTERS_A_TOKEN, input_tokens_of
from .._vocabulary.status import CapLowered
from .auth import has_expired
from .redaction import is_credential
from .reporter import Reporter, logger
from .spec import CallSpec, Target

_FOREGROUND = Cure("foreground", "turning background mode off", remember=True)
_ASK = Cure("ask", "asking instead of prefilling", remember=True)
_SMALLEST_CAP = 256
# Enough to halve the largest caps down to the smallest.
_MOST_LOWERINGS = 10
# `str(error)` cuts a long message short.
_SURELY_SHOWN = 450


class TargetRequest:
    """With `text`, it asks for what follows that, in what is left of the cap after `used_tokens`.

    Raises `ConfigError` for a prompt that the target's format cannot express.
    """

    def __init__(self, spec: CallSpec, target: Target, text: str = "", used_tokens: int = 0) -> None:
        self.target, self.text, self._resume = target, text, spec.resume
        self._system_messages = spec.system_messages
        #: How the text goes out, if there is any.
        self.method: ResumeMethod | None = None
        #: The host is asked to keep working when the connection is lost.
        self.in_background = False
        with noting_changes() as self._changes:
            prompt = _prompt_for(target, spec)
        if prompt.max_tokens and used_tokens:
            left = max(1, prompt.max_tokens - used_tokens)  # a fallback's own cap may be used up
            fits = not isinstance(prompt.reasoning, int) or prompt.reasoning < left
            prompt = attrs.evolve(prompt, max_tokens=left, reasoning=prompt.reasoning if fits else None)
        self._prompt = attrs.evolve(prompt, cures=prompt.cures | target.remembered_cures)
        #: An estimate, and the cap that the caller asked for, or 0.
        self.input_tokens = input_tokens_of(prompt) + len(text) // CHARACTERS_A_TOKEN
        self.asked_cap = prompt.max_tokens or 0
        self._overflows: list[ContextOverflowError] = []
        #: The cures that the host has not yet accepted a request with, and the error that led to each.
        self._unproven: list[tuple[Cure, StreamfoldError]] = []
        self._may_renew = target.auth is not None
        #: By each field that a request has had unasked, its other names.
        self._unasked: dict[str, tuple[str, ...]] = {}
        self.request = self._build(self._prompt)

    @property
    def schema_waits(self) -> bool:
        return schema_waits(self.target.endpoint, self._prompt)

    def cure(self, error: StreamfoldError, reporter: Reporter) -> bool:
        """Change the request as `error` asks, if that is possible and has not been tried."""
        if isinstance(error, ContextOverflowError):
            return self._lower_cap(error, reporter)
        if self._may_renew and has_expired(error):
            logger.warning("sending again with new credentials: %s", error)
            self._may_renew = False
            return True
        return any(self._apply(cure, error) for cure in self._find_cures(error))

    def _apply(self, cure: Cure, error: StreamfoldError) -> bool:
        if cure.name in self._prompt.cures:
            return False
        prompt = attrs.evolve(self._prompt, cures=self._prompt.cures | {cure.name})
        try:
            request = self._build(prompt)
        except ConfigError:
            return False
        if request == self.request:
            return False
        logger.warning("sending again after %s: %s", cure.description, error)
        self._prompt, self.request = prompt, request
        self._unproven.append((cure, error))
        return True

    def _find_cures(self, error: StreamfoldError) -> Iterator[Cure]:
        """The likeliest first. One that is already in use, or does not fit the request, changes nothing."""
        said, refused = error.message.lower(), isinstance(error, BadRequestError)
        if self.in_background and refused and ("background" in said or "store" in said):
            yield _FOREGROUND
        if self.method == "prefill" and "prefill" in said:
            yield _ASK
        endpoint, prompt = self.target.endpoint, self._prompt
        find_cure = endpoint.host.adapter.find_cure
        while (cure := find_cure(endpoint, prompt, error)) and cure.name not in prompt.cures:
            yield cure
            prompt = attrs.evolve(prompt, cures=prompt.cures | {cure.name})
        yield from shared_cures(error, dict(self._unasked), self.request.max_tokens)
        if self.method == "prefill" and refused:
            yield _ASK

    def _lower_cap(self, error: ContextOverflowError, reporter: Reporter) -> bool:
        def with_cap(cap: int | None) -> Prompt:
            return attrs.evolve(self._prompt, max_tokens=cap, cap_was_lowered=True)

        self._overflows.append(error)
        sent = self.request
        if len(self._overflows) > _MOST_LOWERINGS:
            return False
        request = _with_lower_cap(sent, error, lambda cap: self._build(with_cap(cap)))
        if request is None:
            return False
        self._prompt, self.request = with_cap(request.max_tokens), request
        if len(self._overflows) == 1:
            self._unproven.append((Cure("lower_cap", "lowering the output cap"), error))
        reporter.report(CapLowered(sent.max_tokens or 0, request.max_tokens or 0, error))
        return True

    def accepted(self) -> None:
        """The host began to answer, so the cures worked."""
        self.target.remembered_cures.update(cure.name for cure, _ in self._unproven if cure.remember)
        self._unproven, self._overflows = [], []

    def with_cures_named(self, finish: Finish) -> Finish:
        """The target's last failure, with the message that it points at and the errors that led to cures."""
        error = finish.error
        if isinstance(error, BadRequestError):
            self._name_the_message(error)
        if error is None or not self._unproven:
            return finish
        if isinstance(error, ContextOverflowError) and len(self._overflows) > 1:
            # The first has the numbers of the request that the caller made.
            first = self._overflows[0]
            first.message += f" (after lowering the output cap, the host said: {error.message})"
            return attrs.evolve(finish, error=first)
        for cure, rejection in self._unproven:
            error.message += (
                f" (this was after {cure.description}, because the host had said: {rejection.message})"
            )
        error.__context__ = self._unproven[-1][1]
        return finish

    def _name_the_message(self, error: BadRequestError) -> None:
        from .._providers.request.pointers import explain_pointer  # few calls need it

        endpoint = self.target.endpoint
        if note := explain_pointer(error, endpoint, self._prompt, self._build, self._system_messages):
            is_long = len(error.message) > _SURELY_SHOWN
            error.message = f"({note}) {error.message}" if is_long else f"{error.message} ({note})"

    def _build(self, prompt: Prompt) -> HttpRequest:
        endpoint, resume = self.target.endpoint, self._resume
        adapter = endpoint.host.adapter
        method: ResumeMethod | None = None
        if DROP_REASONING.name in prompt.cures:
            prompt = without_reasoning(prompt)
        if self.text:
            prefills = _ASK.name not in prompt.cures and adapter.can_prefill(endpoint, prompt)
            if not (prefills or resume.prompt):
                raise endpoint.cannot("the text so far", "it takes no prefill, and Resume.prompt is None")
            method = "prefill" if prefills else "ask"
            prompt = _for_the_rest(prompt, self.text, None if prefills else resume.prompt)
        may_reconnect = resume.reconnect and resume.max_resumes > 0 and _FOREGROUND.name not in prompt.cures
        rules, is_stored = endpoint.host.rules, bool(prompt.extra_body.get("store"))
        in_background = may_reconnect and rules.background and (is_stored or not rules.background_needs_store)
        with noting_changes() as changes:
            request = build_with_schema(endpoint, adapter.in_background(prompt) if in_background else prompt)
        if method == "prefill":
            request = adapter.mark_prefill(endpoint, request)
        self.method, self.in_background = method, in_background
        self._unasked |= changes.unasked
        layers = (request.headers, self.target.headers, prompt.extra_headers)
        headers = {name.lower(): value for layer in layers for name, value in layer.items()}
        cures = (f"applying the cure {name}" for name in sorted(prompt.cures))
        return attrs.evolve(
            request,
            headers=headers,
            tool_names=names_by_alias(prompt.tools),
            changes=(*self._changes, *cures, *changes),
            links=links_by_source(prompt.messages, request.body),
        )


def _prompt_for(target: Target, spec: CallSpec) -> Prompt:
    """Without what was meant for the first host: another format's fields, and its credentials.

    A fallback's own defaults go on top.
    """
    prompt, first, endpoint = spec.prompt, spec.targets[0].endpoint, target.endpoint
    if endpoint.host.adapter.format != first.host.adapter.format:
        prompt = for_another_format(prompt, endpoint)
    if endpoint.base_url != first.base_url:
        headers = {name: value for name, value in prompt.extra_headers.items() if not is_credential(name)}
        if headers != prompt.extra_headers:
            note_change("leaving out the credentials in extra_headers, which are for the first host")
        prompt = attrs.evolve(prompt, extra_headers=headers)
    if own := target.options:
        body = merge_json(prompt.extra_body, own.get("extra_body", {}))
        headers = {**prompt.extra_headers, **own.get("extra_headers", {})}
        prompt = attrs.evolve(prompt, **{**own, "extra_body": body, "extra_headers": headers})
    return prompt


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


def _with_lower_cap(
    sent: HttpRequest, error: ContextOverflowError, rebuild: Callable[[int], HttpRequest]
) -> HttpRequest | None:
    """The request to send instead, if there is one that makes progress and changes nothing else."""
    if sent.max_tokens is None:
        return None
    if error.input_tokens is not None and error.context_limit is not None:
        cap = error.context_limit - error.input_tokens
    elif error.requested_output_tokens:
        cap = sent.max_tokens // 2
    else:
        return None
    if not _SMALLEST_CAP <= cap < sent.max_tokens:
        return None
    try:
        candidate = rebuild(cap)
    except ConfigError:  # the reasoning budget no longer fits under the cap
        return None
    return candidate if candidate.max_tokens == cap and _differs_only_by_cap(sent, candidate) else None


def _differs_only_by_cap(sent: HttpRequest, candidate: HttpRequest) -> bool:
    if (sent.url, sent.headers) != (candidate.url, candidate.headers) or sent.body == candidate.body:
        return False
    try:
        return _without(sent.body, sent.cap_paths) == _without(candidate.body, sent.cap_paths)
    except ValueError:  # not JSON, so no part of it may change
        return False


def _without(body: bytes, paths: tuple[str, ...]) -> str:
    value = json.loads(body)
    for path in paths:
        parent: Any = value
        *steps, last = path.split(".")
        for step in steps:
            parent = parent.get(step) if isinstance(parent, dict) else None
        if isinstance(parent, dict):
            parent.pop(last, None)
    # As text, since to Python 1, 1.0 and true are equal.
    return json.dumps(value, sort_keys=True)
