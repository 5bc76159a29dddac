"""SigV4, through botocore."""

from __future__ import annotations

import logging
from typing import Any
from urllib.parse import urlsplit

import attrs

from ..._engine.auth import THREAD_NAME
from ..._providers.adapter import Endpoint, HttpRequest
from ..._vocabulary.errors import ConfigError, ProviderConnectionError
from .sign_in import SignIn

#: At DEBUG they print the session token, and whole responses of the credential services.
_TELLING_LOGGERS = ("botocore.auth", "botocore.endpoint", "botocore.parsers")
_KEY_FIELDS = ("access_key", "secret_key", "token")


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


def region_of_profile() -> str | None:
    """The region in the AWS config file. Reading it takes no network."""
    if not AwsSignIn.is_installed():
        return None
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        region: str | None = Session().get_scoped_config().get("region")
    except BotoCoreError as error:
        raise ConfigError(f"{error}: correct AWS_PROFILE or the AWS config file") from None
    return region
