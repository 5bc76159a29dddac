"""The official SDKs' own messages as a history, a history as Chat dicts, and documents with a link."""

import base64
import json
import pickle

import pydantic
import pytest

import streamfold as sf
from streamfold.testing import CallTool, Cite, Cut, Reply, Think

# The SDKs take seconds to import, so only the one worker that runs their tests imports them.
pytestmark = pytest.mark.xdist_group("sdks")

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"
CALLS = [CallTool("weather", {"city": city}, id=f"call{city}") for city in ("Oslo", "Lima")]
TURN = Reply(Think("Hmm."), "Looking.", *CALLS)
QUESTION = {"role": "user", "content": "Weather?"}
TOOLS = [sf.Tool("weather")]


def chat_history(url):
    import openai

    with openai.OpenAI(base_url=url, api_key="k").chat.completions.stream(model="m", messages=[]) as stream:
        message = stream.get_final_completion().choices[0].message
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Snow"} for call in message.tool_calls]
    return [QUESTION, message, *results]


def responses_history(url):
    import openai

    with openai.OpenAI(base_url=url, api_key="k").responses.stream(model="m", input="Hi") as stream:
        output = stream.get_final_response().output
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "Snow"} for call in output[2:]
    ]
    return [QUESTION, *output, *results]


def anthropic_history(url):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="k")
    with client.messages.stream(model="m", max_tokens=9, messages=[QUESTION]) as stream:
        message = stream.get_final_message()
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "Snow"} for call in message.content[2:]
    ]
    return [QUESTION, {"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def gemini_history(url):
    from google.genai import types as genai

    calls = [genai.Part.from_function_call(name="weather", args=call.arguments) for call in CALLS]
    calls[0].thought_signature = b"signed"
    parts = [genai.Part(text="Hmm.", thought=True), genai.Part(text="Looking."), *calls]
    result = genai.Part.from_function_response(name="weather", response={"output": "Snow"})
    turn, results = genai.Content(role="model", parts=parts), genai.Content(role="tool", parts=[result] * 2)
    return [genai.UserContent("Weather?"), turn, results]


HISTORIES = {
    "openai-chat": chat_history,
    "openai-responses": responses_history,
    "anthropic": anthropic_history,
    "gemini": gemini_history,
}


@pytest.fixture(params=HISTORIES)
def origin(request):
    return request.param


@pytest.fixture
def history(origin, serve):
    return HISTORIES[origin](serve(TURN).url)


def test_an_sdks_history_goes_to_every_format(serve, origin, history):
    provider = serve()
    for wire in (*HISTORIES, "bedrock-converse", "gemini-interactions"):
        for messages in (history, sf.loads(sf.dumps(history))):
            provider.client(wire).complete(messages, tools=TOOLS)
        first, body = (request.body.decode() for request in provider.requests[-2:])
        assert first == body and body.count("Snow") == 2 and "Looking." in body and "Lima" in body
        assert "not run" not in body and "parsed" not in body and "null" not in body
        is_signed = "signed" in body or base64.b64encode(b"signed").decode() in body
        assert is_signed == (wire == origin != "openai-chat")


def test_an_sdks_history_seeds_a_chat(serve, origin, history, tmp_path):
    provider = serve()
    provider.client(origin).chat(tmp_path / "chat.jsonl", messages=history)
    provider.client(origin).chat(tmp_path / "chat.jsonl").complete("Thanks")
    assert provider.requests[0].body.count(b"Snow") == 2


def test_to_openai_converts_an_sdks_history(history):
    from openai.types.chat import ChatCompletionMessageParam

    question, turn, *results = dicts = sf.to_openai(history)
    assert question == QUESTION and turn.keys() == {"role", "content", "tool_calls"}
    assert [json.loads(call["function"]["arguments"]) for call in turn["tool_calls"]] == [
        c.arguments for c in CALLS
    ]
    assert [call["id"] for call in turn["tool_calls"]] == [result["tool_call_id"] for result in results]
    pydantic.TypeAdapter(list[ChatCompletionMessageParam]).validate_python(dicts)
    assert sf.to_openai(dicts) == dicts


def test_responses_items_go_back_as_they_came(serve):
    provider = serve(TURN)
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    question, *rest = responses_history(provider.url)
    provider.client("openai").complete([question, search, *rest])
    items = provider.requests[-1].json["input"][1:]
    assert items[0] == search
    assert [(item["type"], item["id"]) for item in items[1:5]] == [(item.type, item.id) for item in rest[:4]]
    assert items[5:] == rest[4:]


def test_a_function_call_output_answers_a_response(serve, wire):
    provider = serve(Reply(CALLS[0]))
    client = provider.client(wire, tools=TOOLS)
    result = {
        "type": "function_call_output",
        "call_id": "callOslo",
        "output": [{"type": "input_text", "text": "Snow"}],
    }
    client.complete(["Hi", client.complete("Hi"), result])
    assert b"Snow" in provider.requests[-1].body


def test_one_object_is_one_message():
    from google.genai import types as genai

    photo = genai.Part.from_bytes(data=PNG, mime_type="image/png")
    image = {"type": "image_url", "image_url": {"url": sf.Image(PNG).url}}
    for given in (photo, genai.Content(parts=[photo])):
        assert sf.to_openai(given) == [{"role": "user", "content": [image]}]


def test_a_whole_response_says_where_its_message_is():
    from openai.types.chat import ChatCompletion

    whole = ChatCompletion(id="1", choices=[], created=0, model="m", object="chat.completion")
    with pytest.raises(sf.ConfigError, match=r"messages\[1\].*choices\[0\].message"):
        sf.to_openai(["Hi", whole])


def test_system_as_a_list_of_parts(serve, wire):
    provider = serve()
    marked = {"type": "text", "text": "The book.", "cache_control": {"type": "ephemeral"}}
    provider.client(wire).complete("Hi", system=["Be brief.", marked])
    request = provider.requests[0]
    assert b"Be brief." in request.body and b"The book." in request.body and b".The" not in request.body
    if wire == "anthropic":
        assert request.json["system"] == [{"type": "text", "text": "Be brief."}, marked]
    with pytest.raises(sf.ConfigError, match="list of text parts"):
        provider.client(wire).stream("Hi", system=[sf.Image(PNG)])


def test_to_openai_takes_any_piece_of_a_history(serve):
    turn = serve(TURN).client("anthropic").complete("Hi")
    results = [sf.ToolResult(call, "Snow") for call in turn.tool_calls]
    whole = sf.to_openai([sf.Message("developer", "Be brief."), turn, *results])
    assert [each["role"] for each in whole] == ["developer", "assistant", "tool", "tool"]
    assert sf.to_openai(turn) == whole[1:2] and sf.to_openai(results) == whole[2:]
    assert sf.to_openai([turn, results[1]]) == [whole[1], whole[3]] and sf.to_openai([]) == []


@pytest.mark.parametrize("host", ["anthropic", "bedrock-converse"])
def test_a_documents_link_is_its_citations_url(serve, host):
    def search() -> list:
        return [sf.Document.from_text("Same words.", title="Found", link="/found")]

    titles = ("Found", "Plain", "Twin", "Report")
    provider = serve(Reply(CallTool("search")), Reply(*(Cite("Yes.", title=title) for title in titles)))
    documents = [
        sf.Document.from_text(" ", link="/blank"),  # it goes as text, and so has no number
        sf.Document.from_text("Same words.", title="Plain"),
        sf.Document.from_text("Same words.", title="Twin", link="/twin"),
        sf.Document(b"%PDF-1.7", title="Report", link="/report"),
    ]
    (question,) = pickle.loads(pickle.dumps(sf.loads(sf.dumps(sf.Message("user", [*documents, "Well?"])))))
    client = serve(Cut()).client(max_retries=0, fallbacks=[provider.client(host, max_retries=0)])
    response = client.run(question, tools=[search]).result()
    assert [citation.url for citation in response.citations] == ["/found", None, "/twin", "/report"]
    assert b"/twin" not in provider.requests[-1].body


def test_any_text_is_a_text_document():
    saved = sf.dumps(sf.Message("user", sf.Document.from_text("%PDF-1.7 is a header", title="Å")))
    (message,) = sf.to_openai(sf.loads(saved))
    assert message["content"] == '<document title="Å">\n%PDF-1.7 is a header\n</document>'
