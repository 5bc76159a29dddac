"""The cures that are the same in every format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from ..._vocabulary.blocks import Opaque, Reasoning, Replay
from ..._vocabulary.errors import BadRequestError, StreamfoldError
from ..._vocabulary.native import NativePart
from ..._vocabulary.prompt import Prompt
from ..adapter import Cure, words_of
from .changes import WITHOUT
from .history import is_native_reasoning, state_of, with_parts
from .makers import CAP_FIELD, CAP_LIMIT

DROP_REASONING = Cure("drop_reasoning", "dropping earlier reasoning")
#: What hosts call it. Whatever they say about it, a request without it is valid.
_EARLIER_REASONING = (
    r"signature|encrypted.(content|reasoning)|decrypt|\brs_\w|redacted.?(thinking|content)"
    r"|(thinking|reasoning|thought)\W{0,3}_?(block|part|item|step|details|content)"
    r"|(type|contain|content\W+\d+)\W{1,4}(thinking|reasoning|thought)\b"
    r"|bound to a different conversation|provided without its required|item\['content'\] is"
)
_PART_SIGNATURES = ("thoughtSignature", "thought_signature")
_SIGNATURES = (*_PART_SIGNATURES, "signature", "signed_from", "extra_content")

#: Not remembered, since a host may refuse to stream only some requests.
NO_STREAMING = Cure("no_streaming", "asking for the answer in one piece")
REFUSES_STREAMING = (
    r"(?s)\A(?!.*stream.options).*((n't|not) support.{0,30}\bstream(ing)?\b"
    r"|\bstream(ing)?\b.{0,20} (not |un)supported|verified to stream)"
)
_SMALLEST_LIMIT = 1024


def shared_cures(
    error: StreamfoldError, unasked: Mapping[str, tuple[str, ...]], cap: int | None
) -> Iterator[Cure]:
    """Those that `error` may call for. `unasked` and `cap` are of the request that it refuses."""
    if not (words := words_of(error)):
        return
    if re.search(_EARLIER_REASONING, words, re.IGNORECASE):
        yield DROP_REASONING
    said = message_and_param(error)
    for field, other_names in unasked.items():
        # A failing server may use a plain word, such as "store", for something of its own.
        own_key = [field.rpartition(".")[2]] if isinstance(error, BadRequestError) else []
        names = (name for name in (field, *other_names) if len(_words_in(name)) > 1)
        if not any(_is_named(name, said) for name in (*names, *own_key)):
            continue
        numbers = map(int, re.findall(r"(?<![\w.-])\d{4,6}(?![\w-])", said)) if field == CAP_FIELD else ()
        if limit := max((number for number in numbers if _SMALLEST_LIMIT <= number < (cap or 0)), default=0):
            yield Cure(f"{CAP_LIMIT}{limit}", f"lowering the default output cap to {limit}", remember=True)
        yield Cure(WITHOUT + field, f"leaving out {field}", remember=True)


def message_and_param(error: StreamfoldError) -> str:
    """Not the whole body, whose own keys are no fields of the request."""
    return "\n".join([error.message[:8000], *re.findall(r'"param": ?"([^"]+)"', (error.body or "")[:8000])])


def _words_in(name: str) -> list[str]:
    return re.findall("[A-Za-z][a-z]*", name)


def _is_named(name: str, said: str) -> bool:
    """In any spelling, and in the plural. A word inside a sentence ("must include the") is no name."""
    words = _words_in(name)
    spelled = r"(?<![a-z_])" + re.sub("y$", "(y|ie)", r"[\W_]?".join(words)) + r"s?(?![a-z_])"
    if len(words) == 1:
        spelled = rf"(?<![a-z] ){spelled}|{spelled}(?! (?!(is|field|param\w*|argument|option)\b)[a-z])"
    return bool(re.search(spelled, said, re.IGNORECASE))


def without_reasoning(prompt: Prompt) -> Prompt:
    """The prompt with no earlier reasoning, and no signature on what is left."""
    return attrs.evolve(prompt, messages=tuple(with_parts(entry, _unsigned) for entry in prompt.messages))


def _unsigned(part: Any) -> Any:
    if isinstance(part, Reasoning) or is_native_reasoning(part):
        return None
    keys = _PART_SIGNATURES if isinstance(part, NativePart | Opaque) else _SIGNATURES
    state = part.data if isinstance(part, NativePart) else state_of(part)
    kept = {key: value for key, value in state.items() if key not in keys}
    if len(kept) == len(state):
        return part
    if isinstance(part, NativePart):
        return NativePart(kept)
    return attrs.evolve(part, replay=Replay(part.replay.origin, kept) if kept else None)
