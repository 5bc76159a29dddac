"""What a host that is reached through a cloud has besides the other hosts' fields."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Cloud(NamedTuple):
    """The `cloud` of a row in `host_table.py`. Of several variables, the first that is set wins."""

    name: Literal["aws", "gcp", "azure"]
    region_env: tuple[str, ...] = ()
    default_region: str | None = None
    project_env: tuple[str, ...] = ()
    #: AWS: the name that requests are signed for. Google: the models' publisher.
    service: str = ""
    #: Azure: the variable that fills `{resource}` in the base URL.
    resource_env: str | None = None
    #: Azure: a caller's `base_url` outside Azure may need no key, so nobody is signed in for it.
    keyless_gateways: bool = False
