"""From a region, a project and the vendors' variables to an `Endpoint`, and the way to sign in there."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

import attrs

from ..._engine.auth import KEY_PLACEHOLDER, Auth
from ..._providers.adapter import Endpoint, Host
from ..._providers.cloud import Cloud
from ..._vocabulary.errors import ConfigError
from .aws import AwsSignIn, configured_url, read_profile, regional_url
from .azure import AZURE_CLOUDS, AzureSignIn, azure_domain
from .endpoint import from_environment, resolve_endpoint, tidy
from .gcp import PROJECT_PLACEHOLDER, PUBLIC_UNIVERSE, GoogleSignIn

_USUAL_AWS_URL = r"https://(bedrock-\w+)\.\{region\}\.(amazonaws\.com|api\.aws)"


class CloudArguments(NamedTuple):
    """A client's arguments. A key function has become `KEY_PLACEHOLDER`."""

    model: str
    api_key: str | None
    base_url: str | None
    region: str | None
    project: str | None
    #: False if the caller asked for no key, or authorizes the request in another way.
    may_sign_in: bool


def resolve_cloud(host: Host, cloud: Cloud, given: CloudArguments) -> tuple[Endpoint, Auth | None]:
    for name, variables in (("region", cloud.region_env), ("project", cloud.project_env)):
        if getattr(given, name) is not None and not variables:
            raise ConfigError(f"this host takes no {name}=", host=host.name)
    return {"aws": _at_aws, "gcp": _at_gcp, "azure": _at_azure}[cloud.name](host, cloud, given)


def _at_aws(host: Host, cloud: Cloud, given: CloudArguments) -> tuple[Endpoint, Auth | None]:
    def find_region() -> str:
        region = _setting("region", given.region, cloud.region_env)
        region = region or _setting("region", read_profile().get("region"))
        if not region:
            raise ConfigError(f"no region: {_advice('region', cloud.region_env)}", host=host.name)
        return region

    url, usual = host.base_url, re.fullmatch(_USUAL_AWS_URL, host.base_url or "")
    # `configured_url` reads AWS's own variables, since a setting can switch them off.
    is_aws_variable = usual and (host.base_url_env or "").startswith("AWS_ENDPOINT_URL")
    located = attrs.evolve(host, base_url_env=None) if is_aws_variable else host
    if url and "{region}" in url and not _url_is_given(located, given):
        if usual:
            profile = read_profile()
            url = configured_url(usual[1], profile) or regional_url(usual[1], find_region(), profile)
        else:
            url = url.replace("{region}", find_region())
    endpoint = attrs.evolve(_endpoint(located, url, given), host=host, key_is_token=True)
    if endpoint.api_key or not given.may_sign_in:
        return endpoint, None
    return endpoint, AwsSignIn(endpoint, find_region(), cloud.service)


def _at_gcp(host: Host, cloud: Cloud, given: CloudArguments) -> tuple[Endpoint, Auth | None]:
    region = _setting("region", given.region, cloud.region_env)
    project = _setting("project", given.project, cloud.project_env)
    # A key in the environment is usually meant for the Gemini API, so a project wins over it.
    key = "" if given.api_key is None and (region or project) else given.api_key
    key = _endpoint(host, _vertex_origin("global"), given._replace(api_key=key)).api_key
    # Only a host with a variable for API keys takes them. Google's access tokens begin with "ya29.".
    is_api_key = bool(key and host.key_env and not key.startswith((KEY_PLACEHOLDER, "ya29.")))
    if is_api_key and given.region is None and given.project is None:
        region = project = None
    region = region or cloud.default_region
    if not region:
        raise ConfigError(f"no region: {_advice('region', cloud.region_env)}", host=host.name)
    endpoint = _endpoint(host, host.base_url or _vertex_origin(region), given._replace(api_key=key or ""))
    project_advice = _advice("project", cloud.project_env)
    auth = GoogleSignIn(endpoint, project_advice) if given.may_sign_in and not key else None
    if not (project or auth or is_api_key):
        raise ConfigError(f"no project: {project_advice}", host=host.name)
    place = f"/projects/{project or PROJECT_PLACEHOLDER}/locations/{region}" if project or auth else ""
    has_version = re.search(r"/v1\w*$", urlsplit(endpoint.base_url).path)
    base_url = endpoint.url(("" if has_version else host.base_path) + f"{place}/publishers/{cloud.service}")
    key = KEY_PLACEHOLDER if auth else key
    model = _published_name(endpoint, cloud.service)
    return attrs.evolve(
        endpoint, model=model, base_url=base_url, api_key=key, key_is_token=not is_api_key
    ), auth


