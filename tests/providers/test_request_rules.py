"""Whatever the history, a request keeps its host's rules, or a ConfigError names the cause."""

import base64
import copy
import json
import random
import re

import pytest
from request_rules import CHECKERS, check_request
from support import read_json, recordings

import streamfold as sf
from streamfold._providers.host_table import HOST_TABLE
from streamfold._providers.request.schema import build_with_schema
from streamfold._vocabulary.conversation import check_messages
from streamfold.testing import CallTool, Cut, End, Refuse, Reply, ScriptedProvider, Think

PNG, JPEG, MARK = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff\xe0" + bytes(8), {"type": "ephemeral"}
NAMES = ["look", "garden.water", "multi_tool_use:parallel", "9 lives", "x" * 140, "größe"]
ARGUMENTS = ['{"n": 1}', "", "null", '[{"n": 1}]', '"text"', "7", '{"cut": ']
IDS = ["call_1", "call_1", "functions.look:0|" + "x" * 70, "abc123XYZ", "", "é"]
REPLIES = [
    Reply("Plain "),
    Reply(Think("Hm"), "Reasoned"),
    Reply(Think("Only thought")),
    Reply(Think("Capped"), End("length")),
    Reply(End()),
    Reply("\n\n"),
    Reply(Refuse("No")),
    Reply("Half an", Cut()),
    Reply("Kept", CallTool("half", '{"a', closed=False), Cut()),
    Reply(Think("Plan"), CallTool("look", {"n": 1}), CallTool("garden.water", "[1]")),
    Reply("Looking", CallTool("look", "null", id="twice"), CallTool("look", id="twice")),
    Reply(Think("Plan"), CallTool("look"), "After the call"),
]
MEDIA = [
    sf.Image(PNG),
    sf.Image(f"data:image/jpg;base64,{base64.b64encode(JPEG).decode()}"),
    sf.Image(JPEG, media_type="image/png"),
    sf.Document(b"Notes", filename="notes.txt"),
    sf.Document(b"a,b", filename="ä.csv", title="Sales", cite=True),
    sf.Document(b"", filename="empty.md"),
]
#: Some hosts cannot take these.
RARE_MEDIA = [
    sf.Document(b"%PDF-1.7"),
    sf.Document("https://files.test/paper"),
    sf.Document(b"PK\x03\x04\xff", filename="plan.docx"),
    sf.Image("https://files.test/picture.png"),
    sf.Image(b"BM\xff", filename="old.bmp"),
    {"type": "image", "source": {"type": "url", "url": "https://files.test/picture.png"}},
    {"fileData": {"mimeType": "video/mp4", "fileUri": "https://files.test/film.mp4"}},
    {"type": "input_image", "file_id": "file-1"},
]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
SCHEMAS = [
    CITY,
    {"type": "object"},
    {"anyOf": [CITY, {"type": "object", "properties": {"zip": {"const": 1}}}]},
    {"$ref": "#/$defs/City", "$defs": {"City": CITY}},
    {"properties": {"a": {"type": "string", "pattern": r"^(?!x)\bword$"}, "b": {"$ref": "#/properties/a"}}},
    {"type": "object", "properties": {"list": {"type": "array"}}},
    {"properties": {"home": {"$ref": "#/$defs/City", "default": None}}, "$defs": {"City": CITY}},
    {
        "properties": {
            "place": {**CITY, "oneOf": [{"required": ["city"]}, {"properties": {"n": {"const": 2}}}]}
        }
    },
]
CAUSES = (
    "a blank prompt|messages is empty|a PDF|by URL|a document of the type|an image of the type|media_type is"
    "|it belongs to the|cannot be strict|cannot enforce|cannot send a schema together with cite"
    "|logprobs|stop"
)


@pytest.fixture(scope="module")
def answers():
    """Each reply as each format gave it. The server's name is that of `request_for`'s endpoints."""
    found = []
    for host in [*CHECKERS, "openai", "deepseek"]:
        with ScriptedProvider(*REPLIES) as provider, provider.client(host) as client:
            found += [sf.fold(client.stream("Hi", max_retries=0).events()) for _ in REPLIES]
    return found


