"""A batch's prompts. They are checked before any is sent, and a request is built when it is needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import attrs

from ..._engine.request import TargetRequest
from ..._engine.spec import CallSpec
from ..._vocabulary.attachments import Attachment
from ..._vocabulary.blocks import Text
from ..._vocabulary.conversation import Entry, Messages, check_messages
from ..._vocabulary.errors import ConfigError
from ..._vocabulary.media_types import is_text
from ..._vocabulary.messages import Message, refuse_missing


def list_prompts(prompts: Any) -> list[Messages]:
    """Tables and mappings are iterable too, but would send their column names or keys."""
    kind = type(prompts)
    if hasattr(kind, "columns") or hasattr(kind, "column_names") or getattr(prompts, "ndim", 1) > 1:
        advice = 'pass one column, such as table["text"], or make a prompt from each row'
    elif isinstance(prompts, Mapping):
        advice = "pass its values(), or [message] if it is one message"
    elif isinstance(prompts, str | bytes) or not isinstance(prompts, Iterable):
        advice = "pass [prompt], or use complete() for one prompt"
    else:
        return list(prompts)
    raise ConfigError(f"prompts must be a list of prompts, not {kind.__name__}: {advice}")


class Rows:
    """`spec` has the batch's options and its system prompt."""

    def __init__(self, prompts: Iterable[Messages], spec: CallSpec) -> None:
        self.spec, self.target = spec, spec.targets[0]
        self.host = self.target.endpoint.host.name
        # An option that the format cannot express is no row's fault.
        TargetRequest(self._with_messages((Message("user", "Hi"),)), self.target)
        #: Each row's own messages, as entries once `check` has seen them.
        self.messages: list[Any] = list_prompts(prompts)

    def __len__(self) -> int:
        return len(self.messages)

    def check(self) -> Iterator[None]:
        """Check and copy the prompts. It yields after each, so that an event loop can go on."""
        forms: set[Hashable] = set()
        for position, given in enumerate(self.messages):
            try:
                refuse_missing(given)
                entries = self.messages[position] = check_messages(given)
                form = _form_of(entries)
                if form is None or form not in forms:
                    TargetRequest(self.spec_of(position), self.target)  # for what the format cannot express
                    forms.add(form)
            except ConfigError as error:
                raise ConfigError(f"prompts[{position}]: {error.message}", host=error.host) from None
            yield

    def spec_of(self, position: int) -> CallSpec:
        return self._with_messages(self.messages[position])

    def _with_messages(self, messages: tuple[Entry, ...]) -> CallSpec:
        shared = self.spec.prompt
        return self.spec._replace(prompt=attrs.evolve(shared, messages=shared.messages + messages))


def _form_of(entries: tuple[Entry, ...]) -> Hashable:
    """Equal for prompts that differ only in their words and files' contents, so one request checks all."""
    form: list[Hashable] = []
    for entry in entries:
        if not isinstance(entry, Message):
            return None
        form.append(entry.role)
        for part in entry.content:
            if isinstance(part, Attachment):
                # A text file is decoded when it is sent, so each is checked. Otherwise the scheme is enough.
                source = part.url if is_text(part.media_type) else part.url[:5]
                form.append((part.type, part.media_type, part.cite, source))
            elif isinstance(part, Text) and part.replay is None:
                form.append(bool(part.text.strip()))
            else:
                return None
    return tuple(form)
