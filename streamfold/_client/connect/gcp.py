"""Application Default Credentials, through google-auth."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import urlsplit

import attrs

from ..._engine.auth import with_key
from ..._providers.adapter import Endpoint, HttpRequest
from ..._vocabulary.errors import AuthenticationError, ConfigError, ProviderConnectionError, ServerError
from .sign_in import SignIn

#: Stands in the URL for a project that only the credentials name.
PROJECT_PLACEHOLDER = "streamfold-project-placeholder"
PUBLIC_UNIVERSE = "googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleSignIn(SignIn):
    module, extra = "google.auth", "gcp"
    advice = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"

    def __init__(self, endpoint: Endpoint, project_advice: str) -> None:
        super().__init__(endpoint)
        self._project_advice = project_advice

    def find_credentials(self) -> Any:
        import google.auth
        from google.auth.exceptions import DefaultCredentialsError
        from google.auth.transport.requests import Request

        try:
            credentials, project = google.auth.default(scopes=[_SCOPE])
        except DefaultCredentialsError as error:
            if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                raise ConfigError(f"GOOGLE_APPLICATION_CREDENTIALS cannot be used: {error.args[0]}") from None
            raise self.no_credentials() from None
        return credentials, project or credentials.quota_project_id, Request()

    def sign(self, credentials: Any, request: HttpRequest) -> HttpRequest:
        from google.auth.exceptions import RefreshError, TransportError

        account, project, transport = credentials
        if PROJECT_PLACEHOLDER in request.url:
            if not project:
                raise ConfigError(f"no project, and the credentials name none: {self._project_advice}")
            request = attrs.evolve(request, url=request.url.replace(PROJECT_PLACEHOLDER, project))
        is_public = (urlsplit(request.url).hostname or "").endswith(f".{PUBLIC_UNIVERSE}")
        try:
            if is_public and (universe := account.universe_domain) != PUBLIC_UNIVERSE:
                raise ConfigError(
                    f"the credentials are for {universe}: set GOOGLE_CLOUD_UNIVERSE_DOMAIN to that"
                )
            if not account.valid:  # which it stops being some minutes before it expires
                account.refresh(transport)
        except TransportError as error:
            raise ProviderConnectionError(f"signing in failed: {error}") from None
        except RefreshError as error:
            # Its other arguments hold the token endpoint's whole response.
            kind = ServerError if error.retryable else AuthenticationError
            raise kind(f"signing in failed: {error.args[0]}") from None
        if account.quota_project_id:
            request = attrs.evolve(
                request, headers={"x-goog-user-project": account.quota_project_id, **request.headers}
            )
        return with_key(request, account.token, "google-auth")
