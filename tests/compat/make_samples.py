"""Records what a release promises. Run it once, in a checkout of the release, and commit the files.

cd tests && python -m compat.make_samples data/releases
"""

import inspect
import json
import pickle
import sys
from decimal import Decimal
from pathlib import Path

import attrs

import streamfold as sf
import streamfold.aio
import streamfold.django
import streamfold.otel
import streamfold.testing as testing
import streamfold.web

MODULES = [sf, sf.aio, sf.django, sf.otel, sf.web, testing]
NOT_SHOWN = ("_schema", "_bills")
CONVERSATION = Path(__file__).resolve().parent.parent / "data" / "saved" / "version-1.json"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("streamfold")


def public_members():
    """Each public name, and each public attribute of a public class."""
    for module in MODULES:
        for name in module.__all__:
            member = getattr(module, name)
            yield f"{module.__name__}.{name}", member
            for owner in filter(is_ours, member.__mro__ if inspect.isclass(member) else ()):
                for attribute in vars(owner):
                    if not attribute.startswith("_"):
                        yield f"{module.__name__}.{name}.{attribute}", getattr(member, attribute)


def parameters(member):
    """A row for each parameter: its name, its kind, and whether it has a default."""
    if not (inspect.isroutine(member) or inspect.isclass(member)):
        return None
    try:
        found = inspect.signature(member).parameters.values()
    except ValueError:  # an exception with the built-in constructor
        return None
    return [[each.name, each.kind.name, each.default is not each.empty] for each in found]


