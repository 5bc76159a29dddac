"""Chat Completions, at each host that has it."""

from itertools import pairwise

from .shared import data_url, matches, need, object_text, only, openai_schema, parameters, unique

TEMPLATES = ("vllm", "llama.cpp", "lmstudio", "ollama")
NO_PDF = ("azure", "groq", "cerebras", "together", *TEMPLATES)


def check(body, host):
    messages = body["messages"]
    check_order([message["role"] for message in messages], host)
    last = messages[-1]
    need(
        host != "mistral" or last["role"] != "assistant" or last.get("prefix"),
        "expected last role User or Tool",
    )
    waiting, ids = [], []
    for message in messages:
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "a result must answer an open call", message)
            waiting.remove(message["tool_call_id"])
        else:
            need(not waiting, "a call has no result", waiting)
            waiting = [call["id"] for call in message.get("tool_calls", ())]
            ids += waiting
        check_message(message, host, "tools" in body)
    need(not waiting, "a call has no result", waiting)
    unique(ids, "call ids")
    for tool in body.get("tools", ()):
        only(tool, "type function" + " cache_control" * (host == "openrouter"), "a tool")
        matches(r"[\w-]{1,64}", tool["function"]["name"], "a tool's name")
        parameters(tool["function"]["parameters"])
        openai_schema(tool["function"]["parameters"], tool["function"].get("strict"), body["model"])
    if answer := body.get("response_format", {}).get("json_schema"):
        openai_schema(answer["schema"], answer["strict"], body["model"])
        need(host != "deepseek", "DeepSeek has no json_schema")
        need(
            host != "groq" or not (body["stream"] or "tools" in body),
            "Groq: a schema, streamed or with tools",
        )
    need("stream_options" not in body or (body["stream"] and host != "mistral"), "stream_options is refused")
    need(host != "mistral" or "seed" not in body, "Mistral's seed is random_seed")
    need(host != "groq" or "logprobs" not in body, "Groq has no logprobs")
    need(host != "deepseek" or body.get("reasoning_effort") != "none", "DeepSeek has no effort none")
    need(host == "openrouter" or "cache_control" not in body, "cache_control is refused")


def check_order(roles, host):
    need(set(roles) - {"system", "developer"}, "there is no turn", roles)
    need("developer" not in roles or host in ("openai-chat", "groq", "cerebras"), "no developer role", roles)
    if host in ("mistral", *TEMPLATES):
        need("system" not in roles[1:], "a system message must be first", roles)
    if host == "mistral":
        need(("tool", "user") not in pairwise(roles), "a user message may not follow a tool message", roles)
    if host in TEMPLATES:
        need(all(a != b or a == "tool" for a, b in pairwise(roles)), "roles must alternate", roles)
        need(next(role for role in roles if role != "system") == "user", "the user speaks first", roles)


def check_message(message, host, has_tools):
    role, content = message["role"], message.get("content")
    fields = "role content" + (" tool_call_id" if role == "tool" else " name" * (host != "mistral"))
    if role == "assistant":
        own = {
            "mistral": "prefix",
            "groq": "reasoning",
            "cerebras": "reasoning",
            "deepseek": "reasoning_content prefix",
        }
        fields += " tool_calls " + own.get(host, "reasoning reasoning_content")
        fields += " reasoning_details" * (host in ("openrouter", "openai-chat"))
        need(content or message.get("tool_calls"), "an assistant message is empty", message)
        need(host != "deepseek" or not has_tools or "reasoning_content" in message, "no reasoning", message)
    else:
        need(content is not None and content != [], "a message has no content", message)
    only(message, fields, f"a message of the role {role}")
    matches(r"[^\s<>|\\/]+", message.get("name", "none"), "a speaker's name")
    for call in message.get("tool_calls", ()):
        only(call, "id type function" + " extra_content" * (host in ("openrouter", "openai-chat")), "a call")
        matches("[a-zA-Z0-9]{9}" if host == "mistral" else ".{1,64}", call["id"], "a call's id")
        matches(r"[\w-]{1,64}", call["function"]["name"], "a called tool's name")
        object_text(call["function"]["arguments"])
    for part in content if isinstance(content, list) else ():
        check_part(part, role, host)


def check_part(part, role, host):
    kind = part["type"]
    marks = {"openrouter": "cache_control", "openai-chat": "prompt_cache_breakpoint"}.get(host, "")
    only(part, f"type {kind} {marks}" + " document_name signature" * (host == "mistral"), "a part")
    if role != "user":
        need(kind == "text" or (kind, role) == ("thinking", "assistant"), f"{role} takes only text", kind)
    elif kind == "image_url":
        data_url(part["image_url"]["url"], "image/.*")
    elif kind == "file":
        need(host not in ("mistral", *NO_PDF), "this host has no file part")
        need(host == "openrouter" or part["file"]["file_data"].startswith("data:"), "a PDF by URL")
        data_url(part["file"]["file_data"], "application/pdf")
    elif kind == "document_url":
        need(host == "mistral", "only Mistral has document_url")
        data_url(part["document_url"], "application/pdf")
    else:
        need(kind in ("text", "input_audio"), "an unknown part", kind)
