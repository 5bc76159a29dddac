"""Spans and metrics, as OpenTelemetry's own SDK collects them."""

import asyncio
import gc
import json
import threading
from types import SimpleNamespace

import pytest
import requests
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics
from opentelemetry.semconv.attributes import error_attributes, server_attributes
from support import FORMATS, PATIENCE, in_thread, start_python

import streamfold as sf
import streamfold.otel
from streamfold.testing import CallTool, Cut, End, ErrorReply, Reply, Stall, Think

KNOWN_NAMES = {
    value
    for module in (gen_ai, error_attributes, server_attributes)
    for name, value in vars(module).items()
    if name.isupper()
}
#: The package still has this attribute's earlier name.
CACHE_WRITE = "gen_ai.usage.cache_write.input_tokens"
KNOWN_NAMES = KNOWN_NAMES - {"gen_ai.usage.cache_creation.input_tokens"} | {CACHE_WRITE}


@pytest.fixture
def otel(caplog):
    exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    streamfold.otel.instrument(provider, meter_provider=MeterProvider([reader]))
    spans = exporter.get_finished_spans

    def tree():
        names = {span.context.span_id: span.name for span in spans()}
        return sorted((span.name, names[span.parent.span_id] if span.parent else "") for span in spans())

    span = provider.get_tracer("test").start_as_current_span
    yield SimpleNamespace(provider=provider, spans=spans, tree=tree, span=span, reader=reader)
    streamfold.otel.uninstrument()
    assert {name for span in spans() for name in span.attributes if "streamfold." not in name} <= KNOWN_NAMES
    complaints = [
        record.getMessage()
        for record in caplog.get_records("call")
        if "opentelemetry" in record.name or "span" in record.getMessage()
    ]
    assert complaints == []


def test_cache_writes_have_the_conventions_current_name(otel, serve):
    serve(Reply("Hi", End(usage=sf.Usage(30, 1, 0, 20)))).client("anthropic").complete("Hi")
    assert otel.spans()[0].attributes[CACHE_WRITE] == 20


@pytest.mark.parametrize("host", FORMATS)
def test_a_call(otel, serve, host):
    client = serve(ErrorReply(503), "Blue light").client(host)
    response = client.complete("Secret", max_tokens=50, temperature=0.5)
    (span,) = otel.spans()
    assert (span.name, span.kind, span.status.is_unset) == ("chat scripted", trace.SpanKind.CLIENT, True)
    assert {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_REQUEST_MODEL: "scripted",
        gen_ai.GEN_AI_REQUEST_MAX_TOKENS: 50,
        gen_ai.GEN_AI_REQUEST_TEMPERATURE: 0.5,
        gen_ai.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
        gen_ai.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK: response.time_to_first_token,
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: response.usage.input_tokens,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: response.usage.output_tokens,
        server_attributes.SERVER_ADDRESS: "127.0.0.1",
        "streamfold.attempts": 2,
    }.items() <= dict(span.attributes).items()
    assert span.attributes.get(gen_ai.GEN_AI_RESPONSE_ID) == response.id
    assert span.attributes[gen_ai.GEN_AI_PROVIDER_NAME] in (
        "openai",
        "anthropic",
        "gcp.gemini",
        "aws.bedrock",
    )
    assert [event.name for event in span.events] == [
        "streamfold.attempt",
        "streamfold.retrying",
        "streamfold.attempt",
    ]
    assert not any(word in span.to_json() for word in ("Secret", "Blue", "scripted-key", "on purpose"))


@pytest.mark.parametrize(
    ("host", "name"), [("azure-responses", "azure.ai.openai"), ("azure-anthropic", "azure.ai.inference")]
)
def test_a_cloud_is_named_by_its_service(otel, serve, host, name):
    serve("Blue light").client(host).complete("Hi")
    assert [span.attributes[gen_ai.GEN_AI_PROVIDER_NAME] for span in otel.spans()] == [name]


def test_the_metrics(otel, serve):
    usage = serve("Blue light").client().complete("Hi").usage
    metrics = otel.reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {metric.name: metric.data.data_points for metric in metrics}
    (duration,) = points[gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION]
    (first,) = points[gen_ai_metrics.GEN_AI_CLIENT_OPERATION_TIME_TO_FIRST_CHUNK]
    assert 0 < first.sum <= duration.sum and duration.attributes[gen_ai.GEN_AI_REQUEST_MODEL] == "scripted"
    tokens = points[gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE]
    counts = {point.attributes[gen_ai.GEN_AI_TOKEN_TYPE]: point.sum for point in tokens}
    assert counts == {"input": usage.input_tokens, "output": usage.output_tokens}


