"""Gemini's generateContent."""

from .shared import labelled, matches, need, nodes, only, parameters

NAME = r"[a-zA-Z_][\w.:-]{0,127}"
KINDS = (
    "text inlineData fileData functionCall functionResponse "
    "executableCode codeExecutionResult toolCall toolResponse"
)


def check(body, host):
    need(body["contents"] and body["contents"][0]["role"] == "user", "the first turn must be the user's")
    waiting, before = [], None
    for content in body["contents"]:
        parts = content["parts"]
        need(parts and content["role"] in ("user", "model"), "a turn is empty or has a wrong role", content)
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        need(list(map(label, results)) == waiting, "the next turn must answer each call", (waiting, results))
        need(len(results) in (0, len(parts)), "results have a turn of their own", content)
        calls = [part for part in parts if "functionCall" in part]
        if calls:
            need(before == "user", "a call must follow a user turn", content)
            need(calls[0].get("thoughtSignature"), "the call is missing a thought_signature", calls[0])
        waiting, before = [label(call["functionCall"]) for call in calls], content["role"]
        for part in parts:
            check_part(part)
    need(not waiting, "a call has no result", waiting)
    system = body.get("systemInstruction", {"parts": [{"text": "none"}]})["parts"]
    need(
        system and all(part.keys() == {"text"} and part["text"] for part in system),
        "the system prompt",
        system,
    )
    check_tools(body, host)
    for node in nodes(body.get("generationConfig", {}).get("responseJsonSchema")):
        need("const" not in node, "there is no const", node)


def label(call):
    return call.get("id"), call["name"]


def check_part(part):
    only(part, f"{KINDS} thought thoughtSignature", "a part")
    need(len(part.keys() & KINDS.split()) == 1, "a part is of one kind", part)
    need(part.get("text") != "" or "thoughtSignature" in part, "empty text", part)
    if call := part.get("functionCall"):
        matches(NAME, call["name"], "a called tool's name")
        need(isinstance(call["args"], dict), "args must be an object", call)
    for media in part.get("functionResponse", {}).get("parts", ()):
        only(media, "inlineData fileData", "a function response's part")
        check_part(media)
    if "inlineData" in part:
        labelled(part["inlineData"]["mimeType"], part["inlineData"]["data"])
    need(part.get("fileData", {}).get("mimeType", True), "a URL needs a media type", part)


def check_tools(body, host):
    tools, config = body.get("tools", ()), body.get("toolConfig", {})
    functions = [function for tool in tools for function in tool.get("functionDeclarations", ())]
    for function in functions:
        only(
            function, "name description parameters parametersJsonSchema parameters_json_schema", "a function"
        )
        matches(NAME, function["name"], "a tool's name")
        if "parametersJsonSchema" in function:
            parameters(function["parametersJsonSchema"])
    need(not any("type" in tool for tool in tools), "a tool of another format", tools)
    need(functions or "functionCallingConfig" not in config, "function calling config without declarations")
    mixed = bool(functions) and any("functionDeclarations" not in tool for tool in tools)
    flag = config.get("includeServerSideToolInvocations", False)
    need(flag == (mixed and host != "vertex"), "includeServerSideToolInvocations", flag)
