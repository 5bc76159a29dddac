"""Amazon Bedrock's Converse."""

import json
from itertools import dropwhile, pairwise

from .shared import anthropic_schemas, labelled, matches, need, only, parameters, unique


def of_kind(kind, blocks):
    return [block[kind] for block in blocks if kind in block]


def check(body, host):
    messages = body["messages"]
    roles = [message["role"] for message in messages]
    need(roles[:1] == ["user"] and all(a != b for a, b in pairwise(roles)), "roles must alternate", roles)
    waiting, ids, everything = [], [], list(body.get("system", ()))
    for message in messages:
        blocks = message["content"]
        need(blocks and "cachePoint" not in blocks[0], "a message is empty", message)
        results = of_kind("toolResult", blocks) if message["role"] == "user" else []
        answered = [result["toolUseId"] for result in results]
        need(
            sorted(answered) == sorted(waiting), "the next message must answer each call", (waiting, answered)
        )
        need(all(result["content"] for result in results), "a result is empty", results)
        waiting = [call["toolUseId"] for call in of_kind("toolUse", blocks) if "type" not in call]
        ids += waiting
        kinds = [kind for block in blocks for kind in block]
        need(not results or set(kinds) <= {"toolResult", "cachePoint"}, "results must stand alone", kinds)
        after = dropwhile(lambda block: "type" in block.get("toolUse", {"type": None}), blocks)
        need(not of_kind("text", after), "text may not follow a call", kinds)
        if of_kind("document", blocks):
            need(message["role"] == "user" and of_kind("text", blocks), "a document needs the user's text")
        for block, following in pairwise(blocks):
            is_refused = "cachePoint" in following and block.keys() & {
                "document",
                "reasoningContent",
                "cachePoint",
            }
            need(not is_refused, "a cache point cannot follow this", block)
        inner = [block for result in results for block in result["content"]]
        need(not of_kind("cachePoint", inner), "a cache point inside a result")
        everything += blocks + inner
    need(not waiting, "a call has no result", waiting)
    unique(ids, "call ids")
    need(not ids or "toolConfig" in body, "toolConfig field must be defined")
    for block in everything:
        check_block(block)
    unique([document["name"] for document in of_kind("document", everything)], "document names")
    tools = body.get("toolConfig", {}).get("tools", [])
    need(len(of_kind("cachePoint", everything + tools)) <= 4, "too many cache points")
    for tool in of_kind("toolSpec", tools):
        only(tool, "name description inputSchema strict", "a tool")
        matches(r"[\w-]{1,64}", tool["name"], "a tool's name")
        parameters(tool["inputSchema"]["json"])
    if answer := body.get("outputConfig", {}).get("textFormat"):
        anthropic_schemas([json.loads(answer["structure"]["jsonSchema"]["schema"])])


def check_block(block):
    need(len(block) == 1, "a block has one key", block)
    ((kind, fields),) = block.items()
    if kind == "text":
        need(fields.strip(), "blank text")
    elif kind == "toolUse":
        matches(r"[\w.:-]{1,64}", fields["toolUseId"], "a call's id")
        matches(r"[\w-]{1,64}", fields["name"], "a called tool's name")
        need(isinstance(fields["input"], dict), "input must be an object", fields)
    elif kind == "image":
        labelled(f"image/{fields['format']}", fields["source"]["bytes"])
    elif kind == "document":
        matches("pdf|csv|docx?|xlsx?|html|txt|md", fields["format"], "a document's format")
        matches(r"[a-zA-Z0-9()\[\]-]+( [a-zA-Z0-9()\[\]-]+)*", fields["name"], "a document's name")
        need(all(fields["source"].values()), "a document is empty", fields)
        is_citable = fields["format"] in ("pdf", "txt") and "s3Location" not in fields["source"]
        need(is_citable or "citations" not in fields, "this document cannot be cited", fields)