class Writer:
    """Writes a random history, and keeps the words that must reach the model."""

    def __init__(self, seed, answers):
        self.random, self.answers, self.words = random.Random(seed), answers, []
        self.pick = self.random.choice

    def chance(self, probability):
        return self.random.random() < probability

    def text(self, kept=True):
        if self.chance(0.1):
            return self.pick(["", " ", "\n"])
        word = f"word{self.random.getrandbits(40):x}z"
        self.words += [word] * kept
        return word + self.pick(["", "", " \n", " é\ud83d"])

    def marked(self, holder):
        return {**holder, "cache_control": MARK} if self.chance(0.1) else holder

    def parts(self):
        def part():
            if self.chance(0.5):
                return self.marked({"type": "text", "text": self.text()})
            return self.pick(RARE_MEDIA if self.chance(0.1) else MEDIA)

        return [part() for _ in range(self.random.randrange(4))]

    def user(self):
        content = self.text() if self.chance(0.6) else self.parts()
        name = self.pick([{}, {}, {"name": "Guest <2>"}])
        return [self.marked({"role": "user", "content": content, **name})]

    def system(self):
        return [self.marked({"role": self.pick(["system", "developer"]), "content": self.text()})]

    def assistant(self):
        calls = [
            {"id": self.pick(IDS), "function": {"name": self.pick(NAMES), "arguments": self.pick(ARGUMENTS)}}
            for _ in range(self.pick([0, 0, 1, 3]))
        ]
        details = [{"type": "reasoning.encrypted", "data": "sealed"}]
        extras = [{}, {"reasoning_content": "Hm"}, {"reasoning": "Hm", "reasoning_details": details}]
        content = self.pick([None, self.text(kept=False)])
        message = {"role": "assistant", "content": content, "tool_calls": calls, **self.pick(extras)}
        return [self.marked(message), *self.results([call["id"] for call in calls])]

    def response(self):
        response = self.pick(self.answers)
        return [response, *self.results([call.id for call in response.tool_calls if call.complete])]

    def results(self, ids):
        """In any order, some missing, and some after the user's next words."""
        results = self.user() if ids and self.chance(0.1) else []
        for call_id in self.random.sample(ids, len(ids) - (bool(ids) and self.chance(0.2))):
            content = self.text(kept=False)
            content = [content, self.pick(MEDIA)] if self.chance(0.3) else content
            as_dict = self.marked({"role": "tool", "tool_call_id": call_id, "content": content})
            results.append(as_dict if self.chance(0.3) else sf.ToolResult(call_id, content, self.chance(0.3)))
        return results

    def history(self):
        kinds = [self.user, self.user, self.system, self.assistant, self.response, self.response]
        entries = [entry for _ in range(self.random.randint(1, 7)) for entry in self.pick(kinds)()]
        return entries + (self.user() if self.chance(0.7) else [])

    def options(self):
        tools = [
            sf.Tool(name, "", self.pick(SCHEMAS), strict=self.chance(0.1), extra=self.marked({}))
            for name in self.random.sample(NAMES, self.pick([0, 1, 3]))
        ]
        rare = {"schema": self.pick(SCHEMAS), "logprobs": 2, "stop": ("\n",)}
        common = {"cache": True, "seed": 1, "max_tokens": 5, "reasoning": "none"}
        return {
            "tools": tuple(tools),
            "tool_choice": self.pick([None, "auto", "required", *tools]) if tools else None,
            **{name: value for name, value in rare.items() if self.chance(0.08)},
            **{name: value for name, value in common.items() if self.chance(0.3)},
        }


def request_for(name, messages, model="anthropic.claude", **options):
    """Built with no call, for the vendor itself, since a socket for each would take minutes."""
    host = sf.Host.named(name, base_url="http://127.0.0.1/v1")
    endpoint = sf.Endpoint(host, model, host.base_url)
    return json.loads(build_with_schema(endpoint, sf.Prompt(messages=messages, **options)).body)


