"""Signing in through botocore, google-auth and azure-identity, against token endpoints on loopback."""

import json
import multiprocessing
import pickle
import re
import sys
import threading
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import jwt
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from offline import NOWHERE
from support import PATIENCE, eventually, run_cli

import streamfold as sf
from streamfold.testing import Cut, ErrorReply, Reply, Stall

ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1b2c3"
HOSTS = {"aws": "bedrock", "gcp": "vertex", "azure": "azure-responses"}


class TokenHandler(BaseHTTPRequestHandler):
    """STS, Google's OAuth endpoint and Entra, told apart by the path."""

    def log_message(self, *arguments):
        pass

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("content-type", "text/xml" if text.startswith("<") else "application/json")
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        root = f"{self.server.url}/adfs"
        self.reply(
            200,
            json.dumps({"token_endpoint": f"{root}/token", "authorization_endpoint": root, "issuer": root}),
        )

    def do_POST(self):
        server = self.server
        server.forms.append(parse_qs(self.rfile.read(int(self.headers["content-length"])).decode()))
        token = f"fetched-token-{len(server.forms)}"
        if server.refuses and self.path == "/":
            self.reply(
                400,
                "<ErrorResponse><Error><Code>AccessDenied</Code><Message>revoked</Message></Error></ErrorResponse>",
            )
        elif server.refuses:
            self.reply(400, json.dumps({"error": "invalid_grant", "error_description": "revoked"}))
        elif self.path == "/":
            expiry = datetime.now(timezone.utc) + timedelta(seconds=server.lifetime)
            fields = {
                "AccessKeyId": "ASIAFETCHED",
                "SecretAccessKey": "fetched-secret",
                "SessionToken": token,
            }
            inner = "".join(
                f"<{name}>{value}</{name}>"
                for name, value in {**fields, "Expiration": expiry.isoformat()}.items()
            )
            result = "AssumeRoleWithWebIdentityResult"
            self.reply(200, f"<Response><{result}><Credentials>{inner}</Credentials></{result}></Response>")
        else:
            self.reply(
                200,
                json.dumps({"access_token": token, "token_type": "Bearer", "expires_in": server.lifetime}),
            )


@pytest.fixture
def issuer(authority):
    with ThreadingHTTPServer(("127.0.0.1", 0), TokenHandler) as server:
        server.socket = authority.server.wrap_socket(server.socket, server_side=True)
        server.url = f"https://127.0.0.1:{server.server_port}"
        server.forms, server.lifetime, server.refuses = [], 3600, False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


@pytest.fixture
def sign_in(issuer, private_key, tmp_path, monkeypatch):
    """Sets a cloud's variables as its own platform does for a workload."""

    def set_up(cloud, **account):
        identity = tmp_path / "identity"
        identity.write_text("an-identity-of-the-workload")
        if cloud == "gcp":
            fields = {
                "type": "service_account",
                "client_email": "app@example.com",
                "project_id": "from-the-file",
            }
            identity.write_text(
                json.dumps(
                    {**fields, "private_key": private_key, "token_uri": f"{issuer.url}/token", **account}
                )
            )
        variables = {
            "aws": {
                "AWS_REGION": "eu-west-1",
                "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/app",
                "AWS_WEB_IDENTITY_TOKEN_FILE": str(identity),
                "AWS_ENDPOINT_URL_STS": issuer.url,
            },
            "gcp": {"GOOGLE_APPLICATION_CREDENTIALS": str(identity)},
            "azure": {
                "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
                "AZURE_AUTHORITY_HOST": issuer.url,
                "AZURE_TENANT_ID": "tenant",
                "AZURE_CLIENT_ID": "app",
                "AZURE_FEDERATED_TOKEN_FILE": str(identity),
            },
        }
        for name, value in variables[cloud].items():
            monkeypatch.setenv(name, value)

    return set_up


@pytest.fixture(params=HOSTS)
def cloud(request, sign_in):
    sign_in(request.param)
    return request.param


def client_of(provider, host, model="m", **options):
    return sf.Client(f"{host}:{model}", base_url=provider.url, retry=sf.Retry(delay=0), **options)


def tokens_sent(provider):
    headers = (request.headers for request in provider.requests)
    return [
        sent.get("x-amz-security-token") or sent["authorization"].removeprefix("Bearer ") for sent in headers
    ]


def test_a_token_is_fetched_once_for_many_threads(cloud, issuer, serve):
    provider = serve()
    client = client_of(provider, HOSTS[cloud])
    assert not issuer.forms
    assert [response.error for response in client.map(["Hi"] * 16, concurrency=16)] == [None] * 16
    client.with_options(model=f"{HOSTS[cloud]}:other").complete("Hi")
    assert tokens_sent(provider) == ["fetched-token-1"] * 17 and len(issuer.forms) == 1


