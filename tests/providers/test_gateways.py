"""Other streams of the kinds in data/quirks."""

import pytest
from support import chat, sse

import streamfold as sf
from streamfold.testing import HttpReply


def folded(format, *events):
    chunks = list(sf.parse_stream(format, sse(*events)))
    response = sf.fold(chunks)
    deltas = (chunk.text for chunk in chunks if isinstance(chunk, sf.ReasoningDelta))
    assert "".join(deltas) == response.reasoning
    return response


def choices(*rows):
    """A row is an index and a text. "." is the finish."""
    return [
        {
            "choices": [
                {
                    "index": index,
                    **({"finish_reason": "stop"} if text == "." else {"delta": {"content": text}}),
                }
            ]
        }
        for index, text in rows
    ]


@pytest.mark.parametrize(
    "rows",
    [
        [(0, ""), (0, "a"), (1, "b"), (2, "c"), (3, ".")],
        [(1, "a"), (2, "b"), (3, "c"), (0, ".")],
        [(1, "a"), (1, "b"), (1, "c"), (1, ".")],
        [(1, "x"), (0, "a"), (1, "y"), (1, "."), (0, "bc"), (0, ".")],
        [(0, "abc"), (1, "x"), (2, "y"), (0, "."), (1, "."), (2, ".")],
    ],
)
def test_the_answer_is_one_choice_however_it_is_numbered(rows):
    response = folded("openai-chat", *choices(*rows), "[DONE]")
    assert (response.text, response.finish_reason) == ("abc", "stop")


def test_a_long_answer_that_counts_its_choices_streams():
    chunks = sf.StreamParser("openai-chat").feed(sse(*choices(*((n, "a") for n in range(1, 301)))))
    assert sf.fold(chunks).text == "a" * 300


def fragment(index, arguments, name=None, id=None):
    return chat(
        {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}
    )


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([(0, "{}", "f", "a"), (1, "{}", "g", "b"), (0, '{"x":'), (0, "1}")], [{"x": 1}, {}]),
        ([(0, "{}", "f", "a"), (1, ' {"x":1}')], [{"x": 1}]),
        ([(0, '{"x":1}', "f", "a"), (0, "{}")], [{"x": 1}]),
        ([(0, "{}", "f", "a"), (1, '{"x":1}', "f", "a")], [{"x": 1}]),
        ([(0, "", "f", "a"), (1, '{"x":', "f", "a"), (2, "1}", "f", "a")], [{"x": 1}]),
        ([(0, '{"x":1}', "f", "a"), (1, '{"x":2}', "f", "a")], [{"x": 1}, {"x": 2}]),
        ([(0, "{}", "f"), (1, "{}", "f")], [{}, {}]),
        ([(0, '{"x":', "f", "a"), (0, "{}"), (0, "}")], [{"x": {}}]),
    ],
)
def test_placeholders_and_repeated_ids(fragments, expected):
    response = folded("openai-chat", *(fragment(*row) for row in fragments), chat(finish="tool_calls"))
    assert [call.parse_arguments() for call in response.tool_calls] == expected
    assert len(response.blocks) == len(expected)


def test_a_cut_after_a_placeholder_leaves_no_call_to_run():
    assert folded("openai-chat", fragment(0, "{}", "f", "a")).tool_calls == ()


SIGNED_BLOCK = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
MISTRAL_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}], "signature": "s"}


@pytest.mark.parametrize(
    ("deltas", "sent_back"),
    [
        (
            [
                {"thinking_blocks": [{"type": "thinking", "thinking": "H"}]},
                {"thinking_blocks": [{**SIGNED_BLOCK, "thinking": "m."}]},
            ],
            {"thinking_blocks": [SIGNED_BLOCK]},
        ),
        (
            [{"reasoning_text": "Hm."}, {"content": "So"}, {"reasoning_opaque": "s"}],
            {"reasoning_text": "Hm.", "reasoning_opaque": "s"},
        ),
        ([{"content": [MISTRAL_PART]}], {"content": [MISTRAL_PART, {"type": "text", "text": "Yes"}]}),
    ],
)
def test_a_signature_goes_back_in_the_field_that_it_came_in(deltas, sent_back, serve):
    provider = serve(HttpReply(sse(*map(chat, deltas), chat({"content": "Yes"}, "stop"))))
    client = provider.client()
    response = client.complete("Hi")
    assert response.reasoning == "Hm."
    client.complete(["Hi", response, "More"])
    assert provider.requests[1].json["messages"][1].items() >= sent_back.items()


def thought(field, part, text):
    kind, number = ("summary_text", "summary_index") if field == "summary" else ("text", "content_index")
    return {"type": f"response.reasoning_{kind}.delta", "output_index": 0, number: part, "delta": text}


