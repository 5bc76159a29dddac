"""Gemini's Interactions."""

from .gemini import NAME
from .shared import labelled, matches, need, nodes, only, parameters, unique

SERVER_STEP = r"\w+_(call|result)"
STEP_FIELDS = {
    "user_input": "content",
    "model_output": "content",
    "thought": "signature summary",
    "function_call": "id name arguments signature",
    "function_result": "call_id name result is_error",
}
MEDIA_TYPES = {
    "image": "image/.+",
    "audio": "audio/.+",
    "video": "video/.+",
    "document": "(text|application)/.+",
}


def check(body, host):
    only(
        body,
        "model input system_instruction stream store tools response_format generation_config "
        "continuation_token",
        "the body",
    )
    need(body["store"] is False, "the host stores an interaction by default")
    need(isinstance(body.get("system_instruction", ""), str), "the system prompt is a string")
    check_order(body["input"])
    for step in body["input"]:
        check_step(step)
    check_config(body.get("generation_config", {}), check_tools(body.get("tools", ())))
    if answer := body.get("response_format"):
        need((answer["type"], answer["mime_type"]) == ("text", "application/json"), "the format", answer)
        need(not any("const" in node for node in nodes(answer["schema"])), "there is no const", answer)


def check_order(steps):
    need(steps and steps[0]["type"] == "user_input", "the first step must be the user's")
    unique([step["id"] for step in steps if step["type"] == "function_call"], "the ids of calls")
    waiting, is_signed, is_answering = [], False, False
    for step in steps:
        kind = step["type"]
        if kind == "function_result":
            need(waiting[:1] == [(step["call_id"], step["name"])], "a result answers the next call", step)
            waiting.pop(0)
        else:
            need(not waiting or not (is_answering or kind == "user_input"), "a call has no result", waiting)
        is_answering = kind == "function_result"
        if kind in ("user_input", "function_result"):
            is_signed = False
        elif kind in ("thought", "function_call"):
            is_signed = is_signed or bool(step.get("signature"))
            need(is_signed, "a turn's first call is missing a thought signature", step)
        if kind == "function_call":
            waiting.append((step["id"], step["name"]))
    need(not waiting, "a call has no result", waiting)


def check_step(step):
    kind = step["type"]
    if kind not in STEP_FIELDS:
        matches(SERVER_STEP, kind, "a step's type")
        return
    only(step, f"type {STEP_FIELDS[kind]}", "a step")
    if kind == "function_call":
        matches(NAME, step["name"], "a called tool's name")
        need(step["id"] and isinstance(step["arguments"], dict), "a call needs an id and an object", step)
    elif kind == "function_result":
        need(isinstance(step["result"], str), "older models take only text in a result", step)
    elif kind == "thought":
        need(step.get("signature"), "a thought needs its signature", step)
    else:
        need(step["content"], "a step is empty", step)
    for content in (*step.get("content", ()), *step.get("summary", ())):
        check_content(content)


def check_content(content):
    if content["type"] == "text":
        only(content, "type text annotations", "a text")
        need(content["text"], "empty text", content)
        return
    only(content, "type mime_type data uri resolution", "media")
    need(content["type"] in MEDIA_TYPES, "content of an unknown type", content)
    need(len(content.keys() & {"data", "uri"}) == 1, "media has either data or a uri", content)
    if "data" in content or "mime_type" in content:
        matches(MEDIA_TYPES[content["type"]], content.get("mime_type"), "the media type")
    if "data" in content:
        labelled(content["mime_type"], content["data"])


def check_tools(tools):
    need(all("type" in tool for tool in tools), "a tool of another format", tools)
    functions = [tool for tool in tools if tool["type"] == "function"]
    for function in functions:
        only(function, "type name description parameters defer_loading short_description", "a function")
        matches(NAME, function["name"], "a tool's name")
        parameters(function["parameters"])
        need(not any("const" in node for node in nodes(function["parameters"])), "there is no const")
    return [function["name"] for function in functions]


def check_config(config, names):
    only(
        config,
        "max_output_tokens temperature top_p seed stop_sequences thinking_level thinking_summaries "
        "tool_choice",
        "generation_config",
    )
    matches("minimal|low|medium|high|xhigh", config.get("thinking_level", "low"), "the thinking level")
    matches("auto|none", config.get("thinking_summaries", "auto"), "thinking_summaries")
    choice = config.get("tool_choice", "auto")
    if isinstance(choice, dict):
        need(set(choice["allowed_tools"]["tools"]) <= set(names), "an allowed tool is not declared", choice)
        choice = choice["allowed_tools"]["mode"]
    matches("auto|any|none|validated", choice, "the tool choice")