def test_a_token_is_refreshed_before_it_expires(cloud, issuer, serve, azure_never_waits):
    provider, issuer.lifetime = serve(), 120
    client = client_of(provider, HOSTS[cloud])
    client.complete("Hi")
    issuer.lifetime = 3600
    client.complete("Hi")
    client.complete("Hi")
    first, second, third = tokens_sent(provider)
    assert first != second == third


def test_a_token_that_is_turned_down_is_replaced_once(cloud, issuer, serve):
    everyone = threading.Barrier(4, timeout=PATIENCE)

    def answer(request):
        if "fetched-token-1" not in str(request.headers):
            return "Hello."
        everyone.wait()
        return (
            ErrorReply(403, "The security token included in the request is expired")
            if cloud == "aws"
            else ErrorReply(401)
        )

    responses = client_of(serve(answer), HOSTS[cloud]).map(["Hi"] * 4, concurrency=4)
    assert [response.text for response in responses] == ["Hello."] * 4 and len(issuer.forms) == 2


def test_a_token_shows_in_no_log_error_or_pickle(cloud, serve, caplog):
    caplog.set_level("DEBUG")
    provider = serve(lambda request: ErrorReply(401, f"The request was: {request.headers}"))
    client = client_of(provider, HOSTS[cloud])
    response = client.map(["Hi"])[0]
    assert (
        tokens_sent(provider) == ["fetched-token-1", "fetched-token-2"]
        and "[redacted]" in response.error.body
    )
    seen = [caplog.text, repr(client), repr(response), response.error.body, pickle.dumps((client, response))]
    assert not re.search("fetched-(token|secret)", f"{seen} {sf.dumps([response])}")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_pickled_or_forked_client_signs_in_for_itself(cloud, serve):
    provider = serve()
    client = client_of(provider, HOSTS[cloud])
    client.complete("Hi")
    pickle.loads(pickle.dumps(client)).complete("Hi")
    child = multiprocessing.get_context("fork").Process(target=client.complete, args=("Hi",), daemon=True)
    child.start()
    child.join(PATIENCE)
    client.complete("Hi")
    assert tokens_sent(provider) == [f"fetched-token-{number}" for number in (1, 2, 3, 1)]


def test_credentials_that_are_refused(cloud, issuer, serve):
    provider, issuer.refuses = serve(), True
    client = client_of(provider, HOSTS[cloud])
    with pytest.raises(sf.AuthenticationError, match="signing in failed.*revoked"):
        client.complete("Hi")
    assert not provider.requests
    issuer.refuses = False
    assert client.complete("Hi").text


