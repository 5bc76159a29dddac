"""Microsoft Entra ID, through azure-identity."""

from __future__ import annotations

import re
from typing import Any

from ..._engine.auth import with_key
from ..._providers.adapter import HttpRequest
from ..._vocabulary.errors import AuthenticationError
from .sign_in import SignIn

_SCOPE = "https://ai.azure.com/.default"


class AzureSignIn(SignIn):
    module, extra = "azure.identity", "azure"
    advice = "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run `az login`"

    def find_credentials(self) -> Any:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        # The provider keeps the token, which not every kind of credential does.
        return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)

    def sign(self, credentials: Any, request: HttpRequest) -> HttpRequest:
        from azure.core.exceptions import ClientAuthenticationError

        try:
            token = credentials()
        except ClientAuthenticationError as error:
            # The chain has one class of error, whether it found nothing or what it found was refused.
            refusal = re.search(
                r"(?:Authentication failed|AADSTS\d|Microsoft Entra ID error).*", error.message
            )
            failure = (
                AuthenticationError(f"signing in failed: {refusal[0]}") if refusal else self.no_credentials()
            )
            failure.body = error.message
            raise failure from None
        return with_key(request, token, "azure-identity")