@pytest.fixture(scope="module")
def cases(answers, soak):
    writers = [Writer(seed, answers) for seed in range(250 if soak else 60)]
    return [(check_messages(sf.loads(sf.dumps(one.history()))), one.options(), one.words) for one in writers]


BEDROCK_MODELS = [
    "us.amazon.nova-pro-v1:0",
    "meta.llama4-scout",
    "mistral.pixtral-large",
    "openai.gpt-5.6-sol",
]
MODELS = [
    *((host, "anthropic.claude" if re.search("anthropic|bedrock$", host) else "m") for host in HOST_TABLE),
    *(("bedrock", model) for model in BEDROCK_MODELS),
    *(("openrouter", model) for model in ("anthropic/claude", "mistralai/mistral-large", "google/gemma-3")),
    ("openai-responses", "claude"),
    ("bedrock-openai", "openai.gpt-oss-120b"),
    ("azure", "grok-4"),
    ("vllm", "qwen3"),
    ("openai-chat", "gemini-4-neon"),
    ("deepseek", "deepseek-reasoner"),
]


@pytest.mark.parametrize(("host", "model"), MODELS)
def test_random_histories_give_requests_that_keep_the_hosts_rules(host, model, cases):
    sent = 0
    for seed, (messages, options, words) in enumerate(cases):
        if host == "gemini-interactions" and "reasoning" in options:  # it has no "none"
            options = {**options, "reasoning": "minimal"}
        if host == "bedrock" and re.search("llama|pixtral", model):  # Converse's own effort has no "none"
            options = {**options, "reasoning": "low"}
        try:
            body = request_for(host, messages, model, **options)
        except sf.ConfigError as error:
            assert re.search(CAUSES, error.message), seed
            continue
        try:
            check_request(host, body, model)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from None
        text, sent = json.dumps(body), sent + 1
        assert [word for word in words if text.count(word) != 1] == [], seed
    assert sent > len(cases) / 2


def test_building_a_request_changes_no_message(cases):
    for messages, options, _ in cases[:60]:
        before = copy.deepcopy((messages, options))
        for host in CHECKERS:
            try:
                assert request_for(host, messages, **options) == request_for(host, messages, **options)
            except sf.ConfigError:
                continue
        assert (messages, options) == before


@pytest.mark.parametrize("path", recordings("*/*.sse"))
def test_a_recorded_answer_goes_on_in_every_format(path):
    issuer = path.parent.name if path.parent.name in CHECKERS else "openai-responses"
    response = sf.fold(sf.parse_stream(issuer, [path.read_bytes()]))
    results = [sf.ToolResult(call, "ok") for call in response.tool_calls]
    turn = [sf.Message("user", "Question"), response, *results]
    for host in [*CHECKERS, "mistral", "groq", "vllm"]:
        check_request(host, request_for(host, (*turn, *turn, sf.Message("user", "Go on"))))


def accepted(path):
    name = path.parent.name
    wire = next(wire for wire in CHECKERS if name.startswith(wire))
    host = next((host for host in ("deepseek", "ollama", "openrouter") if f"chat-{host}" in name), wire)
    return "vertex" if "vertex" in name else host, read_json(path)


@pytest.mark.parametrize("path", recordings("turns/*/request-*.json"))
def test_the_checker_passes_what_hosts_accepted(path):
    check_request(*accepted(path))


@pytest.mark.parametrize("host", CHECKERS)
def test_the_checker_refuses_a_broken_request(host):
    call = sf.Message("assistant", [sf.ToolCall("call_1", "look", "{}")])
    history = (sf.Message("user", ["Hi", sf.Image(PNG)]), call, sf.ToolResult("call_1", "ok"))
    body = request_for(host, history, tools=(sf.Tool("look"),))
    check_request(host, body)
    key = next(key for key in ("messages", "input", "contents") if key in body)
    text = json.dumps(body)
    for broken in (
        {**body, key: body[key][:-1]},
        {**body, key: body[key][:1] + body[key][2:]},
        json.loads(text.replace("look", "a look")),
        json.loads(text.replace("png", "gif")),
        json.loads(text.replace('"properties": {}', '"anyOf": []')),
    ):
        with pytest.raises(AssertionError):
            check_request(host, broken)