@pytest.mark.parametrize(
    ("host", "options", "words"),
    [
        ("bedrock", {"region": "eu-west-1"}, "AWS_PROFILE.*AWS_ACCESS_KEY_ID.*AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", {}, "GOOGLE_APPLICATION_CREDENTIALS.*gcloud"),
        ("vertex-anthropic", {"region": "global"}, "GOOGLE_APPLICATION_CREDENTIALS.*api_key="),
        ("azure-responses", {}, "AZURE_CLIENT_ID.*az login.*AZURE_OPENAI_API_KEY"),
        ("azure-anthropic", {}, "AZURE_CLIENT_ID.*ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
def test_missing_credentials_say_what_to_set(serve, host, options, words):
    provider = serve()
    with pytest.raises(sf.ConfigError, match=f"{host}: no credentials.*{words}"):
        client_of(provider, host, **options).complete("Hi")
    assert not provider.requests


@pytest.mark.parametrize(
    ("host", "variable", "words"),
    [
        ("bedrock", "AWS_PROFILE", r"profile \(absent\) could not be found"),
        ("bedrock", "AWS_ACCESS_KEY_ID", "missing: AWS_SECRET_ACCESS_KEY"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_APPLICATION_CREDENTIALS.*absent was not found"),
    ],
)
def test_half_a_set_up_is_named(serve, monkeypatch, host, variable, words):
    monkeypatch.setenv(variable, "absent")
    with pytest.raises(sf.ConfigError, match=words):
        client_of(serve(), host, region="eu-west-1").complete("Hi")


@pytest.mark.parametrize(
    ("extra", "module"), [("aws", "botocore"), ("gcp", "google.auth"), ("azure", "azure.identity")]
)
def test_a_missing_library_names_its_extra(serve, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    provider, options = serve(), {} if extra == "azure" else {"region": "eu-west-1"}
    with pytest.raises(sf.ConfigError, match=rf"no API key.*streamfold\[{extra}\]"):
        client_of(provider, HOSTS[extra], **options)
    assert client_of(provider, HOSTS[extra], api_key="a-key").complete("Hi").text


@pytest.fixture
def azure_never_waits(monkeypatch):
    """azure-identity pauses between its own retries, and asks no sooner than 30 s after its last try."""
    monkeypatch.setattr("azure.core.pipeline.policies.RetryPolicy.sleep", lambda *arguments, **options: None)
    for module in ("get_token_mixin", "utils"):
        delay = f"azure.identity._internal.{module}.DEFAULT_TOKEN_REFRESH_RETRY_DELAY"
        monkeypatch.setattr(delay, 0, raising=False)


def test_entra_goes_down_before_a_refresh(sign_in, issuer, serve, azure_never_waits):
    sign_in("azure")
    client, issuer.lifetime = client_of(serve(), "azure-responses"), 0
    client.complete("Hi")
    issuer.shutdown()
    issuer.server_close()
    assert type(client.map(["Hi"], max_retries=0)[0].error) is sf.ProviderConnectionError


@pytest.mark.parametrize("name", HOSTS)
def test_a_token_endpoint_that_is_down_is_retried(sign_in, serve, monkeypatch, name, azure_never_waits):
    sign_in(name, token_uri=f"https://{NOWHERE}/token")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", f"https://{NOWHERE}")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", f"https://{NOWHERE}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    response = client_of(serve(), HOSTS[name]).map(["Hi"], max_retries=1)[0]
    assert (type(response.error), response.attempts) == (sf.ProviderConnectionError, 2)


def test_a_containers_credential_agent_is_retried(serve, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"http://{NOWHERE}/")
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    response = client_of(serve(), "bedrock", region="eu-west-1").map(["Hi"], max_retries=1)[0]
    assert (type(response.error), response.attempts) == (sf.ProviderConnectionError, 2)


def test_google_gets_the_scope_and_gives_the_projects(sign_in, issuer, serve, monkeypatch):
    sign_in("gcp")
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "who-pays")
    provider = serve()
    client_of(provider, "vertex-anthropic", region="us-east5").complete("Hi")
    claims = jwt.decode(issuer.forms[0]["assertion"][0], options={"verify_signature": False})
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
    assert provider.requests[0].path.startswith("/v1/projects/from-the-file/locations/us-east5/")
    assert provider.requests[0].headers["x-goog-user-project"] == "who-pays"


def test_the_command_line_signs_in(sign_in, serve):
    sign_in("gcp")
    provider = serve("Hello.")
    place = ("--region", "eu", "--project", "p", "--base-url", provider.url)
    assert run_cli("ask", "vertex:m", "Hi", *place)[:2] == (0, "Hello.\n")
    assert "/projects/p/locations/eu/" in provider.requests[0].path and tokens_sent(provider) == [
        "fetched-token-1"
    ]


def test_azure_with_a_client_secret(issuer, serve, monkeypatch):
    provider = serve()
    # For any other tenant, MSAL would ask Microsoft whether it knows this authority.
    variables = {"AUTHORITY_HOST": issuer.url, "TENANT_ID": "adfs", "CLIENT_ID": "app", "CLIENT_SECRET": "s"}
    for name, value in {**variables, "OPENAI_ENDPOINT": provider.url}.items():
        monkeypatch.setenv(f"AZURE_{name}", value)
    sf.complete("azure:m", "Hi")
    assert issuer.forms[0]["scope"] == ["https://ai.azure.com/.default"]
    assert tokens_sent(provider) == ["fetched-token-1"]
    client_of(provider, "azure").complete("Hi")  # a gateway, as in 0.1.0
    assert "authorization" not in provider.requests[1].headers


def session_to(provider):
    """It sends every request to the provider on loopback, whatever the URL."""

    class Redirect(requests.adapters.HTTPAdapter):
        def send(self, request, **options):
            request.url = provider.url + request.path_url
            return super().send(request, **options)

    session = requests.Session()
    session.mount("https://", Redirect())
    return session


@pytest.mark.parametrize("domain", ["azure.us", "azure.cn"])
def test_a_sovereign_azure_is_asked_for_its_own_scope(sign_in, issuer, serve, domain):
    sign_in("azure")
    with session_to(serve()) as session:
        sf.complete("azure-responses:m", "Hi", base_url=f"https://r.openai.{domain}", session=session)
    assert issuer.forms[0]["scope"] == [f"https://cognitiveservices.{domain}/.default"]


def test_another_universes_credentials_never_reach_the_public_one(sign_in, serve, monkeypatch):
    sign_in("gcp", universe_domain="sovereign.test")
    provider = serve("Hello.")
    with session_to(provider) as session:
        with pytest.raises(sf.ConfigError, match="GOOGLE_CLOUD_UNIVERSE_DOMAIN"):
            sf.complete("vertex:m", "Hi", session=session)
        assert not provider.requests
        monkeypatch.setenv("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "sovereign.test")
        assert sf.complete("vertex:m", "Hi", session=session).text == "Hello."


def assert_signed(provider, request, credentials, service, region):
    """Sign the request as it arrived, for its own time and headers."""
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)",
        request.headers["authorization"],
    ).groups()
    stamp, signed = request.headers["x-amz-date"], {name: request.headers[name] for name in names.split(";")}
    assert scope == f"{credentials.access_key}/{stamp[:8]}/{region}/{service}/aws4_request"
    assert {"host", "content-type", *(name for name in request.headers if name.startswith("x-amz-"))} == set(
        signed
    )
    arrived = AWSRequest("POST", provider.url + request.path, signed, request.body)
    arrived.context["timestamp"] = stamp
    signer = SigV4Auth(credentials, service, region)
    assert (
        signer.signature(signer.string_to_sign(arrived, signer.canonical_request(arrived)), arrived)
        == signature
    )


@pytest.mark.parametrize(
    ("host", "model", "service"),
    [
        ("bedrock", "us.amazon.nova-micro-v1:0", "bedrock"),
        ("bedrock", ARN, "bedrock"),
        ("bedrock-anthropic", "anthropic.claude-opus-5-5", "bedrock-mantle"),
        ("bedrock-openai", "openai.gpt-5.6-sol", "bedrock-mantle"),
    ],
)
def test_botocore_agrees_with_the_signature_of_each_attempt(serve, monkeypatch, host, model, service):
    keys = {"ACCESS_KEY_ID": "AKIDEXAMPLE", "SECRET_ACCESS_KEY": "a/secret+key", "SESSION_TOKEN": "a-session"}
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name}", f"{value}\n")
    overflow = ErrorReply(400, "input length and `max_tokens` exceed context limit: 9000 + 8000 > 12000")
    provider = serve(ErrorReply(503), overflow, "Hello.")
    client = client_of(
        provider, host, model, region="eu-west-1", headers={"X-Gateway-Key": "g", "X-Amz-Meta": "m"}
    )
    marked = client.with_options(on_request=lambda request: {**request.json, "mark": "é"})
    assert marked.complete("Blåbær?", max_tokens=8000).text == "Hello."
    assert client.complete("Blåbær?").text == "Hello."
    assert ["mark" in request.json for request in provider.requests] == [True, True, True, False]
    assert provider.requests[1].body != provider.requests[2].body
    for request in provider.requests:
        assert_signed(provider, request, Credentials(*keys.values()), service, "eu-west-1")


def test_an_aws_profile_gives_the_keys_and_the_region(serve, monkeypatch, tmp_path):
    config = tmp_path / "config"
    config.write_text(
        "[profile work]\nregion = ap-south-1\naws_access_key_id = AKID\naws_secret_access_key = s\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "work")
    provider = serve()
    client_of(provider, "bedrock").complete("Hi")
    assert_signed(provider, provider.requests[0], Credentials("AKID", "s"), "bedrock", "ap-south-1")


def test_the_callers_own_authorization_is_left_alone(cloud, issuer, serve):
    provider, options = serve(), {"project": "p"} if cloud == "gcp" else {}
    client_of(provider, HOSTS[cloud], headers={"Authorization": "Bearer mine"}, **options).complete("Hi")
    client_of(provider, HOSTS[cloud], api_key="", **options).complete("Hi")
    assert [request.headers.get("authorization") for request in provider.requests] == ["Bearer mine", None]
    assert not issuer.forms


def test_missing_credentials_stop_a_batch(serve):
    responses = client_of(serve(), "vertex").map(["Hi"] * 5, concurrency=1)
    assert {type(response.error) for response in responses} == {sf.ConfigError}
    assert sum(response.attempts or 0 for response in responses) == 1


def test_reconnecting_and_cancelling_on_azure_are_signed_in_too(sign_in, serve):
    sign_in("azure")
    provider = serve(Reply("The first half", Cut()), " and the rest.", Reply("Another", Stall()))
    client = client_of(provider, "azure-responses", resume=True, extra_body={"store": True})
    response = client.complete("Hi")
    assert (response.text, response.resumes) == ("The first half and the rest.", ("reconnect",))
    with client.stream("Hi") as stream:
        next(stream.iter_text())
    eventually(lambda: provider.requests[-1].path.endswith("/cancel"))
    assert tokens_sent(provider) == ["fetched-token-1"] * 4
