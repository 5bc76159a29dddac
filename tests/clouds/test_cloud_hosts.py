"""Where the cloud hosts send, and what. The judge is what the official SDKs send to loopback."""

import json
import pickle
import sys
from urllib.parse import unquote

import pytest
import requests

import streamfold as sf
from streamfold.testing import CallTool, Cut, ErrorReply, Reply

pytestmark = pytest.mark.xdist_group("sdks")  # so that only one worker imports them

QUESTION = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
#: The headers that a host acts on.
HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key", "anthropic-version", "content-type")
PLACE = {"region": "europe-west1", "project": "my-project"}


def token():
    return "an-access-token"


def assert_alike(provider, but=()):
    theirs, ours = provider.requests
    assert unquote(ours.path) == unquote(theirs.path)
    assert {name: ours.headers.get(name) for name in HEADERS} == {
        name: theirs.headers.get(name) for name in HEADERS
    }
    assert {name: value for name, value in ours.json.items() if name not in but} == theirs.json


def ask_claude(sdk, model):
    with sdk:
        list(sdk.messages.create(model=model, messages=QUESTION, max_tokens=100, stream=True))


def ask_responses(sdk, provider, host, **options):
    with sdk:
        list(
            sdk.responses.create(
                model="m", input=[{"role": "user", "content": "Hi"}], stream=True, store=False
            )
        )
    assert sf.complete(f"{host}:m", "Hi", **options).text
    assert_alike(provider, but=["include"])


def test_claude_on_vertex(serve, monkeypatch):
    from anthropic import AnthropicVertex

    provider, model = serve(), "claude-haiku-4-5@20251001"
    monkeypatch.setenv("ANTHROPIC_VERTEX_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "my-project")
    monkeypatch.setenv("CLOUD_ML_REGION", "us-east5")
    ask_claude(AnthropicVertex(access_token=token()), model)
    assert sf.complete(f"vertex-anthropic:{model}", "Hi", api_key=token, max_tokens=100).text
    assert_alike(provider)


def test_sampling_on_vertex_names_the_older_version(serve):
    provider = serve()
    provider.client("vertex-anthropic").complete("Hi", temperature=0.5)
    assert provider.requests[0].json["anthropic_version"] == "vertex-2023-10-16"


@pytest.mark.parametrize("with_token", [False, True])
def test_claude_on_foundry(serve, monkeypatch, with_token):
    from anthropic import AnthropicFoundry

    provider = serve()
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_BASE_URL", f"{provider.url}/anthropic/")
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "a-foundry-key")
    ask_claude(AnthropicFoundry(azure_ad_token_provider=token if with_token else None), "m")
    assert sf.complete("azure-anthropic:m", "Hi", api_key=token if with_token else None, max_tokens=100).text
    assert_alike(provider)


def test_claude_on_bedrock(serve, monkeypatch):
    from anthropic import AnthropicBedrockMantle

    provider = serve()
    monkeypatch.setenv("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", f"{provider.url}/anthropic")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "a-bedrock-key")
    ask_claude(AnthropicBedrockMantle(), "anthropic.claude-opus-5-5")
    assert sf.complete("bedrock-anthropic:anthropic.claude-opus-5-5", "Hi", max_tokens=100).text
    assert_alike(provider)


def test_responses_on_bedrock(serve, monkeypatch):
    from openai import BedrockOpenAI

    provider = serve()
    monkeypatch.setenv("AWS_BEDROCK_BASE_URL", f"{provider.url}/openai/v1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "a-bedrock-key")
    ask_responses(BedrockOpenAI(), provider, "bedrock-openai")


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_responses_on_azure(serve, monkeypatch, variable):
    from openai import OpenAI

    provider = serve()
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{provider.url}/")
    monkeypatch.setenv(variable, token())
    ask_responses(OpenAI(base_url=f"{provider.url}/openai/v1/", api_key=token), provider, "azure-responses")


@pytest.mark.parametrize(
    "ours", [{"api_key": token, **PLACE}, {"api_key": "a-key"}, {"api_key": "a-key", **PLACE}]
)
def test_gemini_on_vertex(serve, ours):
    from google import genai
    from google.oauth2.credentials import Credentials

    provider = serve()
    theirs = {"credentials": Credentials(token())} if ours["api_key"] is token else {"api_key": "a-key"}
    place = {"location": ours.get("region"), "project": ours.get("project")}
    with genai.Client(vertexai=True, http_options={"base_url": provider.url}, **theirs, **place) as sdk:
        list(
            sdk.models.generate_content_stream(
                model="gemini-3.5-flash", contents="Hi", config={"max_output_tokens": 9}
            )
        )
    assert sf.complete("vertex:gemini-3.5-flash", "Hi", base_url=provider.url, max_tokens=9, **ours).text
    assert_alike(provider)


def test_converse(serve, monkeypatch, authority):
    from botocore.session import Session

    provider = serve(tls=authority.server)  # botocore sends a key only over TLS
    arn = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.amazon.nova-pro-v1:0"
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", provider.url)
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "a-bedrock-key")
    sdk = Session().create_client("bedrock-runtime", "eu-west-1")
    list(sdk.converse_stream(modelId=arn, messages=[{"role": "user", "content": [{"text": "Hi"}]}])["stream"])
    assert sf.complete(f"bedrock:{arn}", "Hi").text
    assert_alike(provider)
    assert provider.requests[0].path == provider.requests[1].path


