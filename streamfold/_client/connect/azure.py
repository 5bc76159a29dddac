"""Microsoft Entra ID, through azure-identity."""

from __future__ import annotations

import re
from typing import Any

from ..._engine.auth import with_key
from ..._providers.adapter import HttpRequest
from ..._vocabulary.errors import AuthenticationError, ProviderConnectionError, StreamfoldError
from .sign_in import SignIn

_SCOPE = "https://ai.azure.com/.default"
#: Entra is reached over HTTPS. A metadata address is not, and its silence only means "no managed identity".
_CAUSES: dict[str, type[StreamfoldError]] = {
    "HTTPSConnection|Connection aborted": ProviderConnectionError,
    r"Authentication failed|AADSTS\d|Microsoft Entra ID error": AuthenticationError,
}


class AzureSignIn(SignIn):
    module, extra = "azure.identity", "azure"
    advice = "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run `az login`"

    def find_credentials(self) -> Any:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        # The provider keeps the token, which not every kind of credential does.
        return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)

    def sign(self, credentials: Any, request: HttpRequest) -> HttpRequest:
        from azure.core.exceptions import ClientAuthenticationError, ServiceRequestError, ServiceResponseError

        try:
            token = credentials()
        except (ServiceRequestError, ServiceResponseError) as error:
            raise ProviderConnectionError(f"signing in failed: {error.message}") from None
        except ClientAuthenticationError as error:
            failure = self._read_failure(error.message)
            failure.body = error.message
            raise failure from None
        return with_key(request, token, "azure-identity")

    def _read_failure(self, report: str) -> StreamfoldError:
        """The chain raises one class of error for every cause, so only its text tells them apart."""
        for pattern, kind in _CAUSES.items():
            if cause := re.search(f"(?:{pattern}).*", report):
                return kind(f"signing in failed: {cause[0]}")
        return self.no_credentials()