def _published_name(endpoint: Endpoint, publisher: str) -> str:
    """Google's console and SDK also write a model with its publisher in front."""
    name = re.sub(rf"^((publishers/)?{publisher}/)?(models/)?", "", endpoint.model)
    if "/" in name:
        problem = (
            f"the model must be one that {publisher} publishes, given by its name, not {endpoint.model!r}"
        )
        raise ConfigError(problem, host=endpoint.host.name)
    return name


def _vertex_origin(region: str) -> str:
    domain = from_environment("GOOGLE_CLOUD_UNIVERSE_DOMAIN") or PUBLIC_UNIVERSE
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.{domain}"
    if from_environment("GOOGLE_API_USE_MTLS_ENDPOINT").lower() == "always":
        domain = f"mtls.{domain}"
    return f"https://{'' if region == 'global' else f'{region}-'}aiplatform.{domain}"


def _at_azure(host: Host, cloud: Cloud, given: CloudArguments) -> tuple[Endpoint, Auth | None]:
    url = host.base_url
    if url and cloud.resource_env and "{resource}" in url and not _url_is_given(host, given):
        resource = _setting("resource", None, [cloud.resource_env])
        if not resource:
            advice = _advice("base_url", filter(None, [cloud.resource_env, host.base_url_env]))
            raise ConfigError(f"no base URL: {advice}", host=host.name)
        url = re.sub(r"\.azure\.com$", azure_domain(), url.replace("{resource}", resource))
    endpoint = _endpoint(host, url, given)
    if endpoint.api_key or not given.may_sign_in:
        return attrs.evolve(endpoint, key_is_token=endpoint.api_key == KEY_PLACEHOLDER), None
    if cloud.keyless_gateways and given.base_url is not None:
        at_azure = (urlsplit(endpoint.base_url).hostname or "").endswith(tuple(AZURE_CLOUDS))
        if not at_azure:
            return endpoint, None
    return attrs.evolve(endpoint, api_key=KEY_PLACEHOLDER, key_is_token=True), AzureSignIn(endpoint)


def _endpoint(host: Host, usual_url: str | None, given: CloudArguments) -> Endpoint:
    """With no key if there is none, since signing in comes next."""
    located = attrs.evolve(host, base_url=usual_url, key_optional=True)
    endpoint = resolve_endpoint(
        given.model, located, given.api_key, given.base_url, has_other_credentials=False
    )
    return attrs.evolve(endpoint, host=host)


def _url_is_given(host: Host, given: CloudArguments) -> bool:
    return given.base_url is not None or bool(host.base_url_env and from_environment(host.base_url_env))


def _setting(name: str, given: str | None, variables: Iterable[str] = ()) -> str | None:
    """The argument, or else the first variable that is set. It is checked, as it becomes part of a URL."""
    source = f"{name}=" if given is not None else next(filter(from_environment, variables), None)
    if source is None:
        return None
    value = from_environment(source) if given is None else tidy(name, given)
    # A project that belongs to a domain is written "example.com:name".
    if not re.fullmatch(r"\w[\w.:-]*" if name == "project" else r"[a-zA-Z0-9-]+", value, re.ASCII):
        raise ConfigError(f"{source.rstrip('=')} must be the id of a {name}, not {value!r}")
    return value.lower()


def _advice(name: str, variables: Iterable[str]) -> str:
    return f"set {' or '.join(variables)}, or pass {name}="