def test_a_failure_and_a_fallback(otel, serve):
    spare = sf.Client("anthropic:spare", base_url=serve(Reply("Half", Cut(clean=True))).url, api_key="k")
    list(serve(ErrorReply(503)).client(fallbacks=[spare]).stream("Hi").events())
    (span,) = otel.spans()
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("chat spare", "anthropic")
    assert span.attributes["error.type"] == "TruncatedStreamError" and not span.status.is_ok
    assert "streamfold.falling_back" in [event.name for event in span.events]


@pytest.mark.parametrize("parallel", [1, 2])
@pytest.mark.parametrize("form", ["sync", "async", "async tool"])
def test_a_run_nests_across_threads(otel, serve, form, parallel):
    def plain():
        with otel.span("inside"):
            return "ok"

    async def awaited():
        return plain()

    provider = serve(Reply(CallTool("look", {}), CallTool("look", {})), "Done")
    client = provider.client() if form == "sync" else provider.async_client()
    tool = sf.make_tool(awaited if form == "async tool" else plain, name="look")
    with otel.span("view"):
        run = client.run("Hi", tools=[tool], parallel_tools=parallel)
    assert (run.result() if form == "sync" else asyncio.run(run.result())).text == "Done"
    twice = [
        ("chat scripted", "invoke_agent"),
        ("execute_tool look", "invoke_agent"),
        ("inside", "execute_tool look"),
    ]
    assert otel.tree() == sorted([*twice, *twice, ("invoke_agent", "view"), ("view", "")])
    assert otel.spans()[-1].attributes["gen_ai.usage.input_tokens"] == run.billed_usage.input_tokens


def test_the_request_is_inside_the_span_and_the_reader_is_not(otel, serve):
    def on_response(*_, **__):
        with otel.span("http"):
            pass

    with requests.Session() as session, otel.span("view") as view:
        session.hooks["response"].append(on_response)
        assert {trace.get_current_span() for _ in serve("A b").client(session=session).stream("Hi")} == {view}
    assert otel.tree() == [("chat scripted", "view"), ("http", "chat scripted"), ("view", "")]


def test_a_continued_answer_counts_only_its_own_tokens(otel, serve):
    client = serve(Reply("One two", End("length")), " three").client("anthropic")
    whole = client.complete("Hi", continue_from=client.complete("Hi"))
    counts = [span.attributes["gen_ai.usage.input_tokens"] for span in otel.spans()]
    assert len(counts) == 2 and sum(counts) == whole.billed_usage.input_tokens


def test_a_resumed_answer_is_one_span(otel, serve):
    serve(Reply("One two", Cut(clean=True)), " three").client("anthropic", resume=True).complete("Hi")
    (span,) = otel.spans()
    assert span.status.is_unset and len(span.attributes["streamfold.resumes"]) == 1
    assert "streamfold.resuming" in [event.name for event in span.events]


def test_a_batch_nests(otel, serve):
    with otel.span("job"):
        serve("A").client().map(["Hi"] * 3, progress=False)
    assert otel.tree() == [("chat scripted", "job")] * 3 + [("job", "")]


@pytest.mark.parametrize("way", ["cancel", "drop", "async"])
def test_a_stopped_stream_ends_its_spans(otel, serve, way):
    provider = serve(Reply("So far", Stall()))

    async def cancel():
        async with provider.async_client().run("Hi", tools=[]) as run:
            await anext(text := run.iter_text())
        return text

    if way == "async":
        asyncio.run(cancel())
    else:
        run = provider.client().run("Hi", tools=[])
        next(text := run.iter_text())
        if way == "cancel":
            run.cancel()
        else:
            del run, text
            gc.collect()
    assert otel.tree() == [("chat scripted", "invoke_agent"), ("invoke_agent", "")]
    for span in otel.spans():
        assert span.attributes["gen_ai.response.finish_reasons"] == ("cancelled",) and span.status.is_unset


def test_cancelling_ends_the_span_of_a_tool_that_still_runs(otel, serve):
    began, release = threading.Event(), threading.Event()

    def slow():
        began.set()
        release.wait(PATIENCE)

    run = serve(Reply(CallTool("slow", {}))).client().run("Hi", tools=[slow])
    reader = in_thread(list, run.events())
    assert began.wait(PATIENCE)
    run.cancel()
    assert [span.name for span in otel.spans()] == ["chat scripted", "execute_tool slow", "invoke_agent"]
    release.set()
    reader.result(PATIENCE)
    assert len(otel.spans()) == 3


