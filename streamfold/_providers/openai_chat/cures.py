"""The cures for a Chat server's errors. Each one changes the request's `Host`."""

from __future__ import annotations

from typing import Any

import attrs

from ..adapter import Cure, Endpoint, Host

_REFUSED = r"(unsupported|not (supported|allowed|permitted|an accepted)|unknown|unrecognized|extra_forbidden)"


def _refused(field: str) -> str:
    return rf"{field}.{{0,60}}{_REFUSED}|{_REFUSED}.{{0,60}}{field}"


#: The error's pattern; the cure's name and description; the rules that it sets.
_TABLE: list[tuple[str, str, str, dict[str, Any]]] = [
    (
        r"'max_tokens' is not supported.*max_completion_tokens",
        "new_cap_field",
        "renaming the output cap",
        {"cap_field": "max_completion_tokens"},
    ),
    (
        _refused("max_completion_tokens"),
        "old_cap_field",
        "renaming the output cap",
        {"cap_field": "max_tokens"},
    ),
    (_refused("stream_options"), "no_usage", "leaving out stream_options", {"include_usage": False}),
    (
        _refused(r"\bdeveloper\b") + r"|invalid.{0,40}\bdeveloper\b|unexpected message role",
        "no_developer_role",
        "sending developer messages as system messages",
        {"developer_role": False},
    ),
    (
        _refused(r"\breasoning_content\b") + r"|\breasoning' is unsupported",
        "no_reasoning_field",
        "leaving out earlier reasoning",
        {"reasoning_fields": ()},
    ),
    (
        r"system (role|message)s? (is |are )?not supported",
        "no_system_role",
        "moving the system prompt into the first user message",
        {"system_role": False, "developer_role": False, "later_system": False, "repeated_roles": False},
    ),
    (
        r"roles must alternate|unexpected role '\w+' after role|system message.{0,40}(beginning|first)"
        r"|user message (may|must|can) ?not follow",
        "strict_order",
        "putting the roles in strict order",
        {"developer_role": False, "later_system": False, "repeated_roles": False, "user_after_tool": False},
    ),
    (_refused(r"\bname\b"), "no_names", "leaving out the speakers' names", {"message_names": False}),
]

CURES = {words: Cure(name, description, remember=True) for words, name, description, _ in _TABLE}


def host_for(endpoint: Endpoint, cures: frozenset[str]) -> Host:
    # Compatible servers know the cap's older name, and several ignore the newer one.
    changed: dict[str, Any] = {"cap_field": "max_tokens"} if endpoint.is_compatible_server else {}
    for _, name, _, changes in _TABLE:
        if name in cures:
            changed |= changes
    host = endpoint.host
    return attrs.evolve(host, rules=attrs.asdict(host.rules, recurse=False) | changed) if changed else host
