"""The hosts' rules for a request, written apart from the code that builds one.

A format is a module with `check(body, host)`, which raises `AssertionError` with the rule that is broken.
`host` is a name from the table of hosts. To add a format, add its module to `CHECKERS`.
"""

import json

import streamfold as sf

from . import anthropic, bedrock_converse, gemini, gemini_interactions, makers, openai_chat, openai_responses

CHECKERS = {
    "openai-chat": openai_chat.check,
    "openai-responses": openai_responses.check,
    "anthropic": anthropic.check,
    "gemini": gemini.check,
    "bedrock-converse": bedrock_converse.check,
    "gemini-interactions": gemini_interactions.check,
}


def check_request(host, body, model=None):
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # no NaN, and no half of a surrogate pair
    wire = sf.Host.named(host).format
    CHECKERS[wire](body, host)
    if model:
        makers.check(wire, body, model)