def test_tools_that_fail_time_out_or_wait(otel, serve):
    release = threading.Event()

    def broken():
        raise ValueError("Secret")

    def slow():
        release.wait(PATIENCE)

    tools = [broken, sf.make_tool(slow, timeout=0.2), sf.make_tool(slow, name="pay", approval=True)]
    provider = serve(Reply(CallTool("broken", {}), CallTool("slow", {})), Reply(CallTool("pay", {})))
    provider.client().run("Hi", tools=tools).result()
    spans = {span.name: span for span in otel.spans()}
    release.set()
    assert [spans[f"execute_tool {name}"].attributes["error.type"] for name in ("broken", "slow")] == [
        "tool_error"
    ] * 2
    assert "Secret" not in spans["execute_tool broken"].to_json() and "execute_tool pay" not in spans
    assert spans["invoke_agent"].attributes["streamfold.pending_tools"] == ("pay",)


def test_content_when_asked_for(otel, serve):
    def echo(text: str):
        return text

    streamfold.otel.instrument(otel.provider, capture_content=True)
    provider = serve(Reply(Think("Hm"), CallTool("echo", {"text": "é"}, id="c1")), "Done")
    question = sf.Message("user", ["Hi", sf.Image(b"\x89PNG")])
    provider.client("anthropic").run([question], system="Be brief", tools=[echo]).result()
    _, tool, last, _ = (span.attributes for span in otel.spans())
    assert (json.loads(tool["gen_ai.tool.call.arguments"]), tool["gen_ai.tool.call.result"]) == (
        {"text": "é"},
        "é",
    )
    call = {"type": "tool_call", "id": "c1", "name": "echo", "arguments": {"text": "é"}}
    assert json.loads(last["gen_ai.input.messages"]) == [
        {"role": "system", "parts": [{"type": "text", "content": "Be brief"}]},
        {"role": "user", "parts": [{"type": "text", "content": "Hi"}, {"type": "image"}]},
        {"role": "assistant", "parts": [{"type": "reasoning", "content": "Hm"}, call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "é"}]},
    ]
    answer = {"role": "assistant", "parts": [{"type": "text", "content": "Done"}], "finish_reason": "stop"}
    assert json.loads(last["gen_ai.output.messages"]) == [answer]


def test_no_span_for_an_unread_stream_or_once_turned_off(otel, serve):
    client = serve("A").client()
    client.stream("Hi").cancel()
    streamfold.otel.uninstrument()
    client.complete("Hi")
    assert otel.spans() == ()


def test_without_opentelemetry_the_extra_is_named():
    code = "import sys, streamfold.otel; sys.modules['opentelemetry'] = None; streamfold.otel.instrument()"
    assert (
        "ConfigError: tracing needs OpenTelemetry: pip install 'streamfold[otel]'"
        in start_python(code).communicate()[1]
    )


def test_a_retry_in_a_batch_is_an_event_of_its_own_rows_span(otel, serve):
    healthy_began, flaky_began, retried = (threading.Event() for _ in range(3))

    def answer(request):
        if b"gate" in request.body:  # so that the healthy row's span opens last
            return Reply(lambda: flaky_began.wait(PATIENCE), "Open")
        if b"healthy" in request.body:
            return Reply(healthy_began.set, lambda: retried.wait(PATIENCE), "Fine")
        if flaky_began.is_set():
            return Reply(retried.set, "At last")
        flaky_began.set()
        healthy_began.wait(PATIENCE)
        return ErrorReply(503)

    serve(answer).client().map(["flaky", "gate", "healthy"], concurrency=2)
    retries = [
        (
            span.attributes["streamfold.attempts"],
            [event.name for event in span.events].count("streamfold.retrying"),
        )
        for span in otel.spans()
    ]
    assert sorted(retries) == [(1, 0), (1, 0), (2, 1)]


def test_a_skipped_host_is_an_event_with_its_cooldown(otel, serve):
    client = serve(ErrorReply(503)).client(fallbacks=[serve("Spare").client()])
    for _ in range(3):
        client.complete("Hi")
    skipped, attempt = otel.spans()[-1].events
    assert (skipped.name, attempt.name) == ("streamfold.falling_back", "streamfold.attempt")
    assert [0 < value <= 15 for name, value in skipped.attributes.items() if "cooldown" in name] == [True]
