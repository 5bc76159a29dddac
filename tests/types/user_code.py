"""Code as users write it. mypy checks it in strict mode, and nothing runs it.

A `type: ignore` marks a mistake that a type checker must find: mypy fails if the comment is not needed.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar, Literal

import pydantic
from django.core.asgi import get_asgi_application
from django.http import HttpRequest, StreamingHttpResponse
from typing_extensions import assert_type

import streamfold as sf
from streamfold import aio, otel, web
from streamfold.django import (
    Answers,
    cancel_on_disconnect,
    read_ui_decisions,
    read_ui_messages,
    stream_response,
)
from streamfold.testing import Cut, ErrorReply, Reply, ScriptedProvider, Think

client = sf.Client(
    "anthropic:claude-opus-5-6",
    api_key=Path("token.txt").read_text,
    retry=sf.Retry(4),
    timeouts=sf.Timeouts(idle=60, total=None),
    on_status=print,
    fallbacks=["openai:gpt-6.2-sol", sf.Client("ollama:llama3")],
)
async_client = aio.AsyncClient("ollama:llama3", host=sf.Host("acme", key_env="KEY", rules={"prefill": None}))


@dataclass
class Place:
    city: str


class Recipe(pydantic.BaseModel):
    steps: list[str]


def weather(city: str) -> str:
    return f"Snow in {city}"


def without_a_client() -> None:
    assert_type(sf.stream("ollama:llama3", "Hi", base_url="http://localhost", max_tokens=5), sf.Stream)
    assert_type(sf.complete("ollama:llama3", "Hi", resume=True, tools=[weather]), sf.Response)
    sf.complete("ollama:llama3", "Hi", max_token=5)  # type: ignore[call-arg]
    sf.stream("ollama:llama3", "Hi", retry=3)  # type: ignore[arg-type]
    client.complete("Hi", temperature="warm")  # type: ignore[arg-type]


def defaults_and_sdk_objects() -> None:
    brief = sf.Client(
        "ollama:llama3", system=["Be brief."], on_request=lambda request: {**request.json, "a": 1}
    )
    sf.Client("ollama:llama3", temperature="warm")  # type: ignore[arg-type]
    brief.complete(["Hi", Recipe(steps=[])])
    assert_type(sf.to_openai(brief.chat().messages), list[dict[str, Any]])
    assert_type([entry.role for entry in brief.chat().messages], list[str])


def blocking() -> None:
    assert_type(client.with_options(allow_partial=True), sf.Client)
    with client.stream(["Hi", {"role": "assistant", "content": "Hello"}], reasoning="high") as stream:
        assert_type(stream.iter_text(), Iterator[str])
        for chunk in stream:
            match chunk:
                case sf.TextDelta(_, text) | sf.ReasoningDelta(text=text):
                    assert_type(text, str)
                case sf.BlockEnd(block=sf.ToolCall() as call):
                    assert_type(call.name, str)
                case sf.Finish(reason):
                    assert_type(reason, sf.FinishReason)
    try:
        assert_type(stream.result().usage, sf.Usage | None)
    except sf.ContextOverflowError as error:
        assert_type(error.context_limit, int | None)
    except sf.StreamfoldError as error:
        assert_type(error.response, sf.Response | None)


def typed_answers() -> None:
    assert_type(client.complete("Hi", schema=Place).parse(Place), Place)
    assert_type(client.complete("Hi", schema=Recipe).parse(Recipe), Recipe)
    assert_type(client.complete("Hi", schema=list[Place]).parse(list[Place]), list[Place])
    assert_type(client.complete("Hi", schema={"type": "object"}).parse(), Any)
    assert_type(client.complete("Hi", schema=Literal["yes", "no"]).parse(Literal["yes", "no"]), Any)
    assert_type(client.stream("Hi", schema=Place | None).iter_partial(), Iterator[Any])


def tools_with_approval() -> None:
    tools = [sf.make_tool(weather, approval=lambda call: "Oslo" in call.arguments, timeout=10)]
    messages: list[str | sf.Response | sf.ToolResult] = ["What is the weather in Oslo?"]
    run = client.run(messages, tools=tools, parallel_tools=4, before_turn=lambda history: history[-20:])
    for item in run:
        assert_type(item, sf.Chunk | sf.ToolResult)
    assert_type(run.pending, list[sf.ToolCall])
    messages += run.new_messages
    decisions = {call.id: True for call in run.pending}
    assert_type(client.run(sf.loads(sf.dumps(messages)), tools=tools, decisions=decisions), sf.Run)
    sf.ToolResult(run.pending[0], {"degrees": -3}, is_error=False)


def chats() -> None:
    chat = client.chat(Path("chat.jsonl"), when_full="trim", tools=[weather], max_turns=3)
    assert_type(chat.stream(["What is this?", sf.Image(b"...")], temperature=0), sf.Run)
    assert_type(chat.complete(chat.undo(), schema=Place), sf.Response)
    assert_type(chat.proceed({call.id: True for call in chat.pending}), sf.Run)
    assert_type(chat.fork("copy.jsonl", client), sf.Chat)
    assert_type(client.run(chat.messages), sf.Run)
    assert_type(chat.estimate_cost(), Decimal | None)
    client.chat(when_full="drop")  # type: ignore[arg-type]
    chat.stream("Hi", max_token=5)  # type: ignore[call-arg]
    chat.fork(client=async_client)  # type: ignore[arg-type]


async def async_chats() -> None:
    chat = async_client.chat(messages=["Hi"])
    assert_type(chat.stream(await chat.undo()), aio.AsyncRun)
    assert_type(await chat.complete("Hi"), sf.Response)
    assert_type(await chat.fork(), aio.AsyncChat)


def batches() -> None:
    def store(position: int, response: sf.Response) -> None: ...

    try:
        rows = client.map(["One", "Two"], on_result=store, checkpoint=Path("rows.jsonl"), schema=Place)
        assert_type(rows, list[sf.Response])
    except sf.BatchInterrupted as interrupt:
        assert_type(interrupt.responses, list[sf.Response])


def resuming() -> None:
    cut = client.complete("Hi", resume=sf.Resume(5, reconnect=False))
    assert_type(cut.resumes, tuple[Literal["reconnect", "prefill", "ask"], ...])
    assert_type(client.stream("Hi", continue_from=cut).snapshot(), sf.Response)


def citations() -> None:
    report = sf.Document(Path("report.pdf"), title="Report", cite=True)
    response = client.complete(
        sf.Message("user", [report, sf.Image(b"..."), "How did sales go?"]), logprobs=3
    )
    for citation in response.citations:
        assert_type(response.text[citation.start : citation.end], str)
        assert_type(citation.url, str | None)
    assert_type(response.logprobs[0].top[0], sf.TokenLogprob)
    assert_type(response.estimate_cost(), Decimal | None)


async def with_asyncio() -> None:
    async def forecast(city: str) -> str:
        return city

    async with async_client.stream("Hi") as stream:
        assert_type(stream.iter_text(), AsyncIterator[str])
        async for chunk in stream:
            assert_type(chunk, sf.Chunk)
    assert_type(await stream.result(), sf.Response)
    assert_type(async_client.run("Hi", tools=[weather, forecast]), aio.AsyncRun)
    assert_type(await async_client.map(["One"], concurrency=2), list[sf.Response])
    assert_type(await aio.fold(async_client.stream("Hi").events()), sf.Response)


answers = Answers(Path("answers.sqlite3"))
application = cancel_on_disconnect(get_asgi_application())


def view(request: HttpRequest) -> StreamingHttpResponse:
    run = client.run(read_ui_messages(request), tools=[weather], decisions=read_ui_decisions(request))
    answers.start("chat", run, on_finish=lambda response: print(response.text))
    assert_type(answers.snapshot("chat"), sf.Response | None)
    return stream_response(request, answers.follow("chat"), protocol="ai-sdk")


async def async_view(request: HttpRequest) -> StreamingHttpResponse:
    async def save(response: sf.Response) -> None: ...

    return stream_response(request, async_client.stream("Hi"), on_finish=save)


def in_a_test() -> None:
    otel.instrument(capture_content=True)
    with ScriptedProvider(
        ErrorReply(529), Reply(Think("Hmm."), "Hi", Cut()), lambda sent: sent.path
    ) as server:
        assert_type(server.client("gemini").complete("Hi").text, str)
    with Path("captured.sse").open("rb") as body:
        assert_type(sf.collect_text(sf.parse_stream("anthropic", body)), str)


class TokenReader(sf.EventReader):
    def read(self, event: str, payload: dict[str, Any]) -> None:
        self.draft.write(self.draft.open("text"), payload["token"])


class TokenAdapter(sf.Adapter):
    format: ClassVar[str] = "tokens"

    def build_request(self, endpoint: sf.Endpoint, prompt: sf.Prompt) -> sf.HttpRequest:
        return sf.HttpRequest.from_json(endpoint.url("/generate"), endpoint.key_header(), {}, prompt)

    def make_reader(self, draft: sf.ResponseBuilder, host: sf.Host) -> sf.EventReader:
        return TokenReader(draft)

    def find_cure(
        self, endpoint: sf.Endpoint, prompt: sf.Prompt, error: sf.StreamfoldError
    ) -> sf.Cure | None:
        return sf.Cure("no_seed", "leaving out the seed") if "seed" in error.message else None


def in_any_framework(client: aio.AsyncClient, answers: Answers) -> None:
    events = web.EventStream(client.stream("Hi"), protocol="html")
    assert_type((events.status, events.headers), tuple[int, dict[str, str]])
    assert_type(aiter(events), AsyncIterator[bytes])
    assert_type(iter(web.EventStream(answers.follow("key"), last_event_id=None)), Iterator[bytes])