def ending(summary=(), content=()):
    parts = {"summary": summary, "content": content}
    item = {
        "type": "reasoning",
        "id": "rs",
        "encrypted_content": "e",
        **{name: [{"text": text} for text in parts[name]] for name in parts},
    }
    message = {"type": "message", "content": [{"type": "output_text", "text": "Yes"}]}
    return {"type": "response.completed", "response": {"output": [item, message]}}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([thought("summary", 0, "A"), thought("summary", 1, "B"), ending(["A", "B"])], ["A", "B"]),
        ([ending(["A", "B"])], ["A", "B"]),
        ([thought("summary", 0, "A"), ending(["Aa", "B"])], ["Aa", "B"]),
        ([thought("summary", 0, "A"), thought("summary", 0, "B"), ending(["A", "B"])], ["AB"]),
        ([thought("summary", 0, "A"), thought("content", 0, "A"), ending(["A"], ["A"])], ["A"]),
        ([ending(["A"], ["A"])], ["A"]),
        ([thought("content", 0, "Long"), thought("summary", 0, "A"), ending(["A"], ["Long"])], ["Long", "A"]),
        ([thought("content", 0, "Long"), thought("summary", 0, "A")], ["Long", "A"]),
    ],
)
def test_reasoning_parts_are_blocks_and_a_mirror_counts_once(events, expected):
    blocks = folded("openai-responses", *events).blocks
    assert [block.text for block in blocks if isinstance(block, sf.Reasoning)] == expected


def test_a_summary_in_parts_goes_back_as_one_item(serve):
    provider = serve(HttpReply(sse(ending(["A", "B"]))))
    client = provider.client("openai-responses")
    client.complete(["Hi", client.complete("Hi"), "More"])
    (item,) = (item for item in provider.requests[1].json["input"] if item.get("type") == "reasoning")
    assert item["summary"] == [{"text": "A"}, {"text": "B"}]


def test_commentary_is_text_but_no_part_of_the_value(serve):
    def message(phase, text):
        return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}

    output = [message("commentary", "Let me see."), message("final_answer", '{"a": 1}')]
    client = serve(HttpReply(sse({"type": "response.completed", "response": {"output": output}}))).client(
        "openai"
    )
    stream = client.stream("Hi", schema={"type": "object", "properties": {"a": {"type": "integer"}}})
    assert list(stream.iter_partial()) == [{"a": 1}]
    assert (stream.result().text, stream.result().parse()) == ('Let me see.{"a": 1}', {"a": 1})


@pytest.mark.parametrize(
    "rows",
    [
        [(0, "a"), (1, "b"), (1, "c"), (1, ".")],
        [*[(0, "")] * 5, (0, "a"), (1, "bc"), (0, ".")],
        [(0, "a"), (0, "."), (1, "b"), (1, "."), (2, "c"), (2, ".")],
        [(1, "a"), (2, "b"), (2, "c"), (0, ".")],
    ],
)
def test_when_one_choice_was_asked_for_every_index_belongs_to_it(serve, rows):
    client = serve(*[HttpReply(sse(*choices(*rows), "[DONE]"))] * 2).client()
    for options in ({}, {"extra_body": {"n": 1}}):
        response = client.complete("Hi", **options)
        assert (response.text, response.finish_reason) == ("abc", "stop")


@pytest.mark.parametrize("field", ["delta", "message"])
def test_calls_under_other_indexes_are_kept(serve, field):
    blocks = [{"content": "Looking."}]
    blocks += [
        {"tool_calls": [{"index": 0, "id": x, "function": {"name": x, "arguments": '{"x":1}'}}]} for x in "fg"
    ]
    listed = [{"index": n, field: block, "finish_reason": "tool_calls"} for n, block in enumerate(blocks)]
    response = serve(HttpReply(sse({"choices": listed}, "[DONE]"))).client().complete("Hi")
    assert (response.text, [call.name for call in response.tool_calls]) == ("Looking.", ["f", "g"])


def test_when_several_choices_were_asked_for_the_first_is_the_answer(serve):
    reply = HttpReply(sse(*choices((1, "x"), (0, "a"), (2, "y"), (0, ".")), "[DONE]"))
    assert serve(reply).client().complete("Hi", extra_body={"n": 3}).text == "a"
    client = serve(reply).client(on_request=lambda request: {**request.json, "n": 3})
    assert client.complete("Hi").text == "a"


@pytest.mark.parametrize(("config", "text"), [({}, "ab"), ({"candidateCount": 2}, "a")])
def test_geminis_other_candidates_are_left_out_only_if_they_were_asked_for(serve, config, text):
    candidates = [
        {"index": n, "content": {"parts": [{"text": part}]}, "finishReason": "STOP"}
        for n, part in enumerate("ab")
    ]
    client = serve(HttpReply(sse({"candidates": candidates}))).client("gemini")
    assert client.complete("Hi", extra_body={"generationConfig": config}).text == text
