"""Anthropic Messages."""

from .shared import anthropic_schemas, labelled, matches, need, only, parameters, unique


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check(body, host):
    messages = [{**message, "content": blocks_of(message["content"])} for message in body["messages"]]
    roles = [message["role"] for message in messages]
    need(roles[:1] == ["user"], "the first message must be the user's", roles)
    waiting, ids = [], []
    for position, message in enumerate(messages):
        role, blocks = message["role"], message["content"]
        only(message, "role content", "a message")
        need(
            any(block["type"] != "text" or block["text"].strip() for block in blocks),
            "blank content",
            message,
        )
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        need(sorted(results) == sorted(waiting), "the next message must answer each call", (waiting, results))
        need(all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results come first")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += waiting
        if role == "system":
            placed = roles[position - 1] == "user" and roles[position + 1 : position + 2] in (
                [],
                ["assistant"],
            )
            need(placed, "a system message goes between the user's and the assistant's", roles)
        if role == "assistant":
            need(blocks[-1]["type"] != "thinking", "the final block cannot be thinking", message)
            if "user" in roles[position:] and not waiting:
                answered = {block.get("tool_use_id") for later in messages for block in later["content"]}
                calls = {block["id"] for block in blocks if block["type"] == "server_tool_use"}
                need(calls <= answered, "a server tool has no result", calls - answered)
        for block in blocks:
            check_block(block, role)
    need(not waiting, "a call has no result", waiting)
    unique(ids, "call ids")
    last = messages[-1]["content"][-1].get("text", "") if roles[-1] == "assistant" else ""
    need(last == last.rstrip(), "the final assistant content cannot end with trailing whitespace", last)
    system = blocks_of(body.get("system", []))
    for block in system:
        check_block(block, "system")
    check_options(body, [*system, *(block for message in messages for block in message["content"])])


def check_options(body, blocks):
    tools = body.get("tools", [])
    for tool in tools:
        if "type" not in tool:
            matches(r"[\w-]{1,128}", tool["name"], "a tool's name")
            parameters(tool["input_schema"])
    strict = [tool["input_schema"] for tool in tools if tool.get("strict")]
    answer = body.get("output_config", {}).get("format", {}).get("schema")
    need(len(strict) <= 20, "too many strict tools")
    anthropic_schemas([*strict, answer])
    need(
        sum(bool(item.get("cache_control")) for item in [body, *tools, *blocks]) <= 4, "too many cache marks"
    )
    inner = [
        item for block in blocks if block["type"] == "tool_result" for item in blocks_of(block["content"])
    ]
    cited = {"citations" in block for block in blocks + inner if block["type"] == "document"}
    need(len(cited) < 2, "citations must be enabled on all documents or on none")
    need(not (answer and True in cited), "citations cannot be enabled when output format is set")
    need(all(map(str.strip, body.get("stop_sequences", ()))), "a stop sequence is only whitespace")
    need(not body.keys() & {"seed", "logprobs"}, "an unknown field", list(body))


def check_block(block, role):
    kind = block["type"]
    need(role != "system" or kind == "text", "a system prompt is text", block)
    if kind == "text":
        only(block, "type text cache_control" + " citations" * (role == "assistant"), "a text block")
        need(block["text"] if role == "assistant" else block["text"].strip(), "blank text", block)
    elif kind == "thinking":
        only(block, "type thinking signature", "a thinking block")
        need(block.get("signature"), "thinking has no signature", block)
    elif kind == "tool_use":
        matches(r"[\w-]+", block["id"], "a call's id")
        matches(r"[\w-]{1,128}", block["name"], "a called tool's name")
        need(isinstance(block["input"], dict), "input must be an object", block)
    elif kind == "tool_result":
        inner = blocks_of(block["content"]) if block["content"] else []
        if block.get("is_error"):
            need(inner and all(item["type"] == "text" for item in inner), "an error result holds text", block)
        for item in inner if block.get("is_error") or isinstance(block["content"], list) else ():
            need("cache_control" not in item, "cache_control may not be inside a result", block)
            check_block(item, role)
    elif kind in ("image", "document"):
        source = block["source"]
        need(role == "user", f"an {kind} from the {role}")
        if source["type"] == "base64":
            kinds = "image/(jpeg|png|gif|webp)" if kind == "image" else "application/pdf"
            matches(kinds, source["media_type"], "the media type")
            labelled(source["media_type"], source["data"])
        elif source["type"] == "text":
            need(source["media_type"] == "text/plain" and source["data"].strip(), "a text source", source)
