"""Gemini's Interactions: its recordings, the rules of its reader, and its requests beside google-genai's."""

import base64
import json
import sys

import pytest
from request_rules import check_request
from support import FORMATS, needs, of_type, pieces, recordings, sse

import streamfold as sf
from streamfold.testing import CallTool, Cite, End, ErrorReply, HttpReply, Reply, Think

# google-genai takes seconds to import, so only the one worker that runs these tests imports it.
pytestmark = pytest.mark.xdist_group("sdks")

WIRE = "gemini-interactions"
RECORDED = pytest.mark.parametrize("path", recordings("interactions/*.jsonl"))
PNG, PDF = b"\x89PNG\r\n\x1a\n", b"%PDF-1.7"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Look it up", "parameters": CITY}


def start(index, kind, **fields):
    return {"event_type": "step.start", "index": index, "step": {"type": kind, **fields}}


def delta(index, kind, **fields):
    return {"event_type": "step.delta", "index": index, "delta": {"type": kind, **fields}}


def stop(index, **fields):
    return {"event_type": "step.stop", "index": index, **fields}


def update(status, **fields):
    return {"event_type": "interaction.status_update", "status": status, **fields}


def end(status="completed", **fields):
    return {"event_type": "interaction.completed", "interaction": {"status": status, **fields}}


def says(index, words, *more):
    return start(index, "model_output"), delta(index, "text", text=words), *more, stop(index)


def text(words):
    return {"type": "text", "text": words}


def user(*content):
    return {"type": "user_input", "content": [text(each) if type(each) is str else each for each in content]}


def output(words):
    return {"type": "model_output", "content": [text(words)]}


def folded(*events):
    return sf.fold(sf.parse_stream(WIRE, sse(*events)))


@pytest.fixture
def sent(serve):
    def send(messages="Hi", **options):
        provider = serve("{}")
        provider.client(WIRE).complete(sf.loads(sf.dumps(messages)), **options)
        check_request(WIRE, provider.requests[0].json)
        return provider.requests[0].json

    return send


def sdk_request(body):
    from google.genai import interactions

    return interactions.CreateModelInteraction.model_validate(body)


def sdk_events(provider, **body):
    from google import genai

    with genai.Client(api_key="scripted-key", vertexai=False, http_options={"base_url": provider.url}) as sdk:
        return list(sdk.interactions.create(model="scripted", stream=True, store=False, **body))


# The recordings. They have no expected results, so the events themselves say what is right.