def describe(value):
    """Every public attribute of a value, as JSON."""
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {name: describe(item) for name, item in value.items()}
    if isinstance(value, sf.Client | sf.aio.AsyncClient):
        return {"class": type(value).__name__, "host": describe(value.host), "model": value.model}
    if isinstance(value, sf.Adapter):
        return value.format
    if isinstance(value, BaseException):
        fields = {name: item for name, item in vars(value).items() if name != "response"}
        return {"class": type(value).__name__, **describe(fields)}
    if attrs.has(type(value)):
        names = (field.name.lstrip("_") for field in attrs.fields(type(value)) if field.name not in NOT_SHOWN)
        return {"class": type(value).__name__, **{name: describe(getattr(value, name)) for name in names}}
    if inspect.ismethod(value):  # a tool's function, whose repr holds an address
        return value.__name__
    if isinstance(value, frozenset):
        return sorted(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def values():
    error = sf.RateLimitError("Slow down", host="openai", status_code=429, request_id="r1", retry_after=2.0)
    host = sf.Host.named("mistral", base_url="http://127.0.0.1:1/v1", accepts_pdf=False)
    tool = sf.Tool("weather", "Look it up.", strict=True, extra={"cache_control": {"type": "ephemeral"}})
    history = sf.loads(CONVERSATION.read_bytes())
    settings = {"retry": sf.Retry(3), "timeouts": sf.Timeouts(total=30), "limits": sf.Limits(event_bytes=999)}
    body = testing.Reply(testing.Think("Hm."), "Hello there", testing.CallTool("weather", {"city": "Oslo"}))
    chunks = list(sf.parse_stream("anthropic", body.body("anthropic")))
    accumulator = sf.Accumulator(schema={"type": "object"})
    for chunk in (sf.TextDelta(0, '{"a": 1}'), sf.Finish("stop", host="openai", attempts=2, duration=0.5)):
        accumulator.push(chunk)
    cite = testing.Cite("Blue", url="https://a.example", title="Sky")
    token = sf.TokenLogprob("Blue", -0.5)
    cited = sf.fold(sf.parse_stream("anthropic", testing.Reply(cite).body("anthropic")))
    billed = sf.Usage(9, 2, cost=Decimal("0.25"), raw={"cost": 0.25})
    spend_limit = sf.SpendLimit(tokens=1000)
    errors = [getattr(sf, name) for name in sf.__all__ if name.endswith("Error")]
    return {
        "history": history,
        "chunks": [*chunks, sf.RefusalDelta(0, "No"), sf.Restart(2, error), sf.Finish("error", None, error)],
        "statuses": [
            sf.Retrying(1, 10, "transient", 0.5, error),
            sf.WaitingFirstToken(30.0, 1800.0),
            sf.CapLowered(4096, 2048, error),
            sf.FallingBack("gemini", "m", error),
            sf.Resuming("ask", 1, error),
            sf.Trimming("trim", 2, 0, error),
            sf.FallingBack("gemini", "m", error, cooldown=15.0),
            sf.Pacing("openai", "m", 1.5),
        ],
        "resumed_answer": attrs.evolve(cited, billed_usage=billed, logprobs=(token,), resumes=("ask",)),
        "resuming": [sf.Resume(2, False, "Go on"), sf.BlockDropped(1), cite],
        "cloud_client": sf.Client("bedrock:m", api_key="sample-key", region="eu-west-1", resume=True),
        "limited_client": sf.Client(
            "ollama:m",
            system="Be brief.",
            failover=sf.Failover(5),
            rate=sf.Rate(requests=60),
            spend_limit=spend_limit,
        ),
        "limits": [sf.Failover(5), sf.Rate(requests=60, tokens=1000), spend_limit],
        "article": sf.Document.from_text("Open at nine.", title="Hours", link="https://a.example"),
        "last_tool": sf.Tool("hand_off", ends_run=True),
        "guarded_tool": sf.Tool("pay", approval=True, timeout=5),
        "schema_answer": accumulator.snapshot(),
        "errors": [kind("It failed", host="openai") for kind in errors],
        "interrupted_batch": sf.BatchInterrupted([sf.fold(chunks)]),
        "settings": list(settings.values()),
        "event": sf.ServerSentEvent("ping", "{}", "7", 1000),
        "prompt": sf.Prompt(
            messages=(sf.Message("user", "Hi"),), tools=(tool,), tool_choice=tool, stop=("x",)
        ),
        "endpoint": sf.Endpoint(host, "m", host.base_url, "sample-key"),
        "request": sf.HttpRequest(host.base_url, {"a": "b"}, b"{}", max_tokens=5, cap_paths=("max_tokens",)),
        "client": sf.Client("m", host=host, api_key="sample-key", fallbacks=["ollama:m"], **settings),
        "async_client": sf.aio.AsyncClient("anthropic:m", api_key="sample-key", headers={"x-team": "a"}),
        "script": [
            testing.Reply(
                *body.steps, testing.Refuse("No"), testing.Pause(0), testing.End("length"), pace=0.1
            ),
            *(
                testing.ErrorReply(503),
                testing.HttpReply("{}"),
                testing.Fail(),
                testing.Stall(),
                testing.Cut(),
            ),
        ],
    }


def weather(city: str, days: int = 1) -> str:
    """Look up the weather."""
    return f"{days} days of snow in {city}"


def billed_twice():
    """Its `bills` hold a private class."""
    ending = testing.End(usage=sf.Usage(9, 2), cost=0.25)
    with testing.ScriptedProvider(testing.Reply("1", ending), testing.Reply("{}", ending)) as provider:
        return provider.client("openrouter").complete("Hi", schema={"type": "object"}, schema_retries=1)


def hidden_values():
    """Values that hold an instance of a private class, whose module their pickles name."""
    parts = [
        {"type": "text", "text": "Hi"},
        {"type": "marks", "data": {"cache_control": {"type": "ephemeral"}}},
        {"type": "native", "data": {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}},
    ]
    try:
        sf.Client("ollama:m", no_such_option=1)
    except sf.ConfigError as error:
        unknown_option = error
    return {
        "function_tool": sf.make_tool(weather, approval=True),
        "billed_answer": billed_twice(),
        "cloud_host": sf.Host.named("bedrock"),
        "marked_history": [sf.Message.from_dict({**sf.Message("user", "Hi").to_dict(), "content": parts})],
        "unknown_option": unknown_option,
        "host_with_adapter": sf.Host("mine", sf.Host.named("openai").adapter, "http://127.0.0.1:1/v1"),
    }


def record(folder, name, samples):
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(samples, protocol=4))
    (folder / f"{name}.json").write_text(json.dumps(describe(samples), indent=1) + "\n")


def main(releases):
    folder = Path(releases) / sf.__version__
    folder.mkdir(parents=True)
    record(folder, "values", values())
    record(folder, "hidden-values", hidden_values())
    rows = (
        f"{json.dumps(name)}: {json.dumps(parameters(member))}"
        for name, member in dict(public_members()).items()
    )
    (folder / "signatures.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    from compat import make_samples  # so that a pickle names `weather` by a module that a test can import

    make_samples.main(sys.argv[1])
