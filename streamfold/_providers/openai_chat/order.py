"""Chat messages in an order that a host, or its model's chat template, accepts."""

from __future__ import annotations

from typing import Any

from ..._vocabulary.jsontext import Json
from ..host_rules import HostRules
from ..request.history import OPENING, SYSTEM_ROLES

#: The assistant's turn that goes between a tool's result and the user's next message, where a host needs one.
ACKNOWLEDGEMENT = "I have the tool results."


def in_accepted_order(messages: list[Json], rules: HostRules) -> list[Json]:
    if not rules.later_system:
        messages = sorted(messages, key=lambda message: message["role"] not in SYSTEM_ROLES)
    runs: list[list[Json]] = []
    for message in messages:
        role, before = message["role"], runs[-1][0]["role"] if runs else None
        if role == "system" and not rules.system_role:
            role, message = "user", {**message, "role": "user"}
        if role == "user" and before == "tool" and not rules.user_after_tool:
            runs.append([{"role": "assistant", "content": ACKNOWLEDGEMENT}])
        if role == "assistant" and before in (None, *SYSTEM_ROLES) and not rules.repeated_roles:
            runs.append([{"role": "user", "content": OPENING}])
        # Many templates take one system message, whatever the server.
        is_leading_system = role == "system" and len(runs) == 1
        if role == before and (is_leading_system or (role != "tool" and not rules.repeated_roles)):
            runs[-1].append(message)
        else:
            runs.append([message])
    ordered = [run[0] if len(run) == 1 else _joined(run) for run in runs]
    if ordered[-1]["role"] == "assistant" and not rules.assistant_last:
        ordered[-1] = {**ordered[-1], "prefix": True}
    return ordered


def _joined(run: list[Json]) -> Json:
    """Only the last can have calls, since results would follow them."""
    contents: list[Any] = [message["content"] for message in run if message["content"]]
    joined = dict(run[-1])
    if all(isinstance(content, str) for content in contents):
        joined["content"] = "\n\n".join(contents)
    else:
        lists = ([{"type": "text", "text": some}] if isinstance(some, str) else some for some in contents)
        joined["content"] = [part for parts in lists for part in parts]
    if any(message.get("name") != joined.get("name") for message in run):
        joined.pop("name", None)
    return joined
