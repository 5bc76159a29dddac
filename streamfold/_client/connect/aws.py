"""SigV4 and AWS's own settings, through botocore."""

from __future__ import annotations

import logging
import re
from typing import Any
from urllib.parse import urlsplit

import attrs

from ..._engine.auth import THREAD_NAME
from ..._providers.adapter import Endpoint, HttpRequest
from ..._vocabulary.errors import ConfigError, ProviderConnectionError
from .endpoint import from_environment
from .sign_in import SignIn

#: At DEBUG they print the session token, and whole responses of the credential services.
_TELLING_LOGGERS = ("botocore.auth", "botocore.endpoint", "botocore.parsers")
_KEY_FIELDS = ("access_key", "secret_key", "token")
#: The commercial regions and GovCloud, which share their domains.
_USUAL_REGION = r"(us|us-gov|eu|ap|sa|ca|me|af|il|mx)-[a-z]+-\d+"


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    return record.threadName != THREAD_NAME or record.levelno > logging.DEBUG


class AwsSignIn(SignIn):
    module, extra = "botocore", "aws"
    advice = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

    def __init__(self, endpoint: Endpoint, region: str, service: str) -> None:
        super().__init__(endpoint)
        self._region = region
        # Each of the two origins also serves some of the other's paths, and each has its own name.
        on_runtime = "bedrock-runtime" in (urlsplit(endpoint.base_url).hostname or "")
        self._service = "bedrock" if on_runtime else service

    def apply(self, request: HttpRequest) -> HttpRequest:
        from botocore import exceptions as boto

        try:
            return super().apply(request)
        except (boto.ConfigParseError, boto.PartialCredentialsError, boto.ProfileNotFound) as error:
            raise ConfigError(f"{error}: {self.advice}") from None
        except boto.BotoCoreError as error:
            # For a container's credentials, botocore keeps only the text of the cause.
            if isinstance(error, boto.ConnectionError | boto.HTTPClientError) or "endpoint URL" in str(error):
                raise ProviderConnectionError(f"signing in failed: {error}") from None
            raise

    def find_credentials(self) -> Any:
        from botocore.session import Session

        for name in _TELLING_LOGGERS:
            logging.getLogger(name).addFilter(_is_safe_to_log)
        session = Session()
        session.set_config_variable("region", self._region)  # for STS
        if (credentials := session.get_credentials()) is None:
            raise self.no_credentials()
        return credentials

    def sign(self, credentials: Any, request: HttpRequest) -> HttpRequest:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        keys = credentials.get_frozen_credentials()  # which refreshes them
        # Only what AWS requires is signed, since a proxy may rewrite the other headers.
        required = {
            name: value
            for name, value in request.headers.items()
            if name == "content-type" or name.startswith("x-amz-")
        }
        signed = AWSRequest(request.method, request.url, required, request.body)
        # Keys that were read from a file often end in a line break.
        tidy = keys._replace(**{name: (getattr(keys, name) or "").strip() for name in _KEY_FIELDS})
        SigV4Auth(tidy, self._service, self._region).add_auth(signed)
        headers = {name.lower(): value for name, value in signed.headers.items()}
        secrets = tuple(getattr(tidy, name) for name in _KEY_FIELDS)
        return attrs.evolve(request, headers={**request.headers, **headers}, secrets=secrets)


def read_profile() -> dict[str, Any]:
    """The profile in the AWS config file, with its `services` section. Reading it takes no network."""
    if not AwsSignIn.is_installed():
        return {}
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        session = Session()
        profile = session.get_scoped_config()
        name, sections = profile.get("services"), session.full_config.get("services", {})
        if name and name not in sections:
            raise ConfigError(f"the AWS config file has no section [services {name}]")
        return {**profile, "services": sections.get(name, {})}
    except BotoCoreError as error:
        raise ConfigError(f"{error}: correct AWS_PROFILE or the AWS config file") from None


def _is_on(setting: str, profile: dict[str, Any]) -> bool:
    return (from_environment(f"AWS_{setting.upper()}") or str(profile.get(setting))).lower() == "true"


def configured_url(service: str, profile: dict[str, Any]) -> str | None:
    """A private endpoint, from the places where AWS's own tools look, in their order."""
    if _is_on("ignore_configured_endpoint_urls", profile):
        return None
    name = service.replace("-", "_")
    return (
        from_environment(f"AWS_ENDPOINT_URL_{name.upper()}")
        or from_environment("AWS_ENDPOINT_URL")
        or profile.get("services", {}).get(name, {}).get("endpoint_url")
        or profile.get("endpoint_url")
    )


def regional_url(service: str, region: str, profile: dict[str, Any]) -> str:
    fips, dual_stack = _is_on("use_fips_endpoint", profile), _is_on("use_dualstack_endpoint", profile)
    if service == "bedrock-mantle":  # botocore does not know it, and its one domain is a dual stack's
        if fips:
            advice = "use the host 'bedrock', or pass base_url="
            raise ConfigError(f"AWS is set to use FIPS endpoints, and none is known for {service}: {advice}")
        return f"https://{service}.{region}.api.aws"
    if re.fullmatch(_USUAL_REGION, region):  # making a botocore client is too slow for each of ours
        return f"https://{service}{'-fips' * fips}.{region}.{'api.aws' if dual_stack else 'amazonaws.com'}"
    if not AwsSignIn.is_installed():
        raise ConfigError(
            f"to find the region {region!r}, pass base_url= or run: pip install 'streamfold[aws]'"
        )
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    # With credentials, or with the defaults mode "auto", botocore may ask the metadata address.
    session, config = Session(), Config(signature_version=UNSIGNED)
    session.set_config_variable("defaults_mode", "legacy")
    try:
        return str(session.create_client(service, region, config=config).meta.endpoint_url)
    except BotoCoreError as error:
        raise ConfigError(f"botocore has no endpoint for {service} in {region!r}: {error}") from None
