"""What a maker's models need at any host. The model's name says whose they are."""

import json
import re
from itertools import pairwise

from .shared import anthropic_schemas, matches, need, only


def check(wire, body, model):
    if "claude" in model:
        check_claude(wire, body)
    if re.search("gpt-oss|grok|llama|qwen", model):
        tools = json.dumps(body.get("tools") or body.get("toolConfig"))
        need("$ref" not in tools, "the model refuses a tool's definitions, or does not see them", tools)
    if wire == "bedrock-converse":
        check_converse(body, model)
    if wire == "openai-chat":
        check_chat(body, model)


def check_claude(wire, body):
    fields = {**body, **body.get("inferenceConfig", {}), **body.get("additionalModelRequestFields", {})}
    names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxTokens")
    cap = next((fields[name] for name in names if name in fields), None)
    need(cap or wire.startswith("gemini"), "with no cap, the host stops Claude early")
    thinking = fields.get("thinking", {})
    if thinking.get("type") == "enabled":
        need(1024 <= thinking["budget_tokens"] < cap, "the budget must be below the cap", thinking)
    elif thinking:
        only(thinking, "type" + " display" * (thinking["type"] == "adaptive"), "thinking")
    if answer := body.get("outputConfig", {}).get("textFormat"):
        tools = [tool.get("toolSpec", {}) for tool in body.get("toolConfig", {}).get("tools", ())]
        strict = [tool["inputSchema"]["json"] for tool in tools if tool.get("strict")]
        anthropic_schemas([*strict, json.loads(answer["structure"]["jsonSchema"]["schema"])])


def check_converse(body, model):
    is_claude, is_nova = "claude" in model, "nova" in model
    media = {"image", "document"} if is_claude else {"image"} if is_nova else set()
    for blocks in [body.get("system", []), *(message["content"] for message in body["messages"])]:
        kinds = [kind for block in blocks for kind in block]
        if re.search("llama|tral", model):
            need(not {"text", "toolUse"} <= set(kinds), "text and calls cannot share a turn", kinds)
        if re.search("nova|llama|deepseek|gpt-oss", model):
            need("reasoningContent" not in kinds, "the model refuses signed and redacted reasoning")
        for result in (block["toolResult"] for block in blocks if "toolResult" in block):
            inner = {kind for block in result["content"] for kind in block}
            need(inner <= {"text", "json", *media}, "the model takes no such media in a result", inner)
            need("status" not in result or is_claude or is_nova, "the model has no status field")
        need("cachePoint" not in kinds or is_claude or is_nova or "arn:" in model, "no prompt caching")
        for before, block in pairwise([{}, *blocks]):
            if is_nova and "cachePoint" in block:
                need("text" in before and "ttl" not in block["cachePoint"], "Nova's cache point", before)
    tools = body.get("toolConfig", {}).get("tools", ())
    need(not is_nova or not any("cachePoint" in tool for tool in tools), "Nova caches no tools")
    if "gpt" in model:
        own = "reasoning_effort" if "gpt-oss" in model else "reasoning"
        only(body.get("additionalModelRequestFields", {}), own, "the model's own part")


def check_chat(body, model):
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    if re.search("deepseek|gemma", model):
        need(all(a != b or a == "tool" for a, b in pairwise(roles)), "successive turns of one role", roles)
    if re.search("tral|gemma", model):
        need("system" not in roles[1:], "a system message must be first", roles)
    if "tral" in model:
        need(("tool", "user") not in pairwise(roles), "a user message may not follow a tool message", roles)
    for calls in filter(None, (message.get("tool_calls") for message in messages)):
        if "tral" in model:
            matches("[a-zA-Z0-9]{9}", calls[0]["id"], "a call's id")
    for message in messages if model.startswith("gemini") else ():  # at Google's own Chat endpoint
        is_signed = "reasoning_details" in message or "extra_content" in message.get("tool_calls", [{}])[0]
        need(is_signed or "tool_calls" not in message, "the call is missing a thought_signature", message)
