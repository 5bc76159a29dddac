"""Microsoft Entra ID, through azure-identity."""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..._engine.auth import with_key
from ..._providers.adapter import Endpoint, HttpRequest
from ..._vocabulary.errors import AuthenticationError, ProviderConnectionError, StreamfoldError
from .endpoint import from_environment
from .sign_in import SignIn


class _Cloud(NamedTuple):
    scope: str
    #: Entra's hosts, the usual one first.
    authorities: tuple[str, ...]


#: By the domain of its endpoints.
AZURE_CLOUDS = {
    ".azure.com": _Cloud("https://ai.azure.com/.default", ("login.microsoftonline.com",)),
    ".azure.us": _Cloud("https://cognitiveservices.azure.us/.default", ("login.microsoftonline.us",)),
    ".azure.cn": _Cloud(
        "https://cognitiveservices.azure.cn/.default",
        ("login.chinacloudapi.cn", "login.partner.microsoftonline.cn"),
    ),
}
#: Entra is reached over HTTPS. A metadata address is not, and its silence only means "no managed identity".
_CAUSES: dict[str, type[StreamfoldError]] = {
    "HTTPSConnection|Connection aborted": ProviderConnectionError,
    r"Authentication failed|AADSTS\d|Microsoft Entra ID error": AuthenticationError,
}


def azure_domain(url: str = "") -> str:
    """The cloud that the URL is in, or else the one that `AZURE_AUTHORITY_HOST` signs in to."""
    name, authority = urlsplit(url).hostname or "", from_environment("AZURE_AUTHORITY_HOST").lower()
    by_url = (domain for domain in AZURE_CLOUDS if name.endswith(domain))
    by_authority = (
        domain for domain, cloud in AZURE_CLOUDS.items() if authority.rstrip("/").endswith(cloud.authorities)
    )
    return next(by_url, None) or next(by_authority, ".azure.com")


class AzureSignIn(SignIn):
    module, extra = "azure.identity", "azure"
    advice = "set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or run `az login`"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._cloud = AZURE_CLOUDS[azure_domain(endpoint.base_url)]

    def find_credentials(self) -> Any:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        authority = from_environment("AZURE_AUTHORITY_HOST") or self._cloud.authorities[0]
        # The provider keeps the token, which not every kind of credential does.
        return get_bearer_token_provider(DefaultAzureCredential(authority=authority), self._cloud.scope)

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
