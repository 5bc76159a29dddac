"""A history as Chat dicts, for code that wants those."""

from __future__ import annotations

from itertools import takewhile

from .._vocabulary.blocks import ToolCall
from .._vocabulary.conversation import Messages, check_messages
from .._vocabulary.jsontext import Json
from .._vocabulary.messages import Message, ToolResult
from .._vocabulary.prompt import Prompt
from .adapter import Endpoint, Host


def to_openai(messages: Messages) -> list[Json]:
    """Write a conversation as the `messages` of OpenAI's Chat Completions.

    Reasoning, signatures and citations are left out, so use `dumps` to save a conversation.

    Args:
        messages: What `Client.stream` takes.

    Returns:
        Plain JSON dicts. Calls at the end that have no result stay open.

    Raises:
        ConfigError: One of `messages` is not a message, or holds a part that Chat has no form for.
    """
    from .openai_chat.messages import write_messages
    from .request.pairing import NOT_RUN

    entries = check_messages(messages)
    # A request needs more than a piece of a history has: calls for its first results, and a last question.
    first = takewhile(lambda entry: isinstance(entry, ToolResult), entries)
    calls = [ToolCall(each.call.id, "tool", "{}") for each in first if isinstance(each, ToolResult)]
    whole = (
        Message("user", "Start"),
        Message("assistant", ["Start", *calls]),
        *entries,
        Message("user", "End"),
    )
    host = Host.named("openai-chat", rules={"marks": (), "reasoning_fields": ()})
    written = write_messages(Endpoint(host, "", ""), Prompt(messages=whole))[2:-1]
    last_turn = max((place for place, each in enumerate(written) if each["role"] == "assistant"), default=0)
    is_open = all(each["role"] == "tool" for each in written[last_turn + 1 :])
    return [
        each
        for place, each in enumerate(written)
        if not (is_open and place > last_turn and each["content"] == f"Error: {NOT_RUN}")
    ]