class NoNetwork(requests.adapters.BaseAdapter):
    def send(self, request, **options):
        self.request = request
        raise requests.exceptions.InvalidURL("only the URL is wanted")

    def close(self):
        pass


def request_of(client):
    """What a client would send, taken from a session that sends nothing."""
    session, adapter = requests.Session(), NoNetwork()
    session.adapters.clear()
    session.mount("https://", adapter)
    client.with_options(session=session).map(["Hi"], max_retries=0)
    return adapter.request


@pytest.fixture
def no_aws_endpoint(monkeypatch):
    """For a test that only looks at URLs. The others have this variable point at a closed port."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")


GEMINI = "publishers/google/models/m:streamGenerateContent?alt=sse"
AWS = {"AWS_DEFAULT_REGION": "us-west-2", "AWS_REGION": " eu-west-1\n"}
GOOGLE = {"GOOGLE_CLOUD_PROJECT": "p"}


@pytest.mark.parametrize(
    ("host", "variables", "options", "url"),
    [
        ("bedrock", AWS, {}, "bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse-stream"),
        ("bedrock-anthropic", AWS, {}, "bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages"),
        (
            "bedrock-openai",
            AWS,
            {"region": "us-east-2"},
            "bedrock-mantle.us-east-2.api.aws/openai/v1/responses",
        ),
        ("bedrock-openai", {}, {"base_url": "https://gate.test"}, "gate.test/openai/v1/responses"),
        ("bedrock-openai", {}, {"base_url": "https://gate.test/v1/"}, "gate.test/v1/responses"),
        ("vertex", GOOGLE, {}, f"aiplatform.googleapis.com/v1beta1/projects/p/locations/global/{GEMINI}"),
        (
            "vertex",
            GOOGLE,
            {"region": "eu"},
            f"aiplatform.eu.rep.googleapis.com/v1beta1/projects/p/locations/eu/{GEMINI}",
        ),
        ("vertex", GOOGLE, {"api_key": "a-key"}, f"aiplatform.googleapis.com/v1beta1/{GEMINI}"),
        (
            "vertex",
            {"GOOGLE_API_KEY": "a-key"},
            {"api_key": None},
            f"aiplatform.googleapis.com/v1beta1/{GEMINI}",
        ),
        (
            "vertex",
            {**GOOGLE, "GOOGLE_CLOUD_LOCATION": "asia-east1"},
            {"api_key": "ya29.a-token"},
            f"asia-east1-aiplatform.googleapis.com/v1beta1/projects/p/locations/asia-east1/{GEMINI}",
        ),
        (
            "vertex-anthropic",
            GOOGLE,
            {"region": "us-east5", "base_url": "https://gate.test/google?team=a"},
            "gate.test/google/v1/projects/p/locations/us-east5/publishers/anthropic/models/m:streamRawPredict?team=a",
        ),
        (
            "azure-anthropic",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "r"},
            {},
            "r.services.ai.azure.com/anthropic/v1/messages",
        ),
        (
            "azure-anthropic",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "r", "AZURE_AUTHORITY_HOST": "https://login.microsoftonline.us/"},
            {},
            "r.services.ai.azure.us/anthropic/v1/messages",
        ),
        (
            "vertex",
            {**GOOGLE, "GOOGLE_CLOUD_UNIVERSE_DOMAIN": "sovereign.test"},
            {"region": "u-east1"},
            f"u-east1-aiplatform.sovereign.test/v1beta1/projects/p/locations/u-east1/{GEMINI}",
        ),
        (
            "vertex",
            {**GOOGLE, "GOOGLE_API_USE_MTLS_ENDPOINT": "always"},
            {},
            f"aiplatform.mtls.googleapis.com/v1beta1/projects/p/locations/global/{GEMINI}",
        ),
        (
            "azure-responses",
            {},
            {"base_url": "https://r.openai.azure.com"},
            "r.openai.azure.com/openai/v1/responses",
        ),
    ],
)
def test_the_url(monkeypatch, no_aws_endpoint, host, variables, options, url):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    client = sf.Client(f"{host}:m", **{"api_key": token, **options})
    assert request_of(client).url == request_of(pickle.loads(pickle.dumps(client))).url == f"https://{url}"


@pytest.mark.parametrize(
    ("host", "options", "words"),
    [
        ("bedrock", {}, "no region: set AWS_REGION or AWS_DEFAULT_REGION, or pass region="),
        ("bedrock", {"region": "evil.test/"}, "region must be the id of a region"),
        ("bedrock", {"region": "eu-west-1", "project": "p"}, "takes no project="),
        ("vertex", {}, "no project: set GOOGLE_CLOUD_PROJECT, or pass project="),
        ("vertex", {"project": "My Project"}, "project must be the id of a project"),
        ("vertex-anthropic", {"project": "p"}, "no region: set CLOUD_ML_REGION"),
        ("azure-responses", {}, "no base URL: set AZURE_OPENAI_ENDPOINT"),
        ("azure-anthropic", {}, "no base URL: set ANTHROPIC_FOUNDRY_RESOURCE or ANTHROPIC_FOUNDRY_BASE_URL"),
        ("openai", {"region": "eu"}, "for the Bedrock and Vertex hosts"),
    ],
)
def test_what_is_missing_or_wrong_is_named(no_aws_endpoint, host, options, words):
    with pytest.raises(sf.ConfigError, match=words):
        sf.Client(f"{host}:m", api_key=token, **options)


FIPS, DUAL_STACK = {"AWS_USE_FIPS_ENDPOINT": "true"}, {"AWS_USE_DUALSTACK_ENDPOINT": "True"}
AWS_CONFIG = """
[profile fips]
use_fips_endpoint = true
defaults_mode = auto
[profile private]
endpoint_url = https://profile.test
[profile service]
endpoint_url = https://profile.test
services = ours
[services ours]
bedrock_runtime =
  endpoint_url = https://service.test
