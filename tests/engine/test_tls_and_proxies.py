"""Which certificates are trusted, and what a proxy's answer means."""

import shutil
import socket
import ssl
import threading

import pytest
import requests
import trustme
from support import ON_WINDOWS, PATIENCE, in_thread

import streamfold as sf
from streamfold.testing import Reply


def outcome(client, **options):
    return sf.fold(client.stream("Hi", **options).events())


def is_refused(client):
    response = outcome(client)
    return response.attempts == 1 and "certificate verify failed" in str(response.error)


def test_connections_and_clients_parse_the_bundle_once(serve, authority, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(shutil.copy(authority.bundle, tmp_path)))
    load, loads = ssl.SSLContext.load_verify_locations, []
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *a: loads.append(load(*a)))
    everyone = threading.Barrier(4)
    provider = serve(Reply("Whole", lambda: everyone.wait(PATIENCE)), tls=authority.server)
    for _ in range(2):
        responses = provider.client().map(["Hi"] * 4, progress=False)
        assert [response.text for response in responses] == ["Whole"] * 4
    assert len({request.connection for request in provider.requests}) == 8 and len(loads) == 1


def test_only_the_current_bundle_is_trusted(serve, authority, tmp_path, monkeypatch):
    provider, bundle = serve("Whole", tls=authority.server), tmp_path / "bundle.pem"
    assert provider.client().complete("Hi").text == "Whole"
    trustme.CA().cert_pem.write_to_path(bundle)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(bundle))
    assert is_refused(provider.client())
    authority.ca.cert_pem.write_to_path(bundle, append=True)
    assert provider.client().complete("Hi").text == "Whole"
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    assert is_refused(provider.client())


def test_a_certificate_for_another_name_is_refused(serve, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.ca.issue_cert("other.invalid").configure_cert(context)
    assert is_refused(serve(tls=context).client())


@pytest.mark.parametrize(("content", "named"), [(None, "invalid path"), ("No certificate", "no certificate")])
def test_a_bad_bundle_is_named_and_not_retried(serve, authority, tmp_path, monkeypatch, content, named):
    if content:
        (tmp_path / "bundle.pem").write_text(content)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "bundle.pem"))
    response = outcome(serve(tls=authority.server).client())
    assert response.attempts == 1 and named in str(response.error)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_a_sessions_verify_and_client_certificate_apply_to_it_alone(serve, authority, tmp_path):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("client.invalid").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    provider = serve("Whole", tls=context)
    for verify in (str(tmp_path / "ca.pem"), False):
        session = requests.Session()
        session.trust_env, session.verify, session.cert = False, verify, str(tmp_path / "client.pem")
        assert provider.client(session=session).complete("Hi").text == "Whole"
    assert is_refused(provider.client())


@pytest.mark.parametrize("trusted", [True, False])
def test_a_proxy_that_speaks_tls_is_checked_against_the_bundle(serve, authority, start_proxy, trusted):
    stranger = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(stranger)
    proxy = start_proxy(tls=authority.server if trusted else stranger)
    client = serve("Whole", tls=authority.server).client()
    assert client.complete("Hi").text == "Whole" if trusted else is_refused(client)
    assert proxy.seen == ["CONNECT"] * trusted


@pytest.mark.parametrize(("status", "attempts"), [(407, 1), (403, 1), (429, 3), (502, 3)])
def test_a_proxys_refusal_is_retried_only_if_it_may_pass(serve, authority, start_proxy, status, attempts):
    proxy = start_proxy(status=status)
    error = outcome(serve(tls=authority.server).client(), max_retries=2).error
    assert isinstance(error, sf.ProviderConnectionError) and len(proxy.seen) == attempts
    assert "proxy" in str(error) and str(status) in str(error)


@pytest.fixture
def silent_proxy(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield listener


@pytest.mark.parametrize("make_session", [lambda: None, requests.Session])
def test_a_silent_proxy_runs_out_the_connect_clock(serve, authority, silent_proxy, make_session):
    client = serve(tls=authority.server).client(timeouts=sf.Timeouts(connect=0.2), session=make_session())
    assert outcome(client, max_retries=0).error.clock == "connect"


def test_a_cancel_ends_the_wait_for_a_tunnel(serve, authority, silent_proxy):
    client = serve(tls=authority.server).client(timeouts=sf.Timeouts(connect=None))
    for _ in range(300 if ON_WINDOWS else 1):  # there, about one in a hundred comes just as the wait begins
        reading = in_thread(list, stream := client.stream("Hi"))
        with silent_proxy.accept()[0] as connection:
            assert connection.recv(7) == b"CONNECT"
            stream.cancel()
            assert reading.result(PATIENCE)[-1].reason == "cancelled"