def events_in(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def steps_in(events):
    """The steps as the host would list them in a whole interaction."""
    steps = {}
    for event in events:
        fields = dict(event.get("delta", {}))
        kind, step = fields.pop("type", None), steps.get(event.get("index"))
        if "step" in event:
            steps[event["index"]] = dict(event["step"])
        elif kind == "text":
            step.setdefault("content", [text("")])[0]["text"] += fields["text"]
        elif kind == "text_annotation_delta":
            step["content"][0].update(fields)
        elif kind == "arguments_delta":
            step["arguments"] = json.loads(fields["arguments"])
        elif kind:
            step.update(fields)
    return list(steps.values())


@RECORDED
def test_a_recording_folds_to_what_its_events_hold(path):
    events = events_in(path)
    steps, ending, response = steps_in(events), events[-1]["interaction"], folded(*events)
    contents = [content for step in steps for content in step.get("content", ())]
    calls = [(step["id"], step["name"], step["arguments"]) for step in steps if "name" in step]
    assert response.text == "".join(content["text"] for content in contents)
    assert [(call.id, call.name, call.parse_arguments()) for call in response.tool_calls] == calls
    assert (response.finish_reason, response.error) == ("tool_calls" if calls else "stop", None)
    assert (response.id, response.model) == (ending["id"] or None, ending["model"])
    assert [(each.url, each.title, response.text[each.start : each.end]) for each in response.citations] == [
        (
            each["url"],
            each["title"],
            content["text"].encode()[each["start_index"] : each["end_index"]].decode(),
        )
        for content in contents
        for each in content.get("annotations", ())
    ]
    usage, counts = response.usage, ending["usage"]
    assert (usage.total_tokens, usage.raw) == (counts["total_tokens"], counts)
    assert usage.reasoning_tokens == counts["total_thought_tokens"]
    assert usage.output_tokens == counts["total_output_tokens"] + counts["total_thought_tokens"]


@RECORDED
def test_a_recording_is_the_same_split_over_a_socket_and_as_one_document(path, serve):
    events = events_in(path)
    body, whole = sse(*events), folded(*events)
    for size in (1, 7, 61, 1021):
        assert list(sf.parse_stream(WIRE, pieces(body, size))) == list(sf.parse_stream(WIRE, body))
    document = json.dumps({**events[-1]["interaction"], "steps": steps_in(events)}, indent=2).encode()
    in_one = sf.fold(sf.parse_stream(WIRE, document))
    assert (in_one.blocks, in_one.finish_reason) == (whole.blocks, whole.finish_reason)
    for response in (in_one, serve(HttpReply(pieces(body, 997))).client(WIRE).complete("Hi")):
        assert (response.text, response.citations) == (whole.text, whole.citations)
        assert response.usage == whole.usage
    assert whole.estimate_cost() > 0


@RECORDED
def test_a_cut_recording_is_never_whole(path, soak):
    body = sse(*events_in(path))
    whole, last = folded(*events_in(path)), len(body.rstrip())
    edges = [at + 1 for at, byte in enumerate(body[:last]) if byte == ord("\n")]
    for cut in {*range(0, last, 1 + last // (1000 if soak else 100)), *edges, last - 1}:
        response = sf.fold(sf.parse_stream(WIRE, body[:cut]))
        assert type(response.error) is sf.TruncatedStreamError and response.partial, cut
        assert whole.text.startswith(response.text)
        assert response.tool_calls in ((), whole.tool_calls) and response.citations in ((), whole.citations)


@RECORDED
def test_a_recording_goes_back_step_for_step_and_its_signatures_to_no_other_host(path, serve):
    events = events_in(path)
    provider, steps = serve(HttpReply(sse(*events)), "Done"), steps_in(events)
    response = provider.client(WIRE).complete("Question")
    results = [sf.ToolResult(call, "ok") for call in response.tool_calls]
    history = sf.loads(sf.dumps(["Question", response, *results, "Go on"]))
    signatures = [step["signature"] for step in steps if step.get("signature")]
    assert signatures
    for host in FORMATS:
        provider.client(host).complete(history)
        check_request(host, provider.requests[-1].json)
        assert {each.encode() in provider.requests[-1].body for each in signatures} == {host == WIRE}
    for step in steps:  # an empty signature and a text's annotations say nothing to the model
        if step["type"] == "function_call" and not step["signature"]:
            del step["signature"]
        for content in step.get("content", ()):
            content.pop("annotations", None)
    answers = [
        {"type": "function_result", "call_id": call.id, "name": call.name, "result": "ok"}
        for call in response.tool_calls
    ]
    provider.client(WIRE).complete(history)
    sdk_events(provider, input=[user("Question"), *steps, *answers, user("Go on")])
    assert provider.requests[-2].json == provider.requests[-1].json


# Beside google-genai


def encoded(data):
    return base64.b64encode(data).decode()


def unknown_to_the_sdk(value):
    """The SDK passes on what it does not know, so equal bodies alone would not show a wrong name."""
    if isinstance(value, list):
        return [name for member in value for name in unknown_to_the_sdk(member)]
    if not hasattr(value, "model_extra"):
        return []
    unknown = [type(value).__name__] * ("Unknown" in type(value).__name__) + [*(value.model_extra or ())]
    return unknown + unknown_to_the_sdk(list(vars(value).values()))


CALL = sf.ToolCall("c1", "weather", '{"city": "Oslo"}')
REQUESTS = {
    "bare": ({}, {}),
    "sampling": (
        {"system": "Be brief", "max_tokens": 9, "temperature": 0.5, "top_p": 0.25, "seed": 7, "stop": "x"},
        {
            "system_instruction": "Be brief",
            "generation_config": {
                "max_output_tokens": 9,
                "temperature": 0.5,
                "top_p": 0.25,
                "seed": 7,
                "stop_sequences": ["x"],
            },
        },
    ),
    "reasoning": (
        {"reasoning": "xhigh"},
        {"generation_config": {"thinking_level": "xhigh", "thinking_summaries": "auto"}},
    ),
    "schema": (
        {"schema": CITY},
        {"response_format": {"type": "text", "mime_type": "application/json", "schema": CITY}},
    ),
    "built-in tool": (
        {"tools": [{"type": "google_search"}, WEATHER], "tool_choice": "auto"},
        {"tools": [{"type": "google_search"}, {"type": "function", **WEATHER}]},
    ),
    **{
        f"choice {ours}": (
            {"tools": [sf.Tool(**WEATHER, strict=True)], "tool_choice": ours},
            {"tools": [{"type": "function", **WEATHER}], "generation_config": {"tool_choice": theirs}},
        )
        for ours, theirs in [
            ("auto", "validated"),
            ("none", "none"),
            ("required", "any"),
            ("weather", {"allowed_tools": {"mode": "any", "tools": ["weather"]}}),
        ]
    },
    "attachments": (
        {
            "messages": sf.Message(
                "user",
                [
                    sf.Image(PNG),
                    sf.Image("https://files.test/picture"),
                    sf.Document(PDF),
                    sf.Document("https://files.test/film.mp4"),
                    sf.Document(b"\xff\xfb", media_type="audio/mpeg"),
                    sf.Document.from_text("Notes"),
                ],
            )
        },
        {
            "input": [
                user(
                    {"type": "image", "mime_type": "image/png", "data": encoded(PNG)},
                    {"type": "image", "uri": "https://files.test/picture"},
                    {"type": "document", "mime_type": "application/pdf", "data": encoded(PDF)},
                    {"type": "video", "mime_type": "video/mp4", "uri": "https://files.test/film.mp4"},
                    {"type": "audio", "mime_type": "audio/mpeg", "data": encoded(b"\xff\xfb")},
                    "<document>\nNotes\n</document>",
                )
            ]
        },
    ),
    "another host's call": (
        {"messages": ["Hi", sf.Message("assistant", ["So", CALL]), sf.ToolResult(CALL, "No", is_error=True)]},
        {
            "input": [
                user("Hi"),
                output("So"),
                {
                    "type": "function_call",
                    "id": "c1",
                    "name": "weather",
                    "arguments": {"city": "Oslo"},
                    "signature": encoded(b"skip_thought_signature_validator"),
                },
                {
                    "type": "function_result",
                    "call_id": "c1",
                    "name": "weather",
                    "result": "No",
                    "is_error": True,
                },
            ]
        },
    ),
}


@pytest.mark.parametrize(("ours", "theirs"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_is_the_one_that_the_sdk_makes(serve, ours, theirs):
    needs("google-genai", 3)
    provider = serve("{}")
    provider.client(WIRE).complete(**{"messages": "Hi", **ours})
    sdk_events(provider, **{"input": [user("Hi")], **theirs})
    first, second = ((each.path, each.headers["x-goog-api-key"], each.json) for each in provider.requests)
    assert first == second
    # Google's own calls have a signature in the recordings, though the SDK's type lacks it.
    untyped = ["signature" for step in theirs.get("input", ()) if step["type"] == "function_call"]
    assert unknown_to_the_sdk(sdk_request(first[2])) == untyped
    check_request(WIRE, first[2])


def test_the_sdks_types_show_a_wrong_name():
    body = {"model": "m", "input": [{**user("Hi"), "role": "user"}], "generation_config": {"topP": 1}}
    unknown = unknown_to_the_sdk(sdk_request(body))
    assert sorted(unknown) == ["role", "topP"]


def test_the_sdk_reads_what_the_scripted_provider_sends(serve):
    reply = Reply(Think("Hm"), Cite("Snow", url="https://a.example"), CallTool("f", {"a": 1}))
    events = sdk_events(serve(reply), input="Hi")
    assert unknown_to_the_sdk(events) == []
    assert [event.step.type for event in events if event.event_type == "step.start"] == [
        "thought",
        "model_output",
        "function_call",
    ]
    assert events[-1].interaction.status == "requires_action"


def test_a_paused_answer_goes_on_as_the_sdk_does_it(serve):
    needs("google-genai", 3)
    script = Reply("So far", End("pause")), Reply(" so", End("pause")), " good"
    ours, theirs = serve(*script), serve(*script)
    run = ours.client(WIRE).run("Write")
    assert "".join(run.iter_text()) == "So far so good"
    sdk_events(theirs, input=[user("Write")])
    assert [request.json for request in ours.requests] == [request.json for request in theirs.requests]
    assert ours.requests[2].json["continuation_token"] == "continue-r2"
    ours.client(WIRE).complete(["Write", *run.new_messages, "More"])
    assert ours.requests[3].json["input"][1:] == [*map(output, ["So far", " so", " good"]), user("More")]
    assert "continuation_token" not in ours.requests[3].json


# Requests


@pytest.mark.parametrize(
    "options", [{"reasoning": "none"}, {"reasoning": "max"}, {"reasoning": 2048}, {"logprobs": 1}]
)
def test_what_the_format_lacks_is_refused_by_name(serve, options):
    with pytest.raises(sf.ConfigError, match=f"cannot send {next(iter(options))}"):
        serve().client(WIRE).stream("Hi", **options)


@pytest.mark.parametrize("root", ["", "/", "/v1", "/v1beta", "/v1beta/interactions", "/gateway/v1alpha/"])
def test_a_version_in_the_base_url_is_kept(serve, root):
    provider = serve()
    provider.client(WIRE, base_url=provider.url + root).complete("Hi")
    version = root.removesuffix("/interactions").rstrip("/") or "/v1"
    assert provider.requests[0].path == f"{version}/interactions"


def test_the_formats_own_parts_go_to_it_and_to_no_other(serve, sent):
    parts = [
        {"type": kind, "uri": "https://files.test/a", "resolution": "low"} for kind in ("video", "image")
    ]
    message = {"role": "user", "content": parts}
    assert sent([message])["input"] == [user(*parts)]
    with pytest.raises(sf.ConfigError, match=f"belongs to the {WIRE} format"):
        serve().client("anthropic").stream([{"role": "user", "content": parts[1:]}])
    with pytest.raises(sf.ConfigError, match="a system part of the type 'video'"):
        serve().client(WIRE).stream([{**message, "role": "system"}, "Hi"])


def test_no_tool_may_be_used_with_the_choice_none(sent):
    assert sent(tools=[{"type": "google_search"}], tool_choice="none") == sent()


def test_a_model_that_refuses_a_schema_beside_tools_gets_it_as_an_instruction(serve):
    refusal = ErrorReply(400, "Function calling with a response mime type: 'application/json' is unsupported")
    provider = serve(refusal, '{"city": "Oslo"}')
    assert provider.client(WIRE).complete("Hi", tools=[WEATHER], schema=CITY).parse() == {"city": "Oslo"}
    assert ["response_format" in request.json for request in provider.requests] == [True, False]


@pytest.mark.parametrize(("at_start", "in_delta"), [("s", ""), ("", "s")])
def test_a_signature_on_a_call_goes_back_on_it(sent, at_start, in_delta):
    call = start(0, "function_call", id="c", name="f", signature=at_start)
    response = folded(
        call, delta(0, "thought_signature", signature=in_delta), stop(0), end("requires_action")
    )
    assert sent(["Hi", response, sf.ToolResult("c", "ok")])["input"][1:-1] == [
        {"type": "function_call", "id": "c", "name": "f", "arguments": {}, "signature": "s"}
    ]


def test_a_server_tools_signed_steps_go_with_refused_reasoning(serve):
    search = start(0, "google_search_call", id="s", signature="stale")
    found = start(1, "google_search_result", call_id="s", signature="stale")
    answer = HttpReply(sse(search, found, *says(2, "Found"), end()))
    provider = serve(answer, ErrorReply(400, "Invalid thought signature"), "Whole")
    client = provider.client(WIRE)
    assert client.complete(["Hi", client.complete("Hi"), "More"]).text == "Whole"
    assert provider.requests[2].json["input"] == [user("Hi"), output("Found"), user("More")]


def test_media_that_the_model_made_is_kept_and_goes_back(sent):
    image = {"type": "image", "mime_type": "image/png", "data": encoded(PNG)}
    response = folded(
        start(0, "thought", summary=[text("Draft")]),
        delta(0, "thought_summary", content=image),
        delta(0, "thought_signature", signature="s"),
        *says(1, "Here", {**delta(1, ""), "delta": image}, delta(1, "text", text="it is")),
        end(),
    )
    assert (response.reasoning, response.blocks[2].kind, response.blocks[2].data) == ("Draft", "image", image)
    assert sent(["Draw", response, "More"])["input"][1:-1] == [
        {"type": "thought", "signature": "s", "summary": [text("Draft"), image]},
        output("Here"),
        {"type": "model_output", "content": [image]},
        output("it is"),
    ]


# The reader

BOOM = {"code": "unavailable", "message": "Boom"}


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ([end("incomplete")], "length"),
        ([end("budget_exceeded")], "length"),
        ([end("requires_continuation")], "length"),
        ([update("in_progress", continuation_token="t"), end("requires_continuation")], "pause"),
        ([end("failed")], "error"),
        ([end("cancelled")], "error"),
        ([{"event_type": "interaction.cancelled"}], "error"),
        ([end("idle")], "other"),
        ([end("in_progress")], "interrupted"),
        ([update("completed")], "interrupted"),
        ([end(None)], "stop"),
        ([update("incomplete"), end()], "length"),
        ([update("failed"), end()], "error"),
        ([update("requires_action"), update("in_progress"), end()], "stop"),
    ],
)
def test_endings(ending, reason):
    response = folded(update("in_progress"), *says(0, "Text"), *ending)
    assert (response.text, response.finish_reason) == ("Text", reason)


@pytest.mark.parametrize(
    "ending",
    [
        [end("requires_action")],
        [update("requires_action"), end()],
        [start(0, "new_call"), end("requires_action")],
    ],
)
def test_a_turn_that_waits_with_no_call_is_an_error(ending):
    response = folded(*ending)
    assert response.finish_reason == "error" and "waits for the client" in response.error.message


@pytest.mark.parametrize("status", ["completed", "requires_action", "incomplete", "failed"])
def test_an_error_is_an_error_under_any_status(status):
    for events in (
        [end(status, errors=[BOOM])],
        [end(status, error=BOOM)],
        [{**end(status), "error": BOOM}],
        [{**end(status), "errors": [BOOM]}],
        [update("in_progress", error=BOOM), end(status)],
        [start(1, "model_output", error={"code": 13, "message": "Boom"}), stop(1), end(status)],
        [{"event_type": "error", "error": BOOM}, end(status)],
        [end(status), {"event_type": "error", "error": BOOM}],
    ):
        response = folded(*says(0, "Text"), *events)
        assert (response.partial, response.error.message, response.text) == (True, "Boom", "Text")


def test_an_error_with_no_values_is_none():
    blank = {"error": {"code": None, "message": ""}}
    response = folded(*says(0, "Text", {**delta(0, "text", text="!"), **blank}), end(**blank))
    assert (response.text, response.finish_reason) == ("Text!", "stop")


def test_an_answer_that_only_the_ending_has_is_not_lost():
    thought = start(0, "thought", signature="s"), stop(0)
    assert folded(*thought, end(steps=[output("Hi")])).text == "Hi"


def test_steps_that_the_ending_repeats_count_once_and_a_new_call_is_not_lost():
    calls = [{"type": "function_call", "id": name, "name": name, "arguments": {"n": 1}} for name in "ab"]
    steps = [user("Hi"), output("Text"), *calls]
    streamed = [*says(0, "Text"), {**start(1, ""), "step": calls[0]}, stop(1)]
    for events in (streamed, []):
        response = folded(*events, end("requires_action", steps=steps))
        assert [block.type for block in response.blocks] == ["text", "tool_call", "tool_call"]
        assert [(call.id, call.arguments) for call in response.tool_calls] == [
            (name, '{"n":1}') for name in "ab"
        ]


def test_calls_may_interleave_share_an_index_or_lack_a_stop():
    def call(index, name):
        return start(index, "function_call", id=name, name=name, arguments={})

    def more(index, arguments):
        return delta(index, "arguments_delta", arguments=arguments)

    events = [call(0, "a"), call(1, "b"), more(0, '{"x"'), more(1, {"y": 2}), more(0, ":1}"), call(0, "c")]
    response = folded(*events, end())
    assert response.finish_reason == "tool_calls"
    assert [call.parse_arguments() for call in response.tool_calls] == [{"x": 1}, {"y": 2}, {}]
    assert [call.name for call in folded(*events, end("incomplete")).tool_calls] == ["a"]
    assert isinstance(folded(call(0, "a"), stop(0), more(0, "{}"), end()).error, sf.ProtocolError)


def test_a_server_tools_deltas_add_up_to_its_step():
    response = folded(
        start(0, "mcp_server_tool_call", id="m", name="f", arguments={}, signature="s"),
        delta(0, "arguments_delta", arguments='{"a":'),
        delta(0, "arguments_delta", arguments="1}", signature=""),
        start(1, "code_execution_result", call_id="c"),
        *(delta(1, "code_execution_result", result=line, is_error=False) for line in ("1\n", "2\n")),
        start(2, "url_context_result", result=[]),
        *(delta(2, "url_context_result", result=[{"url": url}]) for url in "ab"),
        end(),
    )
    assert [block.data for block in response.blocks] == [
        {"type": "mcp_server_tool_call", "id": "m", "name": "f", "arguments": {"a": 1}, "signature": "s"},
        {"type": "code_execution_result", "call_id": "c", "result": "1\n2\n", "is_error": False},
        {"type": "url_context_result", "result": [{"url": "a"}, {"url": "b"}]},
    ]
    assert response.finish_reason == "stop"


def test_text_in_a_thought_is_no_answer_and_unknown_deltas_are_kept():
    word = {"type": "word_info", "text": "Hi"}
    unknown = delta(1, "new_kind", a=1), delta(1, "text_annotation_delta", annotations=[word])
    response = folded(start(0, "thought"), delta(0, "text", text="Hm"), *says(1, "Hi", *unknown), end())
    assert (response.reasoning, response.text, response.citations) == ("Hm", "Hi", ())
    assert response.extra == {"new_kind": [{"type": "new_kind", "a": 1}], "annotations": [word]}


@pytest.mark.parametrize("position", range(1, 4), ids=["before the text", "after it", "after the stop"])
def test_an_annotation_counts_the_bytes_of_its_own_step(position):
    annotations = [
        {"type": "file_citation", "file_name": "a.txt", "source": "Quote", "end_index": 6},
        {"type": "place_citation", "name": "Café", "place_id": "p", "start_index": 7, "end_index": 11},
    ]
    second = list(says(1, "海獺 🦦"))
    second.insert(position, delta(1, "text_annotation_delta", annotations=annotations))
    response = folded(*says(0, "Größe: "), *second, end())
    assert [
        (each.title, each.quote, response.text[each.start : each.end]) for each in response.citations
    ] == [
        ("a.txt", "Quote", "海獺"),
        ("Café", None, "🦦"),
    ]


def counts(total=None, **parts):
    return {"total_tokens": total, **{f"total_{name}_tokens": count for name, count in parts.items()}}


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (counts(85, input=10, cached=4, tool_use=50, output=5, thought=20), (60, 25, 4, 0, 20)),
        (counts(95, input=70, tool_use=50, output=5, thought=20), (70, 25, 0, 0, 20)),
        (counts(40, input=10, output=5), (10, 30)),
        (counts(35, input=10, output=25, thought=20), (10, 25, 0, 0, 20)),
        (counts(input=10, output=5, thought=20), (10, 25, 0, 0, 20)),
    ],
)
def test_usage_adds_up_to_the_hosts_total_wherever_it_comes(usage, expected):
    for event in (
        end(usage=usage),
        update("in_progress", usage=usage),
        stop(0, usage=usage, step_usage=counts(1, output=1)),
        {**delta(0, "text", text="Hi"), "metadata": {"total_usage": usage}},
    ):
        assert folded(event).usage == sf.Usage(*expected)


def test_the_work_grows_linearly_with_steps_and_citations():
    def work(count):
        cite = [{"url": "https://a.example", "end_index": 2}]
        steps = (says(n, "é" * 50, delta(n, "text_annotation_delta", annotations=cite)) for n in range(count))
        body, calls = sse(*(event for step in steps for event in step), end()), []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            chunks = list(sf.parse_stream(WIRE, body))
        finally:
            sys.setprofile(None)
        assert sum(len(each.citations) for each in of_type(chunks, sf.BlockEnd)) == count
        return len(calls)

    assert work(400) < 4.4 * work(100)


# As a user


def test_a_chat_with_a_tool_keeps_its_signatures_in_its_file(serve, tmp_path):
    def weather(city: str) -> list:
        """Look it up."""
        return [f"Snow in {city}", sf.Image(PNG)]

    provider = serve(Reply(Think("Ask."), CallTool("weather", {"city": "Oslo"}, id="c1")), "Snow.", "Bye.")
    client = provider.client(WIRE, tools=[weather], system="Be brief.")
    assert client.chat(tmp_path / "chat.jsonl").complete("Weather?").text == "Snow."
    assert client.chat(tmp_path / "chat.jsonl").complete("Thanks").text == "Bye."
    image = {"type": "image", "mime_type": "image/png", "data": encoded(PNG)}
    assert provider.requests[-1].json["input"] == [
        user("Weather?"),
        {"type": "thought", "signature": "signed-reasoning_r1_0", "summary": [text("Ask.")]},
        {"type": "function_call", "id": "c1", "name": "weather", "arguments": {"city": "Oslo"}},
        {"type": "function_result", "call_id": "c1", "name": "weather", "result": "Snow in Oslo"},
        user("Attached to the result of c1:", image),
        output("Snow."),
        user("Thanks"),
    ]
    for request in provider.requests:
        check_request(WIRE, request.json)