"""
FOR_ALL, FOR_RUNTIME = (
    {"AWS_ENDPOINT_URL": "https://all.test"},
    {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "https://one.test"},
)
PARTITIONS = ("us-east-1", "us-gov-west-1", "cn-north-1", "eusc-de-east-1", "us-iso-east-1")


@pytest.fixture
def aws_settings(monkeypatch, tmp_path, no_aws_endpoint):
    def set_up(variables):
        (tmp_path / "config").write_text(AWS_CONFIG)
        for name, value in {"AWS_CONFIG_FILE": str(tmp_path / "config"), **variables}.items():
            monkeypatch.setenv(name, value)

    return set_up


def origin_of(host, region, **options):
    url = request_of(sf.Client(f"{host}:m", region=region, api_key="a-key", **options)).url
    return "/".join(url.split("/")[:3])


@pytest.fixture(scope="session")
def botocore_data():
    """One loader, since each new one parses the same large files."""
    from botocore.loaders import create_loader

    return create_loader()


@pytest.mark.parametrize(
    ("region", "variables"),
    [
        *(
            (region, variables)
            for region in PARTITIONS
            for variables in ({}, FIPS, DUAL_STACK, FIPS | DUAL_STACK)
        ),
        *(("us-east-1", {"AWS_PROFILE": name}) for name in ("fips", "private", "service")),
        ("cn-north-1", {"AWS_PROFILE": "fips"}),
        ("us-east-1", {"AWS_PROFILE": "fips", "AWS_USE_FIPS_ENDPOINT": "false"}),
        ("us-east-1", {"AWS_PROFILE": "service", **FOR_ALL}),
        ("us-east-1", FOR_ALL | FOR_RUNTIME),
        ("us-east-1", {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true", **FOR_ALL, **FOR_RUNTIME}),
    ],
    ids=str,
)
def test_bedrock_is_where_botocore_finds_it(aws_settings, botocore_data, region, variables):
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.session import Session

    aws_settings(variables)
    config = Config(signature_version=UNSIGNED, defaults_mode="legacy")
    session = Session()
    session.register_component("data_loader", botocore_data)
    theirs = session.create_client("bedrock-runtime", region, config=config).meta.endpoint_url
    assert origin_of("bedrock", region) == theirs
    assert origin_of("bedrock", region, base_url="https://mine.test") == "https://mine.test"


@pytest.mark.parametrize("host", ["bedrock", "bedrock-anthropic", "bedrock-openai"])
def test_a_private_aws_endpoint_gets_the_prompt(aws_settings, serve, host):
    aws_settings({"AWS_ENDPOINT_URL": serve("Hello.").url})
    assert sf.complete(f"{host}:m", "Hi", region="us-east-1", api_key="a-key").text == "Hello."


def test_fips_is_never_dropped_in_silence(aws_settings, monkeypatch):
    aws_settings(FIPS)
    with pytest.raises(sf.ConfigError, match="FIPS"):
        origin_of("bedrock-anthropic", "us-east-1")
    monkeypatch.setitem(sys.modules, "botocore", None)
    assert origin_of("bedrock", "us-gov-west-1") == "https://bedrock-runtime-fips.us-gov-west-1.amazonaws.com"
    with pytest.raises(sf.ConfigError, match=r"streamfold\[aws\]"):
        origin_of("bedrock", "eusc-de-east-1")


def test_a_region_holds_within_its_cloud_only(monkeypatch, no_aws_endpoint):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us-central1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "a-bedrock-key")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    first = sf.Client("bedrock:m", region="eu-west-1")
    assert ".eu-west-1." in request_of(first.with_options(model="bedrock-openai:m")).url
    other = first.with_options(model="vertex:m", project="p", api_key=token, base_url="https://gate.test")
    assert "/us-central1/" in request_of(other).url
    spare = first.with_options(fallbacks=["bedrock-anthropic:m"])._chain()[1]._target
    assert ".eu-west-1." in spare.endpoint.base_url


@pytest.mark.parametrize("name", ["bedrock", "vertex", "azure-anthropic"])
def test_a_built_in_host_may_be_given_another_address(serve, name):
    host = sf.Host.named(name, base_url=serve("Hello.").url)
    assert sf.complete("m", "Hi", host=host, api_key="a-key").text == "Hello."


def test_a_host_of_ones_own_with_a_clouds_name_is_left_as_it_was(serve):
    provider = serve()
    sf.complete("m", "Hi", host=sf.Host("bedrock", "openai-chat", provider.url))
    assert (
        provider.requests[0].path == "/chat/completions"
        and "authorization" not in provider.requests[0].headers
    )


def test_call_ids_that_restart_in_every_response(serve):
    def double(number: int):
        return 2 * number

    provider = serve(
        *(Reply(CallTool("double", {"number": number}, id="call_0")) for number in (1, 2)), "Done."
    )
    assert provider.client("bedrock-openai").run("Hi", tools=[double]).result().text == "Done."
    items = provider.requests[-1].json["input"]
    calls = {
        item["call_id"]: json.loads(item["arguments"])["number"] for item in items if "arguments" in item
    }
    assert [(calls[item["call_id"]], item["output"]) for item in items if "output" in item] == [
        (1, "2"),
        (2, "4"),
    ]


def test_azure_chat_names_the_host_that_takes_tools(serve):
    refusal = ErrorReply(
        400, "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions."
    )
    with pytest.raises(sf.BadRequestError, match="azure-responses"):
        serve(refusal).client("azure").complete("Hi", tools=[token])


@pytest.mark.parametrize(
    ("host", "method"),
    [
        *((host, "ask") for host in ("bedrock", "bedrock-openai", "azure")),
        *(
            (host, "prefill")
            for host in ("bedrock-anthropic", "vertex", "vertex-anthropic", "azure-anthropic")
        ),
    ],
)
def test_a_cut_answer_is_finished(serve, host, method):
    provider = serve(Reply("The first half", Cut()), ErrorReply(401), " and the rest.")
    response = provider.client(host, api_key=token, resume=True).complete("Hi")
    assert (response.text, response.resumes) == ("The first half and the rest.", (method,))
    assert b"The first half" in provider.requests[-1].body
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {token()}"}


def test_converse_is_priced_by_the_model_that_was_asked_for(serve):
    response = sf.complete("bedrock:us.amazon.nova-micro-v1:0", "Hi", base_url=serve().url, api_key=token)
    assert response.model == "us.amazon.nova-micro-v1:0" and response.estimate_cost() > 0


@pytest.mark.parametrize("prefix", ["", "models/", "google/", "publishers/google/models/"])
def test_the_ways_to_write_a_model_on_vertex(serve, prefix):
    provider = serve()
    sf.Client(f"vertex:{prefix}gemini-3", api_key="a-key", base_url=provider.url).complete("Hi")
    assert provider.requests[0].path.startswith("/v1beta1/publishers/google/models/gemini-3:stream")


def test_a_tuned_models_endpoint_is_refused():
    with pytest.raises(sf.ConfigError, match="one that google publishes"):
        sf.Client("vertex:projects/p/locations/l/endpoints/1", api_key="a-key")


def test_resuming_on_azure_stores_nothing_and_so_does_not_reconnect(serve):
    provider = serve(Reply("The first half", Cut()), " and the rest.")
    assert provider.client("azure-responses", resume=True).complete("Hi").resumes == ("ask",)
    assert all(sent.json["store"] is False and "background" not in sent.json for sent in provider.requests)
