"""Responses."""

from itertools import pairwise

from .shared import data_url, matches, need, object_text, only, openai_schema, parameters, unique


def check(body, host):
    items, waiting, call_ids = body["input"], [], []
    need(any(item.get("role") not in ("system", "developer") for item in items), "there is no turn", items)
    unique([item["id"] for item in items if item.get("id")], "item ids")
    for item, following in pairwise([*items, {"role": "end"}]):
        kind = item.get("type", "message")
        if kind == "function_call":
            matches(r"[\w-]{1,64}", item["name"], "a called tool's name")
            matches(".+", item["call_id"], "a call's id")
            object_text(item["arguments"])
            waiting.append(item["call_id"])
            call_ids.append(item["call_id"])
        elif kind == "function_call_output":
            need(item["call_id"] in waiting, "a result must answer an open call", item)
            waiting.remove(item["call_id"])
            check_content(item["output"])
        elif kind == "reasoning":
            is_whole = item.get("encrypted_content") or item.get("content") or body.get("store", True)
            need(is_whole and "summary" in item, "the reasoning item was not stored", item)
            is_output = following.get("role", "assistant") == "assistant" and "output" not in following
            need(
                is_output or following["type"].endswith("_call"), "reasoning without its following item", item
            )
        elif kind == "message" and item["role"] != "assistant":
            need(not waiting, "a call has no result", waiting)
            only(item, "type role content", "a message")
            check_content(item["content"])
        elif kind == "message":
            need(item["content"], "an assistant message is empty", item)
    need(not waiting, "a call has no result", waiting)
    unique(call_ids, "call ids")
    for tool in body.get("tools", ()):
        need("cache_control" not in tool and "type" in tool, "a tool of another format", tool)
        if tool["type"] == "function":
            matches(r"[\w-]{1,64}", tool["name"], "a tool's name")
            parameters(tool["parameters"])
            openai_schema(tool["parameters"], tool["strict"], body["model"])
    if answer := body.get("text", {}).get("format"):
        openai_schema(answer["schema"], answer["strict"], body["model"])
    need(body.get("max_output_tokens", 16) >= 16, "integer below minimum value")
    need(not body.keys() & {"stop", "seed", "cache_control", "logprobs"}, "an unknown field", list(body))


def check_content(content):
    need(content != [], "the content is empty")
    for part in [] if isinstance(content, str) else content:
        fields = {
            "input_text": "text",
            "input_image": "image_url detail file_id",
            "input_audio": "input_audio",
        }
        own = fields.get(part["type"], "filename file_data file_url file_id")
        only(part, f"type prompt_cache_breakpoint {own}", "a part")
        if "image_url" in part:
            data_url(part["image_url"], "image/.*")
        if "file_data" in part:
            data_url(part["file_data"], "application/.*")
            is_pdf = part["file_data"].startswith("data:application/pdf")
            need(is_pdf or not part["filename"].endswith(".pdf"), "the name says PDF", part["filename"])
