"""The hosts' finish reasons. Gateways pass them on unchanged, so all formats read all of them."""

from __future__ import annotations

import re

from ..._vocabulary.chunks import FinishReason

_WORDS: dict[FinishReason, str] = {
    "stop": "stop eos eos_token end_turn stop_sequence complete completed finished",
    "tool_calls": "tool_calls tool_call function_call tool_use",
    "length": "length model_length max_length max_tokens max_output_tokens max_completion_tokens "
    "max_new_tokens token_limit max_messages reasoning_deadline_exceeded context_length "
    "context_length_exceeded model_context_window_exceeded",
    "content_filter": "content_filter content_filtered guardrail_intervened sensitive safety recitation "
    "prohibited_content image_safety image_recitation image_prohibited_content blocklist spii model_armor "
    "escalation",
    "refusal": "refusal",
    "pause": "pause_turn compaction server_timeout continuation",
    "error": "error failed cancelled canceled repetition insufficient_system_resource "
    "schema_enforcement_failed malformed_function_call malformed_response malformed_model_output "
    "malformed_tool_use unexpected_tool_call too_many_tool_calls missing_thought_signature "
    "pup_limited_disabled",
}


def _spelling(word: str) -> str:
    """So that "MAX_TOKENS", "maxTokens" and "FINISH_REASON_MAX_TOKENS" are one word."""
    return word.lower().replace("_", "").replace("-", "").replace(" ", "").removeprefix("finishreason")


_REASONS = {_spelling(word): reason for reason, words in _WORDS.items() for word in words.split()}
#: The host stopped before the model did, as in "abort" or "network_error".
_BROKE_OFF = "abort|error|fail|timeout|timedout|interrupt|disconnect|cancel|overload|preempt|terminated"


def reason_for(word: str) -> FinishReason:
    spelling = _spelling(word)
    return _REASONS.get(spelling) or ("interrupted" if re.search(_BROKE_OFF, spelling) else "other")
