"""The rules of a family of models, which follow it to any host. Where one model differs, a cure covers it."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from ..._vocabulary.attachments import Attachment, Document, Image
from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Prompt
from ..adapter import Endpoint
from .changes import may_add

#: A cure with this and a number as its name lowers the default cap to that.
CAP_LIMIT = "default cap of "
CAP_FIELD = "max_tokens"
_OTHER_CAP_FIELDS = ("max_completion_tokens", "max_output_tokens")
DEFAULT_CAP = 32_000
_ROOM_AFTER_THINKING = 8_000
#: Gemini's stand-in for a call that it did not sign: "skip_thought_signature_validator" in base64.
PLACEHOLDER_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="


class Maker(NamedTuple):
    """The defaults give the request that every model takes."""

    #: Whose rules for schemas, thinking and signatures it has, if not those of the format.
    dialect: Literal["claude", "gemini"] | None = None
    #: It needs an output cap. A host that is sent none fills in a small one, such as 4,096 on Bedrock.
    needs_cap: bool = False
    #: It follows a `$ref` in a tool's schema.
    sees_definitions: bool = True
    #: Chat: the `HostRules` that its chat template needs.
    chat_rules: Mapping[str, Any] = {}

    # The rest is for Converse.

    #: Its own fields for an effort. Otherwise that goes in `outputConfig`.
    effort_fields: Callable[[str], Json] | None = None
    #: "after_text" also means none among the tools, and no `ttl`.
    cache_points: Literal["anywhere", "after_text"] | None = None
    #: A tool's result may have a `status`.
    result_status: bool = False
    #: What a tool's result may hold beside text.
    result_media: tuple[type[Attachment], ...] = ()
    #: One turn may have both text and calls.
    text_beside_calls: bool = True
    #: It takes signed or redacted reasoning, which another maker's model on Bedrock may have issued.
    signed_reasoning: bool = True


def _flat_effort(effort: str) -> Json:
    return {"reasoning_effort": effort}


def _nested_effort(effort: str) -> Json:
    return {"reasoning": {"effort": effort}}


def _nova_effort(effort: str) -> Json:
    config = {"type": "disabled"} if effort == "none" else {"type": "enabled", "maxReasoningEffort": effort}
    return {"reasoningConfig": config}


#: By a pattern of the model's name. The first match counts, so the open models are ahead of the closed ones
#: that their fine-tunes are named after.
MAKERS = {
    "deepseek": Maker(
        chat_rules={"repeated_roles": False}, effort_fields=_flat_effort, signed_reasoning=False
    ),
    "qwen": Maker(sees_definitions=False, effort_fields=lambda effort: {"reasoning_config": effort}),
    r"\bglm": Maker(effort_fields=_flat_effort),
    r"\bllama": Maker(sees_definitions=False, text_beside_calls=False, signed_reasoning=False),
    r"\b(mi[sx]|minis|magis|devs|codes|pix|vox)tral": Maker(
        chat_rules={"call_id_pattern": "[a-zA-Z0-9]{9}", "user_after_tool": False, "later_system": False},
        text_beside_calls=False,
    ),
    r"\bgemma": Maker(chat_rules={"repeated_roles": False, "later_system": False}),
    "gpt-oss": Maker(sees_definitions=False, effort_fields=_flat_effort, signed_reasoning=False),
    r"\bclaude|\banthropic\.": Maker(
        dialect="claude",
        needs_cap=True,
        cache_points="anywhere",
        result_status=True,
        result_media=(Image, Document),
    ),
    r"\bgemini": Maker(dialect="gemini"),
    r"\bgpt|\bopenai\.": Maker(effort_fields=_nested_effort),
    r"\bgrok": Maker(sees_definitions=False, effort_fields=_nested_effort),
    r"\bamazon[./]nova": Maker(
        effort_fields=_nova_effort,
        cache_points="after_text",
        result_status=True,
        result_media=(Image,),
        signed_reasoning=False,
    ),
}
UNKNOWN_MAKER = Maker()


def maker_of(endpoint: Endpoint) -> Maker:
    name = endpoint.model.lower()
    return next((maker for pattern, maker in MAKERS.items() if re.search(pattern, name)), UNKNOWN_MAKER)


def cap_for(endpoint: Endpoint, prompt: Prompt, *, required: bool = False) -> int | None:
    """The caller's output cap, or else the default if the format or the maker needs one."""
    if prompt.max_tokens or not (required or maker_of(endpoint).needs_cap):
        return prompt.max_tokens
    has_own = prompt.extra_body.keys() & _OTHER_CAP_FIELDS
    is_sent = not has_own and may_add(prompt, CAP_FIELD, "maximum tokens", *_OTHER_CAP_FIELDS)
    budget = prompt.reasoning_budget or 0
    usual = DEFAULT_CAP if budget < DEFAULT_CAP else budget + _ROOM_AFTER_THINKING
    limits = (int(name.removeprefix(CAP_LIMIT)) for name in prompt.cures if name.startswith(CAP_LIMIT))
    return min([usual, *limits]) if is_sent or required else None
