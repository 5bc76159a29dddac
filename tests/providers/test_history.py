"""A response goes back to its issuer whole, and to any other host translated."""

import json
import re

import pytest
from support import FORMATS, SSE_FORMATS, read_json, recordings, strings_under

import streamfold as sf
from streamfold.testing import CallTool, Cut, End, HttpReply, Reply, Think

PLACEHOLDER = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
HISTORY = {
    "openai-chat": "messages",
    "openai-responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
}


def next_request(provider, host, messages, **options):
    provider.client(host).complete(sf.loads(sf.dumps(messages)), **options)
    return provider.requests[-1]


def essence(wire, body):
    """The turns as flat facts, less what clients are free to spell in their own way."""
    facts = []
    for turn in body[HISTORY[wire]]:
        if wire == "openai-chat":
            calls = [
                (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
                for c in turn.get("tool_calls", ())
            ]
            reasoning = turn.get("reasoning") or turn.get("reasoning_content")
            facts.append(
                (
                    turn["role"],
                    turn.get("content") or "",
                    calls,
                    reasoning,
                    turn.get("reasoning_details"),
                    turn.get("tool_call_id"),
                )
            )
        elif wire == "openai-responses":
            free = ("id", "status") if turn.get("type") != "message" else ()
            facts.append({name: value for name, value in turn.items() if value and name not in free})
        else:
            parts = turn.get("content") or turn["parts"]
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                part = {
                    name: value
                    for name, value in part.items()
                    if value and name not in ("cache_control", "caller")
                }
                if "tool_use_id" in part and turn["role"] == "user":
                    part["content"] = next(strings_under(part, {"text", "content"}))
                if "functionResponse" in part:
                    part = {"result for": part["functionResponse"]["name"]}
                if "functionCall" in part:
                    part["functionCall"] = {**part["functionCall"], "id": None}
                if "thoughtSignature" in part:  # Google's SDK re-encodes it as URL-safe base64
                    part["thoughtSignature"] = part["thoughtSignature"].translate(str.maketrans("-_", "+/"))
                if part.get("text", "x").strip():
                    facts.append((turn["role"], part))
    return facts


def accepted_results(wire, body, count):
    turns = body[HISTORY[wire]]
    if wire == "gemini":
        return ["result"] * count
    if wire == "anthropic":
        return [next(strings_under(part, {"text", "content"})) for part in turns[-1]["content"]]
    return [turn.get("output") or turn["content"] for turn in turns[-count:]]


@pytest.mark.parametrize("folder", recordings("turns/*"))
def test_recorded_loops_go_on_as_the_provider_accepted(folder, serve):
    wire = next(name for name in FORMATS if folder.name.startswith(name))
    host = next(
        (name for name in ("deepseek", "ollama", "openrouter") if f"chat-{name}" in folder.name), wire
    )
    first, accepted = read_json(folder / "request-1.json"), read_json(folder / "request-2.json")
    provider = serve(HttpReply((folder / "response-1.sse").read_bytes()), "Done")
    response = provider.client(host).complete("Question")
    results = map(
        sf.ToolResult, response.tool_calls, accepted_results(wire, accepted, len(response.tool_calls))
    )
    ours = essence(wire, next_request(provider, host, ["Question", response, *results]).json)[1:]
    theirs = essence(wire, accepted)[len(essence(wire, first)) :]
    if wire == "openai-responses":
        # OpenAI encrypts an item anew for the terminal event, and takes either copy.
        recorded = (folder / "response-1.sse").read_text()
        for item in ours + theirs:
            if "encrypted_content" in item:
                item["encrypted_content"] = item["encrypted_content"] in recorded
            if "call_id" in item:  # Bedrock reuses ids, so the recording's client put a prefix on them
                item["call_id"] = item["call_id"].rpartition(":")[2]
            for part in item.get("content", ()):  # the recorder straightened the requests' quotes
                part["text"] = part["text"].translate(str.maketrans("“”’", '""\''))
    assert ours == theirs


@pytest.mark.parametrize("path", recordings("*/*.sse"))
def test_state_goes_to_its_issuer_and_to_no_other_host(path, serve, soak):
    wire, expected = path.parent.name, read_json(path.with_suffix(".json"))
    host = "openrouter" if wire == "openai-chat" else wire
    provider = serve(HttpReply(path.read_bytes()), "Done")
    response = sf.fold(provider.client(host).stream("Question", max_retries=0).events())
    messages = ["Question", response, *(sf.ToolResult(call, "ok") for call in response.tool_calls), "Go on"]
    alternative = expected["oracle"].get("also_valid", {}).get("signatures") or expected["signatures"]
    if response.finish_reason in ("stop", "tool_calls", "pause"):
        back = next_request(provider, host, messages).body.decode()
        assert all(signature in back for signature in alternative)
    has_state = expected["signatures"] or alternative
    for other in {*FORMATS, "deepseek"} - {host} if has_state or soak else ():
        elsewhere = next_request(provider, other, messages).body.decode()
        assert not any(signature in elsewhere for signature in expected["signatures"] + alternative)


def test_the_same_format_at_another_server_is_another_issuer(serve):
    provider = serve(Reply(Think("Hm"), "Hi"))
    response = provider.client("anthropic").complete("Question")
    provider.client("anthropic", base_url=provider.url.replace("127.0.0.1", "localhost")).complete(
        ["Question", response, "More"]
    )
    assert b"signed-" not in provider.requests[-1].body


@pytest.mark.parametrize("host", [*SSE_FORMATS, "mistral", "deepseek"])
def test_a_conversation_goes_on_at_any_host(serve, wire, host):
    awkward = "functions.look:0|" + "x" * 70
    provider = serve(
        Reply(Think("Secret plan"), "Looking", CallTool("look", {"n": 1}, id=awkward), CallTool("skip")),
        "Done",
    )
    response = provider.client(wire).complete("Question")
    request = next_request(
        provider,
        host,
        ["Question", response, "Also this", sf.ToolResult(response.tool_calls[0], {"seen": True})],
    )
    text = request.body.decode()
    assert text.index("Looking") < text.index("seen") < text.index("was not run") < text.index("Also this")
    if host == wire:
        return
    ids = list(strings_under(request.json, {"id", "call_id", "tool_call_id", "tool_use_id"}))
    assert len(ids) == 4 and ids[:2] == ids[2:] and ids[0] != ids[1]
    assert all(
        re.fullmatch("[a-zA-Z0-9]{9}" if host == "mistral" else "[a-zA-Z0-9_-]{1,40}", found) for found in ids
    )
    assert "Secret plan" not in text and "signed-" not in text
    assert text.count(PLACEHOLDER) == host.startswith("gemini")
    assert ('"reasoning_content":""' in text) == (host == "deepseek")


def test_half_calls_and_cut_reasoning_are_left_out(serve, wire):
    provider = serve(
        Reply("Kept", Think("Cut thought"), Cut()),
        Reply("Kept", CallTool("half", '{"a', closed=False), Cut()),
        "Done",
    )
    cut = [sf.fold(provider.client(wire).stream("Question").events()) for _ in range(2)]
    body = next_request(provider, wire, ["Question", cut[0], "Again", cut[1], "Again"]).body
    assert body.count(b"Kept") == 2 and b"half" not in body and b"Cut thought" not in body


def test_a_cut_answer_in_last_place_is_asked_for_again(serve, wire):
    provider = serve(Reply("Half an", Cut()), "Done")
    cut = sf.fold(provider.client(wire).stream("Question").events())
    assert next_request(provider, wire, ["Question", cut]).body == provider.requests[0].body


def test_a_signed_gemini_part_is_never_merged(serve):
    parts = [
        {"text": "Plain "},
        {"text": "signed", "thoughtSignature": "s1"},
        {"text": "", "thoughtSignature": "s2"},
    ]
    provider = serve(
        HttpReply(json.dumps({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}))
    )
    response = provider.client("gemini").complete("Question")
    assert (
        next_request(provider, "gemini", ["Question", response, "More"]).json["contents"][1]["parts"] == parts
    )


def test_errors_and_images_in_results(serve, wire):
    provider = serve(Reply(CallTool("a"), CallTool("b"), End()), "Done")
    response = provider.client(wire).complete("Question")
    failed, drawn = response.tool_calls
    results = [
        sf.ToolResult(drawn, ["Here", sf.Image(b"GIF89a")]),
        sf.ToolResult(failed, "Broke", is_error=True),
    ]
    text = next_request(provider, wire, ["Question", response, *results]).body.decode()
    flags = dict.fromkeys(("anthropic", "gemini-interactions"), '"Broke","is_error":true')
    flag = {**flags, "gemini": '"error":"Broke"'}.get(wire, "Error: Broke")
    assert text.index(flag) < text.index("Here") < text.index("R0lGODlh")


def test_a_result_with_no_call_is_refused(serve, wire):
    with pytest.raises(sf.ConfigError, match="answers no open call"):
        serve().client(wire).stream(["Question", {"role": "tool", "tool_call_id": "lost", "content": "x"}])
